"""What LiteLLM's provider prefixes stand for."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Vendor:
    base_url: str | None = None
    key_variable: str | None = None
    kind: str | None = None
    local: bool | None = None
    api_path: str = ""
    """The path to add to `api_base`, where LiteLLM calls a native API or adds the version."""
    caveat: str = ""


VENDORS = {
    "ai21": Vendor("https://api.ai21.com/studio/v1", "AI21_API_KEY"),
    "anthropic": Vendor(
        "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic", api_path="/v1"
    ),
    "azure": Vendor(None, "AZURE_API_KEY", "azure"),
    "azure_ai": Vendor(
        None,
        "AZURE_AI_API_KEY",
        "azure",
        caveat="is called through Azure's OpenAI API, which not every Foundry model has",
    ),
    "bedrock": Vendor(
        None,
        "AWS_BEARER_TOKEN_BEDROCK",
        api_path="/openai/v1",
        caveat="is called through Bedrock's OpenAI API, which only some models have, "
        "with a Bedrock API key instead of AWS credentials",
    ),
    "cerebras": Vendor("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "codestral": Vendor("https://codestral.mistral.ai/v1", "CODESTRAL_API_KEY"),
    "cohere": Vendor("https://api.cohere.ai/compatibility/v1", "COHERE_API_KEY"),
    "deepinfra": Vendor("https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY"),
    "deepseek": Vendor("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "fireworks_ai": Vendor("https://api.fireworks.ai/inference/v1", "FIREWORKS_AI_API_KEY"),
    "gemini": Vendor(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        api_path="/v1beta/openai",
    ),
    "github": Vendor(
        "https://models.github.ai/inference",
        "GITHUB_API_KEY",
        caveat="GitHub has deprecated the address that LiteLLM uses; at models.github.ai, "
        "a model's name starts with its publisher, as in openai/gpt-4o",
    ),
    "groq": Vendor("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "hosted_vllm": Vendor(local=True),
    "huggingface": Vendor("https://router.huggingface.co/v1", "HF_TOKEN", api_path="/v1"),
    "litellm_proxy": Vendor(None, "LITELLM_PROXY_API_KEY"),
    "llamafile": Vendor("http://127.0.0.1:8080/v1", local=True),
    "lm_studio": Vendor(local=True),
    "mistral": Vendor("https://api.mistral.ai/v1", "MISTRAL_API_KEY", api_path="/v1"),
    "moonshot": Vendor("https://api.moonshot.ai/v1", "MOONSHOT_API_KEY"),
    "nvidia_nim": Vendor("https://integrate.api.nvidia.com/v1", "NVIDIA_NIM_API_KEY"),
    "ollama": Vendor("http://localhost:11434/v1", local=True, api_path="/v1"),
    "openai": Vendor("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "openai_like": Vendor(),
    "openrouter": Vendor("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "perplexity": Vendor("https://api.perplexity.ai", "PERPLEXITYAI_API_KEY"),
    "sambanova": Vendor("https://api.sambanova.ai/v1", "SAMBANOVA_API_KEY"),
    "together_ai": Vendor("https://api.together.xyz/v1", "TOGETHERAI_API_KEY"),
    "xai": Vendor("https://api.x.ai/v1", "XAI_API_KEY"),
}
_SYNONYMS = {
    "ai21_chat": "ai21",
    "cohere_chat": "cohere",
    "custom_openai": "openai",
    "ollama_chat": "ollama",
    "text-completion-openai": "openai",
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
