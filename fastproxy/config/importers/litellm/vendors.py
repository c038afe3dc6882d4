"""What LiteLLM's provider prefixes stand for."""

import re
from dataclasses import dataclass

from fastproxy.config.vendors.table import VENDORS


@dataclass(frozen=True)
class Prefix:
    vendor: str | None = None
    """Its row of the vendor table."""
    base_url: str | None = None
    key_variable: str | None = None
    kind: str | None = None
    local: bool | None = None
    api_path: str = ""
    """The path to add to `api_base`, where LiteLLM calls a native API or adds the version."""
    caveat: str = ""


def _row(
    name: str, key: str = "", api_path: str = "", base_url: str = "", caveat: str = ""
) -> Prefix:
    """A vendor of the table. `key` and `base_url` are LiteLLM's defaults, where they differ."""
    row = VENDORS[name]
    kind = None if row.kind == "openai" else row.kind
    address, variable = base_url or row.base_url or None, key or row.key_variable
    return Prefix(name, address, variable, kind, row.is_engine or None, api_path, caveat)


PREFIXES = {
    "ai21": Prefix(None, "https://api.ai21.com/studio/v1", "AI21_API_KEY"),
    "anthropic": _row("anthropic", api_path="/v1"),
    "azure": _row("azure"),
    "azure_ai": _row(
        "azure",
        "AZURE_AI_API_KEY",
        caveat="is called through Azure's OpenAI API, which not every Foundry model has",
    ),
    "bedrock": _row("bedrock", "AWS_BEARER_TOKEN_BEDROCK"),
    "bedrock_mantle": _row("bedrock", "BEDROCK_MANTLE_API_KEY"),
    "cerebras": _row("cerebras"),
    "codestral": _row("mistral", "CODESTRAL_API_KEY", base_url="https://codestral.mistral.ai/v1"),
    "cohere": Prefix(None, "https://api.cohere.ai/compatibility/v1", "COHERE_API_KEY"),
    "deepinfra": Prefix(None, "https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY"),
    "deepseek": _row("deepseek"),
    "fireworks_ai": _row("fireworks", "FIREWORKS_AI_API_KEY"),
    "gemini": _row("gemini"),
    "github": Prefix(
        None,
        "https://models.github.ai/inference",
        "GITHUB_API_KEY",
        caveat="GitHub has deprecated the address that LiteLLM uses; at models.github.ai, "
        "a model's name starts with its publisher, as in openai/gpt-4o",
    ),
    "groq": _row("groq"),
    "hosted_vllm": _row("vllm"),
    "huggingface": Prefix(None, "https://router.huggingface.co/v1", "HF_TOKEN", api_path="/v1"),
    "litellm_proxy": Prefix(key_variable="LITELLM_PROXY_API_KEY"),
    "llamafile": _row("llamacpp", base_url="http://127.0.0.1:8080/v1"),
    "lm_studio": Prefix(local=True),
    "mistral": _row("mistral", api_path="/v1"),
    "moonshot": _row("moonshot"),
    "nvidia_nim": Prefix(None, "https://integrate.api.nvidia.com/v1", "NVIDIA_NIM_API_KEY"),
    "ollama": _row("ollama", api_path="/v1", base_url="http://localhost:11434/v1"),
    "openai": _row("openai"),
    "openai_like": Prefix(),
    "openrouter": _row("openrouter"),
    "perplexity": Prefix(None, "https://api.perplexity.ai", "PERPLEXITYAI_API_KEY"),
    "sambanova": Prefix(None, "https://api.sambanova.ai/v1", "SAMBANOVA_API_KEY"),
    "together_ai": _row("together", "TOGETHERAI_API_KEY"),
    "vertex_ai": _row("vertex"),
    "xai": _row("xai"),
}
_SYNONYMS = {
    "ai21_chat": "ai21",
    "bedrock_converse": "bedrock",
    "cohere_chat": "cohere",
    "custom_openai": "openai",
    "ollama_chat": "ollama",
    "text-completion-openai": "openai",
    "vertex_ai_beta": "vertex_ai",
}
_BARE_NAMES = {
    "openai": r"gpt-|chatgpt-|ft:|o\d|text-embedding-|dall-e|whisper|tts-|omni-moderation",
    "anthropic": r"claude-",
}
# These choose LiteLLM's way of calling a model, and are no part of its name.
_CALL_STYLE = re.compile(r"^(responses|o_series|gpt5_series|converse|invoke)/")


def split_model(model: str, declared: str | None, has_address: bool) -> tuple[str, str]:
    """The vendor, which may be unknown or empty, and the upstream's name for the model."""
    if declared:
        prefix, name = declared, model.removeprefix(f"{declared}/")
    elif "/" in model:
        prefix, name = model.split("/", 1)
    else:
        known = (vendor for vendor, start in _BARE_NAMES.items() if re.match(start, model))
        prefix, name = next(known, "openai" if has_address else ""), model
    if prefix in ("openai", "azure", "bedrock"):
        name = _CALL_STYLE.sub("", name)
    if prefix == "fireworks_ai" and name and "/" not in name:
        name = f"accounts/fireworks/models/{name}"  # LiteLLM adds this, and Fireworks needs it.
    return _SYNONYMS.get(prefix, prefix), name


def with_api_path(base_url: str, api_path: str) -> str:
    """Appends whatever part of `api_path` the address does not already end in."""
    overlap = max(n for n in range(len(api_path) + 1) if base_url.endswith(api_path[:n]))
    rest = api_path[overlap:]
    return base_url + (rest if rest[:1] in ("", "/") else api_path)
