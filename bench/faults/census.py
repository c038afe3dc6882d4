"""Measuring what an idle gateway still holds, in order to find leaks."""

import asyncio
import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from bench.faults.gateway import BUDGET_NANOS, PROBE_MODEL, PROBE_NANOS, Gateway, idle_configuration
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
class Census:
    """An idle gateway's resources, gauges and spend at one moment."""

    processes: dict[str, ProcessUsage]
    gauges: dict[str, float]
    enforced_nanos: int
    billed_nanos: int
    probes: list[int]
    """The statuses of two requests sent when the budget and concurrency limit fit only one."""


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
    tight["providers"]["a"]["base_url"] = urls[0]
    await gateway.publish(tight)
    probes = [
        (await load.ask(PlannedRequest(secrets.token_hex(8), model=PROBE_MODEL))).status
        for _ in "12"
    ]
    load.hang_up()

    await gateway.publish(idle_configuration(urls))
    gauges = {name: metrics[name] for name in _GAUGES}
    return Census(await _process_usage(gateway.pids()), gauges, enforced, billed, probes)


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
