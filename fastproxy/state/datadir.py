"""The data directory, which belongs to one running gateway."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from fastproxy.errors import OperatorError
from fastproxy.state import inventory, responses, sqlite
from fastproxy.state.ledger import database
from fastproxy.state.store import Store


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
        self.issuer_keys = self.path / "issuer-keys.json"
        self.alerts = self.path / "alerts.json"
        self.admin_token = self.path / "admin-token"
        self.embedder = self.path / "embedder.sock"
        self.unfinished = self.path / "unfinished"
        """There while a backup or a restore is filling the directory."""
        self.lock = self.path / "gateway.lock"

    def create(self) -> None:
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            self.path.chmod(0o700)
        except OSError as error:
            raise OperatorError(f"can't use {self.path} for data: {error.strerror}") from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the directory. The lock is this process's alone, and dies with it."""
        self.create()
        with self.lock.open("ab") as lock:
            try:
                os.lockf(lock.fileno(), os.F_TLOCK, 0)
            except OSError:
                message = f"the data directory {self.path} is in use by another gateway"
                raise OperatorError(message) from None
            yield

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Holds the directory for a gateway, and leaves each file whole by itself afterwards."""
        with self.locked():
            self.gateway.unlink(missing_ok=True)
            self.refuse_losses()
            self._create_databases()
            try:
                yield
            finally:
                self.gateway.unlink(missing_ok=True)
                for path in (self.ledger, self.responses, self.mirror):
                    sqlite.checkpoint(path)

    def is_served(self) -> bool:
        """Whether a gateway runs here. Not for the owner: closing the file would free its lock."""
        try:
            with self.lock.open("ab") as lock:
                os.lockf(lock.fileno(), os.F_TEST, 0)
        except FileNotFoundError:
            return False
        except (BlockingIOError, PermissionError):
            return True
        return False

    def has_store(self) -> bool:
        """False before the first start or publish. A store that has been lost is refused."""
        self.refuse_losses(self.store)
        return not inventory.is_blank(self.store / "data.mdb")

    def refuse_losses(self, *only: Path) -> None:
        if self.unfinished.exists():
            raise OperatorError(
                f"{self.path} is from a backup or a restore that has not finished; if that was "
                "interrupted, delete the directory and do it again"
            )
        if lost := self._lost(*only):
            raise inventory.LostStore(lost[0])

    def accept_losses(self) -> list[Path]:
        """Replaces the lost stores with empty ones. What is left of them is kept in a folder."""
        if not (lost := self._lost()):
            return []
        if self.store in lost and self.cluster.exists():
            raise OperatorError(
                f"{self.path} is a cluster's node, whose usage would count twice with a new store; "
                f"give the node an empty data directory, or delete {self.cluster.name} to go alone"
            )
        try:
            with self.locked():
                remains = self.path / f"lost-{time.time_ns()}"
                for path in lost:
                    for file in filter(Path.exists, sqlite.files_of(path)):
                        remains.mkdir(0o700, exist_ok=True)
                        file.rename(remains / file.name)
                    inventory.remove(path)
                with Store(self.store):
                    self._create_databases()
        except OSError as error:
            raise OperatorError(f"can't use {self.path} for data: {error.strerror}") from None
        return lost

    def take_inventory(self) -> None:
        for path in (self.ledger, self.responses):
            if path.exists():
                inventory.add(path)
        if (self.store / "data.mdb").exists():
            inventory.add(self.store)

    def _create_databases(self) -> None:
        for path, connect in ((self.ledger, database.connect), (self.responses, responses.connect)):
            if not path.exists():
                sqlite.create(path, connect)
        self.take_inventory()

    def _lost(self, *only: Path) -> list[Path]:
        try:
            return list(filter(self._is_lost, only or (self.store, self.ledger, self.responses)))
        except OSError as error:
            raise OperatorError(f"can't use {self.path} for data: {error.strerror}") from None

    def _is_lost(self, path: Path) -> bool:
        if path == self.store:
            remains = [path / "data.mdb", path / "lock.mdb"]
            is_empty = inventory.is_blank(remains[0])
        else:
            remains, is_empty = sqlite.files_of(path), sqlite.holds_nothing(path)
        # Older directories have no inventory, but a gateway that has run made a store and a ledger.
        if path != self.responses:
            remains += [self.board, self.spool]
        return is_empty and (inventory.has(path) or any(map(Path.exists, remains)))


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
