"""Audit entries that have no change to the store to be committed with."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

from fastproxy.errors import OperatorError
from fastproxy.services.admin.audit import AuditedAction
from fastproxy.services.admin.tokens import Actor
from fastproxy.state.store import Store, Transaction

log = logging.getLogger(__name__)

_REFUSALS_AT_ONCE = 300
_SECONDS_A_REFUSAL = 60.0


@dataclass
class _Refusals:
    """One actor's."""

    rationed_until: float = 0.0
    unwritten: int = 0


class Auditor:
    """Refusals are rationed, or anybody could fill the store. One entry counts the excess."""

    def __init__(
        self, store: Store, thread: Executor, share: Callable[[Transaction], None] | None
    ) -> None:
        self._store = store
        self._thread = thread
        self._share = share
        self._refusals: dict[Actor | None, _Refusals] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def record(self, deed: AuditedAction, status: int, code: str | None) -> None:
        if status < 400:
            await self._write(lambda txn: deed.record(txn, {}))
            return
        refusals, now = self._refusals.setdefault(deed.actor, _Refusals()), time.monotonic()
        if refusals.rationed_until < now + _REFUSALS_AT_ONCE * _SECONDS_A_REFUSAL:
            refusals.rationed_until = max(refusals.rationed_until, now) + _SECONDS_A_REFUSAL
            await self._write(lambda txn: deed.record_refusal(txn, status, code))
            return
        refusals.unwritten += 1
        if refusals.unwritten == 1:
            self._tasks.add(task := asyncio.create_task(self._count_later(deed, status, code)))
            task.add_done_callback(self._tasks.discard)

    async def _count_later(self, first: AuditedAction, status: int, code: str | None) -> None:
        await asyncio.sleep(_SECONDS_A_REFUSAL)
        refusals = self._refusals[first.actor]
        count, refusals.unwritten = refusals.unwritten, 0
        await self._write(lambda txn: first.record_refusal(txn, status, code, count))

    async def _write(self, entry: Callable[[Transaction], None]) -> None:
        """On this node first, so that it is kept while Redis is down."""

        def in_transaction() -> None:
            with self._store.writing() as txn:
                entry(txn)
                if self._share is not None:
                    self._share(txn)

        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, in_transaction)
        except OperatorError as error:
            log.error("an entry is missing from the audit log: %s", error)
