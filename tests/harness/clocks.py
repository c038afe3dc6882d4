"""A wall clock that a test can set, for the gateways that are started with its `env`."""

import os
import time
from array import array
from datetime import UTC, datetime
from pathlib import Path

from .gateway import REPOSITORY

# Far ahead, since Redis drops totals that are old by its own clock.
NOON = datetime(2080, 3, 25, 12, tzinfo=UTC).timestamp()
SIXTEEN_MONTHS = 487


class Clock:
    def __init__(self, file):
        self._file = file
        file.write_bytes(bytes(8))
        self._to_noon = int(NOON - time.time())
        self.show(0)
        path = f"{REPOSITORY}{os.pathsep}{Path(__file__).with_name('clock')}"
        self.env = {"PYTHONPATH": path, "TEST_CLOCK": str(file)}

    def show(self, days):
        """Sets it to so many days after `NOON`. It goes on running."""
        with self._file.open("r+b") as file:
            file.write(array("q", [self._to_noon + int(days * 86_400)]).tobytes())
