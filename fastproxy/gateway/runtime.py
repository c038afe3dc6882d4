"""One snapshot, compiled for a worker. A request keeps the runtime that it began with."""

from collections.abc import Mapping, Set

from fastproxy.gateway.peers import HedgePolicy, Key, Peer, TimeoutSeconds
from fastproxy.hooks.chains import Chains
from fastproxy.hooks.registry import SERVED
from fastproxy.services.admin.keys import configured_keys, digest_of
from fastproxy.services.inference.facts import OPTION_HEADERS
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.services.snapshot.endpoints import EndpointReader
from fastproxy.services.snapshot.fingerprints import model_fingerprints
from fastproxy.state.board import Board
from fastproxy.state.store import Snapshot
from fastproxy.upstream.pacing import Pacer
from fastproxy.upstream.pool import ConnectionPool, Route

FORWARDED_HEADERS = ("openai-beta", "traceparent", "tracestate")
_NOTABLE_HEADERS = frozenset({*FORWARDED_HEADERS, *OPTION_HEADERS, "content-encoding"})


class Runtime(CompiledSnapshot):
    def __init__(
        self,
        worker: int,
        snapshot: Snapshot,
        board: Board,
        drained: Set[str],
        endpoints: EndpointReader,
        old_pools: Mapping[Route, ConnectionPool],
        old_hooks: Chains | None,
        stable: "Runtime | None" = None,
    ) -> None:
        super().__init__(snapshot, board, drained, endpoints, stable)
        self.successor: Runtime | None = None
        """The same snapshot compiled again, as it is when its endpoints change."""
        config = self.config
        self.configured_keys = configured_keys(config, self.secrets)
        self.origins = frozenset(config.cors.origins)
        self.retry = config.retry
        self.timeouts = TimeoutSeconds.of(config.timeouts)
        self.max_request_bytes = config.limits.max_request_bytes
        self.max_response_bytes = config.limits.max_response_bytes
        self.max_buffered_bytes = config.limits.buffered_bytes
        interval = config.streams.interval_ms
        self.pacer = Pacer(interval / 1000) if interval else None
        self.fair_by = config.queue.fair_by
        self.max_open_requests = config.limits.max_open_requests
        self.hold_output_tokens = config.budgets.hold_output_tokens
        self.caches = config.cache.enabled
        self.fingerprints = model_fingerprints(config) if self.caches else {}
        self.rule_headers = config.rule_headers()
        self.is_ordinary = _NOTABLE_HEADERS.union(self.rule_headers).isdisjoint
        """True for header names of which none needs a closer look."""
        self.translates_chat = any(
            "chat" not in provider.spoken_dialects for provider in config.providers.values()
        )
        self.cooldown_until = board.cooldown_until
        self.shadows = {
            name: (self.table.entries[shadow.target].models[0], shadow.percent)
            for name, frontend in config.frontend_models.items()
            if (shadow := frontend.shadow) and shadow.percent
        }
        self.own_peers: set[Peer] = set()
        """During a rollout, those whose health and cooldowns the other side does not share."""
        self.hooks = Chains(config.hooks, SERVED, self.secrets, old_hooks) if config.hooks else None
        self.worker_counts = board.worker_counters[worker]

        self.pools: dict[Route, ConnectionPool] = {}
        self.peers: list[Peer] = []
        with board.claiming():
            for backend in self.table.backends:
                address = self.addresses[backend.provider]
                route = address.route_to(backend.endpoint_address)
                if route not in self.pools:
                    self.pools[route] = old_pools.get(route) or ConnectionPool(route)
                # A changed address or key starts with no cooldown.
                name = f"{backend.server} {address.provider.base_url} {backend.upstream_model}"
                keys = []
                for key, weight in address.keys:
                    digest = digest_of(key)[:8]
                    row = board.cooldown_row(f"{name} {digest!r}", self.view.edition)
                    keys.append(Key(key, weight, digest, row, {}))
                counters = board.backend_counters(
                    self.view.counter_rows[backend.model, backend.provider], worker
                )
                peer = Peer(backend, self, self.pools[route], keys, counters)
                hedge = config.models[backend.model].hedge
                if hedge and hedge.max_share:
                    cells = board.hedges(backend.model, self.version)
                    peer.hedge = HedgePolicy((hedge.after_ms or 0) / 1000, hedge.max_share, cells)
                self.peers.append(peer)
        if stable is not None:
            for one, other in ((self, stable), (stable, self)):
                shared = {key.cooldown_row for peer in other.peers for key in peer.keys}
                one.own_peers = {
                    peer
                    for peer in one.peers
                    if shared.isdisjoint(key.cooldown_row for key in peer.keys)
                }

    def has_lost(self, peer: Peer) -> bool:
        """Whether an endpoint has left the fleet since this was compiled."""
        return self.successor is not None and peer.backend.server not in self.newest().view.engines

    def newest(self) -> "Runtime":
        runtime = self
        while runtime.successor is not None:
            runtime = runtime.successor
        return runtime
