"""Discovered endpoints on the board. The scraper writes them, and every process reads them."""

import msgspec

MAX_ENDPOINTS = 4096
MAX_ENDPOINTS_OF_A_PROVIDER = 1024
LISTINGS_BYTES = 2**23


class Listing(msgspec.Struct, frozen=True):
    """One provider's endpoints, each as `host:port`."""

    serving: list[str]
    pending: list[str]
    """Found, but yet to pass a probe."""
    leaving: list[str]
    """No longer found, but with requests still open."""
    error: str | None
    """Why the last look-up was not used."""


_decode = msgspec.msgpack.Decoder(dict[str, Listing]).decode


class Listings:
    """Two copies are written in turn, so neither a reader nor the writer's death can tear one."""

    def __init__(self, cells: "memoryview[int]", first: memoryview, second: memoryview) -> None:
        self._cells = cells
        """The generation, and each copy's length."""
        self._copies = first, second

    @property
    def generation(self) -> int:
        return self._cells[0]

    def read(self) -> dict[str, Listing]:
        while generation := self.generation:
            data = bytes(self._copies[generation % 2][: self._cells[1 + generation % 2]])
            if generation == self.generation:
                return _decode(data)
        return {}

    def write(self, listings: dict[str, Listing]) -> None:
        data, generation = msgspec.msgpack.encode(listings), self.generation + 1
        self._copies[generation % 2][: len(data)] = data
        self._cells[1 + generation % 2] = len(data)
        self._cells[0] = generation
