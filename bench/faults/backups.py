"""Backups taken under load, and what a gateway restored from each of them holds."""

import secrets
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from bench.faults.gateway import SPARE_PROVIDER, Gateway
from bench.faults.load import Load, PlannedRequest
from bench.faults.upstream import Upstream


@dataclass(frozen=True)
class Holdings:
    """A gateway's lasting state, as its admin port shows it."""

    keys: list[dict[str, Any]]
    drained: list[str]
    history: dict[int, dict[str, Any]]
    """By version."""
    rows: list[dict[str, str]]
    billed_requests: int
    billed_nanos: int


@dataclass(frozen=True)
class Backup:
    path: Path
    began: float
    seconds: float
    version: int
    """The newest that had been published when it began."""


@dataclass(frozen=True)
class Restored:
    backup: Backup
    holdings: Holdings
    probes: list[int]
    """The statuses of two requests: with a minted key, and with a revoked one."""


async def holdings_of(gateway: Gateway) -> Holdings:
    fleet, rows, bill = (
        await gateway.get("/admin/fleet"),
        await gateway.rows(),
        await gateway.bill(),
    )
    history = await gateway.get("/admin/snapshots", limit=500)
    return Holdings(
        (await gateway.get("/admin/keys"))["keys"],
        [each["name"] for each in fleet["providers"] if each["drained"]],
        {each["version"]: each for each in history["snapshots"]},
        rows,
        sum(int(line["requests"]) for line in bill),
        sum(int(line["cost_nanos"]) for line in bill),
    )


class Backups:
    def __init__(self, gateway: Gateway, upstream: Upstream) -> None:
        self.taken: list[Backup] = []
        self._gateway = gateway
        self._upstream = upstream
        self._keys: list[str] = []

    async def prepare(self) -> None:
        """Gives the gateway a minted key, a revoked one and a drain, for backups to keep."""
        admin = self._gateway.admin
        for _ in range(2):
            minted = (await admin("POST", "/admin/keys", json={"principal": "busy"})).json()
            self._keys.append(minted["key"])
        await admin("DELETE", f"/admin/keys/{minted['id']}")
        await admin("POST", f"/admin/providers/{SPARE_PROVIDER}/drain")

    async def take(self) -> None:
        gateway = self._gateway
        path, version = gateway.folder / f"backup-{len(self.taken)}", gateway.version
        began = monotonic()
        await gateway.run("backup", path)
        self.taken.append(Backup(path, began, monotonic() - began, version))

    async def restore(self, backup: Backup) -> Restored:
        folder = backup.path.with_name(f"{backup.path.name}-restored")
        folder.mkdir()
        gateway = Gateway(self._upstream.urls, folder)
        await gateway.run("restore", backup.path)
        try:
            await gateway.start()
            holdings, load = await holdings_of(gateway), Load(gateway.port, self._upstream, 0)
            asks = [PlannedRequest(secrets.token_hex(8), key=key) for key in self._keys]
            probes = [(await load.ask(ask)).status for ask in asks]
            load.hang_up()
        finally:
            gateway.stop()
        return Restored(backup, holdings, probes)
