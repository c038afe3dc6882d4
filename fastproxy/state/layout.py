"""Dividing the board's memory into cells, and giving rows of cells to names."""

import mmap

from xxhash import xxh3_64_intdigest

_PROBES = 64


class Directory:
    """Gives each name a row that stays the same from one snapshot to the next.

    Rows are handed out in order, so that a small configuration touches few pages.
    """

    def __init__(self, cells: "memoryview[int]") -> None:
        size = (len(cells) - 1) // 3
        self._hashes, self._versions, self._rows = (
            cells[n * size : (n + 1) * size] for n in range(3)
        )
        self._count = cells[3 * size :]

    def __len__(self) -> int:
        return self._count[0]

    def claim(self, name: str, version: int) -> tuple[int, bool]:
        """The row for `name`, and whether it is new. Call it inside `Board.claiming`.

        Rows are never freed. When all places near the name's are taken, it gets the row of the
        one that has gone longest without being in a snapshot.
        """
        hashed = xxh3_64_intdigest(name.encode()) >> 1 | 1
        hashes, versions = self._hashes, self._versions
        oldest = (hashed >> 1) % len(hashes)
        for step in range(_PROBES):
            place = ((hashed >> 1) + step) % len(hashes)
            if hashes[place] == hashed:
                versions[place] = max(version, versions[place])
                return self._rows[place], False
            if not hashes[place]:
                self._count[0] += 1
                oldest, self._rows[place] = place, self._count[0] - 1
                break
            if versions[place] < versions[oldest]:
                oldest = place
        versions[oldest], hashes[oldest] = version, hashed
        return self._rows[oldest], True


class Layout:
    """Hands out consecutive runs of cells. Without memory it only measures."""

    def __init__(self, memory: mmap.mmap | None) -> None:
        self._bytes = memoryview(memory or bytearray())
        self.size = 0

    def ints(self, count: int) -> "memoryview[int]":
        return self._take(count).cast("q")

    def small_ints(self, count: int) -> "memoryview[int]":
        return self._take(-(-count // 2)).cast("i")

    def floats(self, count: int) -> "memoryview[float]":
        return self._take(count).cast("d")

    def flags(self, count: int) -> "memoryview[int]":
        return self._take(count // 8)

    def directory(self, rows: int) -> Directory:
        return Directory(self.ints(3 * rows + 1))

    def _take(self, count: int) -> "memoryview[int]":
        start = self.size
        self.size += count * 8
        return self._bytes[start : self.size]
