"""This node's part in a cluster: four threads, so that none holds the others up."""

import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from fastproxy.control.cluster.end_users import EndUserSharing
from fastproxy.control.cluster.leasing import Leasing
from fastproxy.control.cluster.totals import Totals
from fastproxy.control.node import describe_node
from fastproxy.errors import OperatorError, Refusal
from fastproxy.rate_limited_log import RateLimitedLog
from fastproxy.services.cluster.node import NodeSettings, save_cluster_state
from fastproxy.services.cluster.replica import TROUBLES, Replica
from fastproxy.services.snapshot.watcher import PlainWatcher
from fastproxy.state.cluster.alerts import AlertClaims
from fastproxy.state.cluster.client import RedisClient, Unreachable
from fastproxy.state.cluster.roster import Roster
from fastproxy.state.cluster.sides import SharedSides
from fastproxy.state.datadir import DataDir
from fastproxy.state.store import Transaction

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

_STORE_SECONDS = 0.1
_LEASE_SECONDS = 0.1
_URGENT_SECONDS = 0.01
_ANNOUNCE_SECONDS = 1.0
_TOTALS_SECONDS = 1.0
_END_USERS_SECONDS = 0.1
_SAVE_SECONDS = 10.0
_LONGEST_WAIT_SECONDS = 3.0
_COUNTS_KEPT = 10


class Member:
    def __init__(
        self, node_settings: NodeSettings, watcher: PlainWatcher, data_dir: DataDir
    ) -> None:
        client = RedisClient(node_settings.url)
        self.node, self.host = node_settings.node, socket.gethostname()
        self.state = "joining"
        """A `ReplicaState`, or `unreachable`."""
        self.trouble: str | None = None
        self.totals = Totals(client, self.node, data_dir)
        self._watcher = watcher
        self._data_dir = data_dir
        self._seed = node_settings.seed
        self._roster = Roster(client, self.node)
        self._replica = Replica(client, self.node, watcher.store)
        self._leasing = Leasing(client, node_settings, watcher.board)
        self._end_users = EndUserSharing(client, self.node, watcher.board)
        self.alert_claims = AlertClaims(client, self.node)
        self.sides = SharedSides(client, node_settings.run)
        self.is_sharing = False
        """Whether Redis takes this node's writes, and holds no other cluster."""
        self._serving = (0, 0)
        self._nodes_saved = 0
        self._announce_at = self._save_at = self._lease_at = 0.0
        self._limited_log = RateLimitedLog(log)
        # The most of late, since an emptied Redis hears of the nodes one by one.
        self._counts = deque([watcher.board.membership.nodes[0]], _COUNTS_KEPT)
        self._recoveries = self._recoveries_leased = self._recoveries_shared = 0
        self._recoveries_told = 0
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=job, daemon=True)
            for job in (
                (self._follow_store, _STORE_SECONDS),
                (self._lease, _URGENT_SECONDS),
                (self._share_totals, _TOTALS_SECONDS),
                (self._share_end_users, _END_USERS_SECONDS),
            )
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def finish(self) -> None:
        """At shutdown, after the ledger has its last rows."""
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        self._save()  # First too, in case Redis is slow and the supervisor does not wait.
        if self.is_sharing:
            with suppress(OperatorError):
                self._leasing.give_back()
                self._save()
                self.totals.share()
                self._share_end_users()
                self._roster.leave()

    def write(self, change: Callable[[Transaction], Answer], restores: bool) -> Answer:
        return self._replica.write(change, restores)

    def wait_for_others(self) -> None:
        """Until every node that is up serves what this one does. One that just died looks up."""
        position, deadline = self._replica.position(), time.monotonic() + _LONGEST_WAIT_SECONDS
        with suppress(Unreachable):
            while (behind := self._roster.behind((position.epoch, position.revision))) and (
                time.monotonic() < deadline
            ):
                time.sleep(0.02)
            if behind:
                log.warning("these nodes have not confirmed the change: %s", ", ".join(behind))

    def others(self) -> dict[str, dict[str, Any]]:
        """What each other node last said of itself; nothing without Redis."""
        with suppress(Unreachable):
            return self._roster.others() if self.is_sharing else {}
        return {}

    def _repeat(self, job: Callable[[], None], seconds: float) -> None:
        while not self._stopping.is_set():
            try:
                job()
            except Unreachable:
                self._stopping.wait(_STORE_SECONDS)  # The store's thread says so.
            except (OperatorError, Refusal) as error:
                self._limited_log.write(str(error))
            except Exception:
                log.exception("the cluster's work failed")
                self._stopping.wait(1)
            self._stopping.wait(seconds)

    def _follow_store(self) -> None:
        try:
            state: str = self._replica.catch_up(self._seed)
            if state != "foreign":
                self._announce(at_once=state != self.state)
            self._note(state, TROUBLES.get(state))
        except OperatorError as error:
            self._note("unreachable", f"{error}; serving the last snapshot, and a share of limits")
        self.is_sharing = self.state not in ("unreachable", "foreign")
        if not self.is_sharing:
            membership = self._watcher.board.membership
            membership.reachable_until[0], membership.is_joining[0] = 0.0, 0

    def _note(self, state: str, trouble: str | None) -> None:
        if state != self.state:
            self._recoveries += 1
            self._limited_log.reset()
            if state == "joined":
                log.info("node %s is in the cluster", self.node)
        self.state, self.trouble = state, trouble
        if trouble:
            self._limited_log.write(trouble)

    def _announce(self, at_once: bool) -> None:
        watcher, position = self._watcher, self._replica.position()
        serving = self._serving
        if min(watcher.board.generations) >= watcher.store.generation():
            serving = position.epoch, position.revision
        if at_once or serving != self._serving or time.monotonic() > self._announce_at:
            about = {"host": self.host, "lineage": position.lineage}
            about |= describe_node(watcher, self._data_dir, is_in_cluster=True)
            self._counts.append(self._roster.announce(about, serving))
            watcher.board.membership.nodes[0] = max(self._counts)
            self._serving, self._announce_at = serving, time.monotonic() + _ANNOUNCE_SECONDS

    def _lease(self) -> None:
        now, membership = time.monotonic(), self._watcher.board.membership
        if not self.is_sharing or (now < self._lease_at and not membership.is_urgent[0]):
            return
        self._lease_at = now + _LEASE_SECONDS
        if (compiled := self._watcher.current) is not None:
            self._leasing.follow(compiled)
        if self._recoveries_leased != self._recoveries:
            self._recoveries_leased = self._recoveries
            self._leasing.report_all()
        self._leasing.step()
        if now > self._save_at or membership.nodes[0] != self._nodes_saved:
            self._save_at = now + _SAVE_SECONDS
            self._save()

    def _save(self) -> None:
        if (compiled := self._watcher.current) is not None:
            self._leasing.follow(compiled)
        self._nodes_saved = self._watcher.board.membership.nodes[0]
        save_cluster_state(self._data_dir, self._nodes_saved, self._leasing.known_spend())

    def _share_end_users(self) -> None:
        if not self.is_sharing or (compiled := self._watcher.current) is None:
            return
        if self._recoveries_told != self._recoveries:
            self._recoveries_told = self._recoveries
            self._end_users.start_over()
        while self._end_users.step(compiled) and not self._stopping.is_set():
            pass

    def _share_totals(self) -> None:
        while not self.is_sharing:
            if self._stopping.wait(_STORE_SECONDS):
                return
        recoveries = self._recoveries
        self.totals.share(is_thorough=recoveries != self._recoveries_shared)
        self._recoveries_shared = recoveries
