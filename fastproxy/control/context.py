"""What the admin routes work on."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Annotated, TypeVar

from fastapi import Depends, Request

from fastproxy.config.problems import suggestion
from fastproxy.config.schema import Alerts, Config
from fastproxy.control.alerts.conditions import (
    Alert,
    ProviderAlerts,
    budget_alerts,
    ledger_alerts,
    rollout_alerts,
)
from fastproxy.control.alerts.sender import AlertSender
from fastproxy.control.auditor import Auditor
from fastproxy.control.flusher import LedgerFlusher
from fastproxy.control.issuer import KeyFetcher
from fastproxy.control.roles import visit
from fastproxy.control.sweeper import Sweeper
from fastproxy.errors import Refusal
from fastproxy.services.admin.publishing import wait_for_workers
from fastproxy.services.budgets.calendar import Calendar
from fastproxy.services.cluster.node import NodeSettings
from fastproxy.services.conversations import Conversations
from fastproxy.services.inference.classifier import ModelClassifier
from fastproxy.services.inference.embeddings import EmbedderClient
from fastproxy.services.oidc.verifier import Verifier
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.services.snapshot.watcher import PlainWatcher
from fastproxy.services.telemetry.tracing import wants_traces
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir
from fastproxy.state.store import Snapshot, Store, Transaction

if TYPE_CHECKING:
    from fastproxy.control.cluster.member import Member
    from fastproxy.control.traces.exporter import Exporter

Answer = TypeVar("Answer")


class Control(PlainWatcher):
    """The control process's state: the store, the current snapshot and background tasks."""

    def __init__(
        self, data_dir: DataDir, board: Board, access_log: bool, node_settings: NodeSettings | None
    ) -> None:
        super().__init__(board, Store(data_dir.store))
        self.data_dir = data_dir
        self.counter_rows: dict[tuple[str, str], int] = {}
        """The board row of every backend ever seen, so that a publish makes no counter vanish."""
        self.classifier = ModelClassifier(EmbedderClient(data_dir), board)
        self.conversations = Conversations(data_dir, board, node_settings)
        self.repeatable_keys: dict[str, str] = {}
        """By id, the keys lately minted under an Idempotency-Key. They are kept nowhere else."""
        self.member: Member | None = None
        self.traces: Exporter | None = None
        self._node_settings = node_settings
        self._access_log = access_log
        self._writer = ThreadPoolExecutor(1)
        self.audit = Auditor(self.store, self._writer, None)

    async def start(self) -> None:
        await super().start()
        if wants_traces():
            from fastproxy.control.traces.exporter import Exporter

            self.traces = Exporter(lambda: self.config.providers)
        self.flusher = LedgerFlusher(
            self.data_dir,
            self.board,
            lambda: self.config.ledger if self.current else None,
            self._access_log,
            self.traces.offer if self.traces else None,
        )
        self.sweeper = Sweeper(self.data_dir.cache, self.board, lambda: self.config.cache)
        if self._node_settings is not None:
            from fastproxy.control.cluster.member import Member
            from fastproxy.services.cluster.replica import share_later

            self.audit = Auditor(self.store, self._writer, share_later)
            self.member = Member(self._node_settings, self, self.data_dir)
            self.member.start()
        self._key_fetcher = KeyFetcher(
            self.data_dir.issuer_keys,
            self.board.issuer,
            lambda: self.config.oidc if self.current else None,
        )
        self._provider_alerts = ProviderAlerts(self.board)
        claims = self.member.alert_claims if self.member else None
        self.alerts = AlertSender(
            self.data_dir.alerts,
            lambda: self.config.alerts if self.current else None,
            self._alerts,
            claims,
        )

    def _alerts(self, settings: Alerts) -> list[Alert]:
        return [
            *budget_alerts(self.compiled, settings.budget_at),
            *self._provider_alerts.now(self.compiled),
            *ledger_alerts(self.flusher),
            *rollout_alerts(self.rollout),
        ]

    def finish(self) -> None:
        """Stops the background tasks. Call it at shutdown, after the workers have ended."""
        self.flusher.finish()
        if self.member is not None:
            self.member.finish()
        if self.traces is not None:
            self.traces.finish()

    def compile(self, snapshot: Snapshot) -> CompiledSnapshot:
        compiled = super().compile(snapshot)
        if (oidc := compiled.config.oidc) is not None:
            compiled.verifier = Verifier(oidc, self.data_dir.issuer_keys, self.board.issuer)
        return compiled

    @property
    def verifier(self) -> Verifier | None:
        return self.current.verifier if self.current else None

    def caught_up(self, previous: CompiledSnapshot | None) -> None:
        if self.current is not None:
            sides = (side.view.counter_rows for side in self.current.sides())
            labels = {
                row: name for rows in (self.counter_rows, *sides) for name, row in rows.items()
            }
            self.counter_rows = {labels: row for row, labels in labels.items()}

    @property
    def config(self) -> Config:
        return self.current.config if self.current else Config()

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.config.budgets.timezone)

    @property
    def compiled(self) -> CompiledSnapshot:
        if self.current is None:
            raise Refusal(503, "not_ready", "no configuration has been published yet")
        return self.current

    async def read(self, query: Callable[[Transaction], Answer]) -> Answer:
        def in_transaction() -> Answer:
            with self.store.reading() as txn:
                return query(txn)

        return await asyncio.to_thread(in_transaction)

    async def write(
        self, change: Callable[[Transaction], Answer], restores: bool = False
    ) -> Answer:
        """Commits a change, and returns once every worker has it.

        With `restores`, the write may restore a cluster whose state Redis has lost.
        """

        current = visit.get()
        assert current.deed is not None, "a route that writes must declare its action"
        audited = current.deed.audited(change)

        def in_transaction() -> Answer:
            if self.member is not None:
                return self.member.write(audited, restores)
            with self.store.writing() as txn:
                return audited(txn)

        answer = await asyncio.get_running_loop().run_in_executor(self._writer, in_transaction)
        current.is_audited = True
        await self.catch_up()
        await asyncio.to_thread(wait_for_workers, self.data_dir, self.store)
        if self.member is not None:
            await asyncio.to_thread(self.member.wait_for_others)
        return answer


def _refuse_unknown_parameters(request: Request) -> None:
    """An ignored `dry_run`, misspelt or unsupported, would make the change for real."""
    known: list[str] = []
    for field in request.scope["route"].dependant.query_params:
        known += getattr(field.field_info.annotation, "model_fields", [field.alias])
    for name in request.query_params:
        if name not in known:
            message = f"{name}: this route has no such parameter{suggestion(name, known)}"
            raise Refusal(400, "invalid_field", message, param=name)


async def _up_to_date(request: Request) -> Control:
    if request.method != "GET":
        _refuse_unknown_parameters(request)
    control: Control = request.app.state.control
    await control.catch_up()
    return control


CurrentControl = Annotated[Control, Depends(_up_to_date)]
