"""`on_finish`, which runs in a task of its own once the last bytes have left."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from types import MappingProxyType
from typing import Final

from fastproxy.gateway.call import Call
from fastproxy.gateway.hooked import HookState
from fastproxy.hooks.answers import plain_answer, streamed_answer
from fastproxy.hooks.calling import call_hook
from fastproxy.hooks.documents import answers_with_text
from fastproxy.hooks.refuse import HookFailure, Refuse
from fastproxy.hooks.views import Answer
from fastproxy.offload import LARGE_BYTES, off_loop
from fastproxy.services.usage.reports import describe_row
from fastproxy.state.row import Row

log = logging.getLogger(__name__)

MOST_REQUESTS: Final = 1000
MOST_BYTES: Final = 2**28
_SHUTDOWN_SECONDS: Final = 5


class Finishing:
    """The requests that have ended, and whose `on_finish` has not."""

    def __init__(self) -> None:
        self._sizes: dict[asyncio.Task[None], int] = {}
        self._bytes = 0

    def start(self, call: Call, hooked: HookState, row: Row) -> None:
        answer_size, read_answer = _sent(call, hooked)
        size = len(hooked.data) + answer_size
        if len(self._sizes) >= MOST_REQUESTS or (self._sizes and self._bytes + size > MOST_BYTES):
            failure = HookFailure("was not called, since too many earlier calls are still open")
            for handler in hooked.chain.on_finish:
                hooked.note_failure(handler, failure, "dropped")
            return
        task = asyncio.create_task(_finish(hooked, row, answer_size, read_answer))
        self._sizes[task] = size
        self._bytes += size
        task.add_done_callback(self._forget)

    async def wait(self) -> None:
        """Gives the open calls a moment, at shutdown."""
        if self._sizes and (
            left := (await asyncio.wait(self._sizes, timeout=_SHUTDOWN_SECONDS))[1]
        ):
            log.warning("stopping before on_finish has ended for %d requests", len(left))

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._bytes -= self._sizes.pop(task)


def _sent(call: Call, hooked: HookState) -> tuple[int, Callable[[], Answer]]:
    """The size of what the caller was sent, and what reads it."""
    writer, copy, hooked.copy = call.response, hooked.copy, None
    data = writer.last_bytes
    if copy is not None:
        return copy.size + len(data), lambda: streamed_answer(copy.ended_by(data), copy.is_cut)
    if writer.error is not None or not data or not answers_with_text(call.endpoint):
        return 0, partial(Answer, [], False)
    if "event-stream" in writer.content_type:
        return len(data), partial(streamed_answer, data, False)
    is_json = call.endpoint.generates_text or "json" in writer.content_type.lower()
    return len(data), partial(plain_answer, data, is_json)


async def _finish(
    hooked: HookState, row: Row, size: int, read_answer: Callable[[], Answer]
) -> None:
    answer = await off_loop(size, read_answer) if size > LARGE_BYTES else read_answer()
    described = MappingProxyType(describe_row(row))
    for handler in hooked.chain.on_finish:
        request = await hooked.request_for(handler)
        try:
            await call_hook(handler.call, handler.seconds, request, described, answer)
        except Refuse as refuse:
            failure = HookFailure(f"raised {type(refuse).__name__} after the answer was sent")
            hooked.note_failure(handler, failure)
        except HookFailure as failure:
            hooked.note_failure(handler, failure)
