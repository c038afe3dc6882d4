"""What a request that has hooks carries from one of their moments to the next."""

import logging

import msgspec

from fastproxy.dialects.endpoints import Endpoint
from fastproxy.errors import Refusal
from fastproxy.gateway.response.recorder import StreamCopy
from fastproxy.gateway.server.downstream import Downstream, Send
from fastproxy.hooks.chains import Chain, Handler
from fastproxy.hooks.documents import Document, answers_with_text
from fastproxy.hooks.refuse import HookFailure, HookTimeout, Refuse
from fastproxy.hooks.views import Request, RequestInfo
from fastproxy.offload import LARGE_BYTES
from fastproxy.rate_limited_log import RateLimitedLog
from fastproxy.state.counters import HOOK_CELLS
from fastproxy.state.row import HookOutcome

_problems = RateLimitedLog(logging.getLogger(__name__), logging.ERROR)


class HookState(msgspec.Struct):
    chain: Chain
    asked: RequestInfo
    data: bytes
    """The request's JSON, as the hooks have left it so far."""
    counts: "memoryview[int]"
    outcomes: tuple[HookOutcome, ...] = ()
    copy: StreamCopy | None = None
    """Of its stream. Made only for a hook that has `on_finish`."""

    async def request_for(self, handler: Handler) -> Request:
        """A view whose edits go nowhere."""
        document = Document(self.data)
        if len(self.data) > LARGE_BYTES and handler.reads_body:
            await document.read_ahead()
        return Request(self.asked, document)

    def recording(self, send: Send, endpoint: Endpoint, downstream: Downstream) -> Send:
        if not (self.chain.on_finish and answers_with_text(endpoint)):
            return send
        self.copy = StreamCopy()
        return self.copy.recording(send, downstream)

    def stop(self, handler: Handler, cause: Refuse | HookFailure) -> None:
        """Raises the request's refusal, unless the hook has failed and may be skipped."""
        if isinstance(cause, Refuse):
            self.note(handler.hook, handler.method, "refused")
            raise cause.as_refusal() from None
        self.note_failure(handler, cause)
        if handler.may_be_skipped:
            return
        if isinstance(cause, HookTimeout):
            raise Refusal(504, "hook_timeout", f"the hook `{handler.hook}` {cause}") from None
        message = f"the hook `{handler.hook}` failed; see the gateway's log"
        raise Refusal(500, "hook_failed", message) from None

    def note_failure(self, handler: Handler, failure: HookFailure, outcome: str = "failed") -> None:
        is_late = isinstance(failure, HookTimeout)
        self.note(handler.hook, handler.method, "timed_out" if is_late else outcome)
        message = f"the hook `{handler.hook}`, in {handler.method}, {failure}"
        _problems.write(message, f"request {self.asked.id}")

    def note(self, hook: str, method: str, outcome: str) -> None:
        self.outcomes += ((hook, method, outcome),)
        self.counts[HOOK_CELLS[method, outcome]] += 1
