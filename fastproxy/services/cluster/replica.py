"""A node's store as a copy of the cluster's. Redis decides the order of writes."""

import random
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Literal, TypeVar

from fastproxy.errors import OperatorError, Refusal
from fastproxy.services.admin.keys import revoke_where
from fastproxy.state.cluster.client import TIMEOUT_SECONDS, RedisClient, Unreachable
from fastproxy.state.cluster.journal import Journal, JournalRead, Position
from fastproxy.state.cluster.roster import Roster
from fastproxy.state.store import CLUSTER_POSITION, Store, Transaction

Answer = TypeVar("Answer")
ReplicaState = Literal["joining", "joined", "empty", "lost", "foreign"]
"""`empty`: nobody has seeded the cluster. `lost`: Redis lacks what this node or another has had."""

TROUBLES: dict[str, str] = {
    "lost": "Redis has lost the cluster's state; run `fastproxy publish --force` to restore it",
    "foreign": "Redis holds another cluster than this data directory belongs to; give it an empty "
    "data directory, or an empty Redis database",
}
_WRITE_SECONDS = 20
_OTHERS_RETURN_SECONDS = TIMEOUT_SECONDS + 1
_UNSHARED_KEYS = "unshared_keys"


class _Overtaken(Exception):
    """Another node wrote first."""


class Replica:
    """Keeps the local store equal to the cluster's. Calls block, and raise `Unreachable`."""

    def __init__(self, client: RedisClient, node: str, store: Store) -> None:
        self._journal = Journal(client)
        self._roster = Roster(client, node)
        self._store = store
        self._lock = threading.RLock()
        self._head: Position | None = None
        self._joins_after = 0.0

    def position(self) -> Position:
        with self._store.reading() as txn:
            return Position(**txn.meta(CLUSTER_POSITION) or {})

    def catch_up(self, seed: Callable[[Transaction], object] | None = None) -> ReplicaState:
        """Pulls the cluster's changes. An empty cluster is given this store, after `seed` ran."""
        with self._lock:
            state = self._pull()
            with self._store.reading() as txn:
                has_snapshot, has_unshared = txn.version() > 0, txn.meta(_UNSHARED_KEYS)
            if state == "empty" and (seed or has_snapshot):
                try:
                    self._write_once(seed or (lambda _: None), state)
                except _Overtaken:
                    return self._pull()
                return "joined"
            if state == "joined" and has_unshared:
                with suppress(_Overtaken):  # The next call tries again.
                    self._write_once(_share_keys, state)
            return state

    def write(self, change: Callable[[Transaction], Answer], restores: bool = False) -> Answer:
        """Commits a change to the cluster. `change` runs again if another node wrote first."""
        deadline = time.monotonic() + _WRITE_SECONDS
        with self._lock:
            while time.monotonic() < deadline:
                try:
                    state = self._pull()
                except Unreachable as error:
                    message = f"{error}, so nothing was changed; requests are still served"
                    raise Refusal(503, "cluster_unreachable", message) from None
                if state == "joining":
                    raise Refusal(503, "cluster_busy", "the node is joining; try again")
                if state == "foreign" or (state == "lost" and not restores):
                    raise Refusal(503, f"cluster_{state}", TROUBLES[state])
                try:
                    return self._write_once(change, state)
                except _Overtaken:
                    time.sleep(random.uniform(0, 0.02))
                except Unreachable as error:
                    message = f"{error}; see `fastproxy history` for whether the change was made"
                    raise Refusal(503, "cluster_unreachable", message) from None
        raise Refusal(503, "cluster_busy", "other nodes kept writing first; try again")

    def _pull(self) -> ReplicaState:
        own = self.position()
        try:
            reading = self._journal.read_after(own)
        except Unreachable:
            self._joins_after = time.monotonic() + _OTHERS_RETURN_SECONDS
            raise
        # Redis may be back without its state, which only the older nodes can tell.
        if not own.lineage and time.monotonic() < self._joins_after:
            return "joining"
        self._head = reading.head if reading else None
        if reading is None:
            return "lost" if own.lineage or self._lineage_of_others() else "empty"
        if own.lineage and reading.follows:
            if reading.records:
                with self._store.writing() as txn:
                    txn.take(reading.records)
                    txn.set_meta(CLUSTER_POSITION, asdict(reading.head))
            return "lost" if reading.is_disputed else "joined"
        with self._store.reading() as txn:
            is_blank = not txn.version()
        if own.lineage != reading.head.lineage and not is_blank:
            return "foreign"
        if own.lineage and reading.head.epoch <= own.epoch:
            self._journal.dispute(reading.head)
            return "lost"
        if reading.is_disputed:
            return "lost"
        whole = self._journal.read_after(Position()) if own.lineage else reading
        if whole is None or not whole.follows:
            return "lost"
        self._adopt(whole)
        return "joined"

    def _adopt(self, reading: JournalRead) -> None:
        """Takes the cluster's snapshots. Keys and revocations that it lacks are kept to upload."""
        with self._store.writing() as txn:
            txn.forget_snapshots()
            txn.take(reading.records)
            ours = txn.shared_records()
            unshared = [
                key
                for (table, key), value in ours.items()
                if reading.records.get((table, key)) != value
            ]
            txn.set_meta(_UNSHARED_KEYS, unshared)
            txn.set_meta(CLUSTER_POSITION, asdict(reading.head))
            _revoke_ownerless(txn)
        self._head = reading.head

    def _write_once(self, change: Callable[[Transaction], Answer], state: ReplicaState) -> Answer:
        base, head = self.position(), self._head or Position()
        with self._store.writing() as txn:
            answer = change(txn)
            records = txn.written
            if state != "joined":
                if not txn.version():
                    raise OperatorError("nothing has been published to the cluster yet")
                lineage = base.lineage or self._lineage_of_others() or secrets.token_hex(8)
                epoch = max(time.time_ns() // 10**6, base.epoch + 1, head.epoch + 1)
                base, records = replace(Position(lineage), epoch=epoch), txn.shared_records()
            if records:
                position = self._journal.commit(head.commit, base, records)
                if position is None:
                    raise _Overtaken
                txn.set_meta(CLUSTER_POSITION, asdict(position))
        return answer

    def _lineage_of_others(self) -> str:
        lineages = (summary["lineage"] for summary in self._roster.others().values())
        return str(max(lineages, default=""))


def share_later(txn: Transaction) -> None:
    """Notes what `txn` wrote on this node alone, for the cluster to get once it can be reached."""
    txn.set_meta(_UNSHARED_KEYS, [*(txn.meta(_UNSHARED_KEYS) or ()), *(k for _, k in txn.written)])


def _share_keys(txn: Transaction) -> None:
    for key in txn.meta(_UNSHARED_KEYS):
        txn.write_again(key)
    txn.set_meta(_UNSHARED_KEYS, [])


def _revoke_ownerless(txn: Transaction) -> None:
    """Revokes keys with no principal, which a later principal of that name would inherit."""
    snapshot = txn.snapshot()
    principals = snapshot.document.get("principals", {}) if snapshot else {}
    txn.written.clear()
    revoke_where(txn, lambda key: not key.revoked and key.principal not in principals)
    share_later(txn)
