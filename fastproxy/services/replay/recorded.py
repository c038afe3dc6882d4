"""A ledger row as routing's facts. What the row can't tell is assumed, and noted."""

from fastproxy.config.schema import Config
from fastproxy.config.selection import PRIVATE, SIMPLE
from fastproxy.routing.callers import Caller
from fastproxy.routing.facts import Facts
from fastproxy.state.row import Row

ASSUMPTIONS = {
    "prompt_tokens": "no estimate was recorded, so the upstream's count stands in for it",
    "headers": "only header values that a rule named were recorded; others count as absent",
    "class": "the text was not classified, or not in this way; it counts as simple_text, no class",
    "privacy": "the text was not scanned, or not in this way; the recorded verdict stands",
    "capabilities": "the request's needs were not recorded; it counts as needing none",
    "budget_used_percent": "it was not recorded, and counts as unknown",
    "budget_pressure": "it was not recorded, and counts as none",
    "max_inflight_per_backend": "load is not recorded; it counts as low unless the request spilled",
}


class Recording:
    """How far the rows of one snapshot answer the questions that another configuration asks."""

    def __init__(self, then: Config | None, now: Config) -> None:
        """`then` is None if that snapshot is no longer kept."""
        recorded = then.rule_headers() if then else {}
        self.unrecorded_headers = {
            name
            for name, values in now.rule_headers().items()
            if values - recorded.get(name, set())
        }
        self.scans = now.privacy.scans
        scan = {"block_cloud_patterns", "detectors", "scan_system"}
        self.scans_alike = then is not None and (
            then.privacy.model_dump(include=scan) == now.privacy.model_dump(include=scan)
        )
        self.labels_alike = then is not None and (
            then.classifier == now.classifier
            and (not now.classifier.embedding or then.embedder.model == now.embedder.model)
        )
        self.has_classes = bool(now.prompt_classes)
        self.classes_alike = then is not None and then.prompt_classes == now.prompt_classes
        self.budgeted = {
            name
            for name, each in now.principals.items()
            if each.budget.is_set or (each.project and now.projects[each.project].budget.is_set)
        }
        self.has_gateway_budget = now.budgets.is_set


class RecordedFacts(Facts):
    """A request's routing facts, read from its ledger row."""

    def __init__(
        self, row: Row, caller: Caller, recording: Recording, assumed: set[str], is_text: bool
    ) -> None:
        super().__init__(caller, row.requested_model, row.stream, self)
        self.generates_text = is_text
        self.known_max_tokens = row.max_tokens
        self.known_now = row.time - row.latency_ms / 1000
        self.pin, self.no_fallback = row.pin, row.no_fallback
        self.profile, self.max_cost = row.profile, row.max_cost
        self._row = row
        self._recording = recording
        self._assumed = assumed

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def get(self, name: str, /) -> str | None:
        """A recorded header's value. This object also serves as its own `headers`."""
        value = (self._row.matched_headers or {}).get(name)
        if value is None and name in self._recording.unrecorded_headers:
            self._assumed.add("headers")
        return value

    def find_prompt_tokens(self) -> int | None:
        row = self._row
        if row.prompt_estimate is not None:
            return row.prompt_estimate
        self._assumed.add("prompt_tokens")
        return row.prompt_tokens or None

    def find_conversation(self) -> int | None:
        """A made-up hash, the same for both configurations, so that only a changed split shows."""
        return hash(self._row.time)

    def find_budget_used_percent(self) -> float | None:
        if self.caller.name not in self._recording.budgeted:
            return None
        if self._row.budget_used_percent is None:
            self._assumed.add("budget_used_percent")
        return self._row.budget_used_percent

    def find_budget_pressure(self) -> float | None:
        recording = self._recording
        if not (recording.has_gateway_budget or self.caller.name in recording.budgeted):
            return None
        if self._row.budget_pressure is None:
            self._assumed.add("budget_pressure")
        return self._row.budget_pressure

    def find_capabilities(self) -> frozenset[str]:
        if self._row.capabilities is None:
            self._assumed.add("capabilities")
        return frozenset(self._row.capabilities or ())

    def find_is_private(self) -> bool:
        recording, verdict = self._recording, self._row.is_private
        if recording.scans and (verdict is None or not recording.scans_alike):
            self._assumed.add("privacy")
        return recording.scans and bool(verdict)

    def find_task_label(self) -> str:
        label = self._row.task_type
        if label is None or label == PRIVATE:
            self._assumed.add("class")
            return SIMPLE
        if not self._recording.labels_alike:
            self._assumed.add("class")
        return label

    def find_prompt_class(self) -> str | None:
        recording, found = self._recording, self._row.prompt_class
        if recording.has_classes and (found is None or not recording.classes_alike):
            self._assumed.add("class")
        return found or None
