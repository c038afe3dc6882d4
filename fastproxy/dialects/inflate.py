"""Compressed bodies, inflated no further than a limit."""

import zlib

INFLATABLE = frozenset({"gzip", "x-gzip", "deflate"})
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_SLICE_BYTES = 16 * 1024
"""zlib copies the input that it has not used, once for each member."""


class Inflater:
    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._input = memoryview(b"")
        self._was_stopped = False

    def feed(self, data: bytes, room: int) -> bytes:
        """As `more`, once all that was fed before has been inflated."""
        self._input = memoryview(data)
        return self.more(room)

    def more(self, room: int) -> bytes:
        """Gives at most `room + 1` bytes, so the caller sees an overflow. Raises zlib.error."""
        inflated = bytearray()
        while (self._input or self._was_stopped) and len(inflated) <= room:
            if self._member.eof:  # A gzip body may be several members in a row.
                self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
            member, piece = self._member, self._input[:_SLICE_BYTES]
            inflated += member.decompress(piece, room + 1 - len(inflated))
            unused = member.unused_data if member.eof else member.unconsumed_tail
            self._input = self._input[len(piece) - len(unused) :]
            self._was_stopped = len(inflated) > room and not member.eof
        return bytes(inflated)

    @property
    def complete(self) -> bool:
        return self._member.eof
