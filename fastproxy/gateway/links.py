"""A backend as a worker calls it: its pool, its keys and its ready-made request heads."""

import random
import string
from copy import copy
from dataclasses import dataclass, replace
from typing import Final
from urllib.parse import quote

from mypy_extensions import mypyc_attr

from fastproxy.config.schema import Timeouts
from fastproxy.dialects.body import OUT_OF_SIGHT_FIELDS, OUTPUT_CAP_FIELDS, Edits
from fastproxy.dialects.endpoints import Endpoint, native_endpoints
from fastproxy.dialects.jsonbody import raw_json
from fastproxy.dialects.translation.fields import Target
from fastproxy.routing.catalog import Backend
from fastproxy.services.following import Compiled
from fastproxy.upstream.pool import Pool

# A shorter value could be an ordinary word, and blanking it would garble the message.
_SHORTEST_SECRET: Final = 8


@dataclass(frozen=True)
class Patience:
    """`Timeouts` in seconds."""

    connect: float
    first_token: float
    idle: float
    total: float
    heartbeat: float

    @classmethod
    def of(cls, timeouts: Timeouts) -> "Patience":
        return cls(**{name.removesuffix("_ms"): ms / 1000 for name, ms in timeouts})


@dataclass(frozen=True, repr=False)
class Key:
    secret: str
    weight: float
    digest: bytes
    """Enough of it to know the key again."""
    rest_row: int
    heads: dict[Endpoint, bytes]


@mypyc_attr(serializable=True)  # Which lets it be copied.
class Link:
    __slots__ = (
        *("address", "backend", "backend_cells", "cells", "counters", "edits", "keys"),
        *("max_inflight", "model_header", "patience", "pool", "tier"),
        *("checks_seals", "edits_cap", "natives", "stripped", "target"),
    )

    def __init__(
        self,
        backend: Backend,
        compiled: Compiled,
        pool: Pool,
        keys: list[Key],
        counters: "memoryview[int]",
    ) -> None:
        config, address = compiled.config, compiled.addresses[backend.provider]
        model, provider = config.models[backend.model], address.provider
        self.backend = backend
        self.address = address
        self.cells = compiled.view.providers[backend.provider]
        self.backend_cells = compiled.view.backends[backend.index]
        self.max_inflight = provider.max_inflight
        self.tier = model.tier
        self.counters = counters
        self.pool = pool
        self.keys = keys
        self.patience = Patience.of(config.timeouts.overridden_by(provider.timeouts))
        self.model_header = served_model_header(backend.model)
        is_anthropic = provider.kind == "anthropic"
        is_openai = provider.kind == "azure" or address.route.origin.endswith(".openai.com")
        self.natives = native_endpoints(provider.spoken_dialects, is_anthropic)
        self.target = Target(provider.local, is_openai)
        self.checks_seals = is_anthropic or is_openai
        self.stripped = frozenset(provider.strip_params + model.strip_params)
        removed = OUT_OF_SIGHT_FIELDS.difference(provider.allow_params).union(
            provider.strip_params, model.strip_params, model.set_params
        )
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

    def filled_with(self, part: str) -> "Link":
        """A wildcard's link, for one request."""
        link, name = copy(self), self.backend.upstream_model.replace("*", part)
        link.edits = replace(self.edits, model=name, model_json=raw_json(name))
        link.model_header = served_model_header(self.backend.model, part)
        return link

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


def served_model_header(model: str, filling: str = "*") -> tuple[str, str]:
    return "x-fastproxy-served-model", header_text(model.replace("*", filling))


def header_text(text: str) -> str:
    """Percent-encodes what a header can't carry."""
    return text if text.isascii() else quote(text, safe=string.punctuation + " ")
