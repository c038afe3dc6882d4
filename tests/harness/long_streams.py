"""A stream that is long enough to show whether a slow client holds up its upstream."""

import time

from .client import Events
from .replies import DONE, FINISH, delta, stream
from .waiting import wait_until

BLOCK, BLOCKS = delta("x" * 1000) * 64, 320


class LongStream:
    """20 MB, far more than the sockets on its way can hold."""

    def __init__(self):
        self.sent, self._sent_at = 0, time.monotonic()

    def __call__(self, call):
        stream(*[BLOCK, self._note] * BLOCKS, FINISH, DONE)(call)

    def _note(self, call):
        self.sent, self._sent_at = self.sent + 1, time.monotonic()

    def wait_until_blocked(self, seconds=0.5):
        wait_until(lambda: self.sent and time.monotonic() > self._sent_at + seconds, "a pause")
        assert self.sent < BLOCKS / 2


def is_whole(received):
    events = Events(received)
    return events.whole and len(events.text) == 64_000 * BLOCKS
