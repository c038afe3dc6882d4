"""A peer is a backend as a worker calls it: its connections, its keys and its request heads."""

import random
import string
from copy import copy
from dataclasses import dataclass, replace
from typing import Final
from urllib.parse import quote

from mypy_extensions import mypyc_attr

from fastproxy.config.schema import Timeouts
from fastproxy.config.vendors.table import ENGINE, UNKNOWN
from fastproxy.dialects.chat.adapting import may_need_adapting
from fastproxy.dialects.endpoints import CHAT, MESSAGES, Endpoint, native_endpoints
from fastproxy.dialects.messages.adapting import thinking_budget_in
from fastproxy.dialects.request.body import OUT_OF_SIGHT_FIELDS, OUTPUT_CAP_FIELDS, Edits
from fastproxy.dialects.request.fields import Target
from fastproxy.dialects.request.jsonbody import raw_json
from fastproxy.routing.catalog import Backend
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.state.hedges import HedgeCells
from fastproxy.upstream.pool import ConnectionPool

# A shorter value could be an ordinary word, and blanking it would garble the message.
_SHORTEST_SECRET: Final = 8


@dataclass(frozen=True)
class TimeoutSeconds:
    """`Timeouts` in seconds."""

    connect: float
    first_token: float
    idle: float
    total: float
    heartbeat: float

    @classmethod
    def of(cls, timeouts: Timeouts) -> "TimeoutSeconds":
        return cls(**{name.removesuffix("_ms"): ms / 1000 for name, ms in timeouts})


@dataclass(frozen=True, repr=False)
class Key:
    secret: str
    weight: float
    digest: bytes
    """A hash by which the key is recognised later."""
    cooldown_row: int
    heads: dict[Endpoint, bytes]


@dataclass(frozen=True)
class HedgePolicy:
    after_seconds: float
    """0 stands for the model's recent p95."""
    max_share: float
    cells: HedgeCells


@mypyc_attr(serializable=True)  # So that a compiled one can be copied.
class Peer:
    __slots__ = (
        *("context", "refused_fields"),
        *("address", "backend", "backend_cells", "cells", "counters", "edits", "keys"),
        *("allowed", "max_inflight", "model_header", "timeouts", "pool", "signer", "tier"),
        *("checks_signatures", "edits_cap", "hedge", "natives", "stripped", "target", "vendor"),
        *("adapted", "adds_markers", "thinking_budget", "unchanged", "is_candidate"),
    )

    def __init__(
        self,
        backend: Backend,
        compiled: CompiledSnapshot,
        pool: ConnectionPool,
        keys: list[Key],
        counters: "memoryview[int]",
    ) -> None:
        config, address = compiled.config, compiled.addresses[backend.provider]
        model, provider = config.models[backend.model], address.provider
        self.backend = backend
        self.address = address
        self.signer = address.signer
        self.cells = compiled.view.servers[backend.server]
        self.backend_cells = compiled.view.backends[backend.index]
        self.max_inflight = provider.max_inflight
        self.is_candidate = compiled.is_candidate
        self.tier = model.tier
        self.context = model.context or 0
        self.refused_fields = frozenset(provider.quirks.refused_fields)
        self.hedge: HedgePolicy | None = None
        self.counters = counters
        self.pool = pool
        self.keys = keys
        self.timeouts = TimeoutSeconds.of(config.timeouts.overridden_by(provider.timeouts))
        self.model_header = served_model_header(backend.model)
        self.vendor = vendor = provider.quirks
        self.natives = native_endpoints(provider.spoken_dialects, address.api.has_other_endpoints)
        is_engine = provider.local or vendor.is_engine
        habits = ENGINE if provider.local and vendor is UNKNOWN else vendor.habits
        self.target = Target(is_engine, habits, backend.provider)
        self.adds_markers = (
            model.prompt_caching == "auto" and "cache_control" not in model.set_params
        )
        self.thinking_budget = thinking_budget_in(model.set_params)
        needs = {
            CHAT: may_need_adapting(self.target),
            MESSAGES: self.adds_markers or self.thinking_budget > 0,
        }
        self.adapted = frozenset([each for each in needs if needs[each] and each in self.natives])
        self.unchanged = self.natives - self.adapted
        """The endpoints whose requests pass through with nothing but `edits`."""
        self.checks_signatures = vendor.checks_signatures or provider.kind != "openai"
        self.stripped = frozenset(provider.strip_params + model.strip_params)
        self.allowed = frozenset(name.lower() for name in provider.allow_params)
        removed = OUT_OF_SIGHT_FIELDS.difference(provider.allow_params).union(
            provider.strip_params, model.strip_params, model.set_params
        )
        if not habits.takes_stream_options:
            removed |= {"stream_options"}
        self.edits = Edits(
            backend.upstream_model,
            raw_json(backend.upstream_model),
            frozenset(name.casefold() for name in removed),
            model.set_params,
        )
        self.edits_cap = not self.edits.removed.isdisjoint(OUTPUT_CAP_FIELDS)

    def shuffled_keys(self) -> list[Key]:
        """A weighted random order. Keys of weight 0 come last."""
        return sorted(
            self.keys, key=lambda key: random.expovariate(key.weight) if key.weight else 1e300
        )

    def for_wildcard(self, part: str) -> "Peer":
        """A wildcard model's peer, with the name that one request asks for."""
        peer, name = copy(self), self.backend.upstream_model.replace("*", part)
        peer.edits = replace(self.edits, model=name, model_json=raw_json(name))
        peer.model_header = served_model_header(self.backend.model, part)
        return peer

    def make_head(self, key: Key, endpoint: Endpoint) -> bytes:
        """All of a request's head that never varies. It is made on first use, and kept."""
        head = key.heads[endpoint] = self.head(key, "POST", endpoint.path)
        return head

    def head(self, key: Key, method: str, path: str, query: str = "") -> bytes:
        target = self.address.target(path, self.edits.model)
        if query:
            target += ("&" if "?" in target else "?") + query
        return self.pool.head(method, target, self.address.headers_with(key.secret))

    def redact(self, error_body: bytes) -> bytes:
        """Providers quote the key they refused, and that key is not the client's to see."""
        for secret in self.address.secrets:
            value = secret.removeprefix("Bearer ")
            if len(value) >= _SHORTEST_SECRET:
                error_body = error_body.replace(value.encode(), b"[redacted]")
        return error_body


def served_model_header(model: str, wildcard_match: str = "*") -> tuple[str, str]:
    return "x-fastproxy-served-model", header_text(model.replace("*", wildcard_match))


def header_text(text: str) -> str:
    """Percent-encodes what a header can't carry."""
    return text if text.isascii() else quote(text, safe=string.punctuation + " ")
