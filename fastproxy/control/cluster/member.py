"""This node's part in a cluster: three threads, so that none holds the others up."""

import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from fastproxy.control.cluster.leasing import Leasing
from fastproxy.control.cluster.totals import Totals
from fastproxy.control.nodes import describe_node
from fastproxy.errors import OperatorError, Refusal
from fastproxy.services.complaints import Complaints
from fastproxy.services.joining import Joining, save_knowledge
from fastproxy.services.replica import TROUBLES, Replica
from fastproxy.state.cluster.link import Link, Unreachable
from fastproxy.state.cluster.roster import Roster
from fastproxy.state.store import Transaction

if TYPE_CHECKING:
    from fastproxy.control.context import Control

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

_STORE_SECONDS = 0.1
_LEASE_SECONDS = 0.1
_URGENT_SECONDS = 0.01
_ANNOUNCE_SECONDS = 1.0
_TOTALS_SECONDS = 1.0
_SAVE_SECONDS = 10.0
_LONGEST_WAIT_SECONDS = 3.0
_COUNTS_KEPT = 10


class Member:
    def __init__(self, joining: Joining, control: "Control") -> None:
        link = Link(joining.url)
        self.node, self.host = joining.node, socket.gethostname()
        self.standing = "joining"
        """A `Standing`, or `unreachable`."""
        self.trouble: str | None = None
        self.totals = Totals(link, self.node, control.data_dir)
        self._control = control
        self._seed = joining.seed
        self._roster = Roster(link, self.node)
        self._replica = Replica(link, self.node, control.store)
        self._leasing = Leasing(link, joining, control.board)
        self.is_sharing = False
        """Whether Redis takes this node's writes, and holds no other cluster."""
        self._serving = (0, 0)
        self._nodes_saved = 0
        self._announce_at = self._save_at = self._lease_at = 0.0
        self._complaints = Complaints(log)
        # The most of late, since an emptied Redis hears of the nodes one by one.
        self._counts = deque([control.board.membership.nodes[0]], _COUNTS_KEPT)
        self._recoveries = self._recoveries_leased = self._recoveries_shared = 0
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=job, daemon=True)
            for job in (
                (self._follow_store, _STORE_SECONDS),
                (self._lease, _URGENT_SECONDS),
                (self._share_totals, _TOTALS_SECONDS),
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
                self._complaints.make(str(error))
            except Exception:
                log.exception("the cluster's work failed")
                self._stopping.wait(1)
            self._stopping.wait(seconds)

    def _follow_store(self) -> None:
        try:
            standing: str = self._replica.catch_up(self._seed)
            if standing != "foreign":
                self._announce(at_once=standing != self.standing)
            self._note(standing, TROUBLES.get(standing))
        except OperatorError as error:
            self._note("unreachable", f"{error}; serving the last snapshot, and a share of limits")
        self.is_sharing = self.standing not in ("unreachable", "foreign")
        if not self.is_sharing:
            membership = self._control.board.membership
            membership.reachable_until[0], membership.is_joining[0] = 0.0, 0

    def _note(self, standing: str, trouble: str | None) -> None:
        if standing != self.standing:
            self._recoveries += 1
            self._complaints.forget()
            if standing == "joined":
                log.info("node %s is in the cluster", self.node)
        self.standing, self.trouble = standing, trouble
        if trouble:
            self._complaints.make(trouble)

    def _announce(self, at_once: bool) -> None:
        control, position = self._control, self._replica.position()
        serving = self._serving
        if min(control.board.generations) >= control.store.generation():
            serving = position.epoch, position.revision
        if at_once or serving != self._serving or time.monotonic() > self._announce_at:
            about = {"host": self.host, "lineage": position.lineage}
            self._counts.append(self._roster.announce(about | describe_node(control), serving))
            control.board.membership.nodes[0] = max(self._counts)
            self._serving, self._announce_at = serving, time.monotonic() + _ANNOUNCE_SECONDS

    def _lease(self) -> None:
        now, membership = time.monotonic(), self._control.board.membership
        if not self.is_sharing or (now < self._lease_at and not membership.is_urgent[0]):
            return
        self._lease_at = now + _LEASE_SECONDS
        if (compiled := self._control.current) is not None:
            self._leasing.follow(compiled)
        if self._recoveries_leased != self._recoveries:
            self._recoveries_leased = self._recoveries
            self._leasing.report_all()
        self._leasing.step()
        if now > self._save_at or membership.nodes[0] != self._nodes_saved:
            self._save_at = now + _SAVE_SECONDS
            self._save()

    def _save(self) -> None:
        if (compiled := self._control.current) is not None:
            self._leasing.follow(compiled)
        self._nodes_saved = self._control.board.membership.nodes[0]
        save_knowledge(self._control.data_dir, self._nodes_saved, self._leasing.known_spend())

    def _share_totals(self) -> None:
        while not self.is_sharing:
            if self._stopping.wait(_STORE_SECONDS):
                return
        recoveries = self._recoveries
        self.totals.share(is_thorough=recoveries != self._recoveries_shared)
        self._recoveries_shared = recoveries
