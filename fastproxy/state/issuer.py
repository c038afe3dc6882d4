"""How workers and control agree on when the issuer's keys are fetched."""

from time import monotonic

from fastproxy.state.layout import Layout

SECONDS_A_FETCH = 10.0
_FETCHES_AT_ONCE = 3
_GENERATION, _BEGUN, _ENDED, _WANTED = range(4)


class IssuerCells:
    """Control fetches the keys into a file. Anybody may ask for a fetch, which it rations."""

    def __init__(self, layout: Layout) -> None:
        self._counts = layout.ints(4)
        self._rationed_until = layout.floats(1)

    @property
    def generation(self) -> int:
        """It grows when the file changes."""
        return self._counts[_GENERATION]

    def ask(self) -> int | None:
        """The fetch to wait for, or None if too many have been asked for lately."""
        counts = self._counts
        if self._has_ration():
            counts[_WANTED] = counts[_BEGUN] + 1
            return counts[_WANTED]
        return counts[_BEGUN] if counts[_BEGUN] > counts[_ENDED] else None

    def has_ended(self, fetch: int) -> bool:
        return self._counts[_ENDED] >= fetch

    # For control.

    def take_request(self) -> bool:
        if self._counts[_WANTED] <= self._counts[_BEGUN] or not self._has_ration():
            return False
        self._rationed_until[0] = max(self._rationed_until[0], monotonic()) + SECONDS_A_FETCH
        return True

    def begin(self) -> None:
        self._counts[_BEGUN] += 1

    def end(self, has_changed: bool) -> None:
        self._counts[_GENERATION] += has_changed
        self._counts[_ENDED] = self._counts[_BEGUN]

    def _has_ration(self) -> bool:
        return self._rationed_until[0] <= monotonic() + (_FETCHES_AT_ONCE - 1) * SECONDS_A_FETCH
