"""A snapshot made ready for use."""

from collections.abc import Set
from typing import Self

from fastproxy.config.schema import Config
from fastproxy.routing.compiler import compile_table
from fastproxy.services.budgets.payers import Payers
from fastproxy.services.oidc.verifier import Verifier
from fastproxy.services.snapshot.endpoints import EndpointReader
from fastproxy.services.snapshot.live import LiveView
from fastproxy.services.snapshot.providers import resolve_providers
from fastproxy.services.snapshot.secrets import SecretReader
from fastproxy.state.board import Board
from fastproxy.state.store import Snapshot


class CompiledSnapshot:
    """Making one reads files and takes a lock, so do it in a thread."""

    def __init__(
        self,
        snapshot: Snapshot,
        board: Board,
        drained: Set[str],
        endpoints: EndpointReader,
        stable: "CompiledSnapshot | None" = None,
    ) -> None:
        """With `stable`, it is a rollout's candidate."""
        self.is_candidate = stable is not None
        self.candidate: Self | None = None
        self.verifier: Verifier | None = None
        """Of sign-on tokens. Workers and control set it."""
        self.config = config = Config.model_validate(snapshot.document)
        self.version = snapshot.version
        self.published = snapshot.time
        self.secrets = SecretReader()
        self.addresses = resolve_providers(config, self.secrets)
        self.endpoints = endpoints.read(self.addresses)
        self.table = compile_table(config, self.addresses, self.endpoints)
        self.payers = Payers(config, self.version, board)
        # Another address under the same name is another server, with its own load and health.
        before = stable.config.providers if stable else {}
        self.moved = {
            name
            for name, provider in config.providers.items()
            if name in before and before[name].base_url != provider.base_url
        }
        self.view = LiveView(self.table, config, self.version, board, drained, self.moved)

    def sides(self) -> list[Self]:
        return [self] if self.candidate is None else [self, self.candidate]
