"""A node's cluster settings, and the cluster state that it saves across a restart."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fastproxy.errors import NewerFormat
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir, read_json, write_json
from fastproxy.state.store import Store, Transaction

log = logging.getLogger(__name__)

FORMAT = 1
_START_SECONDS = 30


@dataclass(frozen=True, repr=False)
class NodeSettings:
    """What a node needs in order to join a cluster."""

    url: str
    """The Redis URL, which may hold a password."""
    node: str
    """The node's id, which lasts as long as the data directory."""
    run: str
    """An id that is new at each start."""
    seed: Callable[[Transaction], object] | None
    """Publishes `-c`'s file, if the cluster turns out to be empty."""


def is_cluster_node(data_dir: DataDir) -> bool:
    """Whether the directory is a cluster node's. Not for a process that has the store open."""
    if not data_dir.has_store():
        return False
    with Store(data_dir.store) as store, store.reading() as txn:
        return bool(txn.meta("is_node"))


def save_cluster_state(
    data_dir: DataDir, nodes: int, spend: Mapping[str, tuple[int, int, int]]
) -> None:
    try:
        write_json(data_dir.cluster, {"format": FORMAT, "nodes": nodes, "spend": spend})
    except OSError as error:
        log.warning("can't write %s: %s", data_dir.cluster, error.strerror)


def restore_cluster_state(data_dir: DataDir, board: Board) -> None:
    """Loads the saved node count and spend, so that a start without Redis keeps to its share."""
    try:
        known = read_json(data_dir.cluster)
    except ValueError:  # The file is not synced, so a power cut can leave it empty.
        known = None
    known = known or {"format": FORMAT, "nodes": 1, "spend": {}}
    if known["format"] > FORMAT:
        raise NewerFormat(data_dir.cluster, known["format"], FORMAT)
    membership = board.membership
    membership.nodes[0], membership.is_joining[0] = known["nodes"], 1
    # Requests that arrive before control has started wait for it, as for any lease.
    membership.reachable_until[0] = time.monotonic() + _START_SECONDS
    with board.claiming():
        for name, (period, reported, elsewhere) in known["spend"].items():
            lease = board.lease(board.lease_row(name, 1))
            lease.renew(period, reported, reported, (reported, elsewhere, elsewhere))
