"""The privacy scan: whether a text holds something that must stay on local providers."""

import re
from collections.abc import Callable
from typing import Final

from fastproxy.config.selection import Privacy
from fastproxy.routing.content.keywords import fold, matcher

Detector = Callable[[bytes], object]

# A matcher lists all its matches at once, so long texts are searched a part at a time.
_PART_BYTES: Final = 2**18

_TOKEN = rb"[\w-]{%d}"
_ASSIGNED = rb"""["']? ?[:=] ?["'](?=[^\s"']{0,40}\d)[^\s"']{8,200}["']"""
_SECRETS = {
    # Each secret's prefix in lower case, and the pattern of the whole secret.
    b"sk-": rb"(?<![a-z0-9])sk-(?=[\w-]{0,60}\d)" + _TOKEN % 20,
    b"sk_live_": rb"sk_live_\w{16}",
    b"rk_live_": rb"rk_live_\w{16}",
    b"akia": rb"(?<![A-Za-z0-9])AKIA[A-Z0-9]{16}\b",
    b"asia": rb"(?<![A-Za-z0-9])ASIA[A-Z0-9]{16}\b",
    b"aiza": rb"AIza" + _TOKEN % 35,
    **{b"gh%c_" % kind: rb"gh._[A-Za-z0-9]{36}" for kind in b"pousr"},
    b"github_pat_": rb"github_pat_\w{22}",
    b"glpat-": rb"glpat-" + _TOKEN % 20,
    b"xox": rb"xox[abprs]-" + _TOKEN % 10,
    b"hf_": rb"hf_[A-Za-z0-9]{30}",
    b"fp-": rb"(?<![a-z0-9])fp-" + _TOKEN % 43,
    b"fpa-": rb"fpa-" + _TOKEN % 43,
    b"private key": rb"PRIVATE KEY( BLOCK)?-----",
    b".eyj": rb"\.eyJ[\w-]{10,4000}\.[\w-]{10}",
    b"://": rb"://[^\s:/@]{0,100}:[^\s:/@$<{]{3,200}@",
    **{name: b"(?i)" + name + _ASSIGNED for name in (b"password", b"secret", b"api_key", b"token")},
}
_EMAIL = re.compile(rb"@(?<=[\w+\x80-\xff-]@)(?:[a-zA-Z0-9\x80-\xff-]{1,63}\.){1,8}[a-zA-Z]{2}")
_DIGITS_TO_ZERO: Final = bytes.maketrans(b"123456789", b"0" * 9)
_CARD = re.compile(
    rb"(?<![\d.])(?=([2-6]\d{12,18}|[2-6]\d{3}([ -])(?:\d{4}\2\d{4}\2\d{4}|\d{6}\2\d{4,5}))(?!\d))"
)


class Scanner:
    def __init__(self, privacy: Privacy) -> None:
        self.reads_system = privacy.scan_system
        patterns = [fold(pattern) for pattern in privacy.block_cloud_patterns]
        self._search = matcher(patterns).find_matches_as_indexes if patterns else None
        self._overlap = max(map(len, patterns), default=0)
        self._needs_folding = not all(map(str.isascii, privacy.block_cloud_patterns))
        self._detectors = [_DETECTORS[name]() for name in privacy.detectors]

    def flags(self, text: str) -> bool:
        data = text.encode()
        if self._search is not None:
            folded = fold(text) if self._needs_folding else data.lower()
            for start in range(0, len(folded), _PART_BYTES):
                if self._search(folded[start : start + _PART_BYTES + self._overlap]):
                    return True
        for detector in self._detectors:  # noqa: SIM110 - a generator costs 0.4 µs
            if detector(data):
                return True
        return False


def _secrets_detector() -> Detector:
    search = matcher(_SECRETS).find_matches_as_indexes
    wholes = [re.compile(whole).match for whole in _SECRETS.values()]
    overlap = max(map(len, _SECRETS))

    def holds_secret(data: bytes) -> bool:
        return any(
            wholes[kind](data, start + at)
            for start in range(0, len(data), _PART_BYTES)
            for kind, at, _ in search(data[start : start + _PART_BYTES + overlap].lower())
        )

    return holds_secret


def _holds_card(data: bytes) -> bool:
    # Most texts have no 13 digits in a row, and this finds that out ten times as fast.
    if b"0" * 13 not in data.translate(_DIGITS_TO_ZERO, b" -"):
        return False
    return any(_passes_luhn(found[1].translate(None, b" -")) for found in _CARD.finditer(data))


def _passes_luhn(number: bytes) -> bool:
    digits = [digit - ord("0") for digit in reversed(number)]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


_DETECTORS: dict[str, Callable[[], Detector]] = {
    "secrets": _secrets_detector,
    "credit_cards": lambda: _holds_card,
    "emails": lambda: _EMAIL.search,
}
