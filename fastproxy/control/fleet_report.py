"""The body of GET /admin/fleet: the workers and providers of all nodes together."""

from collections import Counter
from typing import Any

from fastproxy.control.context import Control
from fastproxy.control.node import describe_node
from fastproxy.control.servers import Servers
from fastproxy.control.unserved import unserved
from fastproxy.services.snapshot.compiled import CompiledSnapshot

_INTERNAL = ("lineage", "endpoint_inflight")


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
        "providers": _providers(control, compiled, list(nodes.values())) if compiled else [],
        "unserved": unserved(compiled, control.drained) if compiled else [],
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
            {"id": name} | {field: value for field, value in node.items() if field not in _INTERNAL}
            for name, node in sorted(nodes.items())
        ]
    return fleet


def _providers(
    control: Control, compiled: CompiledSnapshot, nodes: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    inflight: Counter[str] = Counter()
    for node in nodes:
        inflight.update(node.get("endpoint_inflight", {}))  # An older release's node has none.
    providers = Servers(compiled, control.board).describe(control.drained, inflight)
    for provider in providers:
        provider["inflight"] = sum(node["inflight"].get(provider["name"], 0) for node in nodes)
        provider["load"] = max(provider["load"], provider["inflight"])
    return providers
