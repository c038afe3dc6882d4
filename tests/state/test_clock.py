"""What is deleted, and when, under a clock that jumps."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from fastproxy.state.clock import DOUBT_SECONDS, observe
from fastproxy.state.responses import ResponseLocation, ResponseLocations
from fastproxy.state.sqlite import NOTES_TABLE

START, HOUR, DAY = 1_900_000_000, 3600, 86_400


@pytest.fixture
def earliest():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(NOTES_TABLE)
        observe(connection, START)
        yield lambda now: observe(connection, now)[0]


def test_a_steady_clock_and_short_stops_are_believed_at_once(earliest):
    times = [START + seconds for seconds in (10, 70, 500, 900, 910)]
    assert list(map(earliest, times)) == times


def test_a_jump_is_believed_after_a_day_of_running(earliest):
    jump = 487 * DAY
    for second in range(0, DOUBT_SECONDS, 60):
        assert earliest(START + jump + second) == START + second
    assert earliest(START + jump + DOUBT_SECONDS) == START + jump + DOUBT_SECONDS


def test_a_clock_that_jumps_to_and_fro_is_never_believed_ahead(earliest):
    for second in range(0, 3 * DAY, 300):
        assert earliest(START + second + 487 * DAY * (second % 600 == 0)) <= START + second


def test_a_gateway_that_runs_for_a_moment_each_day_keeps_up(earliest):
    lags = [START + day * DAY - earliest(START + day * DAY) for day in range(1, 100)]
    assert max(lags) == 24 * DAY


@pytest.mark.parametrize("jump", [487 * DAY, -487 * DAY])
def test_stored_responses_outlast_a_jump_and_still_expire(tmp_path, monkeypatch, jump):
    locations, home = ResponseLocations(tmp_path / "responses"), ResponseLocation("m", "p", b"k")

    def at(now, work):
        monkeypatch.setattr(time, "time", lambda: now)
        return asyncio.run(work)

    names = {"before": START, "during": START + jump, "after": START + 1}
    for name, now in names.items():
        at(now, locations.add(name, home))
    assert [at(START + 2, locations.find(name)) for name in names] == [home] * 3

    for hour in range(30):
        at(START + 31 * DAY + hour * HOUR, locations.add(str(hour), home))
    assert at(START, locations.find("before")) is None
