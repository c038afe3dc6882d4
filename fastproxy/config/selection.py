"""The sections behind `auto`, privacy and the cache."""

from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from fastproxy.config.values import Count, FilePath, Name, Positive, Section, Text, Whole

AUTO = "auto"
SIMPLE, PRIVATE = "simple_text", "private_sensitive"
TOP_TIER = 5

Tier = Annotated[Whole, Field(ge=1, le=TOP_TIER)]
Capability = Literal["tools", "json_schema", "vision"]
KeywordTask = Literal["architecture", "code_review", "summarize"]
Task = Literal[KeywordTask, "simple_text", "private_sensitive"]
TASKS: tuple[str, ...] = get_args(Task)
Similarity = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(gt=0, le=10**9)]


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


Phrase = Annotated[Text, AfterValidator(_not_blank)]


class TaskSettings(Section):
    """What is left out keeps the task's own default."""

    min_tier: Tier = 1
    expected_output_ratio: Annotated[float, Field(ge=0, le=1000)] = 0.5
    local_only: bool = False
    require_capabilities: list[Capability] = []


_TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    "simple_text": {},
    "summarize": {"expected_output_ratio": 0.3},
    "code_review": {"min_tier": 3, "expected_output_ratio": 1.0},
    "architecture": {"min_tier": 4, "expected_output_ratio": 1.5},
    "private_sensitive": {"expected_output_ratio": 1.0, "local_only": True},
}


class Classification(Section):
    simple_text: TaskSettings = TaskSettings()
    summarize: TaskSettings = TaskSettings()
    code_review: TaskSettings = TaskSettings()
    architecture: TaskSettings = TaskSettings()
    private_sensitive: TaskSettings = TaskSettings()

    def with_defaults(self) -> dict[str, TaskSettings]:
        return {
            task: TaskSettings(**_TASK_DEFAULTS[task] | given.model_dump(exclude_unset=True))
            for task, given in self
        }


class LlmClassifier(Section):
    enabled: bool = False
    model: Name | None = None
    timeout_ms: Positive = 1500


class Classifier(Section):
    user_messages: Positive = 1
    keywords: dict[KeywordTask, list[Phrase]] = {}
    embedding: bool = False
    llm: LlmClassifier = LlmClassifier()


class PromptClass(Section):
    examples: list[Annotated[str, AfterValidator(_not_blank)]] = Field(
        min_length=1, max_length=1000
    )
    min_similarity: Similarity = 0.35


class Embedder(Section):
    model: Name | None = None
    folder: FilePath | None = None
    """Where the built-in model's files are, instead of Hugging Face."""
    timeout_ms: Positive = 1500


class Privacy(Section):
    block_cloud_patterns: list[Phrase] = []
    detectors: list[Literal["secrets", "credit_cards", "emails"]] = []
    scan_system: bool = False
    local_first: bool = False

    @property
    def scans(self) -> bool:
        return bool(self.block_cloud_patterns or self.detectors)


class Routing(Section):
    default_profile: Annotated[
        Literal["balanced", "interactive"],
        BeforeValidator(lambda profile: "balanced" if profile == "batch" else profile),
    ] = "balanced"
    session_ttl_seconds: Seconds = 3600


class PressureStep(Section):
    at: Annotated[float, Field(ge=0, le=1)]
    max_tier: Tier


class Semantic(Section):
    enabled: bool = False
    threshold: Similarity = 0.92


class Cache(Section):
    enabled: bool = False
    scope: Literal["principal", "shared"] = "principal"
    ttl_seconds: Seconds = 1800
    max_conversation_messages: Count = 3
    eviction_interval_seconds: Seconds = 300
    max_entries: Positive = 100_000
    max_bytes: Annotated[Positive, Field(le=2**37)] = 2**30
    semantic: Semantic = Semantic()
