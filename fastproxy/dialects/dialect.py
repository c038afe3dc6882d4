"""What differs from one dialect to another. Each has a subclass, listed in `endpoints.DIALECTS`."""

from collections.abc import Callable, Mapping

import orjson

from fastproxy.config.schema import Dialect as DialectName
from fastproxy.dialects.answer.events import Grammar
from fastproxy.dialects.answer.failures import nested_error, read_error
from fastproxy.dialects.answer.turn import Reader, Writer
from fastproxy.dialects.answer.wording import Words
from fastproxy.dialects.request.fields import Json, Notes
from fastproxy.errors import Refusal

NewWriter = Callable[[], Writer]

OPENAI_ERROR_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


class Dialect:
    """An API for text generation. The defaults are OpenAI's."""

    name: DialectName
    grammar: Grammar
    turns_field = "messages"
    """The request field that holds the conversation."""
    reasoning_field: str | None = None
    """The field of a turn that holds its reasoning. None if reasoning is a turn of its own."""
    signs_thinking = False
    """Whether its servers take earlier thinking back, if it bears their signature."""
    needs_safe_ids = False
    """Whether a tool call's id must be unique, and of letters, digits, `_` and `-` alone."""
    header_prefix: str | None = None
    """Request headers that begin with this belong to the dialect, and are passed upstream."""
    required_headers: Mapping[str, str] = {}
    """Sent upstream where the client gave none of that name."""
    request_id_header: str | None = None
    """Where its SDKs look for the request's id, if not in `x-request-id`."""
    heartbeat = b": keep-alive\n\n"
    error_types: Mapping[int, str] = OPENAI_ERROR_TYPES
    error_envelope: Mapping[str, str] = {}
    """Fields that stand beside `error` in an error body."""
    overflow_prefix = ""
    """The words by which this dialect's clients recognise a prompt that is too long."""
    reader: type[Reader]
    """Needed, with `from_chat`, only if requests can be translated into this dialect."""

    def to_chat(self, request: Json, notes: Notes, upstream: "Dialect") -> tuple[Json, NewWriter]:
        """The request as a chat completion, and what writes its answer back in this dialect."""
        raise NotImplementedError

    def from_chat(self, chat: Json, notes: Notes, streams: bool) -> Json:
        raise NotImplementedError

    def error_event(self, body: bytes, sent_last: bytes) -> bytes:
        """An error body as the event that ends a stream, in a form that the SDKs raise on."""
        raise NotImplementedError

    def refusal_body(self, refusal: Refusal) -> bytes:
        general = "invalid_request_error" if refusal.status < 500 else "api_error"
        error = {
            "message": refusal.message,
            "type": self.error_types.get(refusal.status, general),
            "param": refusal.param,
            "code": refusal.code,
        }
        return orjson.dumps({**self.error_envelope, "error": error})

    def translated_error(self, status: int, body: bytes) -> bytes:
        """An error from an upstream of another dialect, in this one."""
        error, text = nested_error(body)["error"], read_error(body)
        message = text.message or f"the upstream answered {status}"
        code = str(error.get("code") or error.get("type") or "upstream_error")
        # Clients know an overflow by its wording or its code, and then shorten the conversation.
        if status != 429 and Words(text).find("too_long"):
            code = "context_length_exceeded"
            message = self.overflow_prefix + message
        return self.refusal_body(Refusal(status, code, message))
