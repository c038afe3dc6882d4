"""What the two sides of a rollout have served in its current step, on the board."""

from typing import Final

from fastproxy.state.layout import Layout

STABLE: Final = 0
CANDIDATE: Final = 1
GROUPS: Final = 256
"""Conversations are hashed into groups, which are independent where single requests are not."""
MEASURES: Final = ("failures", "log_ttft", "cost")
"""For each, a group has a count and a sum."""
SIDE_CELLS: Final = GROUPS * len(MEASURES) * 2


class SideCells:
    """One worker's."""

    def __init__(self, layout: Layout) -> None:
        self.stage = layout.ints(1)
        self.cells = layout.floats(2 * SIDE_CELLS)

    def add(self, stage: int, side: int, group: int, values: tuple[float | None, ...]) -> None:
        """`values` are by `MEASURES`, and None where a request has none."""
        if stage != self.stage[0]:
            self.stage[0] = 0
            self.cells.cast("B")[:] = bytes(self.cells.nbytes)
            self.stage[0] = stage
        cell = side * SIDE_CELLS + group * len(MEASURES) * 2
        for value in values:
            if value is not None:
                self.cells[cell] += 1
                self.cells[cell + 1] += value
            cell += 2
