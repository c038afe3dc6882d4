"""The ledger against plain sums over the rows that went in, and what it lets go."""

import random
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from copy import copy
from datetime import UTC, datetime

import pytest

from fastproxy.errors import OperatorError
from fastproxy.state.ledger import blocks, database
from fastproxy.state.ledger.database import DIMENSIONS, reading, transaction
from fastproxy.state.ledger.sums import read_tallies
from fastproxy.state.ledger.tallies import DAY, HOUR, LATENCY, percentiles, read_bill
from fastproxy.state.ledger.writer import LedgerWriter
from fastproxy.state.row import Row
from fastproxy.state.spool import SpoolWriter

START = 20_000 * DAY
EVER = (0, 2**35)
ROOMY = 2**40
NAMES = (None, "a", "b", "é'%")


@pytest.fixture
def writer(tmp_path):
    writer = LedgerWriter(tmp_path / "ledger", tmp_path / "spool")
    with closing(writer.connection):
        writer.connection.execute("PRAGMA synchronous = OFF")
        yield writer


def day_of(time):
    return datetime.fromtimestamp(time, UTC).toordinal()


def row_at(time, number=0, **fields):
    usual = {"principal": "ada", "project": None, "result": "allowed", "latency_ms": 5, "cost": 3}
    return Row(
        f"req_{number:08x}",
        time,
        day_of(time),
        1,
        "/v1/chat/completions",
        **{"key_id": None, "status": 200, "error": None, **usual, **fields},
    )


def add(writer, rows):
    with transaction(writer.connection):
        writer.add(list(rows))


def kept(writer, start=EVER[0], end=EVER[1], **filters):
    return list(blocks.newest_rows(writer.connection, filters, start, end))


def trim(writer, now, days, max_bytes=ROOMY):
    assert any(not writer.trim(now, days, max_bytes) for _ in range(100))


def billed(writer):
    [line] = read_bill(writer.connection, [], {}, 0, 10**6)
    return line["requests"], line["cost"]


def tallied(writer, by=None, start=EVER[0], end=EVER[1]):
    found = read_tallies(writer.connection, by, {}, start, end)
    return {key: tally["requests"] for key, tally in found.items()}


def random_traffic(draw, writer):
    """Bursts over three days, some across an hour's end, that arrive late and out of order."""
    rows = []
    for _ in range(12):
        burst = START + draw.randrange(72) * HOUR + draw.choice((-30, 900))
        for _ in range(draw.choice((1, 20, 400))):
            failed = draw.random() < 0.2
            rows.append(
                row_at(
                    burst + draw.uniform(0, 200),
                    len(rows),
                    **{name: draw.choice(NAMES) for name in DIMENSIONS},
                    result="rejected" if failed else draw.choice(("allowed", "cached")),
                    status=502 if failed else 200,
                    error="upstream_error" if failed else None,
                    prompt_tokens=draw.randrange(10**6),
                    completion_tokens=draw.randrange(1000),
                    cached_tokens=draw.randrange(3),
                    cache_write_tokens=draw.randrange(3),
                    usage_estimated=draw.random() < 0.1,
                    # Sums of these pass what a float holds exactly.
                    cost=draw.choice((None, 0, 1, draw.randrange(2**50))),
                    project_pays=draw.random() < 0.5,
                    failed_attempts=draw.choice(((), (), (("a", "b", 503, "down"),))),
                )
            )
    waiting = list(rows)
    while waiting:
        size = draw.choice((1, 50, 700))
        add(writer, waiting[:size])
        del waiting[:size]
    return rows


def random_filters(draw, names=DIMENSIONS):
    return {name: draw.choice(NAMES) or "" for name in draw.sample(names, draw.randrange(3))}


def selected(rows, filters):
    return [r for r in rows if all(str(getattr(r, k) or "") == v for k, v in filters.items())]


def amounts_of(row):
    tokens = ("prompt_tokens", "completion_tokens", "cached_tokens", "cache_write_tokens")
    return {name: getattr(row, name) for name in tokens} | {
        "requests": 1,
        "errors": int(row.result == "rejected"),
        "estimated_requests": int(row.usage_estimated),
        "unpriced_requests": int(row.cost is None),
        "cost": row.cost or 0,
        "project_cost": (row.cost or 0) if row.project and row.project_pays else 0,
    }


@pytest.mark.parametrize("seed", range(4))
def test_the_bill_equals_the_sum_of_the_rows(writer, seed):
    draw = random.Random(seed)
    rows = random_traffic(draw, writer)

    for _ in range(60):
        by, filters = draw.sample(("day", *DIMENSIONS), draw.randint(1, 4)), random_filters(draw)
        first = day_of(START) + draw.randrange(-1, 2)
        last = first + draw.randrange(3)
        expected = defaultdict(Counter)
        for row in selected(rows, filters):
            if first <= row.day <= last:
                expected[tuple(getattr(row, name) or "" for name in by)].update(amounts_of(row))

        lines = read_bill(writer.connection, by, filters, first, last)
        assert {tuple(line.pop(name) for name in by): line for line in lines} == expected


@pytest.mark.parametrize("seed", range(4))
def test_the_tallies_equal_the_sum_of_the_rows(writer, seed):
    draw = random.Random(seed)
    rows = random_traffic(draw, writer)

    def key_of(row, by):
        if by == "hour":
            return row.time // HOUR * HOUR
        return (by and getattr(row, by)) or ""

    for _ in range(60):
        by, filters = draw.choice((None, "hour", *DIMENSIONS)), random_filters(draw)
        start = START + draw.randrange(-2, 48) * HOUR
        end = start + draw.randrange(1, 72) * HOUR
        in_range = [row for row in rows if start <= row.time < end]
        expected = defaultdict(Counter)
        for row in selected(in_range, filters):
            served = {"timed": 1} if row.error is None else {"error:502 upstream_error": 1}
            expected[key_of(row, by)].update(amounts_of(row) | served | {f"result:{row.result}": 1})
        failures = [copy(row) for row in in_range if row.failed_attempts]
        for row in failures:
            row.model, row.provider = "a", "b"
        for row in selected(failures, filters):
            expected[key_of(row, by)].update(["failed_attempts", "failure:down"])

        found = defaultdict(Counter)
        for key, tally in read_tallies(writer.connection, by, filters, start, end).items():
            for cell, amount in tally.items():
                found[key][cell if isinstance(cell, str) else "timed"] += amount
        assert found == {key: +amounts for key, amounts in expected.items()}


@pytest.mark.parametrize("seed", range(4))
def test_a_search_finds_what_reading_every_row_would(writer, seed):
    draw = random.Random(seed)
    rows = sorted(random_traffic(draw, writer), key=lambda row: -row.time)
    assert kept(writer) == rows

    for _ in range(60):
        filters = random_filters(draw) | draw.choice(({}, {"status": "502"}, {"error": ""}))
        start, end = sorted(row.time for row in draw.sample(rows, 2))
        expected = [row for row in selected(rows, filters) if start <= row.time < end]
        assert kept(writer, start, end, **filters) == expected
        assert blocks.count_between(writer.connection, filters, start, end) == len(expected)
        assert kept(writer, id=(one := draw.choice(rows)).id) == [one]


def test_percentiles_are_within_a_bucket_and_leave_refusals_out(writer):
    add(writer, (row_at(START + n, latency_ms=n) for n in range(1, 1001)))
    add(writer, (row_at(START + n, latency_ms=0.1, result="rejected") for n in range(1000)))

    tally = read_tallies(writer.connection, None, {}, *EVER)[""]
    assert percentiles(tally, LATENCY, [0.5, 0.95]) == pytest.approx([500, 950], rel=0.125)
    assert percentiles({}, LATENCY, [0.5]) == [None]


def test_rows_go_by_age_then_hours_and_the_bill_last(writer):
    for day in range(10):
        add(writer, (row_at(START + day * DAY + 7 * HOUR + n * 5) for n in range(300)))
    now = START + 10 * DAY

    trim(writer, now, days=3)
    assert Counter(row.day - day_of(START) for row in kept(writer)) == {7: 300, 8: 300, 9: 300}
    assert tallied(writer, "hour") == {START + day * DAY + 7 * HOUR: 300 for day in (7, 8, 9)}
    assert (billed(writer), tallied(writer)) == ((3000, 9000), {"": 3000})
    # A day whose hours have gone still answers for them.
    assert tallied(writer, None, START + 7 * HOUR, START + 8 * HOUR) == {"": 300}

    trim(writer, START + 400 * DAY, days=3)
    assert (kept(writer), tallied(writer, "hour")) == ([], {})
    assert (billed(writer), tallied(writer)) == ((3000, 9000), {"": 3000})

    trim(writer, now + 402 * DAY, days=3)
    assert (billed(writer), tallied(writer)) == ((0, 0), {})
    for table in ("blocks", "extents", "terms", "bill", "subtotals", "tallies"):
        assert writer.connection.execute(f"SELECT * FROM {table}").fetchall() == []


def test_the_oldest_rows_go_by_size_and_the_file_shrinks(writer, tmp_path):
    rows = [row_at(START + n / 10, n) for n in range(40_000)]
    add(writer, rows)
    limit = writer.used_bytes() // 4

    trim(writer, START + DAY, 30, limit)
    left = kept(writer)
    assert 5000 < len(left) < 10_000
    assert left == rows[::-1][: len(left)]
    writer.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    assert (tmp_path / "ledger").stat().st_size <= limit

    trim(writer, START + DAY, 30, max_bytes=1)
    assert kept(writer) == []
    assert (billed(writer), tallied(writer)) == ((40_000, 120_000), {"": 40_000})


def test_a_batch_that_fails_is_taken_again_and_counted_once(writer, tmp_path):
    writer.connection.execute(
        "CREATE TRIGGER fault BEFORE INSERT ON tallies BEGIN SELECT RAISE(FAIL, 'staged'); END"
    )
    with closing(SpoolWriter(tmp_path / "spool")) as spool:
        assert all(spool.append_all([row_at(START + n, n)]) for n in range(300))
        with pytest.raises(sqlite3.Error, match="staged"):
            writer.take_batch()
        writer.connection.execute("DROP TRIGGER fault")
        assert (kept(writer), billed(writer)) == ([], (0, 0))
        assert [len(writer.take_batch()[0]) for _ in range(2)] == [300, 0]

    writer.take_batch()
    assert list((tmp_path / "spool").iterdir()) == []
    assert (len(kept(writer)), billed(writer)) == (300, (300, 900))


def test_a_row_from_the_future_does_not_make_a_block_of_every_batch(writer):
    add(writer, [row_at(START + 480 * DAY)])
    for number in range(50):
        add(writer, [row_at(START + number, number)])
    assert len(kept(writer)) == 51
    assert writer.connection.execute("SELECT count(*) FROM blocks").fetchone() == (2,)


def test_a_newer_format_is_refused_and_left_as_it_is(writer, tmp_path):
    add(writer, [row_at(START)])
    writer.connection.execute(f"PRAGMA user_version = {database.FORMAT + 1}")
    writer.connection.close()
    path = tmp_path / "ledger"
    before = path.read_bytes()

    with pytest.raises(OperatorError, match="upgrade fastproxy"):
        LedgerWriter(path, tmp_path / "spool")
    with pytest.raises(OperatorError, match="upgrade fastproxy"), reading(path):
        pass
    assert path.read_bytes() == before
