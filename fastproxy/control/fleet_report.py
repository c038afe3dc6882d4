"""The body of GET /admin/fleet: the workers and providers of all nodes together."""

import time
from typing import Any

from fastproxy.control.context import Control
from fastproxy.control.node import describe_node
from fastproxy.services.snapshot.watcher import Compiled
from fastproxy.state.cells import EngineState


def describe_fleet(control: Control) -> dict[str, Any]:
    """It may wait for Redis. Health and engine readings are this node's own."""
    member, compiled = control.member, control.current
    own = describe_node(control, control.data_dir, member is not None)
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
            "state": member.state,
            "trouble": member.trouble,
        }
        fleet["nodes"] = [
            {"id": name} | {field: value for field, value in node.items() if field != "lineage"}
            for name, node in sorted(nodes.items())
        ]
    return fleet


def _provider(control: Control, compiled: Compiled, name: str, inflight: int) -> dict[str, Any]:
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
