"""Sessions' part of the board: what each was last given, and until when that counts."""

from time import monotonic

SESSION_ROWS = 2**19
_WAYS = 4


class Sessions:
    """Any worker writes, without a lock. In a crowd, the entry nearest its expiry gives way."""

    def __init__(
        self, keys: "memoryview[int]", choices: "memoryview[int]", expiries: "memoryview[float]"
    ) -> None:
        self._keys = keys
        self._choices = choices
        """XORed with the key, so a row caught between two owners names nothing at all."""
        self._expiries = expiries

    def choice(self, key: int) -> int:
        for row in _rows(key):
            if self._keys[row] == key and monotonic() < self._expiries[row]:
                return self._choices[row] ^ key
        return 0

    def remember(self, key: int, choice: int, seconds: float) -> None:
        for row in _rows(key):
            if self._keys[row] == key:
                break
        else:
            row = min(_rows(key), key=self._expiries.__getitem__)
        self._keys[row], self._choices[row] = key, choice ^ key
        self._expiries[row] = monotonic() + seconds


def _rows(key: int) -> range:
    first = key % (SESSION_ROWS // _WAYS) * _WAYS
    return range(first, first + _WAYS)
