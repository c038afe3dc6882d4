"""The ledger's tables."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from fastproxy.errors import NewerFormat, OperatorError
from fastproxy.state import inventory
from fastproxy.state.sqlite import NOTES_TABLE

FORMAT = 1
DIMENSIONS = ("principal", "project", "model", "provider", "tag")
"""The columns that totals are grouped by. In the tables, "" stands for none."""
BILL_AMOUNTS = (
    *("requests", "errors", "prompt_tokens", "completion_tokens", "cached_tokens"),
    *("cache_write_tokens", "estimated_requests", "unpriced_requests", "cost", "project_cost"),
)

Grouping = tuple[str, ...]
"""The dimensions that a set of totals tells apart. It holds "" for the others."""

_AMOUNT_COLUMNS = ", ".join(f"{name} INTEGER NOT NULL" for name in BILL_AMOUNTS)
_DIMENSION_COLUMNS = ", ".join(f"{name} TEXT NOT NULL" for name in DIMENSIONS)
_SCHEMA = f"""
BEGIN IMMEDIATE;
-- How far each spool file has been read. It moves in the same transaction as the rows arrive.
CREATE TABLE IF NOT EXISTS positions (segment TEXT PRIMARY KEY, position INTEGER NOT NULL);

-- Raw rows, a few hundred to a block. A block's id is the time of its last row, in microseconds.
CREATE TABLE IF NOT EXISTS blocks (id INTEGER PRIMARY KEY, terms BLOB NOT NULL, rows BLOB NOT NULL);
-- Each block's first time, in seconds, and its size: apart, so that a search reads few pages.
CREATE TABLE IF NOT EXISTS extents (
    id INTEGER PRIMARY KEY, first REAL NOT NULL, count INTEGER NOT NULL
);
-- Which rows of a block have some value, as "principal=ci": a bit for each.
CREATE TABLE IF NOT EXISTS terms (
    term TEXT NOT NULL, block INTEGER NOT NULL,
    {", ".join(f"rows{word} INTEGER NOT NULL" for word in range(4))}, PRIMARY KEY (term, block)
) WITHOUT ROWID;
-- The newest rows, too few for a block.
CREATE TABLE IF NOT EXISTS loose (id INTEGER PRIMARY KEY, rows BLOB NOT NULL);

-- The bill. Days are ordinals in the budgets' time zone, and costs are nano-dollars.
CREATE TABLE IF NOT EXISTS bill (
    day INTEGER NOT NULL, {_DIMENSION_COLUMNS}, {_AMOUNT_COLUMNS},
    PRIMARY KEY (day, {", ".join(DIMENSIONS)})
) WITHOUT ROWID;
-- The bill again, by fewer dimensions.
CREATE TABLE IF NOT EXISTS subtotals (
    grouping TEXT NOT NULL, day INTEGER NOT NULL, {_DIMENSION_COLUMNS}, {_AMOUNT_COLUMNS},
    PRIMARY KEY (grouping, day, {", ".join(DIMENSIONS)})
) WITHOUT ROWID;

-- Counts and histograms for each UTC hour and day, as pairs of a cell's number and an amount.
CREATE TABLE IF NOT EXISTS tallies (
    grouping TEXT NOT NULL, span INTEGER NOT NULL, start INTEGER NOT NULL, {_DIMENSION_COLUMNS},
    tally BLOB NOT NULL, PRIMARY KEY (grouping, span, start, {", ".join(DIMENSIONS)})
) WITHOUT ROWID;
-- What the cells count. Those that aren't here are the histograms' buckets.
CREATE TABLE IF NOT EXISTS cells (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


CALLERS = ("end_user", "key_id")
"""Further columns that the bill can be grouped by. They have tables of their own."""
# Apart from the schema, since older ledgers lack them.
_CALLER_TABLES = f"""
CREATE TABLE IF NOT EXISTS caller_bill (
    grouping TEXT NOT NULL, period INTEGER NOT NULL, end_user TEXT NOT NULL, key_id TEXT NOT NULL,
    {_DIMENSION_COLUMNS}, {_AMOUNT_COLUMNS}, lines_before INTEGER NOT NULL,
    PRIMARY KEY (grouping, period, {", ".join(CALLERS + DIMENSIONS)})
) WITHOUT ROWID;
-- How many lines there are. One with a long name counts for several.
CREATE TABLE IF NOT EXISTS caller_lines (
    grouping TEXT NOT NULL, period INTEGER NOT NULL, principal TEXT NOT NULL,
    count INTEGER NOT NULL, PRIMARY KEY (grouping, period, principal)
) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS count_caller_lines AFTER INSERT ON caller_bill BEGIN
    INSERT INTO caller_lines VALUES (NEW.grouping, NEW.period, NEW.principal,
        1 + length(CAST(NEW.end_user AS BLOB)) / 100)
    ON CONFLICT DO UPDATE SET count = count + excluded.count;
END;
"""


def connect(path: Path) -> sqlite3.Connection:
    """Opens the ledger. Transactions are explicit. Use it from one thread at a time."""
    if inventory.is_blank(path):
        inventory.check_is_new(path)
    connection = sqlite3.connect(path, timeout=5, isolation_level=None, check_same_thread=False)
    try:
        [found] = connection.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise NewerFormat(f"the ledger {path}", found, FORMAT)
        if found == 0:
            inventory.check_is_new(path)
            # Set the page size first: `auto_vacuum` writes the first page, which fixes the size.
            connection.execute("PRAGMA page_size = 8192")
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(_SCHEMA)
        connection.execute(NOTES_TABLE)  # Apart from the schema, since older ledgers lack it.
        connection.executescript(_CALLER_TABLES)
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


def narrowest(groupings: Sequence[Grouping], names: Iterable[str | None]) -> Grouping:
    """The first grouping that has every dimension among `names`."""
    needed = set(names) & set(DIMENSIONS)
    return next(grouping for grouping in groupings if needed.issubset(grouping))


def label(grouping: Grouping) -> str:
    """A grouping's name in the tables: each dimension's place in `DIMENSIONS`."""
    return "".join(str(DIMENSIONS.index(name)) for name in grouping)


def matching(filters: dict[str, str]) -> tuple[str, list[str]]:
    """SQL to add to a WHERE clause, and its parameters."""
    names = [name for name in (*DIMENSIONS, *CALLERS) if name in filters]
    return "".join(f" AND {name} = ?" for name in names), [filters[name] for name in names]


def selecting(grouping: Grouping, filters: dict[str, str]) -> tuple[str, list[str]]:
    """A WHERE clause and its parameters. Naming the blank columns lets the index pass them."""
    conditions, values = matching(
        {name: "" for name in DIMENSIONS if name not in grouping} | filters
    )
    return f"grouping = ?{conditions}", [label(grouping), *values]
