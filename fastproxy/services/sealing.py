"""Which backend made each piece of signed reasoning. All workers see it, on the board."""

from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

from fastproxy.routing.view import View
from fastproxy.services.live import LiveView

UNKNOWN = 0
NOBODY = 1
"""Some backend has refused it, and its maker is not known."""

_SEALS = xxh3_64_intdigest(b"seals") >> 1


def origin_of_seal(seal: str, view: View) -> int:
    return view.session_choice(_SEALS, xxh3_64_intdigest(seal.encode(errors="replace")) >> 1)


def remember_seals(seals: Iterable[str], origin: int, view: LiveView) -> None:
    for seal in seals:
        view.remember_session(_SEALS, xxh3_64_intdigest(seal.encode(errors="replace")) >> 1, origin)
