"""The prefix index: which blocks of text each server was sent, and how long ago. Hashes only."""

from typing import Final

INDEX_CELLS: Final = 2**22
LOSS_CELLS: Final = 2**16
ABSENT: Final = 2**40
"""The age of a block that is not in the index."""

_VALUE_BITS: Final = 40
_VALUE: Final = ABSENT - 1


class PrefixIndex:
    """A table of a fixed size, written without a lock. A newer block may take an older one's cell.

    A cell holds the top of a block's hash, and its server's cache clock when it was last used.
    One block's cells for all servers lie side by side, for the sake of the CPU's cache.
    """

    def __init__(self, cells: "memoryview[int]", losses: "memoryview[int]") -> None:
        self._cells = cells
        self._losses = losses

    def stamp(self, block: int, server_row: int) -> int:
        """The server's clock at the block's last use, cut to 40 bits; or -1."""
        cell = self._cells[(block & _VALUE) + server_row & INDEX_CELLS - 1]
        return cell & _VALUE if cell >> _VALUE_BITS == block >> _VALUE_BITS else -1

    def add(self, blocks: list[int], salt: int, server_row: int, clock: int) -> None:
        cells, stamp = self._cells, clock & _VALUE
        for each in blocks:
            block = each ^ salt
            cells[(block & _VALUE) + server_row & INDEX_CELLS - 1] = block & ~_VALUE | stamp

    def remove(self, blocks: list[int], salt: int, server_row: int) -> None:
        for each in blocks:
            if self.stamp(each ^ salt, server_row) >= 0:
                self._cells[((each ^ salt) & _VALUE) + server_row & INDEX_CELLS - 1] = 0

    def loss_of(self, block: int) -> int:
        cell = self._losses[block & LOSS_CELLS - 1]
        return cell & _VALUE if cell >> _VALUE_BITS == block >> _VALUE_BITS else 0

    def note_loss(self, block: int, loss: int) -> None:
        self._losses[block & LOSS_CELLS - 1] = block & ~_VALUE | min(loss, _VALUE)


def age_at(clock: int, stamp: int) -> int:
    """How many tokens the server has cached since."""
    return ABSENT if stamp < 0 else clock - stamp & _VALUE
