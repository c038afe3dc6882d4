"""Steps 1 to 3 of `auto`: the models that could serve a kind of request."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastproxy.errors import Refusal
from fastproxy.routing.auto.orders import CostOrders
from fastproxy.routing.callers import Grants
from fastproxy.routing.catalog import Backend, Model
from fastproxy.routing.content.policy import AllowList, Exclusion, Task
from fastproxy.routing.fleet import DRAINED, HEALTHY, Fleet
from fastproxy.routing.trace import Trace

_NO_GRANT = Exclusion(403, "model_not_granted", "the caller has no grant on it")
_NO_PROVIDER = Exclusion(503, "no_provider", "its providers are disabled, drained or lack a secret")
_TOO_SMALL = Exclusion(
    400, "no_viable_model", "its window can't hold the prompt and the expected output"
)


class RequestKind(NamedTuple):
    """A kind of request: all that a shortlist depends on, besides the fleet."""

    task: Task
    floor: int
    cap: int
    capabilities: frozenset[str]
    allow_list: AllowList | None
    grants: Grants
    outgrown_window: int
    """The largest window that is too small, or 0."""
    generates_text: bool


class Shortlist:
    """The models that could serve one `RequestKind`, worked out once and then cached."""

    def __init__(self, kind: RequestKind, fleet: Fleet, trace: Trace | None) -> None:
        self._kind = kind
        self._trace = trace
        self.refusal: Refusal | None = None
        self.is_degraded = kind.cap < kind.floor
        self.models = self._filter(fleet)
        self.unhealthy = {
            model
            for model in self.models
            if all(fleet.health(backend) != HEALTHY for backend in self.backends(model))
        }

        local_first = fleet.auto.local_first
        priced = [
            (model, backend)
            for model in self.models
            for backend in self.backends(model)
            if backend.price.cost(1, kind.generates_text) is not None
        ]
        priced.sort(key=lambda each: (local_first and not each[1].is_local, -(each[0].tier or 0)))
        prices = list(dict.fromkeys((model, backend.price) for model, backend in priced))
        have_prices = {model for model, _ in prices}
        unpriced = sorted(
            (model for model in self.models if model not in have_prices),
            key=lambda model: (
                local_first and not any(backend.is_local for backend in self.backends(model)),
                -(model.tier or 0),
            ),
        )
        self.orders = CostOrders(prices, unpriced)

    def backends(self, model: Model) -> Sequence[Backend]:
        allow_list = self._kind.allow_list
        return [
            b for b in model.backends if allow_list is None or b.provider in allow_list.providers
        ]

    def _filter(self, fleet: Fleet) -> list[Model]:
        kind = self._kind
        floor = 1 if self.is_degraded else kind.floor
        needed = kind.capabilities | kind.task.capabilities
        too_low = Exclusion(400, "no_viable_model", f"its tier is below the floor of {floor}")

        def lacks(model: Model) -> Exclusion | None:
            missing = " and ".join(sorted(needed - model.capabilities))
            return Exclusion(400, "no_viable_model", f"it lacks {missing}") if missing else None

        def not_allowed(model: Model) -> Exclusion | None:
            if kind.allow_list is None or not model.backends or self.backends(model):
                return None
            return kind.allow_list.exclusions[model.backends[0].provider]

        def unserved(model: Model) -> Exclusion | None:
            healths = map(fleet.health, self.backends(model))
            return _NO_PROVIDER if min(healths, default=DRAINED) == DRAINED else None

        # The request's own needs are filtered first, so that 403 means only access is missing.
        filters: list[tuple[str, Callable[[Model], Exclusion | None]]] = [
            ("floor", lambda m: too_low if (m.tier or 0) < floor else None),
            ("capabilities", lacks),
            ("window", lambda m: _TOO_SMALL if 0 < (fleet.window(m) or 0) <= outgrown else None),
            ("grants", lambda m: None if m.name in kind.grants.models else _NO_GRANT),
            ("privacy and project", not_allowed),
            ("providers", unserved),
        ]
        outgrown, models = kind.outgrown_window, list(fleet.auto.models)
        if not models:
            self.refusal = Refusal(400, "no_viable_model", "`auto` needs a model that has a tier")
        for name, exclusion_of in filters:
            models = self._keep(models, name, exclusion_of)
        cap = max(kind.cap, min((model.tier or 0 for model in models), default=0))
        too_high = Exclusion(402, "budget_exhausted", f"budget pressure caps the tier at {cap}")
        return self._keep(models, "tier cap", lambda m: too_high if (m.tier or 0) > cap else None)

    def _keep(
        self, models: list[Model], name: str, exclusion_of: Callable[[Model], Exclusion | None]
    ) -> list[Model]:
        exclusions = {model: exclusion for model in models if (exclusion := exclusion_of(model))}
        if self._trace is not None:
            for model, exclusion in exclusions.items():
                self._trace.dropped(model, exclusion.reason, name)
        if exclusions and len(exclusions) == len(models):
            model, exclusion = next(iter(exclusions.items()))
            message = f"`auto` has no model left after its {name} filter; "
            message += f"`{model.name}`: {exclusion.reason}"
            self.refusal = Refusal(exclusion.status, exclusion.code, message)
        return [model for model in models if model not in exclusions]
