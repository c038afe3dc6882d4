"""The vectors of cached prompts, oldest first.

Each also has a sketch: the side it lies on of some random planes. Close vectors differ in few of
those bits, so a pass over the sketches leaves only a shortlist for exact cosines.
"""

from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastproxy.embedder.vectors import Vector

_SKETCH_WORDS = 6
_SHORTLIST = 256
_LEAST_ROOM = 256
# The error of 16-bit storage. Without it, a threshold of 1 would miss the same vector.
_ROUNDING = 1e-4

Item = TypeVar("Item")


class Index(Generic[Item]):
    """A nearest-neighbour index. Rows `_start` to `_end` are live. A `group` is a 64-bit number."""

    def __init__(self, dimensions: int) -> None:
        shape = (_SKETCH_WORDS * 64, dimensions)
        self._planes = np.random.default_rng(0).standard_normal(shape, np.float32)
        self._start = self._end = 0
        self._items: list[Item] = []
        self._times = np.empty(0, np.float64)
        self._groups = np.empty(0, np.uint64)
        self._vectors = np.empty((0, dimensions), np.float16)
        self._sketches = [np.empty(0, np.uint64) for _ in range(_SKETCH_WORDS)]

    def __len__(self) -> int:
        return self._end - self._start

    def add(self, group: int, vector: Vector, item: Item, now: float) -> None:
        if self._end == len(self._times):
            self._repack()
        row = self._end
        self._times[row], self._groups[row], self._vectors[row] = now, group, vector
        for column, word in zip(self._sketches, self._sketch(vector), strict=True):
            column[row] = word
        self._items.append(item)
        self._end += 1

    def trim(self, max_entries: int, added_after: float) -> None:
        first_fresh = int(self._times[: self._end].searchsorted(added_after, "right"))
        self._start = max(self._start, first_fresh, self._end - max_entries)
        if self._start > len(self) + _LEAST_ROOM:
            self._repack()

    def nearest(self, group: int, vector: Vector, threshold: float) -> Iterator[Item]:
        """The group's items at or above the threshold, best first."""
        live = slice(self._start, self._end)
        rows = np.flatnonzero(self._groups[live] == np.uint64(group))
        if len(rows) > _SHORTLIST:
            distances = np.zeros(len(self), np.uint16)
            for column, word in zip(self._sketches, self._sketch(vector), strict=True):
                distances += np.bitwise_count(column[live] ^ word)
            rows = rows[distances[rows].astype(np.int32).argpartition(_SHORTLIST)[:_SHORTLIST]]
        rows += self._start
        cosines = self._vectors[rows].astype(np.float32) @ vector
        close = np.flatnonzero(cosines >= threshold - _ROUNDING)
        return iter([self._items[row] for row in rows[close[np.argsort(-cosines[close])]]])

    def _sketch(self, vector: Vector) -> NDArray[np.uint64]:
        # Not `@`, which may hand so small a product to threads that take longer to wake.
        return np.packbits(np.einsum("ij,j", self._planes, vector) > 0).view(np.uint64)

    def _repack(self) -> None:
        """Drops the dead rows, and leaves room for a quarter more."""
        live, count = slice(self._start, self._end), len(self)
        size = count + max(count // 4, _LEAST_ROOM)
        self._times = _with_room(self._times[live], size)
        self._groups = _with_room(self._groups[live], size)
        self._vectors = _with_room(self._vectors[live], size)
        self._sketches = [_with_room(column[live], size) for column in self._sketches]
        self._items = self._items[live]
        self._start, self._end = 0, count


Scalar = TypeVar("Scalar", bound=np.generic)


def _with_room(rows: NDArray[Scalar], size: int) -> NDArray[Scalar]:
    roomy = np.empty((size, *rows.shape[1:]), rows.dtype)
    roomy[: len(rows)] = rows
    return roomy
