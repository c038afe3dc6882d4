"""A ledger with a month of traffic in it, built faster than it could be recorded.

Every whole day repeats the first, but for its end users. The gateway's own code stores all the raw
rows, and adds up the first day and today; the other days' totals are copies, which is most of the
time saved.
"""

import contextlib
import sqlite3
import time

from bench import command
from bench.traffic import END_USER_FORMAT, EPOCH_DAY, Traffic
from fastproxy.state.datadir import DataDir
from fastproxy.state.ledger import blocks, callers
from fastproxy.state.ledger.database import BILL_AMOUNTS, DIMENSIONS, label, transaction
from fastproxy.state.ledger.tallies import BILL_GROUPINGS, DAY, GROUPINGS, HOUR
from fastproxy.state.ledger.writer import LedgerWriter

DAYS = 30
"""Before today."""


def build(folder: DataDir, count: int, end_users: int = 0) -> None:
    folder.create()
    source, now = Traffic(end_users), int(time.time())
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
                if day != first and end_users:
                    _copy_end_users(
                        ledger, first, day, (day - first) // HOUR * each_hour, end_users
                    )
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


def _copy_end_users(
    ledger: sqlite3.Connection, first: int, day: int, rows_before: int, end_users: int
) -> None:
    """End users take turns, so a day's are the first day's moved on by the rows before it."""
    series, amounts = ", ".join(DIMENSIONS), ", ".join(BILL_AMOUNTS)
    new, old = (EPOCH_DAY + each // DAY for each in (day, first))
    number = f"substr(end_user, {END_USER_FORMAT.index('%') + 1}) + {rows_before}"
    moved_on = f"printf('{END_USER_FORMAT}', ({number}) % {end_users})"
    for grouping, end_user in ((callers.KEYS, "end_user"), (callers.DAYS, moved_on)):
        ledger.execute(
            f"""INSERT INTO caller_bill SELECT grouping, ?, {end_user}, key_id, {series}, {amounts},
            lines_before FROM caller_bill WHERE grouping = ? AND period = ?""",
            [new, grouping, old],
        )
    kept = ", ".join(name if name in callers.OF_A_MONTH else "''" for name in callers.COLUMNS)
    sums = ", ".join(f"{name} = {name} + excluded.{name}" for name in BILL_AMOUNTS)
    ledger.execute(
        f"""INSERT INTO caller_bill SELECT ?, ?, {kept}, {amounts}, 0 FROM caller_bill
        WHERE grouping = ? AND period = ? ON CONFLICT DO UPDATE SET {sums}""",
        [callers.MONTHS, callers.month_of(new), callers.DAYS, new],
    )
