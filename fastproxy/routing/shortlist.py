"""Steps 1 to 3 of `auto`: the models that could serve a kind of request."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from fastproxy.errors import Refusal
from fastproxy.routing.catalog import Backend, Grants, Model
from fastproxy.routing.orders import CostOrders
from fastproxy.routing.screen import Bar, Fence, Task
from fastproxy.routing.view import DRAINED, HEALTHY, View

if TYPE_CHECKING:
    from fastproxy.routing.trace import Trace

_NO_GRANT = Bar(403, "model_not_granted", "the caller has no grant on it")
_NO_PROVIDER = Bar(503, "no_provider", "its providers are disabled, drained or lack a secret")
_TOO_SMALL = Bar(400, "no_viable_model", "its window can't hold the prompt and the expected output")


class Kind(NamedTuple):
    """All that the shortlist depends on, besides the fleet."""

    task: Task
    floor: int
    cap: int
    capabilities: frozenset[str]
    fence: Fence | None
    grants: Grants
    outgrown_window: int
    """The largest window that is too small, or 0."""
    generates_text: bool


class Shortlist:
    """It is made once for each kind, so whatever can be is worked out here and not per request."""

    def __init__(self, kind: Kind, view: View, trace: "Trace | None") -> None:
        self._kind = kind
        self._trace = trace
        self.refusal: Refusal | None = None
        self.is_degraded = kind.cap < kind.floor
        self.models = self._filter(view)
        self.sick = {
            model
            for model in self.models
            if all(view.standing(backend) != HEALTHY for backend in self.backends(model))
        }

        local_first = view.table.auto.local_first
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
        fence = self._kind.fence
        return [b for b in model.backends if fence is None or b.provider in fence.providers]

    def _filter(self, view: View) -> list[Model]:
        kind = self._kind
        floor = 1 if self.is_degraded else kind.floor
        needed = kind.capabilities | kind.task.capabilities
        too_low = Bar(400, "no_viable_model", f"its tier is below the floor of {floor}")

        def lacks(model: Model) -> Bar | None:
            missing = " and ".join(sorted(needed - model.capabilities))
            return Bar(400, "no_viable_model", f"it lacks {missing}") if missing else None

        def fenced_off(model: Model) -> Bar | None:
            if kind.fence is None or not model.backends or self.backends(model):
                return None
            return kind.fence.bars[model.backends[0].provider]

        def unserved(model: Model) -> Bar | None:
            standings = map(view.standing, self.backends(model))
            return _NO_PROVIDER if min(standings, default=DRAINED) == DRAINED else None

        # What the request itself needs comes first, so that 403 means that only access is missing.
        filters: list[tuple[str, Callable[[Model], Bar | None]]] = [
            ("floor", lambda m: too_low if (m.tier or 0) < floor else None),
            ("capabilities", lacks),
            ("window", lambda m: _TOO_SMALL if 0 < (view.window(m) or 0) <= outgrown else None),
            ("grants", lambda m: None if m.name in kind.grants.models else _NO_GRANT),
            ("privacy and project", fenced_off),
            ("providers", unserved),
        ]
        outgrown, models = kind.outgrown_window, list(view.table.auto.models)
        if not models:
            self.refusal = Refusal(400, "no_viable_model", "`auto` needs a model that has a tier")
        for name, bar_on in filters:
            models = self._keep(models, name, bar_on)
        cap = max(kind.cap, min((model.tier or 0 for model in models), default=0))
        too_high = Bar(402, "budget_exhausted", f"budget pressure caps the tier at {cap}")
        return self._keep(models, "tier cap", lambda m: too_high if (m.tier or 0) > cap else None)

    def _keep(
        self, models: list[Model], name: str, bar_on: Callable[[Model], Bar | None]
    ) -> list[Model]:
        bars = {model: bar for model in models if (bar := bar_on(model))}
        if self._trace is not None:
            for model, bar in bars.items():
                self._trace.dropped(model, bar.reason, name)
        if bars and len(bars) == len(models):
            model, bar = next(iter(bars.items()))
            message = (
                f"`auto` has no model left after its {name} filter; `{model.name}`: {bar.reason}"
            )
            self.refusal = Refusal(bar.status, bar.code, message)
        return [model for model in models if model not in bars]
