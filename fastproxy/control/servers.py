"""The state of each provider and of its endpoints, as this node knows it."""

import time
from collections.abc import Mapping, Set
from statistics import fmean
from typing import Any

from fastproxy.routing.catalog import server_name
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.services.snapshot.endpoints import listing_name
from fastproxy.state.board import Board
from fastproxy.state.cells import EngineState
from fastproxy.state.endpoints import Listing
from fastproxy.state.engines import EngineCells

State = dict[str, Any]

_ENGINE_STATES = ("active", "stale", "detecting", "dropped")


class Servers:
    """It may wait for the board's lock, so make it in a thread."""

    def __init__(self, compiled: CompiledSnapshot, board: Board) -> None:
        self._compiled = compiled
        found, providers = board.listings.read(), compiled.config.providers
        self._listings = {
            name: found.get(listing_name(name, providers[name]), Listing([], [], [], None))
            for name in compiled.endpoints
        }
        self._ejected: dict[str, set[str]] = {}
        for backend in compiled.table.backends:
            if compiled.view.backends[backend.index].is_ejected():
                self._ejected.setdefault(backend.provider, set()).add(backend.model)
        self.engines = dict(compiled.view.engines)
        others = {
            server_name(name, address)
            for name, each in self._listings.items()
            for address in (*each.serving, *each.pending, *each.leaving)
        }.difference(self.engines)
        if others:
            with board.claiming():
                self.engines |= {each: board.engine(each, compiled.view.edition) for each in others}

    def inflight(self) -> dict[str, int]:
        return {name: n for name, each in self.engines.items() if (n := sum(each.server.inflight))}

    def describe(self, drained: Set[str], inflight: Mapping[str, int]) -> list[State]:
        """`inflight` is by server."""
        return [self._provider(name, drained, inflight) for name in self._compiled.config.providers]

    def _provider(self, name: str, drained: Set[str], inflight: Mapping[str, int]) -> State:
        usable = name in self._compiled.addresses
        about = {"name": name, "usable": usable, "drained": name in drained}
        about["ejected_models"] = sorted(self._ejected.get(name, ()))
        state = _state_of(self.engines[name], inflight.get(name, 0))
        if (listing := self._listings.get(name)) is None:
            return about | state | {"endpoints": [], "discovery": None}
        stages = (
            dict.fromkeys((*listing.serving, *listing.pending), "pending")
            | dict.fromkeys(listing.leaving, "leaving")
            | dict.fromkeys(self._compiled.endpoints[name], "serving")
        )
        endpoints = []
        for address, stage in sorted(stages.items()):
            server = server_name(name, address)
            endpoint = {"address": address, "state": stage, "drained": server in drained}
            endpoint |= _state_of(self.engines[server], inflight.get(server, 0))
            endpoint["healthy"] = endpoint["healthy"] and stage == "serving"
            if stage != "leaving" or endpoint["inflight"]:
                endpoints.append(endpoint)
        discover = self._compiled.config.providers[name].discover
        discovery = {
            "source": "dns" if discover and discover.dns else "file",
            "error": listing.error,
        }
        # Requests from before the provider had `discover` are still counted under its own name.
        together = _together(endpoints, state["inflight"])
        return about | together | {"endpoints": endpoints, "discovery": discovery}


def _state_of(engine: EngineCells, inflight: int) -> State:
    cells, now = engine.server, time.monotonic()
    state = cells.engine_state()
    running, waiting, age, is_fresh = cells.reading(now) or (None, None, None, False)
    is_stale = state is EngineState.ACTIVE and not is_fresh
    reported, predicted = engine.cache.shares()
    (failed_at, error), probed_at = cells.last_failure(), cells.probed_at()
    last_failure = {"error": error, "age_seconds": round(now - failed_at, 3)}
    return {
        "healthy": not cells.is_unhealthy(),
        "ejected_seconds": round(cells.ejection_left(now), 3),
        "probe_age_seconds": round(now - probed_at, 3) if probed_at else None,
        "failures": cells.failures(),
        "last_failure": last_failure if failed_at else None,
        "inflight": inflight,
        "load": max(cells.load(), inflight),
        "waiting_tokens": engine.waiting_tokens(),
        "cached_share": reported and round(reported, 4),
        "predicted_cached_share": predicted and round(predicted, 4),
        "slowness": round(engine.slowness(), 2),
        "engine": {
            "state": "stale" if is_stale else state.name.lower(),
            "running": running,
            "waiting": waiting,
            "age_seconds": None if age is None else round(age, 3),
        },
    }


def _together(endpoints: list[State], other_inflight: int) -> State:
    def mean(field: str) -> float | None:
        known = [each[field] for each in endpoints if each[field] is not None]
        return round(fmean(known), 4) if known else None

    serving = [each for each in endpoints if each["state"] == "serving"]
    states = [each["engine"]["state"] for each in serving]
    read = [each["engine"] for each in serving if each["engine"]["state"] == "active"]
    probes = [each["probe_age_seconds"] for each in serving]
    failures = [each["last_failure"] for each in endpoints if each["last_failure"]]
    return {
        "healthy": any(each["healthy"] for each in serving),
        "ejected_seconds": min((each["ejected_seconds"] for each in serving), default=0.0),
        "probe_age_seconds": min((age for age in probes if age is not None), default=None),
        "failures": sum(each["failures"] for each in endpoints),
        "last_failure": min(failures, key=lambda each: each["age_seconds"], default=None),
        "inflight": other_inflight + sum(each["inflight"] for each in endpoints),
        "load": other_inflight + sum(each["load"] for each in endpoints),
        "waiting_tokens": sum(each["waiting_tokens"] for each in endpoints),
        "cached_share": mean("cached_share"),
        "predicted_cached_share": mean("predicted_cached_share"),
        "slowness": mean("slowness") or 1.0,
        "engine": {
            "state": min(states, key=_ENGINE_STATES.index, default="detecting"),
            "running": sum(each["running"] for each in read) if read else None,
            "waiting": sum(each["waiting"] for each in read) if read else None,
            "age_seconds": max((each["age_seconds"] for each in read), default=None),
        },
    }
