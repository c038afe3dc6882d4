"""The vendors and engines that the gateway knows."""

from dataclasses import replace
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from fastproxy.config.vendors.vendor import Habits, Kind, Vendor

_OPENAI = Habits(cap_field="max_completion_tokens", most_stops=4, needs_closed_schemas=True)
_ANTHROPIC = Habits(longest_tool_name=128, longest_tool_id=2**16)
_REASONING_CONTENT = Habits(reasoning_field="reasoning_content")
ENGINE = Habits(
    reasoning_field="reasoning_content",
    no_thinking=(("chat_template_kwargs", {"enable_thinking": False}),),
    longest_tool_id=2**16,
)
"""For a `local` provider of no known vendor."""

UNKNOWN = Vendor(habits=Habits(takes_thought_signatures=True))


def _hosted(base_url: str, key_variable: str, habits: Habits = Habits()) -> Vendor:  # noqa: B008
    return Vendor(base_url, (urlsplit(base_url).netloc,), key_variable=key_variable, habits=habits)


VENDORS: dict[str, Vendor] = {
    "openai": Vendor(
        "https://api.openai.com/v1",
        ("*.openai.com",),
        dialects=("chat", "responses"),
        key_variable="OPENAI_API_KEY",
        checks_signatures=True,
        habits=_OPENAI,
    ),
    "azure": Vendor(
        hosts=("*.openai.azure.com",),
        kind="azure",
        key_variable="AZURE_API_KEY",
        checks_signatures=True,
        habits=_OPENAI,
    ),
    "anthropic": Vendor(
        "https://api.anthropic.com/v1",
        ("api.anthropic.com",),
        "anthropic",
        ("messages",),
        "ANTHROPIC_API_KEY",
        checks_signatures=True,
        habits=_ANTHROPIC,
    ),
    "bedrock": Vendor(hosts=("bedrock-*.amazonaws.com", "bedrock-*.api.aws")),
    "vertex": Vendor(
        hosts=("*aiplatform.googleapis.com",), habits=Habits(takes_thought_signatures=True)
    ),
    "gemini": _hosted(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        Habits(takes_thought_signatures=True),
    ),
    "openrouter": _hosted(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        Habits(
            reasoning_field="reasoning",
            takes_reasoning_details=True,
            no_thinking=(("reasoning", {"enabled": False}),),
        ),
    ),
    "mistral": _hosted(
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        Habits(takes_stream_options=False, has_nine_character_ids=True),
    ),
    "groq": _hosted(
        "https://api.groq.com/openai/v1", "GROQ_API_KEY", Habits(reasoning_field="reasoning")
    ),
    "cerebras": _hosted(
        "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", Habits(reasoning_field="reasoning")
    ),
    "deepseek": _hosted("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", _REASONING_CONTENT),
    "xai": _hosted("https://api.x.ai/v1", "XAI_API_KEY"),
    "moonshot": _hosted("https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", _REASONING_CONTENT),
    "together": _hosted("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "fireworks": _hosted(
        "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", _REASONING_CONTENT
    ),
    "vllm": Vendor(is_engine=True, habits=replace(ENGINE, reasoning_field="reasoning")),
    "sglang": Vendor(is_engine=True, habits=ENGINE),
    "llamacpp": Vendor(is_engine=True, habits=ENGINE),
    "tgi": Vendor(is_engine=True),
    "ollama": Vendor(is_engine=True, habits=Habits(reasoning_field="reasoning")),
}


def vendor_at(base_url: str, kind: Kind) -> Vendor:
    host = urlsplit(base_url).hostname or ""
    for vendor in VENDORS.values():
        if any(fnmatchcase(host, pattern) for pattern in vendor.hosts):
            return vendor
    return VENDORS.get(kind, UNKNOWN) if kind != "openai" else UNKNOWN
