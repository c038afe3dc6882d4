"""How commands print."""

from collections.abc import Iterable, Sequence
from typing import Any

import orjson
import typer


def print_json(value: Any) -> None:
    typer.echo(orjson.dumps(value, option=orjson.OPT_INDENT_2))


def warn(message: str) -> None:
    typer.echo(f"{typer.style('warning:', fg='yellow')} {message}", err=True)


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[str]], numbers_from: int = 99
) -> None:
    """Plain columns: nothing is cut or wrapped, so that ids can be copied and lines searched."""
    lines = [
        [column.upper() for column in columns],
        *([printable(c) for c in row] for row in rows),
    ]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        cells = enumerate(zip(line, widths, strict=True))
        padded = (
            cell.rjust(width) if at >= numbers_from else cell.ljust(width)
            for at, (cell, width) in cells
        )
        typer.echo("  ".join(padded).rstrip())


def printable(text: str) -> str:
    """Escapes control characters, so that a name chosen by a caller can't steer the terminal."""
    return text if text.isprintable() else repr(text)
