"""One snapshot, compiled for a worker. A request keeps the runtime that it began with."""

from collections.abc import Mapping

from fastproxy.config.schema import Config
from fastproxy.gateway.links import Key, Link, Patience
from fastproxy.routing.compiler import compile_table
from fastproxy.services.keys import configured_keys, digest_of
from fastproxy.services.providers import resolve_providers
from fastproxy.services.secrets import SecretReader
from fastproxy.state.board import Board
from fastproxy.state.store import Snapshot
from fastproxy.upstream.pool import Pool, Route


class Runtime:
    """Building one reads files and takes a lock, so it is done off the event loop."""

    def __init__(self, snapshot: Snapshot, board: Board, old_pools: Mapping[Route, Pool]) -> None:
        config = Config.model_validate(snapshot.document)
        self.version = snapshot.version
        self.published = snapshot.time
        self.secrets = SecretReader()
        addresses = resolve_providers(config, self.secrets)
        self.table = compile_table(config, addresses)
        self.configured_keys = configured_keys(config, self.secrets)
        self.origins = frozenset(config.cors.origins)
        self.retry = config.retry
        self.patience = Patience.of(config.timeouts)
        self.max_request_bytes = config.limits.max_request_bytes
        self.max_response_bytes = config.limits.max_response_bytes
        self.max_open_requests = config.limits.max_open_requests
        self.rest_until = board.rest_until

        routes = {address.route for address in addresses.values()}
        self.pools = {route: old_pools.get(route) or Pool(route) for route in routes}
        self.links: list[Link] = []
        with board.claiming():
            for backend in self.table.backends:
                address = addresses[backend.provider]
                # A new address or key is a new thing, which nobody has asked to rest.
                name = f"{backend.provider} {address.provider.base_url} {backend.upstream_model}"
                keys = [
                    Key(key, weight, board.rest_row(f"{name} {digest_of(key)!r}", self.version), {})
                    for key, weight in address.keys
                ]
                self.links.append(Link(backend, config, address, self.pools[address.route], keys))
