"""Which stores a data directory has had, so that a lost one is told apart from a first start.

The inventory is a folder beside the stores, with an empty file named after each.
"""

from pathlib import Path

from fastproxy.errors import OperatorError


class LostStore(OperatorError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is missing or has been emptied; `fastproxy restore` a backup into a new "
            f"directory, or run `fastproxy accept-loss --data-dir {path.parent}` to go on "
            "without what it held"
        )


def add(store: Path) -> None:
    entry = _entry(store)
    if not entry.exists():
        entry.parent.mkdir(0o700, exist_ok=True)
        entry.touch(0o600)


def remove(store: Path) -> None:
    _entry(store).unlink(missing_ok=True)


def has(store: Path) -> bool:
    return _entry(store).exists()


def check_is_new(store: Path) -> None:
    """Call it before making a store."""
    if has(store):
        raise LostStore(store)


def is_blank(file: Path) -> bool:
    """Whether a file is missing or empty. LMDB and SQLite would both start it afresh in silence."""
    try:
        return not file.stat().st_size
    except OSError as error:  # Whoever opens the file reports any other trouble.
        return isinstance(error, FileNotFoundError)


def _entry(store: Path) -> Path:
    return store.parent / "inventory" / store.stem
