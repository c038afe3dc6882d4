"""What a snapshot says about the content of requests: tasks, privacy and projects."""

from dataclasses import dataclass

from fastproxy.config.schema import Config
from fastproxy.config.selection import PRIVATE, SIMPLE
from fastproxy.routing.content.keywords import KEYWORDS, KeywordClassifier
from fastproxy.routing.content.privacy import Scanner


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    min_tier: int
    output_ratio: float
    local_only: bool
    capabilities: frozenset[str]


@dataclass(frozen=True)
class Exclusion:
    """Why a request may not go somewhere."""

    status: int
    code: str
    reason: str


@dataclass(frozen=True, eq=False)
class AllowList:
    """The providers that privacy and project rules allow for a request."""

    providers: frozenset[str]
    """The only providers that may see the request."""
    exclusions: dict[str, Exclusion]
    """Why each other provider may not."""


def providers_within(allow_list: AllowList | None) -> frozenset[str] | None:
    """The allowed providers. None stands for all."""
    return None if allow_list is None else allow_list.providers


class ContentPolicy:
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
        self.own_keywords = (
            KeywordClassifier({task: config.classifier.keywords.get(task, []) for task in KEYWORDS})
            if config.classifier.embedding and config.classifier.keywords
            else None
        )
        """The operator's keywords alone, which overrule the embedder."""
        self.user_messages = config.classifier.user_messages
        self.asks_a_model = config.classifier.llm.enabled or config.classifier.embedding
        self.class_floors = {name: c.min_similarity for name, c in config.prompt_classes.items()}
        self.scanner = Scanner(config.privacy) if config.privacy.scans else None
        self.project_floors = {name: each.min_tier for name, each in config.projects.items()}
        self.has_local_tasks = any(
            task.local_only for task in self.tasks.values() if task is not self.private
        )
        self._restricted_projects = {
            name
            for name, each in config.projects.items()
            if each.local_only or each.require_providers or each.forbid_providers
        }
        self.has_allow_lists = bool(
            self.scanner or self.has_local_tasks or self._restricted_projects
        )
        self._allow_lists: dict[tuple[str | None, Task | None], AllowList] = {}

    def allow_list(self, project: str | None, local_task: Task | None) -> AllowList | None:
        """`local_task` is the request's task, if that keeps it local."""
        if project not in self._restricted_projects:
            if local_task is None:
                return None
            project = None
        allow_list = self._allow_lists.get((project, local_task))
        if allow_list is None:
            providers = self._config.providers
            exclusions = {
                name: exclusion
                for name in providers
                if (exclusion := self._exclusion(name, project, local_task))
            }
            allow_list = AllowList(frozenset(providers.keys() - exclusions.keys()), exclusions)
            self._allow_lists[project, local_task] = allow_list
        return allow_list

    def classifier_providers(self, project: str | None, is_private: bool) -> frozenset[str] | None:
        """Who may see a text whose task is not known yet, and may turn out to be `local_only`."""
        stays_local = is_private or self.has_local_tasks
        return providers_within(self.allow_list(project, self.private if stays_local else None))

    def nearest_class(self, scores: dict[str, float] | None) -> str | None:
        if not scores:
            return None
        nearest = max(scores, key=scores.__getitem__)
        return nearest if scores[nearest] >= self.class_floors.get(nearest, 2) else None

    def _exclusion(
        self, provider: str, project: str | None, local_task: Task | None
    ) -> Exclusion | None:
        is_local = self._config.providers[provider].local
        if local_task is self.private and not is_local:
            return Exclusion(
                403, "local_only", "the privacy scan keeps this request on local providers"
            )
        if local_task is not None and not is_local:
            return Exclusion(
                403, "local_only", f"`{local_task.name}` requests stay on local providers"
            )
        if project is None:
            return None
        written = self._config.projects[project]
        if written.local_only and not is_local:
            return Exclusion(403, "local_only", f"the project `{project}` is local_only")
        if provider in written.forbid_providers or (
            written.require_providers and provider not in written.require_providers
        ):
            reason = f"the project `{project}` does not allow its provider"
            return Exclusion(403, "provider_forbidden", reason)
        return None
