"""Starting as a node of a cluster."""

import importlib.util
import logging
import os
import secrets
from contextlib import closing
from functools import partial
from pathlib import Path

from fastproxy.errors import OperatorError
from fastproxy.services.admin.publishing import Origin, local_user, publish_locally, stored_document
from fastproxy.services.cluster.node import NodeSettings, is_cluster_node
from fastproxy.state.datadir import DataDir
from fastproxy.state.store import CLUSTER_POSITION, Store
from fastproxy.supervisor.sources import StoredSnapshot, load_for_serving

log = logging.getLogger(__name__)


class ClusterNode(StoredSnapshot):
    def __init__(self, url: str, file: Path | None) -> None:
        if importlib.util.find_spec("redis") is None:
            raise OperatorError("--cluster needs the `cluster` extra: pip install '.[cluster]'")
        if not os.environ.get("FASTPROXY_ADMIN_TOKEN", "").strip():
            raise OperatorError("--cluster needs FASTPROXY_ADMIN_TOKEN, the same on every node")
        self._url = url
        self._file = file

    def prepare(self, data_dir: DataDir) -> None:
        """Catches up before any worker serves, or a key revoked meanwhile would work again."""
        from fastproxy.services.cluster.replica import TROUBLES, Replica
        from fastproxy.state.cluster.client import RedisClient, Unreachable

        seed = None
        if self._file is not None:
            config = load_for_serving(self._file, data_dir).config
            origin = Origin("file", local_user(), self._file.name)
            seed = partial(publish_locally, config=config, origin=origin)
        with closing(RedisClient(self._url)) as client, Store(data_dir.store) as store:
            with store.writing() as txn:
                node = txn.meta("node") or secrets.token_hex(6)
                txn.set_meta("node", node)
                txn.set_meta("is_node", True)
            self.node_settings = NodeSettings(self._url, node, secrets.token_hex(6), seed)
            try:
                state = Replica(client, node, store).catch_up(seed)
            except Unreachable:
                return  # Control logs the outage, and keeps trying.
        if state == "foreign":
            raise OperatorError(TROUBLES[state])
        if state == "empty":
            log.warning("the cluster has no configuration yet: publish a file, or start with -c")
        elif state == "joined" and self._file and stored_document(data_dir) != config.document():
            log.warning(
                "the cluster's configuration is served; %s only seeds an empty one", self._file
            )

    def reload(self, data_dir: DataDir) -> None:
        log.warning("SIGHUP is ignored in a cluster: use `fastproxy publish`")


def leave_cluster(data_dir: DataDir) -> None:
    """Detaches the store from its cluster, for a start without --cluster."""
    if is_cluster_node(data_dir):
        log.warning("started without --cluster, so this data directory has left its cluster")
        with Store(data_dir.store) as store, store.writing() as txn:
            txn.set_meta(CLUSTER_POSITION, None)
            txn.set_meta("is_node", False)
