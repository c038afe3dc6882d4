"""The privacy scan: whether a text holds something that must stay on local providers."""

import re
from collections.abc import Callable
from typing import Final

from fastproxy.config.selection import Privacy
from fastproxy.offload import give_way
from fastproxy.routing.content.keywords import PART_BYTES, fold, matcher

Detector = Callable[[bytes, int], object]
"""Looks for something that begins in the `PART_BYTES` from an offset."""

_LONGEST_ADDRESS_OR_CARD: Final = 1024
_CONTEXT_CHARACTERS: Final = 32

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
        return self._flags(data, fold(text) if self._needs_folding else data)

    def flags_pieces(self, pieces: list[str]) -> bool:
        """As `flags`, for a long text in pieces."""
        encoded: list[bytes] = []
        before = ""
        for piece in pieces:
            give_way()
            encoded.append(piece.encode())
            if self._needs_folding:  # With what came before, as an accent may follow the cut.
                text = before + piece
                if self._holds_a_pattern(fold(text)):
                    return True
                before = text[-4 * self._overlap - _CONTEXT_CHARACTERS :]
        data = b"".join(encoded)
        encoded.clear()
        return self._flags(data, b"" if self._needs_folding else data)

    def _flags(self, data: bytes, folded: bytes) -> bool:
        if self._holds_a_pattern(folded):
            return True
        for start in range(0, len(data), PART_BYTES):
            if start:
                give_way()
            for detector in self._detectors:
                if detector(data, start):
                    return True
        return False

    def _holds_a_pattern(self, folded: bytes) -> bool:
        if self._search is not None:
            for start in range(0, len(folded), PART_BYTES):
                if start:
                    give_way()
                if self._search(folded[start : start + PART_BYTES + self._overlap].lower()):
                    return True
        return False


def _secrets_detector() -> Detector:
    search = matcher(_SECRETS).find_matches_as_indexes
    wholes = [re.compile(whole).match for whole in _SECRETS.values()]
    overlap = max(map(len, _SECRETS))

    def holds_secret(data: bytes, start: int) -> bool:
        return any(
            wholes[kind](data, start + at)
            for kind, at, _ in search(data[start : start + PART_BYTES + overlap].lower())
        )

    return holds_secret


def _holds_email(data: bytes, start: int) -> bool:
    return _EMAIL.search(data, start, start + PART_BYTES + _LONGEST_ADDRESS_OR_CARD) is not None


def _holds_card(data: bytes, start: int) -> bool:
    end = start + PART_BYTES + _LONGEST_ADDRESS_OR_CARD
    # Most texts have no 13 digits in a row, and this finds that out ten times as fast.
    if b"0" * 13 not in data[start:end].translate(_DIGITS_TO_ZERO, b" -"):
        return False
    return any(
        found.start() < start + PART_BYTES and _passes_luhn(found[1].translate(None, b" -"))
        for found in _CARD.finditer(data, start, end)
    )


def _passes_luhn(number: bytes) -> bool:
    digits = [digit - ord("0") for digit in reversed(number)]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


_DETECTORS: dict[str, Callable[[], Detector]] = {
    "secrets": _secrets_detector,
    "credit_cards": lambda: _holds_card,
    "emails": lambda: _holds_email,
}
