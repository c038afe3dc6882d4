"""How a phase of the pipeline can end."""

from enum import Enum, auto


class Outcome(Enum):
    CONTINUE = auto()
    """Go on to the next phase."""
    ANSWERED = auto()
    """The response is complete, as an answer or as an error."""
    DECIDE_AGAIN = auto()
    """Something has changed since routing, which must run again."""
