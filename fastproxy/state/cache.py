"""Stored answers, in an LMDB environment that all workers share.

It is written without syncing, and none of it is worth saving: at any doubt, a process raises the
generation on the board, and everybody starts again in a new folder.
"""

import logging
import os
import shutil
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import lmdb
from xxhash import xxh3_64_intdigest

from fastproxy.config.selection import Cache
from fastproxy.rate_limited_log import RateLimitedLog
from fastproxy.state import heartbeat
from fastproxy.state.board import Board
from fastproxy.state.datadir import read_json, write_json

log = logging.getLogger(__name__)

FORMAT = 1
MAX_ANSWER_BYTES = 4 * 2**20
"""The largest answer cached. Storing blocks the event loop, for a few ms at this size."""

_MAP_BYTES = 2**39  # Addresses only. The file grows as it is used, and the map is never full.
_EVICTIONS_AT_ONCE = 200
_ENTRY_OVERHEAD = 128
_HEAD = struct.Struct("=Qd8sH")
"""An entry's header: checksum, time stored, place in eviction order, content type's length."""
_NUMBER = struct.Struct(">q")
_TOTAL_BYTES = b"bytes"


class _Damaged(Exception):
    pass


_DAMAGE = (
    *(_Damaged, struct.error, lmdb.CorruptedError, lmdb.PageNotFoundError, lmdb.InvalidError),
    *(lmdb.PanicError, lmdb.VersionMismatchError, lmdb.IncompatibleError, lmdb.MapFullError),
    *(lmdb.MapResizedError, lmdb.BadTxnError),
)


class AnswerCache:
    """The response cache's storage. No method raises. Keep one in a process, on one thread."""

    def __init__(self, path: Path, board: Board) -> None:
        self._path = path
        self._generations = board.cache_generation
        self._generation = -1
        self._env: Any = None
        self._file = self._least_bytes = 0
        self._limited_log = RateLimitedLog(log)

    def get(self, key: bytes, ttl_seconds: float) -> tuple[str, bytes] | None:
        """An answer's content type and its bytes."""
        try:
            with self._checked().begin(db=self._answers) as txn:
                value = txn.get(key)
            if value is None:
                return None
            checksum, stored_at, _, type_length = _HEAD.unpack_from(value)
            if checksum != _checksum(key, memoryview(value)[8:]):
                raise _Damaged("an answer fails its checksum")
        except (_Damaged, struct.error, lmdb.Error, OSError) as error:
            self._note(error)
            return None
        if not 0 <= time.time() - stored_at < ttl_seconds:
            return None
        start = _HEAD.size + type_length
        return value[_HEAD.size : start].decode(), value[start:]

    def put(self, key: bytes, content_type: str, answer: bytes, settings: Cache) -> bool:
        kind = content_type.encode()
        size = _HEAD.size + len(kind) + len(answer) + _ENTRY_OVERHEAD
        if len(answer) > MAX_ANSWER_BYTES or size > settings.max_bytes:
            return False
        try:
            env = self._checked()
            with heartbeat.excused():  # Another process may have the writer's lock.
                txn = env.begin(write=True, buffers=True)
            with txn:
                total = self._remove(txn, key, _total(txn))
                total, has_room = self._evict(
                    txn, total, settings.max_entries - 1, settings.max_bytes - size, None
                )
                if has_room:
                    place = _NUMBER.pack(txn.id())
                    rest = _HEAD.pack(0, time.time(), place, len(kind))[8:] + kind + answer
                    txn.put(key, struct.pack("=Q", _checksum(key, rest)) + rest, db=self._answers)
                    txn.put(place, key, db=self._order)
                    total += size
                txn.put(_TOTAL_BYTES, _NUMBER.pack(total))
        except (_Damaged, struct.error, lmdb.Error, OSError) as error:
            self._note(error)
            return False
        return has_room

    def sweep(self, settings: Cache) -> bool:
        """Removes a few expired or excess entries, so as not to keep writers waiting.

        False means that there are more.
        """
        try:
            env = self._checked()
            env.reader_check()
            with env.begin(write=True, buffers=True) as txn:
                oldest = time.time() - settings.ttl_seconds
                total, is_done = self._evict(
                    txn, _total(txn), settings.max_entries, settings.max_bytes, oldest
                )
                txn.put(_TOTAL_BYTES, _NUMBER.pack(total))
        except (_Damaged, struct.error, lmdb.Error, OSError) as error:
            self._note(error)
            return True
        return is_done

    def size(self) -> tuple[int, int]:
        """The number of entries, and their bytes."""
        try:
            with self._checked().begin() as txn:
                return txn.stat(self._answers)["entries"], _total(txn)
        except (_Damaged, struct.error, lmdb.Error, OSError) as error:
            self._note(error)
            return 0, 0

    def clear(self) -> None:
        self._generations[0] += 1
        self.close_discarded()
        self.remove_old_folders()

    def close_discarded(self) -> None:
        """Closes a discarded generation. Its disk space is freed once every process has."""
        if self._env is not None and self._generation != self._generations[0]:
            self._env.close()
            os.close(self._file)
            self._env = None

    def remove_old_folders(self) -> None:
        for folder in self._path.glob("[0-9]*"):
            if folder.name.isdigit() and int(folder.name) < self._generations[0]:
                shutil.rmtree(folder, ignore_errors=True)

    def _checked(self) -> Any:
        if self._generation != self._generations[0] or self._env is None:
            self.close_discarded()
            self._open()
        # Reading past the end of the file would be a SIGBUS. Only a size that has changed, as it
        # does when the file grows, needs the closer look.
        size = os.fstat(self._file).st_size
        if size != self._least_bytes:
            if size < self._least_bytes:
                raise _Damaged("its file is truncated")
            pages = self._env.info()["last_pgno"] + 1
            if os.fstat(self._file).st_size < pages * self._env.stat()["psize"]:
                raise _Damaged("its file is truncated")
            self._least_bytes = size
        return self._env

    def _open(self) -> None:
        self._generation = self._generations[0]
        folder = self._path / str(self._generation)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        env = lmdb.open(
            str(folder),
            map_size=_MAP_BYTES,
            max_dbs=2,
            max_readers=1024,
            sync=False,
            readahead=False,
            mode=0o700,
        )
        try:
            size = (folder / "data.mdb").stat().st_size
            pages = env.info()["last_pgno"] + 1
            if (folder / "data.mdb").stat().st_size < pages * env.stat()["psize"]:
                raise _Damaged("its file is truncated")
            with heartbeat.excused():  # This takes the writer's lock too.
                self._answers, self._order = env.open_db(b"answers"), env.open_db(b"order")
            self._file = os.open(folder / "data.mdb", os.O_RDONLY)
        except BaseException:
            env.close()
            raise
        self._env, self._least_bytes = env, size

    def _evict(
        self, txn: Any, total: int, max_entries: int, max_bytes: int, oldest: float | None
    ) -> tuple[int, bool]:
        """Evicts the oldest entries. Returns the bytes still stored, and whether it is done."""
        entries = txn.stat(self._answers)["entries"]
        for _ in range(_EVICTIONS_AT_ONCE):
            is_over = entries > max_entries or total > max_bytes
            if not entries or not (is_over or oldest is not None):
                return total, True
            cursor = txn.cursor(self._order)
            key = bytes(cursor.value()) if cursor.first() else b""
            if not key or (value := txn.get(key, db=self._answers)) is None:
                raise _Damaged("its index names an answer that is not there")
            if not is_over and _HEAD.unpack_from(value)[1] > oldest:
                return total, True
            total, entries = self._remove(txn, key, total), entries - 1
        return total, False

    def _remove(self, txn: Any, key: bytes, total: int) -> int:
        value = txn.get(key, db=self._answers)
        if value is None:
            return total
        place, size = _HEAD.unpack_from(value)[2], len(value) + _ENTRY_OVERHEAD
        txn.delete(place, db=self._order)
        txn.delete(key, db=self._answers)
        return total - size

    def _note(self, error: Exception) -> None:
        is_damage = isinstance(error, _DAMAGE)
        if is_damage and self._generations[0] == self._generation:
            self._generations[0] += 1
        outcome = "is damaged, so it starts afresh" if is_damage else "can't be used"
        self._limited_log.write(f"the cache {outcome}", error)


def _checksum(key: bytes, rest: bytes | memoryview) -> int:
    return xxh3_64_intdigest(rest, int.from_bytes(key[:8]))


def _total(txn: Any) -> int:
    packed = txn.get(_TOTAL_BYTES)
    return _NUMBER.unpack(packed)[0] if packed else 0


def mark_clean(path: Path, generation: int) -> None:
    """Marks the cache as safe to reopen. Call it once every writing process has ended."""
    with suppress(OSError):
        write_json(path / "seal.json", _state_of(path, generation))


def reopen(path: Path) -> int:
    """The generation to go on with. Only a cache marked clean in this boot is kept."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        marked = read_json(path / "seal.json")
        (path / "seal.json").unlink()
        if marked == _state_of(path, generation := int(marked["generation"])):
            return generation
    shutil.rmtree(path, ignore_errors=True)
    return time.time_ns() // 1000  # A new number, in case an old folder could not be removed.


def _state_of(path: Path, generation: int) -> dict[str, Any]:
    status = (path / str(generation) / "data.mdb").stat()
    return {
        "format": FORMAT,
        "generation": generation,
        "boot": Path("/proc/sys/kernel/random/boot_id").read_text(),
        "file": [status.st_size, status.st_ctime_ns],
    }
