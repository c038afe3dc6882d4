"""Rows are found by their failed attempts, in blocks as well as before they fill one."""

from contextlib import closing

from fastproxy.state.ledger.blocks import ROWS_PER_BLOCK, add_rows, newest_rows
from fastproxy.state.ledger.writer import LedgerWriter
from fastproxy.state.row import Row

KINDS = [
    ("b", ()),
    ("a", ()),
    ("b", (("m", "a", 500, "upstream_500"),)),
    ("a", (("m", "a", 500, "upstream_500"),)),
    ("b", (("m", "a", 0, "hedge_lost"),)),
]


def test_each_row_is_found_once_and_in_order(tmp_path):
    rows = []
    for number in range(ROWS_PER_BLOCK + 20):
        row = Row(f"req_{number}", 1000 + number / 10, 1, 1, "/", *[None] * 3, 200, "", None, 1.0)
        row.provider, row.failed_attempts = KINDS[number % len(KINDS)]
        row.model, row.attempts = "m", len(row.failed_attempts) + 1
        rows.append(row)
    with closing(LedgerWriter(tmp_path / "ledger", tmp_path / "spool").connection) as ledger:
        add_rows(ledger, rows)
        for filters, kinds in [
            ({"retried": "true"}, {2, 3}),
            ({"tried_provider": "a"}, {1, 2, 3, 4}),
            ({"tried_provider": "a", "provider": "b", "tried_model": "m"}, {2, 4}),
        ]:
            wanted = [row for number, row in enumerate(rows) if number % len(KINDS) in kinds]
            assert list(newest_rows(ledger, filters, 0, 2000)) == wanted[::-1]
