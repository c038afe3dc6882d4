"""Counting a JSON text's values without building them, which takes up to 30 times its size."""

from typing import Final

from fastproxy.offload import slices

MAX_VALUES: Final = 500_000
"""Strings, keys, lists and objects."""
MAX_ITEMS: Final = 4_000_000
"""Values of any kind. Numbers are cheap, and a prompt may be millions of token ids."""

_ALL_BUT_MARKS: Final = bytes(set(range(256)).difference(b"[]{},"))


class Tally:
    """Counts what stands outside the strings of a JSON text, which may come in pieces."""

    __slots__ = ("_is_escaping", "_is_in_string", "closed", "commas", "opened", "strings")

    def __init__(self) -> None:
        self.strings = self.commas = 0
        self.opened = self.closed = 0
        """Lists and objects."""
        self._is_in_string = self._is_escaping = False

    def feed(self, piece: bytes) -> None:
        if self._is_escaping and piece:
            piece, self._is_escaping = piece[1:], False
        if self._is_in_string and b'"' not in piece and not piece.endswith(b"\\"):
            return
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"")
            self._is_escaping = piece.endswith(b"\\")
            piece = piece.replace(b'\\"', b"")
        runs = piece.split(b'"')
        marks = b"".join(runs[self._is_in_string :: 2]).translate(None, _ALL_BUT_MARKS)
        quotes = len(runs) - 1 + self._is_in_string
        self.strings += quotes // 2
        self._is_in_string = quotes % 2 == 1
        commas, opened = marks.count(b","), marks.count(b"[") + marks.count(b"{")
        self.commas += commas
        self.opened += opened
        self.closed += len(marks) - commas - opened

    @property
    def is_balanced(self) -> bool:
        return self.opened == self.closed and not self._is_in_string

    def passes_limits_with(self, document: bytes, max_items: int = MAX_ITEMS) -> bool:
        """Adds a whole document, but reads no further than the limits."""
        self._is_in_string = self._is_escaping = False
        for piece in slices(document):
            self.feed(piece)
            if self.strings + self.opened > MAX_VALUES or self.commas + self.opened > max_items:
                return True
        return False


def has_too_many_values(document: bytes, max_items: int = MAX_ITEMS) -> bool:
    # No value but the last takes fewer than two bytes.
    return len(document) > 2 * MAX_VALUES and Tally().passes_limits_with(document, max_items)
