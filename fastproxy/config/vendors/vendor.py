"""A row of the vendor table."""

from dataclasses import dataclass, field
from typing import Literal

from fastproxy.config.vendors.wording import Wording

Dialect = Literal["chat", "messages", "responses"]
Kind = Literal["openai", "azure", "anthropic", "vertex-anthropic"]

ANY_LENGTH = 2**16


@dataclass(frozen=True)
class Habits:
    """What a translated request must look like. The defaults are the most widely accepted."""

    reasoning_field: str | None = None
    """Where an assistant turn's earlier reasoning goes. `content` means as a thinking chunk."""
    gets_own_reasoning: bool = False
    """Whether reasoning that it made itself goes back, in the field in which it came."""
    takes_reasoning_details: bool = False
    takes_thought_signatures: bool = False
    """Gemini's, in a tool call's `extra_content`."""
    cap_field: str = "max_tokens"
    takes_stream_options: bool = True
    no_thinking: tuple[tuple[str, object], ...] = ()
    """The fields that switch a model's thinking off."""
    longest_tool_name: int = 64
    longest_tool_id: int = 40
    refuses_long_ids: bool = False
    """Whether that limit is known to be enforced, so that it binds without a translation too."""
    has_nine_character_ids: bool = False
    """Whether a tool call's id must be exactly nine letters and digits."""
    needs_thought_signatures: bool = False
    """Whether a call that another model made needs Gemini's placeholder for a signature."""
    refuses_unknown_fields: bool = False
    """Whether another provider's reasoning in a chat turn is refused, and not ignored."""
    is_strict_about_roles: bool = False
    """Whether a system turn must come first, and only an answer may follow tool results."""
    most_stops: int | None = None


@dataclass(frozen=True)
class Vendor:
    base_url: str = ""
    """Empty if each customer has an address of its own."""
    hosts: tuple[str, ...] = ()
    """Patterns of the hosts by which it is recognised, such as `*.openai.azure.com`."""
    kind: Kind = "openai"
    dialects: tuple[Dialect, ...] = ("chat",)
    key_variable: str | None = None
    is_engine: bool = False
    catalog: str | None = None
    """Its name in the price catalog."""
    checks_signatures: bool = False
    """Whether it refuses earlier reasoning that has no signature."""
    habits: Habits = Habits()
    refused_fields: tuple[str, ...] = ()
    """What none of its models takes. What only some refuse is learnt from their errors."""
    wording: Wording = field(default_factory=Wording)
    endings: tuple[str, ...] = ()
    """Its finish reasons that mean neither a whole answer nor the output cap. For tests."""
    cached_tokens: str = "prompt_tokens_details.cached_tokens"
    """Where its `usage` counts the prompt tokens that were read from a cache. For tests."""
    sources: tuple[str, ...] = ()
    """Where to check the row: a repository's files, its issues, or pages of a manual."""
