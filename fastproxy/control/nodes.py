"""A node's workers and providers, and those of several nodes as one fleet."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from fastproxy.errors import OperatorError
from fastproxy.services.following import Compiled
from fastproxy.state.cells import EngineState
from fastproxy.state.datadir import read_json
from fastproxy.state.ledger.blocks import count_between
from fastproxy.state.ledger.database import reading

if TYPE_CHECKING:
    from fastproxy.control.context import Control


def describe_node(control: "Control") -> dict[str, Any]:
    """Only what differs from node to node, since each says it to the others every second."""
    board, compiled, now = control.board, control.current, time.time()
    providers = compiled.view.providers if compiled else {}
    requests = 0
    if control.member is not None:
        with suppress(OperatorError), reading(control.data_dir.ledger) as ledger:
            requests = count_between(ledger, {}, now - 60, now + 60)
    return {
        "workers": [
            {"pid": pid or None, "snapshot_version": version, "open_requests": open_requests}
            for pid, version, open_requests in zip(
                board.pids, board.versions, board.open_requests, strict=True
            )
        ],
        "inflight": {name: n for name, cells in providers.items() if (n := sum(cells.inflight))},
        "unhealthy": [name for name, cells in providers.items() if cells.is_unhealthy()],
        "queued": sum(board.waiting_requests),
        "requests_per_minute": requests,
        "unreadable_secrets": read_json(control.data_dir.unreadable_secrets) or [],
    }


def describe_fleet(control: "Control") -> dict[str, Any]:
    """It may wait for Redis. Health and engine readings are this node's own."""
    member, compiled = control.member, control.current
    own = describe_node(control)
    nodes = {member.node: own} | member.others() if member else {"": own}
    fleet: dict[str, Any] = {
        "workers": [
            worker | ({"node": name} if member else {})
            for name, node in sorted(nodes.items())
            for worker in node["workers"]
        ],
        "providers": [
            _provider(
                control, compiled, name, sum(n["inflight"].get(name, 0) for n in nodes.values())
            )
            for name in compiled.config.providers
        ]
        if compiled
        else [],
        "queued": sum(node["queued"] for node in nodes.values()),
        "unreadable_secrets": list(
            dict.fromkeys(line for node in nodes.values() for line in node["unreadable_secrets"])
        ),
    }
    if member is not None:
        own["host"] = member.host
        fleet["cluster"] = {
            "node": member.node,
            "state": member.standing,
            "trouble": member.trouble,
        }
        fleet["nodes"] = [
            {"id": name} | {field: value for field, value in node.items() if field != "lineage"}
            for name, node in sorted(nodes.items())
        ]
    return fleet


def _provider(control: "Control", compiled: Compiled, name: str, inflight: int) -> dict[str, Any]:
    cells, now = compiled.view.providers[name], time.monotonic()
    state = cells.engine_state()
    running, waiting, age, is_fresh = cells.reading(now) or (None, None, None, False)
    is_stale = state is EngineState.ACTIVE and not is_fresh
    return {
        "name": name,
        "healthy": not cells.is_unhealthy(),
        "usable": name in compiled.addresses,
        "drained": name in control.drained,
        "ejected_seconds": round(cells.ejection_left(now), 3),
        "inflight": inflight,
        "load": max(cells.load(), inflight),
        "engine": {
            "state": "stale" if is_stale else state.name.lower(),
            "running": running,
            "waiting": waiting,
            "age_seconds": None if age is None else round(age, 3),
        },
    }
