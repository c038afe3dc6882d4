"""What a snapshot says about the content of requests: tasks, privacy and projects."""

from dataclasses import dataclass

from fastproxy.config.schema import Config
from fastproxy.config.selection import PRIVATE, SIMPLE
from fastproxy.routing.classifier import KeywordClassifier
from fastproxy.routing.privacy import Scanner


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    min_tier: int
    output_ratio: float
    local_only: bool
    capabilities: frozenset[str]


@dataclass(frozen=True)
class Bar:
    """Why a request may not go somewhere."""

    status: int
    code: str
    reason: str


@dataclass(frozen=True, eq=False)
class Fence:
    providers: frozenset[str]
    """The only ones that may see the request."""
    bars: dict[str, Bar]
    """For each of the others."""


def providers_within(fence: Fence | None) -> frozenset[str] | None:
    """None stands for all."""
    return None if fence is None else fence.providers


class Screen:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.tasks = {
            name: Task(
                name,
                each.min_tier,
                each.expected_output_ratio,
                each.local_only or name == PRIVATE,
                frozenset(each.require_capabilities),
            )
            for name, each in config.classification.with_defaults().items()
        }
        self.simple, self.private = self.tasks[SIMPLE], self.tasks[PRIVATE]
        self.keywords = KeywordClassifier(config.classifier.keywords)
        self.user_messages = config.classifier.user_messages
        self.asks_a_model = config.classifier.llm.enabled
        self.class_floors = {name: c.min_similarity for name, c in config.prompt_classes.items()}
        self.scanner = Scanner(config.privacy) if config.privacy.scans else None
        self.project_floors = {name: each.min_tier for name, each in config.projects.items()}
        self.has_local_tasks = any(
            task.local_only for task in self.tasks.values() if task is not self.private
        )
        self._fenced_projects = {
            name
            for name, each in config.projects.items()
            if each.local_only or each.require_providers or each.forbid_providers
        }
        self.has_fences = bool(self.scanner or self.has_local_tasks or self._fenced_projects)
        self._fences: dict[tuple[str | None, Task | None], Fence] = {}

    def fence(self, project: str | None, local_task: Task | None) -> Fence | None:
        """`local_task` is the request's task, if that keeps it local."""
        if project not in self._fenced_projects:
            if local_task is None:
                return None
            project = None
        fence = self._fences.get((project, local_task))
        if fence is None:
            providers = self._config.providers
            bars = {
                name: bar for name in providers if (bar := self._bar(name, project, local_task))
            }
            fence = Fence(frozenset(providers.keys() - bars.keys()), bars)
            self._fences[project, local_task] = fence
        return fence

    def nearest_class(self, scores: dict[str, float] | None) -> str | None:
        if not scores:
            return None
        nearest = max(scores, key=scores.__getitem__)
        return nearest if scores[nearest] >= self.class_floors.get(nearest, 2) else None

    def _bar(self, provider: str, project: str | None, local_task: Task | None) -> Bar | None:
        is_local = self._config.providers[provider].local
        if local_task is self.private and not is_local:
            return Bar(403, "local_only", "the privacy scan keeps this request on local providers")
        if local_task is not None and not is_local:
            return Bar(403, "local_only", f"`{local_task.name}` requests stay on local providers")
        if project is None:
            return None
        written = self._config.projects[project]
        if written.local_only and not is_local:
            return Bar(403, "local_only", f"the project `{project}` is local_only")
        if provider in written.forbid_providers or (
            written.require_providers and provider not in written.require_providers
        ):
            reason = f"the project `{project}` does not allow its provider"
            return Bar(403, "provider_forbidden", reason)
        return None
