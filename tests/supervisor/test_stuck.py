"""Processes that are alive but stuck, and those that only look it."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import pytest

from tests.harness.client import text_of
from tests.harness.configs import chain
from tests.harness.gateway import REPOSITORY, environment
from tests.harness.money import as_, each_call, priced
from tests.harness.replies import DONE, FINISH, answer, delta, hang, stream
from tests.harness.waiting import WAIT_SECONDS, wait_until

STUCK_SECONDS = 2
LONG_ENOUGH_FOR_A_KILL = STUCK_SECONDS + 1.2


@pytest.fixture
def impatient(launch, tmp_path):
    """As `launch`. `stage(gateway, name, code)` then runs code in one of its children."""
    staging = {
        "PYTHONPATH": os.pathsep.join(map(str, [REPOSITORY, Path(__file__).with_name("staging")])),
        "TEST_STUCK_SECONDS": str(STUCK_SECONDS),
        "TEST_FAULT": str(tmp_path / "fault.py"),
    }
    return lambda *args, env=None, **options: launch(*args, env=staging | (env or {}), **options)


def stage(gateway, name, code):
    """Returns once the code has printed `staged`."""
    Path(gateway.env["TEST_FAULT"]).write_text(dedent(code))
    os.kill(gateway.info["children"][name], signal.SIGUSR2)
    wait_until(lambda: "staged\n" in gateway.log, "the fault")


def replaced(gateway, before):
    return {name for name, pid in gateway.info["children"].items() if pid not in (0, before[name])}


def test_stopped_children_are_replaced_and_what_they_held_comes_back(impatient, upstream, tmp_path):
    mock = upstream(hang, answer("again"), max_inflight=1)
    room_for_one = {"limits": {"concurrent": 1}, "budget": {"monthly_max_usd": 1}}
    gateway = impatient(priced(tmp_path, {mock: each_call(1)}, {"ann": room_for_one}), workers=1)
    before = gateway.info["children"]
    gateway.begin(prompt="a private matter", headers=as_("ann"))
    mock.wait_for_calls()

    for pid in before.values():
        os.kill(pid, signal.SIGSTOP)
    threads = list(Path(f"/proc/{before['worker-0']}/task").iterdir())
    # Until its last thread has stopped, the worker may accept a connection and take it along.
    wait_until(lambda: all(") T " in (each / "stat").read_text() for each in threads), "the stop")

    assert text_of(gateway.chat(headers=as_("ann"))) == "again"
    wait_until(lambda: replaced(gateway, before) == before.keys(), "every child to be replaced")
    assert gateway.fleet()["workers"][0]["open_requests"] == 0
    for name, pid in before.items():
        assert f"{name} (pid {pid}) has been stopped for" in gateway.log
    for function in ("run_worker", "run_control", "run_scraper", "run_embedder"):
        assert f" in {function}\n" in gateway.log
    assert "private matter" not in gateway.log


BOARD = (
    "from fastproxy.state.board import Board; gc.unfreeze(); "
    "next(each for each in gc.get_objects() if type(each) is Board and each.pids).lock.__enter__()"
)
CACHE = "lock = lmdb.open(glob.glob({data!r} + '/cache/[0-9]*')[0]).begin(write=True)"


@pytest.mark.parametrize(
    ("taking_the_lock", "hanging"),
    [(BOARD, "re.match('(a+)+b', 'a' * 99)"), (CACHE, "time.sleep(999)")],
    ids=["spinning with the board's", "asleep with the cache's"],
)
def test_the_holder_of_a_lock_is_replaced_and_not_its_waiter(
    impatient, upstream, taking_the_lock, hanging
):
    mock = upstream(max_inflight=5)
    gateway = impatient(chain(mock, cache={"enabled": True}), workers=1)
    before = gateway.info["children"]
    assert text_of(gateway.chat(prompt="first")) == mock.name

    # The holder beats for a while yet, so that its waiter has been silent for longer.
    code = f"""
        import gc, glob, re, time, lmdb
        from fastproxy.state import heartbeat
        {taking_the_lock.format(data=str(gateway.data_dir))}
        print("staged", flush=True)
        time.sleep(0.8)
        heartbeat.beat()
        {hanging}
    """
    stage(gateway, "scraper", code)

    assert text_of(gateway.chat(prompt="second")) == mock.name
    wait_until(lambda: replaced(gateway, before) == {"scraper"}, "a new scraper")
    assert f"scraper (pid {before['scraper']}) has been stuck for" in gateway.log
    assert " in staged_fault\n" in gateway.log


def test_no_excuse_lasts_for_ever(impatient, upstream):
    config = chain(upstream(max_inflight=5))
    gateway = impatient(config, workers=1, env={"TEST_EXCUSED_SECONDS": "3"})
    worker = gateway.info["children"]["worker-0"]
    stage(gateway, "scraper", f"import gc; {BOARD}; print('staged', flush=True)")
    gateway.begin()
    wait_until(lambda: f"(pid {worker}) has been stuck for" in gateway.log, "the kill")
    gateway.kill_child("scraper")
    assert gateway.chat().status_code == 200


def test_a_pause_a_slow_compile_and_a_drain_kill_nobody(impatient, upstream, gate):
    mock = upstream(stream(delta("begun "), gate, delta("ended"), FINISH, DONE))
    gateway = impatient(chain(mock), workers=1)
    slow_compile = f"""
        import ctypes
        from fastproxy.services.snapshot import compiled
        def slowly(*args, compile_table=compiled.compile_table):
            ctypes.PyDLL(None).usleep({int(LONG_ENOUGH_FOR_A_KILL * 1e6)})  # It keeps the GIL.
            print("compiled", flush=True)
            return compile_table(*args)
        compiled.compile_table = slowly
        print("staged", flush=True)
    """
    stage(gateway, "scraper", slow_compile)

    with gateway.open_stream() as opened:
        opened.read_until(b"begun")
        os.killpg(gateway.process.pid, signal.SIGSTOP)
        time.sleep(LONG_ENOUGH_FOR_A_KILL)
        gateway.process.send_signal(signal.SIGCONT)  # It looks before any child can beat.
        time.sleep(0.1)
        os.killpg(gateway.process.pid, signal.SIGCONT)

        gateway.reload(chain(mock))
        gateway.process.terminate()
        time.sleep(LONG_ENOUGH_FOR_A_KILL)
        wait_until(lambda: "compiled\n" in gateway.log, "the slow compile")
        gate.set()
        events = opened.finish()

    assert (events.text, events.whole) == ("begun ended", True)
    assert gateway.process.wait(WAIT_SECONDS) == 0
    assert "killed" not in gateway.log


@contextlib.contextmanager
def stopped_command(data_dir, transaction, afterwards="pass"):
    code = f"""
        import os, pathlib, signal, time
        from fastproxy.state.store import Store
        with Store(pathlib.Path({str(data_dir)!r}, "store")) as store, store.{transaction}():
            os.kill(os.getpid(), signal.SIGSTOP)
            {afterwards}
    """
    with subprocess.Popen([sys.executable, "-c", dedent(code)], env=environment()) as command:
        try:
            os.waitid(os.P_PID, command.pid, os.WSTOPPED)
            yield command
        finally:
            command.kill()


def test_a_stopped_command_is_continued_if_it_has_the_stores_lock(impatient, upstream):
    mock = upstream()
    gateway = impatient(chain(mock), workers=1)
    with stopped_command(gateway.data_dir, "writing") as writer:
        gateway.kill_child("worker-0")  # Opening the store takes that lock.
        gateway.reload(chain(mock))
        assert writer.wait(WAIT_SECONDS) == 0

    with stopped_command(gateway.data_dir, "reading") as reader:
        time.sleep(LONG_ENOUGH_FOR_A_KILL / 2)
        assert reader.poll() is None


def test_a_command_that_keeps_the_lock_is_killed_before_a_start(impatient, upstream, tmp_path):
    mock, data_dir = upstream(), tmp_path / "data"
    data_dir.mkdir()
    with stopped_command(data_dir, "writing", "time.sleep(999)") as writer:
        gateway = impatient(chain(mock), data_dir=data_dir)
        assert writer.wait(WAIT_SECONDS) == -signal.SIGKILL
    assert text_of(gateway.chat()) == mock.name
