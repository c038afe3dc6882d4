"""Every request's row, and the totals over them, in SQLite."""
