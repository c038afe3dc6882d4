"""Passing on an answer that is in another dialect than its request."""

from collections.abc import Callable
from time import monotonic
from typing import Final

from fastproxy.dialects.events import Grammar
from fastproxy.dialects.translation import StreamTranslator, Translation
from fastproxy.dialects.translation.turn import Untranslatable
from fastproxy.dialects.usage import Usage
from fastproxy.gateway.call import Call
from fastproxy.gateway.relay import ErrorEvent, EventRelay
from fastproxy.upstream.errors import TooLarge, UpstreamError

_UNTRANSLATABLE: Final = "gave an answer that is broken, or can't be translated"
_TOO_LARGE: Final = "gave an answer that passes limits.max_response_bytes once it is translated"


def translated_answer(call: Call, translation: Translation, body: bytes, usage: Usage) -> bytes:
    try:
        answer = translation.whole_answer(body, usage.completed(call.facts.prompt_tokens or 0))
    except Untranslatable:
        raise UpstreamError(_UNTRANSLATABLE) from None
    if len(answer) > call.runtime.max_response_bytes:
        raise TooLarge(_TOO_LARGE)
    return answer


class TranslatingRelay(EventRelay):
    """The stream is judged in the upstream's dialect, and translated as it leaves."""

    __slots__ = ("_is_spoilt", "_last_told", "_room", "_send_to_client", "_told", "_translator")

    def __init__(self, call: Call, grammar: Grammar, translation: Translation) -> None:
        super().__init__(call, grammar)
        self._translator = StreamTranslator(translation, grammar)
        self._hides_usage = self._is_spoilt = False
        self._send_to_client: Callable[[bytes], object] | None = None
        self._told = b""
        self._last_told = 0.0
        self._room = call.runtime.max_response_bytes
        """A translation can be several times its original, and waits here for a slow client."""

    @property
    def last_told(self) -> float:
        return self._last_told

    def _commit(self) -> Callable[[bytes], object]:
        self._send_to_client = super()._commit()
        return self._translate

    def _translate(self, block: bytes) -> None:
        try:
            error = self._translator.feed(block)
        except Untranslatable:
            self._is_spoilt = True
            raise UpstreamError(_UNTRANSLATABLE) from None
        finally:
            told = self._translator.take()
            self._room -= len(told)
            if told and self._room >= 0 and self._send_to_client is not None:
                self._send_to_client(told)
                self._told, self._last_told = told, monotonic()
        if self._room < 0:
            raise TooLarge(_TOO_LARGE)
        if error is not None:
            raise ErrorEvent(error)

    def verdict(self, error: UpstreamError | None) -> UpstreamError | None:
        judged = super().verdict(error)
        # A finish that came with or after what was lost does not make the answer whole.
        if self._room < 0:
            return TooLarge(_TOO_LARGE)
        return UpstreamError(_UNTRANSLATABLE) if self._is_spoilt else judged

    def _ending(self) -> bytes:
        self._translator.end(self.usage().completed(self._call.facts.prompt_tokens or 0))
        ending = self._translator.take()
        if len(ending) > self._room:  # A Response ends by saying all of its text four times more.
            raise TooLarge(_TOO_LARGE)
        return ending

    def _sent_last(self) -> bytes:
        return self._told

    def release(self) -> None:
        super().release()
        self._send_to_client = None
