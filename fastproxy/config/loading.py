"""A configuration file to a checked configuration."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fastproxy.config import catalog
from fastproxy.config.advice import find_warnings
from fastproxy.config.fixing import LookUp
from fastproxy.config.problems import InvalidConfig, Problem
from fastproxy.config.schema import Config, Document, as_written
from fastproxy.config.validation import validate
from fastproxy.config.yamltree import Tree

MAX_FILE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class LoadedFile:
    config: Config
    warnings: list[Problem]


def load_file(
    path: Path, stored: Document | None = None, look_up: LookUp = catalog.look_up
) -> LoadedFile:
    """Raises `InvalidConfig` with every error that the file has."""
    try:
        return load_text(read_text(path), path.absolute().parent, stored, look_up)
    except InvalidConfig as invalid:
        raise InvalidConfig(invalid.problems, str(path)) from None


def load_text(
    text: str, folder: Path, stored: Document | None = None, look_up: LookUp = catalog.look_up
) -> LoadedFile:
    """`folder` is where relative paths in the text start from."""
    tree = Tree(text)

    def with_lines(problems: list[Problem]) -> list[Problem]:
        return [replace(problem, line=tree.line_of(problem.location)) for problem in problems]

    try:
        # A file always gets today's catalog.
        document = as_written(tree.value) if isinstance(tree.value, dict) else tree.value
        config = validate(document, folder, stored, look_up)
    except InvalidConfig as invalid:
        raise InvalidConfig(tree.problems + with_lines(invalid.problems)) from None
    if tree.problems:
        raise InvalidConfig(tree.problems)
    return LoadedFile(config, with_lines(find_warnings(config)))


def parse_bytes(data: bytes) -> Any:
    """The plain values of YAML or JSON that came without a file."""
    tree = Tree(_decoded(data))
    if tree.problems:
        raise InvalidConfig(tree.problems)
    return tree.value


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return _decoded(file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise InvalidConfig([Problem((), f"can't be read: {error.strerror}")]) from None


def _decoded(data: bytes) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise InvalidConfig([Problem((), f"is larger than {MAX_FILE_BYTES >> 20} MiB")])
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidConfig([Problem((), "is not UTF-8; save it as UTF-8", line)]) from None
