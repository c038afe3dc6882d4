"""Writing a configuration, checking it, and changing that of a running gateway."""

import contextlib
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.client import text_of
from tests.harness.configs import chain
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS, REPOSITORY, replace_file, run
from tests.harness.replies import DONE, FINISH, answer, delta, error, script, stream
from tests.harness.waiting import wait_until

HALF_WRITTEN = '{"anonymous": true, "providers": {"a": {"base_url": "ht'

THREE_MISTAKES = """\
providers:
  gpu-a:
    base_url: http://127.0.0.1:8000/v1
    locel: true
models:
  qwen:
    backends: [gpu-b]
retry:
  max_retries: -1
"""


def speakers(gateway):
    return {text_of(gateway.chat()) for _ in range(ENOUGH_FOR_BOTH_WORKERS)}


@contextlib.contextmanager
def under_load(gateway, at_most=3000):
    """Keep a plain and a streaming caller busy. Any failure is raised on leaving."""
    heard, stop = [], threading.Event()

    def keep_calling(streamed):
        for _ in range(at_most):
            heard.append(text_of(gateway.chat(stream=streamed)))
            if stop.wait(0.005):
                return

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(keep_calling, streamed) for streamed in (False, True)]
        try:
            wait_until(lambda: heard, "the load to begin")
            yield heard
        finally:
            stop.set()
            for caller in callers:
                caller.result()


def test_init_writes_a_file_that_passes_check_and_overwrites_nothing(tmp_path):
    run("init", cwd=tmp_path)
    (written,) = tmp_path.iterdir()
    assert "#" in written.read_text()
    run("check", written)

    written.write_text("# my own\n")
    assert written.name in run("init", written, status=1).output
    assert written.read_text() == "# my own\n"


def test_check_reports_every_error_with_its_path_line_and_nearest_spelling(tmp_path):
    output = run("check", replace_file(tmp_path / "c.yaml", THREE_MISTAKES), status=1).output
    for path, line, hint in [
        ("providers.gpu-a.locel", 4, "local"),
        ("models.qwen.backends", 7, "gpu-a"),
        ("retry.max_retries", 9, "0"),
    ]:
        reports = [each.replace(str(tmp_path), "") for each in output.splitlines() if path in each]
        assert len(reports) == 1, output
        assert re.search(rf"\b{line}\b", reports[0])
        assert hint in reports[0]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("anonymous: true\nanonymous: false\n", "anonymous"),
        ("anonymous: true\nprincipals: {ci: {}}\n", "principals"),
        ("principals: {ci: {key_env: FASTPROXY_ADMIN_TOKEN}}\n", "FASTPROXY_"),
        (HALF_WRITTEN, "c.yaml"),
        (None, "c.yaml"),
    ],
    ids=["duplicate key", "anonymous beside principals", "own variable", "half written", "absent"],
)
def test_check_refuses(tmp_path, content, named):
    if content:
        replace_file(tmp_path / "c.yaml", content)
    assert named in run("check", tmp_path / "c.yaml", status=1).output


def test_publish_prints_the_difference_and_returns_once_every_worker_serves(serve, upstream):
    a, b = upstream(), upstream()
    gateway = serve(chain(a))
    output = gateway.publish(chain(b)).output
    assert speakers(gateway) == {b.name}
    assert a.name in output
    assert b.name in output


def test_a_dry_run_prints_the_difference_and_changes_nothing(serve, upstream):
    a, b = upstream(), upstream()
    gateway = serve(chain(a))
    assert b.name in gateway.publish(chain(b), "--dry-run").output
    assert speakers(gateway) == {a.name}


def test_an_invalid_file_changes_nothing(serve, upstream):
    a, b = upstream(), upstream()
    gateway = serve(chain(a))
    assert "nowhere" in gateway.publish(chain(b, aliases={"fast": "nowhere"}), status=1).output
    assert speakers(gateway) == {a.name}


def test_publish_reports_a_secret_that_cannot_be_read(serve, upstream):
    gateway = serve(chain(upstream()))
    output = gateway.publish(chain(upstream(api_key_env="NEVER_SET_KEY"))).output
    assert re.search(r"warning.*NEVER_SET_KEY", output, re.IGNORECASE), output


def test_tools_publish_is_the_same_command(serve, upstream, tmp_path):
    a, b = upstream(), upstream()
    gateway = serve(chain(a))
    gateway.run(replace_file(tmp_path / "c.yaml", chain(b)), command=[REPOSITORY / "tools/publish"])
    assert speakers(gateway) == {b.name}


def test_a_restart_publishes_the_file_only_if_it_changed(launch, upstream, tmp_path):
    a, b, c = upstream(), upstream(), upstream()
    config = replace_file(tmp_path / "served.yaml", chain(a))

    def start():
        return launch(None, "-c", config, data_dir=tmp_path / "data", workers=1)

    gateway = start()
    gateway.publish(chain(b))
    gateway.stop()

    gateway = start()
    assert text_of(gateway.chat()) == b.name
    gateway.stop()

    replace_file(config, chain(c))
    assert text_of(start().chat()) == c.name


def test_an_open_request_finishes_on_the_snapshot_it_began_with(serve, upstream):
    published = threading.Event()
    a, b, c = upstream(script(published, error(500))), upstream(), upstream()
    gateway = serve(chain(a, b))
    with ThreadPoolExecutor() as pool:
        begun = pool.submit(gateway.chat)
        a.wait_for_calls()
        gateway.reload(chain(c))
        published.set()
        assert text_of(begun.result()) == b.name
    assert text_of(gateway.chat()) == c.name


@pytest.mark.parametrize("way", ["publish", "SIGHUP"])
def test_a_half_written_file_then_a_valid_one_fail_no_request(serve, upstream, way):
    release = threading.Event()
    slow = stream(delta("begun "), release, delta("ended"), FINISH, DONE)
    a, b = upstream(slow, answer("old")), upstream(answer("new"))
    gateway = serve(chain(a))
    children = gateway.info["children"]

    with gateway.open_stream() as opened, under_load(gateway) as heard:
        if way == "publish":
            gateway.publish(HALF_WRITTEN, status=1)
        else:
            logged = len(gateway.log)
            replace_file(gateway.config_file, HALF_WRITTEN)
            gateway.process.send_signal(signal.SIGHUP)
            wait_until(lambda: gateway.config_file.name in gateway.log[logged:], "a complaint")
        assert speakers(gateway) == {"old"}

        (gateway.publish if way == "publish" else gateway.reload)(chain(b))
        wait_until(lambda: "new" in heard, "the load to move")
        release.set()
        events = opened.finish()

    assert (events.text, events.whole) == ("begun ended", True)
    assert set(heard) == {"old", "new"}
    assert gateway.info["children"] == children


def test_a_hundred_publishes_under_load_fail_no_request_and_cut_no_stream(launch, upstream):
    release = threading.Event()
    slow = stream(delta("begun "), release, delta("ended"), FINISH, DONE)
    a, b = upstream(*[slow] * 10, answer("a")), upstream(answer("b"))
    gateway = launch(chain(a))

    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(gateway.open_stream()) for _ in range(10)]
        with under_load(gateway) as heard:
            for serving, text in [(b, "b"), (a, "a")] * 50:
                gateway.reload(chain(serving))
                assert text_of(gateway.chat()) == text
        release.set()
        endings = [each.finish() for each in streams]

    assert {(events.text, events.whole) for events in endings} == {("begun ended", True)}
    assert set(heard) == {"a", "b"}
