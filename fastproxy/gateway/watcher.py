"""A worker's side of publishing."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fastproxy.gateway.admission.authentication import Authenticator
from fastproxy.gateway.runtime import Runtime
from fastproxy.services.inference.embeddings import EmbedderClient
from fastproxy.services.oidc.verifier import Verifier
from fastproxy.services.snapshot.watcher import SnapshotWatcher
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir, write_json
from fastproxy.state.store import Snapshot, Store
from fastproxy.upstream.pool import ConnectionPool, Route

log = logging.getLogger(__name__)

_MANY_OBJECTS = 20_000


@contextmanager
def _kept_from_the_collector() -> Iterator[None]:
    """A runtime has no cycles, and walking one of 1,000 models would stall every stream 45 ms."""
    gc.disable()
    before = gc.get_count()[0]
    try:
        yield
    finally:
        if gc.get_count()[0] - before > _MANY_OBJECTS:
            gc.freeze()
        gc.enable()


class WorkerWatcher(SnapshotWatcher[Runtime]):
    """A worker's snapshot watcher. It says on the board which change it has taken up.

    Whoever changes the store waits for that, so a request never has to check the store itself.
    """

    authenticator: Authenticator
    """Set whenever `current` is."""

    def __init__(self, index: int, data_dir: DataDir, board: Board) -> None:
        super().__init__(board, Store(data_dir.store))
        self.embedder = EmbedderClient(data_dir)
        self._index = index
        self._data_dir = data_dir

    def compile(self, snapshot: Snapshot) -> Runtime:
        runtime = self._compile(snapshot, None)
        if (oidc := runtime.config.oidc) is not None and oidc.groups:
            runtime.verifier = Verifier(oidc, self._data_dir.issuer_keys, self.board.issuer)
        return runtime

    def compile_candidate(self, snapshot: Snapshot, stable: Runtime) -> Runtime:
        return self._compile(snapshot, stable)

    def _compile(self, snapshot: Snapshot, stable: Runtime | None) -> Runtime:
        old_pools = _pools_of(self.current) | _pools_of(stable)
        before = stable or self.current
        old_hooks = before.hooks if before else None
        with _kept_from_the_collector():
            runtime = Runtime(
                self._index,
                snapshot,
                self.board,
                self.drained,
                self.endpoints if stable is None else self.candidate_endpoints,
                old_pools,
                old_hooks,
                stable,
            )
        for address in runtime.addresses.values():
            if address.signer is not None:
                address.signer.credentials.start()  # So that the first request need not wait.
        for problem in runtime.hooks.problems if runtime.hooks else ():
            log.error("requests that need a hook are refused: %s", problem)
        if self._index == 0:  # All workers find the same, so one speaks for them.
            for problem in runtime.secrets.problems:
                log.warning("%s", problem)
            with suppress(OSError):  # A full disk must not keep a snapshot from being served.
                write_json(self._data_dir.unreadable_secrets, runtime.secrets.problems)
        return runtime

    def pools(self) -> dict[Route, ConnectionPool]:
        return _pools_of(self.current)

    def keys_changed(self) -> None:
        if self.current is not None:
            self.authenticator = Authenticator(self.current, self.store)

    def could_not_compile(self) -> None:
        """Stops accepting the written keys, and the issuer, that were removed or replaced."""
        if (runtime := self.current) is None:
            return
        with self.store.reading() as txn:
            snapshot = txn.snapshot()
        principals = snapshot.document.get("principals", {}) if snapshot else {}

        def still_holds(name: str) -> bool:
            old, new = runtime.config.principals[name], principals.get(name, {})
            if (old.key_env, old.key_file) != (new.get("key_env"), new.get("key_file")):
                return False
            return not (old.key_file and runtime.secrets.has_changed(old.key_file))

        oidc = runtime.config.document().get("oidc") if runtime.verifier else None
        if snapshot and oidc != snapshot.document.get("oidc"):
            runtime.verifier = None
        keys = runtime.configured_keys
        runtime.configured_keys = {key: name for key, name in keys.items() if still_holds(name)}
        self.keys_changed()

    def caught_up(self, previous: Runtime | None) -> None:
        if (runtime := self.current) is not None:
            self.keys_changed()
            self.board.versions[self._index] = runtime.version
            if runtime.config.needs_embedder:
                self.embedder.wake()
            if previous and previous is not runtime and previous.version == runtime.version:
                previous.successor = runtime
                if previous.candidate is not None and runtime.candidate is not None:
                    previous.candidate.successor = runtime.candidate
            kept = self.pools()
            for route, pool in _pools_of(previous).items():
                if route not in kept:
                    pool.retire()
        self.board.generations[self._index] = self.generation


def _pools_of(runtime: Runtime | None) -> dict[Route, ConnectionPool]:
    sides = runtime.sides() if runtime else ()
    return {route: pool for side in sides for route, pool in side.pools.items()}
