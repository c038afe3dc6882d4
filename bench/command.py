"""What the commands share: how they start, fail and save their results."""

import resource
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import orjson
import typer
from rich.console import Console

# Progress and remarks go to stderr, so that stdout holds only results.
remarks = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
results = Console(highlight=False, markup=False, width=120)


class BenchError(Exception):
    """The run can't start, or its figures can't be trusted. The message says why."""


def run(command: Callable[..., None]) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most_files != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Unwind as on Ctrl-C, so that the servers we started are stopped.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))

    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command()(command)
    try:
        app()
    except BenchError as error:
        remarks.print(f"error: {error}", style="red")
        sys.exit(1)


def choose(what: str, listed: str, known: list[str]) -> list[str]:
    """The names in a comma-separated option, each once."""
    names = list(dict.fromkeys(name.strip() for name in listed.split(",")))
    for name in names:
        if name not in known:
            raise BenchError(f"unknown {what} {name!r}; choose from {', '.join(known)}")
    return names


def check_writable(path: Path | None) -> None:
    """Find out before a long run, not after it."""
    try:
        if path:
            path.open("ab").close()
    except OSError as error:
        raise BenchError(f"can't write {path}: {error.strerror}") from None


def write_json(path: Path | None, document: object) -> None:
    if path:
        options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
        path.write_bytes(orjson.dumps(document, option=options))
