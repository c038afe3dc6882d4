"""The totals of a whole cluster, in a database with the ledger's own tables.

Nodes exchange each total's whole value (the table `shares`). Only its difference from the last
value seen is added, so an update can be repeated, and the mirror can be rebuilt at any time.
"""

import sqlite3
import sys
import time
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any

import msgpack

from fastproxy.state.ledger import callers, intake, tallies
from fastproxy.state.ledger.database import BILL_AMOUNTS, DIMENSIONS, connect, label, transaction
from fastproxy.state.ledger.tallies import HOUR, Series, Tally
from fastproxy.state.ledger.writer import trusted_time

TotalUpdate = tuple[bytes, bytes, int]
"""One total of one node: its name, whole value, and a unique time of change in microseconds."""

KEPT_DAYS = {"bill": 400, "hours": 35, "callers": 62}
SHARED_CALLER_LINES = 100_000
"""Of one principal's day on one node, since callers choose end users' names."""
PAGE = 1000

_SERIES = ", ".join(DIMENSIONS)
_FINEST_HOURS = f"grouping = '{label(DIMENSIONS)}' AND span = {HOUR}"
_SHARES = """
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS shares (
    feed TEXT NOT NULL, name BLOB NOT NULL, value BLOB NOT NULL, stamp INTEGER NOT NULL,
    PRIMARY KEY (feed, name)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS shares_by_stamp ON shares (feed, stamp);
CREATE TABLE IF NOT EXISTS feeds (feed TEXT PRIMARY KEY, stamp INTEGER NOT NULL);
"""
_NEW_SERIES = ", ".join(f"NEW.{name}" for name in DIMENSIONS)
# Triggers, so that a total is noted whichever process writes the ledger.
_WATCH = f"""
CREATE TABLE IF NOT EXISTS unshared (
    kind TEXT, period INTEGER, {_SERIES}, PRIMARY KEY (kind, period, {_SERIES})
) WITHOUT ROWID;
""" + "".join(
    f"""CREATE TRIGGER IF NOT EXISTS {kind}_{event} AFTER {event} ON {table} WHEN {when} BEGIN
        INSERT INTO unshared VALUES ('{kind}', NEW.{period}, {_NEW_SERIES}) ON CONFLICT DO NOTHING;
    END;"""
    for event in ("insert", "update")
    for kind, table, period, when in (
        ("bill", "bill", "day", "1"),
        ("hours", "tallies", "start", f"NEW.{_FINEST_HOURS.replace('span', 'NEW.span')}"),
    )
)
_NOTE_ALL = f"""
INSERT OR IGNORE INTO unshared SELECT 'bill', day, {_SERIES} FROM bill;
INSERT OR IGNORE INTO unshared SELECT 'hours', start, {_SERIES} FROM tallies WHERE {_FINEST_HOURS};
"""
_SAME_SERIES = " AND ".join(f"{name} = ?" for name in DIMENSIONS)
_CALLER_KEY = ("period", "grouping", *callers.COLUMNS)
_IS_SHARED = f"grouping != '{callers.MONTHS}' AND NEW.lines_before < {SHARED_CALLER_LINES}"
_WATCH_CALLERS = f"""
CREATE TABLE IF NOT EXISTS unshared_callers (
    kind TEXT, {", ".join(_CALLER_KEY)}, PRIMARY KEY (kind, {", ".join(_CALLER_KEY)})
) WITHOUT ROWID;
""" + "".join(
    f"""CREATE TRIGGER IF NOT EXISTS callers_{event} AFTER {event} ON caller_bill
    WHEN NEW.{_IS_SHARED} BEGIN
        INSERT INTO unshared_callers
        VALUES ('callers', {", ".join(f"NEW.{n}" for n in _CALLER_KEY)})
        ON CONFLICT DO NOTHING;
    END;"""
    for event in ("insert", "update")
)
_NOTE_CALLERS = f"""INSERT OR IGNORE INTO unshared_callers
    SELECT 'callers', {", ".join(_CALLER_KEY)}
    FROM caller_bill AS NEW WHERE grouping = ? AND period >= ? AND {_IS_SHARED}"""
_UNSHARED = {
    "bill": ("unshared", ("period", *DIMENSIONS)),
    "hours": ("unshared", ("period", *DIMENSIONS)),
    "callers": ("unshared_callers", _CALLER_KEY),
}
_VALUES = {
    "callers": f"""SELECT {", ".join(BILL_AMOUNTS)} FROM caller_bill
        WHERE {" AND ".join(f"{name} = ?" for name in _CALLER_KEY)}""",
    "bill": f"SELECT {', '.join(BILL_AMOUNTS)} FROM bill WHERE day = ? AND {_SAME_SERIES}",
    "hours": f"SELECT tally FROM tallies WHERE {_FINEST_HOURS} AND start = ? AND {_SAME_SERIES}",
}


class Mirror:
    """The local copy of every node's totals, for one thread at a time.

    A feed is one node's updates of one kind, named "NODE bill", "NODE hours" or "NODE callers".
    """

    def __init__(self, path: Path, ledger: Path, node: str) -> None:
        self._node = node
        self._mirror, self._ledger = connect(path), connect(ledger)
        self._mirror.create_function("add_packed", 2, tallies.add_packed)
        self._mirror.executescript(_SHARES)
        self._ledger.executescript(_WATCH + _WATCH_CALLERS)
        # After a power cut the mirror may lack its last changes, so each start looks at all again.
        self._ledger.executescript("PRAGMA synchronous = NORMAL;" + _NOTE_ALL)
        days = 3 if f"{node} callers" in self.positions() else KEPT_DAYS["callers"]
        since = date.today().toordinal() - days
        self._ledger.executemany(_NOTE_CALLERS, [(callers.KEYS, since), (callers.DAYS, since)])

    def close(self) -> None:
        self._mirror.close()
        self._ledger.close()

    def own_feeds(self) -> list[str]:
        return [f"{self._node} {kind}" for kind in KEPT_DAYS]

    def positions(self) -> dict[str, int]:
        return dict(self._mirror.execute("SELECT feed, stamp FROM feeds"))

    def collect(self) -> bool:
        """Takes in some of this node's own changed totals, newest first. True if there are more."""
        ledger = self._ledger
        query = "SELECT 1 FROM unshared UNION ALL SELECT 1 FROM unshared_callers LIMIT 1"
        if ledger.execute(query).fetchone() is None:
            return False
        with transaction(ledger):
            names = dict(ledger.execute("SELECT id, name FROM cells"))
            has_more = False
            for kind, (table, columns) in _UNSHARED.items():
                query = f"""SELECT {", ".join(columns)} FROM {table} WHERE kind = ?
                    ORDER BY period DESC LIMIT {PAGE}"""
                keys = ledger.execute(query, [kind]).fetchall()
                self._take_own(kind, [(key, _value(ledger, kind, key, names)) for key in keys])
                same = " AND ".join(f"{name} = ?" for name in ("kind", *columns))
                query = f"DELETE FROM {table} WHERE {same}"
                ledger.executemany(query, [(kind, *key) for key in keys])
                has_more |= len(keys) == PAGE
        return has_more

    def updates_after(self, feed: str, stamp: int) -> list[TotalUpdate]:
        query = "SELECT name, value, stamp FROM shares WHERE feed = ? AND stamp > ? ORDER BY stamp"
        return self._mirror.execute(f"{query} LIMIT {PAGE}", [feed, stamp]).fetchall()

    def take(self, feed: str, updates: Iterable[TotalUpdate]) -> None:
        """Applies a feed's updates, which must be in the order of their stamps."""
        mirror, changes, newest = self._mirror, {}, 0
        with transaction(mirror):
            for name, value, stamp in updates:
                before = self._known(feed, name)
                change = tallies.add_up(_unpack(value), {k: -n for k, n in _unpack(before).items()})
                period, *series = msgpack.unpackb(name)
                if change := {key: amount for key, amount in change.items() if amount}:
                    changes[period, tuple(series)] = change
                mirror.execute(
                    "REPLACE INTO shares VALUES (?, ?, ?, ?)", [feed, name, value, stamp]
                )
                newest = stamp
            if newest:
                mirror.execute("REPLACE INTO feeds VALUES (?, ?)", [feed, newest])
            _add(mirror, feed, changes)

    def trim(self) -> None:
        now = trusted_time(self._ledger)
        hours, days = (now - KEPT_DAYS[kind] * tallies.DAY for kind in ("hours", "bill"))
        with transaction(self._mirror):
            tallies.delete_totals(self._mirror, hours, days, intake.backdated(self._ledger))
            # An update must outlast the ledger's total, or the total would be added again.
            query = "DELETE FROM shares WHERE feed = ? AND stamp < ?"
            stamp = (days - 3 * tallies.DAY) * 1e6
            self._mirror.executemany(query, [(feed, stamp) for feed in self.positions()])

    def _take_own(self, kind: str, values: list[tuple[tuple[Any, ...], Tally]]) -> None:
        feed = f"{self._node} {kind}"
        stamp = max(time.time_ns() // 1000, self.positions().get(feed, 0) + 1)
        packed = ((msgpack.packb(key), msgpack.packb(value)) for key, value in values if value)
        changed = [(name, value) for name, value in packed if value != self._known(feed, name)]
        self.take(feed, [(*pair, stamp + at) for at, pair in enumerate(changed)])

    def _known(self, feed: str, name: bytes) -> bytes:
        query = "SELECT value FROM shares WHERE feed = ? AND name = ?"
        found = self._mirror.execute(query, [feed, name]).fetchone()
        return bytes(found[0]) if found else b""


def _value(
    ledger: sqlite3.Connection, kind: str, key: tuple[Any, ...], names: dict[int, str]
) -> Tally:
    found = ledger.execute(_VALUES[kind], key).fetchone()
    if found is None:
        return {}
    if kind != "hours":
        return dict(zip(BILL_AMOUNTS, found, strict=True))
    return {names.get(cell, cell): amount for cell, amount in tallies.unpack(found[0])}


def _unpack(value: bytes) -> Tally:
    return dict(msgpack.unpackb(value, strict_map_key=False)) if value else {}


def _add(mirror: sqlite3.Connection, feed: str, changes: dict[tuple[int, Series], Tally]) -> None:
    if feed.endswith(" hours"):
        tallies.store_tallies(mirror, changes)
        return
    lines = {key: [each.get(name, 0) for name in BILL_AMOUNTS] for key, each in changes.items()}
    if feed.endswith(" bill"):
        tallies.store_bill(mirror, lines)
        return
    for grouping in (callers.KEYS, callers.DAYS):
        own = {(day, *key[1:]): each for (day, key), each in lines.items() if key[0] == grouping}
        callers.store(mirror, grouping, own, sys.maxsize)
