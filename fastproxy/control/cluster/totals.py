"""Sending this node's usage totals to the cluster, and fetching the others' on demand."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fastproxy.errors import OperatorError
from fastproxy.state.cluster.client import RedisClient, Unreachable
from fastproxy.state.cluster.feeds import Feeds
from fastproxy.state.datadir import DataDir
from fastproxy.state.ledger.mirror import KEPT_DAYS, PAGE, Mirror

_TRIM_SECONDS = 3600


class Totals:
    """Synchronises the local mirror of the cluster's usage totals with Redis."""

    def __init__(self, client: RedisClient, node: str, data_dir: DataDir) -> None:
        self._feeds = Feeds(client)
        self._node = node
        self._data_dir = data_dir
        self._lock = threading.Lock()
        self._mirror: Mirror | None = None
        self._trim_at = 0.0

    def share(self, is_thorough: bool = False) -> None:
        """Uploads this node's totals. `is_thorough` also restores other nodes' that Redis lost."""
        with self._opened() as mirror:
            while mirror.collect():
                pass
            if time.monotonic() > self._trim_at:
                self._trim_at = time.monotonic() + _TRIM_SECONDS
                mirror.trim()
            ours = mirror.positions()
        feeds = list(ours) if is_thorough and ours else mirror.own_feeds()
        for feed, stamp in self._feeds.positions(feeds).items():
            while stamp < ours.get(feed, 0):
                with self._opened() as mirror:
                    updates = mirror.updates_after(feed, stamp)
                keep_days = KEPT_DAYS[feed.rpartition(" ")[2]]
                if not (updates and self._feeds.upload(feed, stamp, updates, keep_days)):
                    break
                stamp = updates[-1][2]

    def gather(self, is_reachable: bool) -> None:
        """Brings the mirror up to date. Without Redis, the others' totals stay as last seen."""
        with self._opened() as mirror, suppress(Unreachable):
            while mirror.collect():
                pass
            ours, own = mirror.positions(), mirror.own_feeds()
            for feed, newest in self._feeds.positions().items() if is_reachable else ():
                stamp = ours.get(feed, 0)
                while feed not in own and stamp < newest:
                    updates = self._feeds.download(feed, stamp, PAGE)
                    mirror.take(feed, updates)
                    stamp = updates[-1][2] if updates else newest

    @contextmanager
    def _opened(self) -> Iterator[Mirror]:
        with self._lock:
            try:
                folder = self._data_dir
                self._mirror = self._mirror or Mirror(folder.mirror, folder.ledger, self._node)
                yield self._mirror
            except sqlite3.Error as error:
                raise OperatorError(f"can't keep the cluster's totals: {error}") from None
