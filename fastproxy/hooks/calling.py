"""Calling one method of a hook, within its time limit."""

import asyncio
import traceback
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any, Final

from fastproxy.hooks.refuse import HookFailure, HookTimeout, Refuse

Running = Coroutine[Any, Any, object]

_CLEAN_UP_SECONDS: Final = 0.5
"""How long a hook may go on once it has been cancelled for being late."""


async def call_hook(method: Callable[..., Running], seconds: float, *arguments: object) -> None:
    """Raises `Refuse` or `HookFailure`, or `CancelledError` if the request itself is cancelled."""
    try:
        running = method(*arguments)
        # The first step is taken by hand, so that a hook which never waits costs no timer.
        try:
            awaited = running.send(None)
        except StopIteration:
            return
        await _finish(running, awaited, seconds)
    except (Refuse, HookFailure, GeneratorExit):
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling():
            raise
        raise _refusal_in(error) or HookFailure(f"raised {type_and_place(error)}") from None


def type_and_place(error: BaseException) -> str:
    """Never the error's own words, which may quote a prompt."""
    steps = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    places = [
        f"{code.co_filename}:{line} in {code.co_name}"
        for code, line in steps
        if code.co_filename != __file__
    ]
    where = ", called from ".join(dict.fromkeys(places[-1:] + places[:1]))
    return f"{type(error).__name__} at {where}" if where else type(error).__name__


async def _finish(running: Running, awaited: Any, seconds: float) -> None:
    """In the request's own task, to which the hook's own timeouts are already tied."""
    limit, last_limit = asyncio.timeout(seconds), asyncio.timeout(seconds + _CLEAN_UP_SECONDS)
    try:
        async with last_limit, limit:
            await _resume(running, awaited, last_limit)
    except Exception as error:
        if not limit.expired() or isinstance(error, Refuse):
            raise
    if limit.expired():
        raise HookTimeout(f"did not finish within {seconds * 1000:.0f} ms")


@types.coroutine
def _resume(running: Running, awaited: Any, last: asyncio.Timeout) -> Generator[Any, None, None]:
    """As `await running`, for a coroutine that has begun and is waiting for `awaited`."""
    with suppress(StopIteration):
        while True:
            try:
                yield awaited
            except BaseException as error:
                if last.expired() or isinstance(error, GeneratorExit):
                    with suppress(Exception):
                        running.close()
                    raise
                awaited = running.throw(error)
            else:
                awaited = running.send(None)


def _refusal_in(error: BaseException) -> Refuse | None:
    """A `TaskGroup` wraps what its tasks raise."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_refusal_in, error.exceptions)), None)
    return error if isinstance(error, Refuse) else None
