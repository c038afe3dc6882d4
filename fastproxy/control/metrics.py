"""`/metrics`: all workers' counters, read from the board."""

import asyncio
import math
import time
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from aioprometheus.collectors import Counter, Gauge, Histogram, Registry
from aioprometheus.histogram import Histogram as Buckets
from aioprometheus.renderer import render
from fastapi import APIRouter, Response

from fastproxy.config.prices import NANOS_PER_USD
from fastproxy.control.context import Control, CurrentControl
from fastproxy.control.roles import OPEN
from fastproxy.control.servers import Servers
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.state import counters

router = APIRouter(tags=["metrics"])

_BOUNDS = [milliseconds / 1000 for milliseconds in counters.BUCKETS_MS] + [math.inf]
_TOKEN_CELLS = {
    "prompt": counters.PROMPT_TOKENS,
    "completion": counters.COMPLETION_TOKENS,
    "cached": counters.CACHED_TOKENS,
    "cache_write": counters.CACHE_WRITE_TOKENS,
}
_PLACEMENT_CELLS = {
    "predicted_cached_tokens_total": counters.PREDICTED_CACHED_TOKENS,
    "hedges_total": counters.HEDGES,
    "hedges_won_total": counters.HEDGES_WON,
}
_SERVER_FIELDS = ("inflight", "load", "healthy", "waiting_tokens", "slowness")
_FAMILIES: dict[str, tuple[Any, str]] = {
    "requests_total": (Counter, "Authenticated requests that have ended."),
    "responses_total": (Counter, "Responses by status, unauthenticated ones included."),
    "unauthenticated_total": (Counter, "Requests refused for a missing or wrong key."),
    "shed_total": (Counter, "Requests refused for want of CPU, before authentication."),
    "tokens_total": (Counter, "Tokens. Cached and cache_write are parts of prompt."),
    "predicted_cached_tokens_total": (Counter, "Prompt tokens that placement took to be cached."),
    "hedges_total": (Counter, "Second attempts at streams that were late with their output."),
    "hedges_won_total": (Counter, "Those that gave output first."),
    "cost_usd_total": (Counter, "Spend."),
    "failed_attempts_total": (Counter, "Attempts that a backend failed."),
    "retries_total": (Counter, "Attempts beyond each request's first."),
    "cache_requests_total": (Counter, "Requests that were looked for in the gateway's cache."),
    "hook_outcomes_total": (Counter, "Calls of hooks that refused, failed or were not made."),
    "cache_entries": (Gauge, "Answers in the cache."),
    "cache_bytes": (Gauge, "Their size, as cache.max_bytes counts it."),
    "request_duration_seconds": (Histogram, "From arrival to the end of a served request."),
    "time_to_first_token_seconds": (Histogram, "From arrival to a stream's first output."),
    "open_requests": (Gauge, "Requests under way, queued ones included."),
    "queued_requests": (Gauge, "Requests waiting for a provider's max_inflight."),
    "provider_inflight": (Gauge, "The gateway's open requests to a provider."),
    "provider_load": (Gauge, "In-flight requests plus the engine's outside traffic."),
    "provider_healthy": (Gauge, "0 while a provider is ejected or failing its probe."),
    "provider_waiting_tokens": (Gauge, "Uncached prompt tokens that a provider has yet to read."),
    "provider_slowness": (
        Gauge,
        "How many times as long as its peers a provider has lately taken.",
    ),
    "endpoint_inflight": (Gauge, "As provider_inflight, for a discovered endpoint."),
    "endpoint_load": (Gauge, "As provider_load, for a discovered endpoint."),
    "endpoint_healthy": (Gauge, "As provider_healthy, for a discovered endpoint."),
    "endpoint_waiting_tokens": (Gauge, "As provider_waiting_tokens, for a discovered endpoint."),
    "endpoint_slowness": (Gauge, "As provider_slowness, for a discovered endpoint."),
    "discovery_failing": (Gauge, "1 while a provider keeps its endpoints after a failed look-up."),
    "engine_running": (Gauge, "Requests that an engine says it is running."),
    "engine_waiting": (Gauge, "Requests that an engine says are queued."),
    "budget_used_ratio": (Gauge, "The share spent of the gateway's fullest budget."),
    "project_budget_used_ratio": (Gauge, "The share spent of a project's fullest budget."),
    "rollout_percent": (
        Gauge,
        "The share of conversations that a running rollout's candidate has.",
    ),
    "shadows_dropped_total": (Counter, "Shadow requests that were not sent, or were cut."),
    "snapshot_version": (Gauge, "The version that a worker serves."),
    "cluster_joined": (Gauge, "0 while Redis is out of reach, or has lost the cluster's state."),
    "cluster_nodes": (Gauge, "Nodes that this one last knew to be up."),
    "ledger_lag_seconds": (Gauge, "Time since the ledger last held every row."),
    "ledger_write_failures_total": (Counter, "Failed writes. Their rows wait in the spool."),
    "ledger_rows_lost_total": (Counter, "Rows that the spool could not take, or has lost."),
    "spans_dropped_total": (Counter, "Spans that overflowed, or that the collector did not take."),
}


@router.get("/metrics", openapi_extra=OPEN)
async def metrics(control: CurrentControl) -> Response:
    """Prometheus text. It needs no token."""
    body, headers = await asyncio.to_thread(lambda: render(_Page(control).registry, ["text/plain"]))
    return Response(body, headers=headers)


class _Page:
    def __init__(self, control: Control) -> None:
        self.registry = Registry()
        self._families = {
            name: kind(f"fastproxy_{name}", doc, registry=self.registry)
            for name, (kind, doc) in _FAMILIES.items()
        }
        self._gateway(control)
        self._backends(control)
        if control.current is not None:
            self._providers(control, control.current)

    def _set(self, name: str, value: Any, **labels: object) -> None:
        self._families[name].set_value({k: _escaped(str(v)) for k, v in labels.items()}, value)

    def _gateway(self, control: Control) -> None:
        board = control.board
        totals = _summed(board.worker_counters)
        self._set("unauthenticated_total", totals[counters.UNAUTHENTICATED])
        self._set("shed_total", totals[counters.SHED])
        self._set("shadows_dropped_total", totals[counters.SHADOWS_DROPPED])
        rollout = control.rollout
        self._set(
            "rollout_percent", rollout.percent if rollout and rollout.state == "running" else 0
        )
        self._set("retries_total", totals[counters.RETRIES])
        self._set("ledger_rows_lost_total", control.flusher.rows_lost)
        for outcome, cell in counters.CACHE_CELLS.items():
            self._set("cache_requests_total", totals[cell], outcome=outcome or "miss")
        for (method, ending), cell in counters.HOOK_CELLS.items():
            if totals[cell]:
                self._set("hook_outcomes_total", totals[cell], method=method, outcome=ending)
        entries, size = control.sweeper.size
        self._set("cache_entries", entries)
        self._set("cache_bytes", size)
        for status in range(100, len(totals)):
            if totals[status]:
                self._set("responses_total", totals[status], status=status)
        self._set("open_requests", sum(board.open_requests))
        self._set("queued_requests", sum(board.waiting_requests))
        for worker, version in enumerate(board.versions):
            self._set("snapshot_version", version, worker=worker)
        self._set("ledger_lag_seconds", round(time.monotonic() - control.flusher.caught_up_at, 3))
        self._set("ledger_write_failures_total", control.flusher.failures)
        if control.traces is not None:
            self._set("spans_dropped_total", control.traces.dropped)
        if control.member is not None:
            self._set("cluster_joined", int(control.member.state == "joined"))
            self._set("cluster_nodes", board.membership.nodes[0])

    def _backends(self, control: Control) -> None:
        board = control.board
        rows = {("", ""): board.unserved_counters}
        for backend, row in control.counter_rows.items():
            rows[backend] = [board.backend_counters(row, worker) for worker in range(board.workers)]
        for (model, provider), cells in rows.items():
            totals = _summed(cells)
            labels = {"model": model, "provider": provider}
            for result, cell in counters.RESULT_CELLS.items():
                if totals[cell] or result == ("allowed" if model else "rejected"):
                    self._set("requests_total", totals[cell], result=result, **labels)
            if model and any(totals):
                for kind, cell in _TOKEN_CELLS.items():
                    self._set("tokens_total", totals[cell], kind=kind, **labels)
                for name, cell in _PLACEMENT_CELLS.items():
                    self._set(name, totals[cell], **labels)
                self._set("cost_usd_total", totals[counters.COST_NANOS] / NANOS_PER_USD, **labels)
                self._set("failed_attempts_total", totals[counters.FAILED_ATTEMPTS], **labels)
                self._set(
                    "request_duration_seconds", _histogram(totals, counters.LATENCY), **labels
                )
                self._set(
                    "time_to_first_token_seconds", _histogram(totals, counters.TTFT), **labels
                )

    def _providers(self, control: Control, compiled: CompiledSnapshot) -> None:
        servers = Servers(compiled, control.board)
        for provider in servers.describe(control.drained, servers.inflight()):
            name, engine = provider["name"], provider["engine"]
            for field in _SERVER_FIELDS:
                self._set(f"provider_{field}", _number(provider[field]), provider=name)
                for each in provider["endpoints"]:
                    labels = {"provider": name, "endpoint": each["address"]}
                    self._set(f"endpoint_{field}", _number(each[field]), **labels)
            if engine["state"] == "active":
                self._set("engine_running", engine["running"], provider=name)
                self._set("engine_waiting", engine["waiting"], provider=name)
            if discovery := provider["discovery"]:
                self._set("discovery_failing", int(bool(discovery["error"])), provider=name)
        if (used := compiled.payers.used_share(None)) is not None:
            self._set("budget_used_ratio", used)
        for project in compiled.config.projects:
            if (used := compiled.payers.used_share(project)) is not None:
                self._set("project_budget_used_ratio", used, project=project)


def _number(value: float | bool) -> float:
    return int(value) if isinstance(value, bool) else value


def _summed(rows: Sequence["memoryview[int]"]) -> list[int]:
    return [sum(cells) for cells in zip(*(row.tolist() for row in rows), strict=True)]


def _histogram(totals: list[int], first: int) -> Buckets:
    *counts, microseconds = totals[first : first + counters.HISTOGRAM_CELLS]
    histogram = Buckets(*_BOUNDS)
    histogram.buckets.update(zip(_BOUNDS, accumulate(counts), strict=True))
    histogram.observations, histogram.sum = sum(counts), microseconds / 1e6
    return histogram


def _escaped(value: str) -> str:
    """aioprometheus writes label values as they are."""
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
