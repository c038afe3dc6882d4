"""One node's workers and providers, as it reports them to the others."""

import time
from contextlib import suppress
from typing import Any

from fastproxy.control.servers import Servers
from fastproxy.errors import OperatorError
from fastproxy.services.snapshot.watcher import PlainWatcher
from fastproxy.state.datadir import DataDir, read_json
from fastproxy.state.ledger.blocks import count_between
from fastproxy.state.ledger.database import reading


def describe_node(watcher: PlainWatcher, data_dir: DataDir, is_in_cluster: bool) -> dict[str, Any]:
    """Only what differs from node to node, since each says it to the others every second."""
    board, compiled, now = watcher.board, watcher.current, time.time()
    servers = Servers(compiled, board) if compiled else None
    inflight = servers.inflight() if servers else {}
    providers = servers.describe(watcher.drained, inflight) if servers else []
    requests = 0
    if is_in_cluster:
        with suppress(OperatorError), reading(data_dir.ledger) as ledger:
            requests = count_between(ledger, {}, now - 60, now + 60)
    return {
        "workers": [
            {"pid": pid or None, "snapshot_version": version, "open_requests": open_requests}
            for pid, version, open_requests in zip(
                board.pids, board.versions, board.open_requests, strict=True
            )
        ],
        "inflight": {each["name"]: each["inflight"] for each in providers if each["inflight"]},
        "endpoint_inflight": {name: n for name, n in inflight.items() if "\n" in name},
        "unhealthy": [each["name"] for each in providers if not each["healthy"]],
        "queued": sum(board.waiting_requests),
        "requests_per_minute": requests,
        "unreadable_secrets": read_json(data_dir.unreadable_secrets) or [],
    }
