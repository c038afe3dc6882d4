"""Compressed bodies, inflated no further than a limit."""

import zlib

INFLATABLE = frozenset({"gzip", "x-gzip", "deflate"})
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Inflater:
    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP_OR_ZLIB)

    def feed(self, data: bytes, room: int) -> bytes:
        """Gives at most `room + 1` bytes, so the caller sees an overflow. Raises zlib.error."""
        inflated = bytearray()
        while data and len(inflated) <= room:
            if self._member.eof:  # A gzip body may be several members in a row.
                self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
            inflated += self._member.decompress(data, room + 1 - len(inflated))
            data = self._member.unused_data
        return bytes(inflated)

    @property
    def complete(self) -> bool:
        return self._member.eof
