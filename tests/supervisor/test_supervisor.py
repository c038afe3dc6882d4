"""`fastproxy serve`: starting, restarting, draining and dying."""

import contextlib
import json
import os
import re
import shlex
import signal
import stat
import threading

import httpx
import pytest
import ruamel.yaml

from tests.harness.client import Events, chat_body, text_of
from tests.harness.configs import chain
from tests.harness.gateway import (
    ENOUGH_FOR_BOTH_WORKERS,
    REPOSITORY,
    alive,
    family,
    replace_file,
    run,
)
from tests.harness.replies import DONE, FINISH, answer, delta, hang, respond, stream
from tests.harness.waiting import WAIT_SECONDS, wait_until


def answers(gateway):
    with contextlib.suppress(httpx.TransportError):
        return gateway.post("/v1/chat/completions", json=chat_body(), timeout=0.3).is_success


@contextlib.contextmanager
def frozen(pid):
    members = family(pid)
    for member in members:
        os.kill(member, signal.SIGSTOP)
    try:
        yield
    finally:
        for member in members:
            os.kill(member, signal.SIGCONT)


def one_line_error(*flags):
    (line,) = run("serve", "--workers", 1, *flags, status=1).output.strip().splitlines()
    return line


def test_a_worker_comes_back_however_often_it_is_killed(launch, upstream):
    gateway = launch(chain(upstream()))
    bystander = gateway.info["children"]["worker-1"]

    def kill_and_await_successor():
        victim = gateway.info["children"]["worker-0"]
        members = family(victim)
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: gateway.info["children"].get("worker-0", victim) != victim, "a restart")
        wait_until(lambda: not any(map(alive, members)), "the old worker to be gone")

    for _ in range(6):
        kill_and_await_successor()

    assert gateway.info["children"]["worker-1"] == bystander
    with frozen(bystander):
        wait_until(lambda: answers(gateway), "the new worker to serve")


def test_sigterm_drains(launch, upstream):
    release = threading.Event()
    a = upstream(stream(delta("begun "), release, delta("ended"), FINISH, DONE), answer("late"))
    gateway = launch(chain(a), "--drain-delay", 2, "--drain-seconds", 60)
    members = family(gateway.process.pid)
    assert gateway.get("/readyz").status_code == 200

    with gateway.open_stream() as opened:
        opened.read_until(b"begun")
        gateway.process.terminate()
        wait_until(lambda: gateway.get("/readyz").status_code == 503, "/readyz to fail")
        assert {gateway.get("/readyz").status_code for _ in range(8)} == {503}
        assert text_of(gateway.chat()) == "late"

        wait_until(lambda: not answers(gateway), "the delay to end", interval=0.1)
        assert gateway.process.poll() is None
        release.set()
        events = opened.finish()

    assert (events.text, events.whole) == ("begun ended", True)
    assert gateway.process.wait(WAIT_SECONDS) == 0
    wait_until(lambda: not any(map(alive, members)), "every process to end")


def test_drain_seconds_bounds_the_wait(launch, upstream):
    gateway = launch(chain(upstream(stream(delta("begun"), hang))), "--drain-seconds", 0.5)
    with gateway.connect() as half_sent, gateway.open_stream() as opened:
        half_sent.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nhost: ")
        opened.read_until(b"begun")
        gateway.process.terminate()
        assert gateway.process.wait(WAIT_SECONDS) == 0
        # A cut connection tells the client as much as an error event does.
        with contextlib.suppress(httpx.RemoteProtocolError, httpx.ReadError):
            assert opened.finish().broken


def test_ctrl_c_ends_it_quietly(launch, upstream):
    gateway = launch(chain(upstream()))
    members = family(gateway.process.pid)
    os.killpg(gateway.process.pid, signal.SIGINT)
    assert gateway.process.wait(WAIT_SECONDS) in (0, 130)
    wait_until(lambda: not any(map(alive, members)), "every process to end")


def test_sigkill_leaves_no_orphan_and_the_stored_snapshot_serves_again(launch, upstream):
    a = upstream()
    killed = launch(chain(a))
    members = family(killed.process.pid)
    assert set(killed.info["children"].values()) < set(members)

    killed.process.kill()
    wait_until(lambda: not any(map(alive, members)), "every process to end")

    killed.config_file.unlink()
    assert text_of(launch(data_dir=killed.data_dir).chat()) == a.name


def test_a_taken_port_is_a_one_line_error(serve, upstream, tmp_path):
    a = upstream()
    gateway = serve(chain(a))
    config = replace_file(tmp_path / "second.yaml", {"anonymous": True})
    line = one_line_error("-c", config, "--data-dir", tmp_path / "data", "--port", gateway.port)
    assert str(gateway.port) in line
    assert text_of(gateway.chat()) == a.name


def test_a_data_directory_in_use_is_a_one_line_error(serve, upstream, tmp_path):
    a = upstream()
    gateway = serve(chain(a))
    before = gateway.info
    config = replace_file(tmp_path / "second.yaml", {"anonymous": True})
    line = one_line_error("-c", config, "--data-dir", gateway.data_dir, "--port", 0)
    assert str(gateway.data_dir) in line
    assert gateway.info == before
    assert text_of(gateway.chat()) == a.name


def test_the_data_directory_is_private(shared_gateway):
    assert stat.S_IMODE(shared_gateway.data_dir.stat().st_mode) == 0o700


def test_an_invalid_file_stops_a_first_start(tmp_path):
    config = replace_file(tmp_path / "bad.yaml", "anonymus: true\n")
    result = run("serve", "-c", config, "--data-dir", tmp_path / "data", "--port", 0, status=1)
    assert "anonymus" in result.output


def test_backend_flags_serve_whatever_the_engines_list(launch, upstream):
    a, b = upstream(), upstream()
    for engine, names in [(a, ["org/only-a", "both"]), (b, ["only-b", "both"])]:
        listing = {"object": "list", "data": [{"id": name, "object": "model"} for name in names]}
        engine.pages["/v1/models"] = respond(listing)
    gateway = launch(None, "--backend", a.url, "--backend", b.origin)

    listed = {entry["id"] for entry in gateway.get("/v1/models").json()["data"]}
    assert listed >= {"org/only-a", "only-b", "both"}
    assert text_of(gateway.chat("org/only-a")) == a.name
    assert text_of(gateway.chat("only-b")) == b.name
    assert (a.only_call.path, b.only_call.path) == ("/v1/chat/completions",) * 2
    a.close()
    assert {text_of(gateway.chat("both")) for _ in range(ENOUGH_FOR_BOTH_WORKERS)} == {b.name}


def test_backend_flags_are_refused_off_loopback(upstream, tmp_path):
    a = upstream()
    a.pages["/v1/models"] = respond({"data": [{"id": "m"}]})
    flags = ["--backend", a.url, "--host", "0.0.0.0", "--port", 0, "--data-dir", tmp_path / "data"]
    assert "loopback" in one_line_error(*flags)


@pytest.mark.needs("curl")
def test_the_demo_prints_a_curl_line_that_works(launch):
    gateway = launch(None, "--demo")
    line = wait_until(
        lambda: re.search(r"curl .*\n", gateway.log.replace("\\\n", " ")), "the curl line"
    )
    words = shlex.split(line.group())
    assert [w for w in words if "://" in w] == [f"{gateway.url}/v1/chat/completions"]
    printed = run("--fail", command=words).stdout
    if printed.startswith("{"):
        assert json.loads(printed)["choices"][0]["message"]["content"]
    else:
        events = Events(printed.encode())
        assert events.whole
        assert events.text


def test_the_demo_starts_beside_a_c_parser_that_refuses_its_file(launch):
    with pytest.raises(ruamel.yaml.YAMLError):
        ruamel.yaml.YAML(typ="safe").load(REPOSITORY / "fastproxy/supervisor/demo.yaml")
    assert text_of(launch(None, "--demo").chat())


def test_the_demo_shows_auto_privacy_classes_and_both_caches(launch):
    gateway = launch(None, "--demo")

    def header(name, prompt, model="auto", **fields):
        return gateway.chat(model, prompt=prompt, **fields).headers.get(f"x-fastproxy-{name}")

    assert header("served-model", "An architecture") == "echo-large"
    assert header("served-model", "A confidential architecture") == "echo-small"
    assert header("cache", "An architecture") == "hit"
    wait_until(lambda: header("route", "Why was my card charged?", "chat") == "rule:1", "a class")
    header("cache", "Name a blue fruit")
    prompts = (f"Name a blue fruit{'!' * marks}" for marks in range(1, 100))
    assert any(header("cache", prompt) == "semantic" for prompt in prompts)


def test_the_shipped_example_passes_check_without_a_warning(tmp_path):
    said = run("check", REPOSITORY / "examples/tiers.yaml", "--data-dir", tmp_path).output
    assert "warning" not in said.lower()
