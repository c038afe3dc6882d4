"""Finding the usage that an answer reports, from its end and without parsing the rest."""

from typing import Final

import msgspec

from fastproxy.dialects.answer.reported import UNREADABLE, Reported, Tail
from fastproxy.offload import HUGE_BYTES, give_way

_TRIES: Final = 4
_decode_tail: Final = msgspec.json.Decoder(Tail, strict=False).decode


def find_usage(document: bytes) -> Reported | None:
    end = len(document)
    for _ in range(_TRIES):
        end = document.rfind(b'"usage"', 0, end)
        if end < 0:
            return None
        if len(document) - end > HUGE_BYTES:
            break  # Copying so much would take longer than reading it all.
        try:
            # From a top-level key on, the rest is an object but for its opening brace. From a
            # nested key or a model's own text it is not, so neither is mistaken for the usage.
            return _usage_in(_decode_tail(b"{" + document[end:]))
        except UNREADABLE:
            continue
    # "usage" can follow the real key many times, as a token among log-probabilities.
    give_way()
    try:
        return _usage_in(_decode_tail(document))
    except UNREADABLE:
        return None


def _usage_in(tail: Tail) -> Reported | None:
    usage = tail.usage
    if usage is not None and tail.service_tier:
        usage.service_tier = tail.service_tier
    return usage
