"""All that placement reads of a server, packed in one number, so that it is read in one step."""

from typing import Final

_IS_ENGINE: Final = 1
_SLOWNESS_SHIFT: Final = 1
_LOAD_SHIFT: Final = 15
_WAITING_SHIFT: Final = 32
_SLOWNESS_UNIT: Final = 32
_MOST_SLOWNESS: Final = 2**14 - 1
_MOST_LOAD: Final = 2**17 - 1
_MOST_WAITING: Final = 2**30 - 1


def pack_status(has_metrics: bool, slowness: float, load: int, waiting_tokens: int) -> int:
    """Zero, as on a fresh board, is an idle server of the usual speed that is no known engine."""
    steps = min(max(int(slowness * _SLOWNESS_UNIT + 0.5), 1), _MOST_SLOWNESS) ^ _SLOWNESS_UNIT
    return (
        (_IS_ENGINE if has_metrics else 0)
        | steps << _SLOWNESS_SHIFT
        | min(max(load, 0), _MOST_LOAD) << _LOAD_SHIFT
        | min(max(waiting_tokens, 0), _MOST_WAITING) << _WAITING_SHIFT
    )


def has_metrics(status: int) -> bool:
    return status & _IS_ENGINE != 0


def slowness_of(status: int) -> float:
    """How many times as long as the usual the server has lately taken."""
    return ((status >> _SLOWNESS_SHIFT & _MOST_SLOWNESS) ^ _SLOWNESS_UNIT) / _SLOWNESS_UNIT


def load_of(status: int) -> int:
    return status >> _LOAD_SHIFT & _MOST_LOAD


def waiting_tokens_of(status: int) -> int:
    return status >> _WAITING_SHIFT
