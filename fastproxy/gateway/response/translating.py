"""Passing on an answer that is in another dialect than its request."""

from time import monotonic
from typing import Final

from fastproxy.dialects.answer.events import Grammar
from fastproxy.dialects.answer.turn import Untranslatable
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.translation import StreamTranslator, Translation
from fastproxy.gateway.response.events import ErrorEvent, EventRelay
from fastproxy.gateway.response.relay import RelayOwner
from fastproxy.gateway.server.downstream import Send
from fastproxy.upstream.errors import TooLarge, UpstreamError

_UNTRANSLATABLE: Final = "gave an answer that is broken, or can't be translated"
_TOO_LARGE: Final = "gave an answer that passes limits.max_response_bytes once it is translated"


def translated_answer(translation: Translation, body: bytes, usage: Usage, max_bytes: int) -> bytes:
    try:
        answer = translation.whole_answer(body, usage)
    except Untranslatable:
        raise UpstreamError(_UNTRANSLATABLE) from None
    if len(answer) > max_bytes:
        raise TooLarge(_TOO_LARGE)
    return answer


class TranslatingRelay(EventRelay):
    """A relay that checks a stream in the upstream's dialect, and translates it as it leaves."""

    __slots__ = ("_has_failed", "_last_told", "_room", "_send_to_client", "_told", "_translator")

    def __init__(
        self, owner: RelayOwner, grammar: Grammar, translation: Translation, max_bytes: int
    ) -> None:
        super().__init__(owner, grammar, hides_usage=False)
        self._translator = StreamTranslator(translation, grammar)
        self._has_failed = False
        self._send_to_client: Send | None = None
        self._told = b""
        self._last_told = 0.0
        self._room = max_bytes
        """Bytes left to send. A translation can be several times as large as its original."""

    @property
    def last_told(self) -> float:
        return self._last_told

    def _commit(self) -> Send:
        self._send_to_client = super()._commit()
        return self._translate

    def _translate(self, block: bytes) -> None:
        try:
            error = self._translator.feed(block)
        except Untranslatable:
            self._has_failed = True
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
        verdict = super().verdict(error)
        # A finish that came with or after what was lost does not make the answer whole.
        if self._room < 0:
            return TooLarge(_TOO_LARGE)
        return UpstreamError(_UNTRANSLATABLE) if self._has_failed else verdict

    def ending(self) -> bytes:
        super().ending()
        self._translator.end(self.usage().completed(self._owner.prompt_estimate()))
        ending = self._translator.take()
        if len(ending) > self._room:  # A Response ends by saying all of its text four times more.
            raise TooLarge(_TOO_LARGE)
        return ending

    def sent_last(self) -> bytes:
        return self._told

    def release(self) -> None:
        super().release()
        self._send_to_client = None
