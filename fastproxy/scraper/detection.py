"""When to ask a provider for its metrics. It reads no clock: every call is told the time."""

import math
from enum import Enum, auto

from fastproxy.state.cells import EngineState

ASK_AGAIN_SECONDS = 300
GIVE_UP_SECONDS = 900
ANSWERS_TO_DROP = 2


class Outcome(Enum):
    READING = auto()
    NOT_AN_ENGINE = auto()
    """A 404, or Prometheus text without scheduler families."""
    NO_ANSWER = auto()
    """Anything else. An engine that is still loading looks like this."""


class Detection:
    def __init__(self, now: float, scrape_interval: float, known_engine: bool = False) -> None:
        self.state = EngineState.ACTIVE if known_engine else EngineState.DETECTING
        self.next_ask = now
        self._scrape_interval = scrape_interval
        self._deadline = now + GIVE_UP_SECONDS
        self._answers = 0
        self._probe_was_failing = False
        self._owed_a_question = False

    def asked(self, outcome: Outcome, at: float) -> None:
        """`at` is when the question was put, so a slow answer stretches no interval."""
        if outcome is Outcome.READING:
            self.state = EngineState.ACTIVE
        elif self.state is EngineState.DETECTING:
            self._answers += outcome is Outcome.NOT_AN_ENGINE
            if self._answers >= ANSWERS_TO_DROP or at >= self._deadline:
                self.state = EngineState.DROPPED
                self._owed_a_question = not self._answers

        if self.state is EngineState.ACTIVE:
            self.next_ask = at + self._scrape_interval
        elif self.state is EngineState.DETECTING:
            self.next_ask = min(at + ASK_AGAIN_SECONDS, self._deadline)
        else:
            self.next_ask = math.inf

    def probed(self, passed: bool, now: float) -> None:
        recovered = passed and self._probe_was_failing
        self._probe_was_failing = not passed
        if recovered and self.state is EngineState.DETECTING:
            self.next_ask = now
        elif passed and self._owed_a_question:
            self._owed_a_question = False
            self.next_ask = now
