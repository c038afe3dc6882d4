"""Measuring what an idle gateway still holds, in order to find leaks."""

import asyncio
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

from bench.faults.gateway import (
    BUDGET_NANOS,
    END_USERS,
    PROBE_MODEL,
    PROBE_NANOS,
    Gateway,
    idle_configuration,
)
from bench.faults.load import Load, PlannedRequest

_GAUGES = ("open_requests", "queued_requests", "provider_inflight")
_SETTLING_SECONDS = 10


@dataclass(frozen=True)
class ProcessUsage:
    """One process's open descriptors and memory."""

    pid: int
    descriptors: int
    memory: int


@dataclass(frozen=True)
class EndUserCensus:
    """As `Census`, for one end user's own budget and concurrency limit."""

    enforced_nanos: int
    billed_nanos: int
    probes: list[int]


@dataclass(frozen=True)
class Census:
    """An idle gateway's resources, gauges and spend at one moment."""

    processes: dict[str, ProcessUsage]
    gauges: dict[str, float]
    enforced_nanos: int
    billed_nanos: int
    probes: list[int]
    """The statuses of two requests sent when the budget and concurrency limit fit only one."""
    end_users: dict[str, EndUserCensus] = field(default_factory=dict)


def memory_of(pid: int) -> int:
    """A process's anonymous memory. Mapped files are left out, as the kernel can drop them."""
    fields = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return sum(int(fields[name].split()[0]) for name in ("RssAnon", "VmSwap")) * 1024


async def settled_metrics(gateway: Gateway) -> dict[str, float]:
    """The metrics once no request is open, or after `_SETTLING_SECONDS`."""
    deadline = monotonic() + _SETTLING_SECONDS
    while True:
        metrics = await gateway.metrics()
        if not any(map(metrics.get, _GAUGES)) or monotonic() > deadline:
            return metrics
        await asyncio.sleep(0.1)


async def take_census(gateway: Gateway, load: Load, urls: list[str]) -> Census:
    load.hang_up()
    metrics = await settled_metrics(gateway)
    enforced = round(metrics["budget_used_ratio"] * BUDGET_NANOS)
    billed = sum(int(line["cost_nanos"]) for line in await gateway.bill())

    # No metric shows budget holds or a principal's open requests, but a leak of either gets the
    # probe refused.
    tight = idle_configuration(urls)
    tight["budgets"] = {"monthly_max_usd": (enforced + PROBE_NANOS) / 1e9}
    tight["principals"]["busy"]["limits"]["concurrent"] = 1
    probes = await _probe(gateway, load, tight, urls[0])
    end_users = await _end_users(gateway, load, urls)
    load.hang_up()

    await gateway.publish(idle_configuration(urls))
    gauges = {name: metrics[name] for name in _GAUGES}
    usage = await _process_usage(gateway.pids())
    return Census(usage, gauges, enforced, billed, probes, end_users)


async def _end_users(gateway: Gateway, load: Load, urls: list[str]) -> dict[str, EndUserCensus]:
    billed = {line["end_user"]: int(line["cost_nanos"]) for line in await gateway.bill("end_user")}
    found = {}
    for name in END_USERS:
        enforced, tight = await gateway.spent_by(name), idle_configuration(urls)
        tight["principals"]["busy"]["end_users"] = {
            "budget": {"monthly_max_usd": (enforced + PROBE_NANOS) / 1e9},
            "limits": {"concurrent": 1},
        }
        probes = await _probe(gateway, load, tight, urls[0], name)
        found[name] = EndUserCensus(enforced, billed.get(name, 0), probes)
    return found


async def _probe(
    gateway: Gateway, load: Load, tight: dict[str, Any], url: str, end_user: str | None = None
) -> list[int]:
    tight["providers"]["a"]["base_url"] = url
    await gateway.publish(tight)
    asks = (
        PlannedRequest(secrets.token_hex(8), model=PROBE_MODEL, end_user=end_user) for _ in "12"
    )
    return [(await load.ask(ask)).status for ask in asks]


async def _process_usage(pids: dict[str, int]) -> dict[str, ProcessUsage]:
    """Each process's minimum over several samples, as a probe or ledger write may be under way."""
    looks: dict[str, list[tuple[int, int]]] = {name: [] for name in pids}
    for _ in range(20):
        await asyncio.sleep(0.13)
        for name, pid in pids.items():
            looks[name].append((len(os.listdir(f"/proc/{pid}/fd")), memory_of(pid)))
    return {
        name: ProcessUsage(pids[name], *map(min, zip(*seen, strict=True)))
        for name, seen in looks.items()
    }
