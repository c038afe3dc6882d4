"""The data directory, which belongs to one running gateway."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from fastproxy.errors import OperatorError


def default_path() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "fastproxy"


class DataDir:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.store = self.path / "store"
        self.board = self.path / "board"
        self.spool = self.path / "spool"
        self.cache = self.path / "cache"
        self.ledger = self.path / "ledger.sqlite"
        self.responses = self.path / "responses.sqlite"
        self.mirror = self.path / "cluster-totals.sqlite"
        self.cluster = self.path / "cluster.json"
        self.gateway = self.path / "gateway.json"
        """The file with the running gateway's addresses and process ids."""
        self.unreadable_secrets = self.path / "unreadable-secrets.json"
        self.admin_token = self.path / "admin-token"
        self.embedder = self.path / "embedder.sock"
        self._lock = self.path / "gateway.lock"

    def create(self) -> None:
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            self.path.chmod(0o700)
        except OSError as error:
            raise OperatorError(f"can't use {self.path} for data: {error.strerror}") from None

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Holds the directory for a gateway. The lock is this process's alone, and dies with it."""
        self.create()
        with self._lock.open("ab") as lock:
            try:
                os.lockf(lock.fileno(), os.F_TLOCK, 0)
            except OSError:
                message = f"the data directory {self.path} is in use by another gateway"
                raise OperatorError(message) from None
            self.gateway.unlink(missing_ok=True)
            try:
                yield
            finally:
                self.gateway.unlink(missing_ok=True)

    def is_served(self) -> bool:
        """Whether a gateway runs here. Not for the owner: closing the file would free its lock."""
        try:
            with self._lock.open("ab") as lock:
                os.lockf(lock.fileno(), os.F_TEST, 0)
        except FileNotFoundError:
            return False
        except (BlockingIOError, PermissionError):
            return True
        return False


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for `path` that fits a Unix socket's 108 bytes, however deep its folder lies."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def write_privately(path: Path, content: bytes) -> None:
    """Writes a file atomically, readable by its owner alone."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.touch(0o600)
    draft.write_bytes(content)
    draft.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_privately(path, orjson.dumps(value))


def read_json(path: Path) -> Any:
    """A file's JSON, or None if the file is missing."""
    try:
        return orjson.loads(path.read_bytes())
    except FileNotFoundError:
        return None
