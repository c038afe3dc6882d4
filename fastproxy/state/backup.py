"""Copying a data directory's lasting state to a backup, and back.

A backup holds the files under their usual names, and a manifest with a checksum of each. The rows
of the spool are in its ledger.
"""

import hashlib
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import lmdb
import msgspec

from fastproxy.errors import NewerFormat, OperatorError
from fastproxy.state import inventory, responses
from fastproxy.state.datadir import DataDir, write_privately
from fastproxy.state.ledger import database
from fastproxy.state.ledger.writer import LedgerWriter, read_positions, sync
from fastproxy.state.spool import segments
from fastproxy.state.store import Store

FORMAT = 1
MANIFEST = "backup.json"
_NOT_CONTENT = {"lost+found", "gateway.lock"}


class _Format(msgspec.Struct):
    format: int


class Manifest(_Format):
    time: float
    """When the backup began."""
    files: dict[str, str]
    """Each file's SHA-256."""


def back_up(source: DataDir, destination: Path) -> Manifest:
    began, copy = time.time(), DataDir(destination)
    with _explained(f"can't back up {source.path} to {copy.path}"):
        source.refuse_losses()
        with _filling(copy):
            # The cluster's files go first, so that they tell of no spend that the ledger lacks.
            for file in (source.cluster, source.admin_token):
                if file.exists():
                    write_privately(copy.path / file.name, file.read_bytes())
            for file in (source.mirror, source.responses):
                if not inventory.is_blank(file):
                    with closing(sqlite3.connect(file)) as connection:
                        _copy_database(connection, copy.path / file.name)
            if source.ledger.exists():
                _copy_usage(source, copy)
            with Store(source.store) as store:
                store.copy_to(copy.store)
            _check_formats(copy)
            checksums = {name: _checksum(file) for name, file in _lasting_files(copy).items()}
            manifest = Manifest(FORMAT, began, checksums)
            write_privately(copy.path / MANIFEST, msgspec.json.encode(manifest))
    return manifest


def restore(source: Path, target: DataDir) -> Manifest:
    backup = DataDir(source)
    with _explained(f"can't restore {backup.path} to {target.path}"):
        manifest, files = _read_manifest(backup), _lasting_files(backup)
        for name in sorted(manifest.files.keys() | files.keys()):
            if name not in files:
                raise OperatorError(f"the backup in {backup.path} is incomplete: it lacks {name}")
            if _checksum(files[name]) != manifest.files.get(name):
                raise OperatorError(f"the backup in {backup.path} is damaged: {name} has changed")
        with _filling(target):
            target.store.mkdir(0o700)
            for name, file in files.items():
                (target.path / name).touch(0o600)
                shutil.copyfile(file, target.path / name)
            _check_formats(target)
            target.take_inventory()
    return manifest


def _copy_usage(source: DataDir, copy: DataDir) -> None:
    """Copies the ledger as of one moment, and adds the rows that the spool then held."""
    with ExitStack() as stack:
        is_consistent = False
        while not is_consistent:
            stack.close()
            # Opened first: a file that is gone by now is in the ledger, and an open one stays
            # readable after control has deleted it.
            spool = {}
            for path in segments(source.spool):
                with suppress(FileNotFoundError):
                    spool[path] = stack.enter_context(path.open("rb"))
            ledger = stack.enter_context(database.reading(source.ledger))
            positions = read_positions(ledger)
            # Of a deleted file without a position, the ledger may hold every row or none.
            is_consistent = all(path.name in positions or path.exists() for path in spool)
        _copy_database(ledger, copy.ledger)
        writer = LedgerWriter(copy.ledger, copy.spool)
        with closing(writer.connection):
            for path, file in spool.items():
                writer.take_file(path, file.fileno())


def _copy_database(source: sqlite3.Connection, path: Path) -> None:
    path.touch(0o600)
    try:
        with closing(sqlite3.connect(path)) as copy:
            source.backup(copy)
            [verdict] = copy.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        raise OperatorError(f"can't copy {path.name}: {error}") from None
    if verdict != "ok":
        raise OperatorError(f"{path.name} is damaged: {verdict.splitlines()[-1]}")


def _check_formats(folder: DataDir) -> None:
    with Store(folder.store):
        pass
    (folder.store / "lock.mdb").unlink()
    for path, known in (
        (folder.ledger, database.FORMAT),
        (folder.mirror, database.FORMAT),
        (folder.responses, responses.FORMAT),
    ):
        if path.exists():
            with closing(sqlite3.connect(path)) as connection:
                [found] = connection.execute("PRAGMA user_version").fetchone()
            if found > known:
                raise NewerFormat(path.name, found, known)


def _read_manifest(backup: DataDir) -> Manifest:
    path = backup.path / MANIFEST
    if backup.unfinished.exists():
        raise OperatorError(f"the backup in {backup.path} is incomplete: it was interrupted")
    if not path.exists():
        raise OperatorError(f"{backup.path} is not a whole backup: it has no {MANIFEST}")
    content = path.read_bytes()
    try:
        if (found := msgspec.json.decode(content, type=_Format).format) > FORMAT:
            raise NewerFormat(f"the backup in {backup.path}", found, FORMAT)
        return msgspec.json.decode(content, type=Manifest)
    except (msgspec.DecodeError, UnicodeError):
        message = f"the backup in {backup.path} is damaged: {MANIFEST} can't be read"
        raise OperatorError(message) from None


def _lasting_files(folder: DataDir) -> dict[str, Path]:
    files = (
        *(folder.store / "data.mdb", folder.ledger, folder.responses),
        *(folder.mirror, folder.cluster, folder.admin_token),
    )
    return {str(file.relative_to(folder.path)): file for file in files if file.exists()}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _filling(folder: DataDir) -> Iterator[None]:
    """Holds a new or empty directory, which is marked as unfinished until all is on the disk."""
    if _contents(folder):
        # Looking for a gateway makes its lock file, which has no place in another directory.
        is_in_use = folder.lock.exists() and folder.is_served()
        state = "is in use by a gateway" if is_in_use else "is not empty"
        raise OperatorError(f"{folder.path} {state}; name a new or empty directory")
    with folder.locked():
        if _contents(folder):
            raise OperatorError(f"{folder.path} was filled by another command meanwhile")
        try:
            folder.unfinished.touch(0o600)
            sync(folder.path)
            yield
            for entry in _contents(folder):
                for path in (*entry.glob("*"), entry):
                    sync(path)
            sync(folder.path)
        except BaseException:
            for entry in _contents(folder):
                if entry.is_dir():
                    shutil.rmtree(entry)
                elif entry != folder.unfinished:
                    entry.unlink()
            folder.unfinished.unlink(missing_ok=True)
            raise
        finally:
            folder.lock.unlink()
        folder.unfinished.unlink()
        sync(folder.path)
        sync(folder.path.parent)


def _contents(folder: DataDir) -> list[Path]:
    entries = folder.path.iterdir() if folder.path.exists() else ()
    return [entry for entry in entries if entry.name not in _NOT_CONTENT]


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, lmdb.Error) as error:
        raise OperatorError(f"{failure}: {error}") from None
