"""The ledger's tables."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fastproxy.errors import OperatorError

FORMAT = 1
DIMENSIONS = ("principal", "project", "model", "provider", "tag")
"""What totals are kept by. In the tables, "" stands for none."""
BILL_AMOUNTS = (
    *("requests", "errors", "prompt_tokens", "completion_tokens", "cached_tokens"),
    *("cache_write_tokens", "estimated_requests", "unpriced_requests", "cost", "project_cost"),
)

_DIMENSION_COLUMNS = ", ".join(f"{name} TEXT NOT NULL" for name in DIMENSIONS)
_SCHEMA = f"""
BEGIN IMMEDIATE;
-- How far each spool file has been read. It moves in the same transaction as the rows arrive.
CREATE TABLE IF NOT EXISTS positions (segment TEXT PRIMARY KEY, position INTEGER NOT NULL);

-- Raw rows, a few hundred to a block. A block's id is the time of its last row, in microseconds.
CREATE TABLE IF NOT EXISTS blocks (
    id INTEGER PRIMARY KEY, count INTEGER NOT NULL, terms BLOB NOT NULL, rows BLOB NOT NULL
);
-- Which blocks hold a row with some value, as "principal=ci".
CREATE TABLE IF NOT EXISTS terms (
    term TEXT NOT NULL, block INTEGER NOT NULL, PRIMARY KEY (term, block)
) WITHOUT ROWID;

-- The bill. Days are ordinals in the budgets' time zone, and costs are nano-dollars.
CREATE TABLE IF NOT EXISTS bill (
    day INTEGER NOT NULL, {_DIMENSION_COLUMNS},
    {", ".join(f"{name} INTEGER NOT NULL" for name in BILL_AMOUNTS)},
    PRIMARY KEY (day, {", ".join(DIMENSIONS)})
) WITHOUT ROWID;

-- Counts and histograms for each UTC hour and day: by no dimension, by each, and by all at once.
CREATE TABLE IF NOT EXISTS tallies (
    grouping TEXT NOT NULL, span INTEGER NOT NULL, start INTEGER NOT NULL, {_DIMENSION_COLUMNS},
    tally BLOB NOT NULL, UNIQUE (grouping, span, start, {", ".join(DIMENSIONS)})
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def connect(path: Path) -> sqlite3.Connection:
    """Transactions are explicit. The caller keeps the connection to one thread at a time."""
    connection = sqlite3.connect(path, timeout=5, isolation_level=None, check_same_thread=False)
    try:
        [found] = connection.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise OperatorError(
                f"the ledger {path} has format {found}, and this release reads up to {FORMAT}; "
                "upgrade fastproxy"
            )
        if found == 0:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA page_size = 8192")
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(_SCHEMA)
        # A spool file is deleted once its rows are committed, so a commit must survive a power cut.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA journal_size_limit = 67108864")
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def transaction(connection: sqlite3.Connection, kind: str = "IMMEDIATE") -> Iterator[None]:
    connection.execute(f"BEGIN {kind}")
    with connection:
        yield


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of the ledger."""
    try:
        with closing(connect(path)) as connection, transaction(connection, "DEFERRED"):
            yield connection
    except sqlite3.Error as error:
        raise OperatorError(f"can't read the ledger {path}: {error}") from None


def matching(filters: dict[str, str]) -> tuple[str, list[str]]:
    """SQL to add to a WHERE clause, and its parameters."""
    names = [name for name in DIMENSIONS if name in filters]
    return "".join(f" AND {name} = ?" for name in names), [filters[name] for name in names]
