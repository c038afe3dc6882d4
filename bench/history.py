"""A ledger with a month of traffic in it, built faster than it could be recorded.

Every whole day repeats the first. The gateway's own code stores all the raw rows, and adds up the
first day and today; the other days' totals are copies, which is most of the time saved.
"""

import contextlib
import sqlite3
import time

from bench import command
from bench.traffic import EPOCH_DAY, Traffic
from fastproxy.state.datadir import DataDir
from fastproxy.state.ledger import blocks
from fastproxy.state.ledger.database import BILL_AMOUNTS, DIMENSIONS, label, transaction
from fastproxy.state.ledger.tallies import BILL_GROUPINGS, DAY, GROUPINGS, HOUR
from fastproxy.state.ledger.writer import LedgerWriter

DAYS = 30
"""Before today."""


def build(folder: DataDir, count: int) -> None:
    folder.create()
    source, now = Traffic(), int(time.time())
    today = now - now % DAY
    first = today - DAYS * DAY
    each_hour = count * HOUR // (now - first)
    writer = LedgerWriter(folder.ledger, folder.spool)
    with contextlib.closing(writer.connection) as ledger:
        # Nothing is lost if this is cut short, and a log would write every page twice.
        ledger.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -524288"
        )
        for day in range(first, today, DAY):
            with transaction(ledger):
                for hour in range(day, day + DAY, HOUR):
                    rows = list(source.rows(each_hour, hour, hour + HOUR))
                    if day == first:
                        writer.add(rows)
                    else:
                        blocks.add_rows(ledger, rows)
                if day != first:
                    _copy_totals(ledger, first, day)
            if (done := (day - first) // DAY + 1) % 5 == 0:
                command.remarks.print(f"built {done} of {DAYS} days")
        left, hours = count - each_hour * 24 * DAYS, range(today, now + 1, HOUR)
        for number, hour in enumerate(hours):
            share = left * (number + 1) // len(hours) - left * number // len(hours)
            with transaction(ledger):
                writer.add(list(source.rows(share, hour, min(hour + HOUR, now))))
        ledger.execute("PRAGMA journal_mode = WAL")


def _copy_totals(ledger: sqlite3.Connection, first: int, day: int) -> None:
    series, amounts = ", ".join(DIMENSIONS), ", ".join(BILL_AMOUNTS)
    for grouping in GROUPINGS:
        for span in (HOUR, DAY):
            ledger.execute(
                f"""INSERT INTO tallies SELECT grouping, span, start + ?, {series}, tally
                FROM tallies WHERE grouping = ? AND span = ? AND start < ?""",
                [day - first, label(grouping), span, first + DAY],
            )
    new, old = (EPOCH_DAY + each // DAY for each in (day, first))
    ledger.execute(
        f"INSERT INTO bill SELECT ?, {series}, {amounts} FROM bill WHERE day = ?", [new, old]
    )
    for grouping in BILL_GROUPINGS:
        ledger.execute(
            f"""INSERT INTO subtotals SELECT grouping, ?, {series}, {amounts}
            FROM subtotals WHERE grouping = ? AND day = ?""",
            [new, label(grouping), old],
        )
