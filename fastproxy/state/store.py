"""Snapshots, client keys, admin tokens and the audit log, in one LMDB environment."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

import lmdb
import msgpack

from fastproxy.errors import NewerFormat, OperatorError
from fastproxy.state import inventory

FORMAT = 1
SNAPSHOTS_KEPT = 500
CLUSTER_POSITION = "cluster"
_MAP_BYTES = 8 * 2**30
_SHARED_META = (b"version", b"drained", b"file_version", b"rollout", b"candidate")
# Families of keys in `meta`. A table of their own would stop a cluster's older nodes.
_TOKEN, _AUDIT, _PUBLISHER = _FAMILIES = b"token ", b"audit ", b"publisher "

Records = dict[tuple[str, bytes], bytes]
"""What a cluster's nodes have in common, by table and key. An empty value was deleted."""

Source = Literal["file", "admin", "rollback", "demo", "backend"]


@dataclass(frozen=True)
class Snapshot:
    version: int
    time: float
    author: str
    source: Source
    document: dict[str, Any]
    note: str = ""
    """The file, route or rollback that the snapshot came from."""


@dataclass(frozen=True)
class Rollout:
    """The latest rollout. While it runs, its candidate is not among the snapshots."""

    state: Literal["running", "promoted", "rolled_back"]
    version: int
    """The candidate's. The stable side has the one before."""
    steps: list[float]
    step: int
    step_began: float
    started: float
    bake_seconds: float
    min_requests: int
    max_error_increase: float
    max_ttft_ratio: float
    max_cost_ratio: float
    digest: bytes
    token: str | None
    reason: str | None = None
    ended: float | None = None
    figures: dict[str, Any] | None = None
    """Both sides', when it ended."""

    @property
    def percent(self) -> float:
        return (
            self.steps[self.step] if self.state == "running" else 100 * (self.state == "promoted")
        )

    @property
    def stage(self) -> int:
        """Names this step of this rollout."""
        return round(self.step_began * 1e6)


@dataclass(frozen=True)
class KeyRecord:
    id: str
    principal: str
    created: float
    expires: float | None = None
    revoked: float | None = None
    name: str | None = None


@dataclass(frozen=True)
class TokenRecord:
    id: str
    name: str
    role: str
    project: str | None
    created: float
    expires: float | None = None
    revoked: float | None = None


class Store:
    """The database of snapshots and keys. Open it only after forking, and once in a process."""

    def __init__(self, path: Path) -> None:
        try:
            if inventory.is_blank(path / "data.mdb"):
                inventory.check_is_new(path)
            self._env = lmdb.open(
                str(path), map_size=_MAP_BYTES, max_dbs=8, max_readers=1024, mode=0o700
            )
            self._refuse_if_truncated(path)
            self._env.reader_check()  # A killed reader pins pages until this clears its slot.
            self._tables = {
                name: self._env.open_db(name.encode()) for name in ("meta", "snapshots", "keys")
            }
        except (lmdb.Error, OSError) as error:
            raise OperatorError(f"can't open the store in {path}: {error}") from None
        with self.reading() as txn:
            found = txn.meta("format")
        if found is None:
            with self.writing() as txn:
                txn.set_meta("format", FORMAT)
            inventory.add(path)
        elif found > FORMAT:
            self._env.close()
            raise NewerFormat(f"the store in {path}", found, FORMAT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._env.close()

    def copy_to(self, path: Path) -> None:
        """Copies the store as of one moment, without holding up a writer."""
        path.mkdir(0o700)
        self._env.copy(str(path), compact=True)
        (path / "data.mdb").chmod(0o600)

    def generation(self) -> int:
        """A number that grows with every committed write."""
        with self._env.begin() as txn:
            return int(txn.id())

    @contextmanager
    def reading(self) -> Iterator["Transaction"]:
        with self._env.begin() as txn:
            yield Transaction(txn, self._tables)

    @contextmanager
    def writing(self) -> Iterator["Transaction"]:
        """One writer at a time, across processes. All of it reaches the disk, or none."""
        try:
            with self._env.begin(write=True) as txn:
                yield Transaction(txn, self._tables)
        except lmdb.Error as error:
            raise OperatorError(f"can't write to the store: {error}") from None

    def _refuse_if_truncated(self, path: Path) -> None:
        """Reading past the end of the file would be a SIGBUS."""
        needed = (self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"]
        if (path / "data.mdb").stat().st_size < needed:
            self._env.close()
            raise OperatorError(f"the store in {path} is truncated; restore it from a backup")


class Transaction:
    def __init__(self, txn: Any, tables: dict[str, Any]) -> None:
        self._txn = txn
        self._tables = tables
        self.written: Records = {}

    def meta(self, name: str) -> Any:
        return self._get("meta", name.encode())

    def set_meta(self, name: str, value: Any) -> None:
        self._put("meta", name.encode(), value)

    def version(self) -> int:
        """The newest snapshot's version; 0 before the first."""
        return self.meta("version") or 0

    def edition(self) -> tuple[int, int]:
        """The version and the cluster's epoch, since a restore can reuse a version's number."""
        return self.version(), (self.meta(CLUSTER_POSITION) or {}).get("epoch", 0)

    def snapshot(self, version: int | None = None) -> Snapshot | None:
        """The snapshot of a version, by default the newest."""
        fields = self._get("snapshots", _ordered(self.version() if version is None else version))
        return Snapshot(**fields) if fields else None

    def add_snapshot(self, snapshot: Snapshot) -> None:
        self._put("snapshots", _ordered(snapshot.version), vars(snapshot))
        self.set_meta("version", snapshot.version)
        if snapshot.version > SNAPSHOTS_KEPT:
            oldest = _ordered(snapshot.version - SNAPSHOTS_KEPT)
            self._txn.delete(oldest, db=self._tables["snapshots"])
            self._txn.delete(_PUBLISHER + oldest, db=self._tables["meta"])
            self.written["snapshots", oldest] = self.written["meta", _PUBLISHER + oldest] = b""

    def rollout(self) -> Rollout | None:
        fields = self.meta("rollout")
        # An older node of a cluster knows no rollouts, and may have published over one.
        if not fields or (fields["state"] == "running" and fields["version"] != self.version() + 1):
            return None
        return Rollout(**fields)

    def candidate(self) -> Snapshot | None:
        """The snapshot that is being rolled out, if one is."""
        rollout = self.rollout()
        return (
            Snapshot(**self.meta("candidate")) if rollout and rollout.state == "running" else None
        )

    def publisher(self, version: int) -> str | None:
        """The name of the token that made a snapshot, if one did."""
        name: str | None = self._get("meta", _PUBLISHER + _ordered(version))
        return name

    def set_publisher(self, version: int, token: str | None) -> None:
        self._put("meta", _PUBLISHER + _ordered(version), token)

    def drained(self) -> set[str]:
        """The drained providers. They are not in a snapshot, so publishing undoes no drain."""
        return set(self.meta("drained") or ())

    def set_drained(self, providers: set[str]) -> None:
        self.set_meta("drained", sorted(providers))

    def key(self, digest: bytes) -> KeyRecord | None:
        fields = self._get("keys", digest)
        return KeyRecord(**fields) if fields else None

    def keys_by_digest(self) -> list[tuple[bytes, KeyRecord]]:
        rows = self._txn.cursor(db=self._tables["keys"])
        return [(digest, KeyRecord(**msgpack.unpackb(fields))) for digest, fields in rows]

    def put_key(self, digest: bytes, record: KeyRecord) -> None:
        # Without a name, a record is one that older releases can read.
        fields = {k: value for k, value in asdict(record).items() if value or k != "name"}
        self._put("keys", digest, fields)

    def token(self, digest: bytes) -> TokenRecord | None:
        fields = self._get("meta", _TOKEN + digest)
        return TokenRecord(**fields) if fields else None

    def tokens_by_digest(self) -> list[tuple[bytes, TokenRecord]]:
        rows = self._family_before(_TOKEN, b"\xff" * 33)
        return [(digest, TokenRecord(**fields)) for digest, fields in rows]

    def put_token(self, digest: bytes, record: TokenRecord) -> None:
        self._put("meta", _TOKEN + digest, asdict(record))

    def audit_entries(self, before: int = 2**63) -> Iterator[tuple[int, dict[str, Any]]]:
        """Newest first, each with its number."""
        rows = self._family_before(_AUDIT, _ordered(before))
        return ((int.from_bytes(key), entry) for key, entry in rows)

    def add_audit_entry(self, entry: dict[str, Any]) -> None:
        """Numbered by its microsecond, so that two nodes that are apart use different numbers."""
        newest, _ = next(self.audit_entries(), (0, None))
        number = max(round(entry["time"] * 1e6), newest + 1)
        self._put("meta", _AUDIT + _ordered(number), entry)

    def write_again(self, key: bytes) -> None:
        """Marks a client key, a token or an audit entry as written, so that a cluster gets it."""
        table = "meta" if key.startswith(_FAMILIES) else "keys"
        if (value := self._get(table, key)) is not None:
            self._put(table, key, value)

    def shared_records(self) -> Records:
        return {
            (name, key): value
            for name, table in self._tables.items()
            for key, value in self._txn.cursor(db=table)
            if _is_shared(name, key)
        }

    def take(self, records: Records) -> None:
        """Applies records from another node. A revoked key or token stays revoked."""
        for (table, key), value in records.items():
            is_revocable = table == "keys" or (table == "meta" and key.startswith(_TOKEN))
            own = self._get(table, key) if is_revocable else None
            if not value:
                self._txn.delete(key, db=self._tables[table])
            elif not (own and own["revoked"] and not msgpack.unpackb(value)["revoked"]):
                self._txn.put(key, value, db=self._tables[table])

    def forget_snapshots(self) -> None:
        self._txn.drop(self._tables["snapshots"], delete=False)
        for name in _SHARED_META:
            self._txn.delete(name, db=self._tables["meta"])

    def _family_before(self, family: bytes, end: bytes) -> Iterator[tuple[bytes, Any]]:
        cursor = self._txn.cursor(db=self._tables["meta"])
        is_placed = cursor.prev() if cursor.set_range(family + end) else cursor.last()
        while is_placed and cursor.key().startswith(family):
            yield cursor.key().removeprefix(family), msgpack.unpackb(cursor.value())
            is_placed = cursor.prev()

    def _get(self, table: str, key: bytes) -> Any:
        packed = self._txn.get(key, db=self._tables[table])
        return None if packed is None else msgpack.unpackb(packed)

    def _put(self, table: str, key: bytes, value: Any) -> None:
        packed = msgpack.packb(value)
        self._txn.put(key, packed, db=self._tables[table])
        if _is_shared(table, key):
            self.written[table, key] = packed


def _is_shared(table: str, key: bytes) -> bool:
    return table != "meta" or key in _SHARED_META or key.startswith(_FAMILIES)


def _ordered(version: int) -> bytes:
    return version.to_bytes(8, "big")
