"""A hook's time limit and errors, and the bound on open `on_finish` calls."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from fastproxy.dialects.endpoints import CHAT
from fastproxy.gateway.hooked import HookState
from fastproxy.gateway.hooking import finish
from fastproxy.hooks import Refuse, calling
from fastproxy.hooks.calling import call_hook
from fastproxy.hooks.chains import Handler
from fastproxy.hooks.refuse import HookFailure, HookTimeout
from fastproxy.state.counters import HOOK_CELLS, WORKER_CELLS
from fastproxy.state.row import Row


def call(method, seconds=60):
    asyncio.run(call_hook(method, seconds))


async def forever():
    await asyncio.Event().wait()


def test_a_hook_that_never_waits_needs_no_event_loop():
    async def empty():
        pass

    with pytest.raises(StopIteration):
        call_hook(empty, 1).send(None)


def test_a_hooks_own_timeout_works():
    async def impatient():
        try:
            async with asyncio.timeout(0.001):
                await forever()
        except TimeoutError:
            raise Refuse(429, "busy") from None

    with pytest.raises(Refuse, match="busy"):
        call(impatient)


def test_a_late_hook_may_clean_up_and_cannot_go_on(monkeypatch):
    steps = []

    async def tidy():
        with contextlib.suppress(asyncio.CancelledError):
            await forever()
        await asyncio.sleep(0)
        steps.append("tidied")

    async def stubborn():
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await forever()

    with pytest.raises(HookTimeout):
        call(tidy, 0.001)
    assert steps == ["tidied"]
    monkeypatch.setattr(calling, "_CLEAN_UP_SECONDS", 0.01)
    with pytest.raises(HookTimeout):
        call(stubborn, 0.001)


def test_a_refusal_in_a_task_group_is_a_refusal():
    async def check():
        raise Refuse(400, "no")

    async def grouped():
        async with asyncio.TaskGroup() as group:
            group.create_task(check())

    with pytest.raises(Refuse, match="no"):
        call(grouped)


@pytest.mark.parametrize("kind", [SystemExit, asyncio.CancelledError, TimeoutError, ValueError])
def test_any_error_is_a_failure_without_its_words(kind):
    async def broken():
        await asyncio.sleep(0)
        raise kind("the prompt")

    with pytest.raises(HookFailure, match=rf"^raised {kind.__name__} at .*\.py:\d+ in broken$"):
        call(broken)


def test_a_refusal_needs_an_errors_status_and_its_message_can_be_sent():
    with pytest.raises(HookFailure, match="400 to 599"):
        Refuse(200, "fine")
    assert Refuse(400, "half \ud83d").message == "half ?"


@pytest.mark.parametrize(("bound", "value"), [("MOST_REQUESTS", 2), ("MOST_BYTES", 5)])
def test_on_finish_calls_past_the_bound_are_dropped_and_counted(monkeypatch, bound, value):
    monkeypatch.setattr(finish, bound, value)
    counts, ended = [0] * WORKER_CELLS, []

    async def on_finish(request, row, answer):
        ended.append(row["id"])

    async def finish_four():
        chain = SimpleNamespace(on_finish=[Handler("h", "on_finish", on_finish, 1, False, True)])
        request = SimpleNamespace(
            response=SimpleNamespace(last_bytes=b"", error=None), endpoint=CHAT
        )
        finishing = finish.Finishing()
        for batch in ("abc", "d"):
            for name in batch:
                row = Row(name, 0, 1, 1, CHAT.path, None, None, None, 200, "allowed", None, 0)
                finishing.start(request, HookState(chain, row, b"{}", counts), row)
            await finishing.wait()

    asyncio.run(finish_four())
    assert (ended, counts[HOOK_CELLS["on_finish", "dropped"]]) == (["a", "b", "d"], 1)
