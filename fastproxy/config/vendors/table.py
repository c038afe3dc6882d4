"""The vendors and engines that the gateway knows."""

from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from fastproxy.config.vendors import engines, hosts, makers
from fastproxy.config.vendors.vendor import Habits, Vendor

ENGINE = engines.ENGINE
UNKNOWN = Vendor(habits=Habits(gets_own_reasoning=True, takes_thought_signatures=True))

VENDORS: dict[str, Vendor] = {
    "openai": makers.OPENAI,
    "azure": hosts.AZURE,
    "anthropic": makers.ANTHROPIC,
    "bedrock": hosts.BEDROCK,
    "vertex": hosts.VERTEX,
    "gemini": makers.GEMINI,
    "openrouter": hosts.OPENROUTER,
    "mistral": makers.MISTRAL,
    "groq": hosts.GROQ,
    "cerebras": hosts.CEREBRAS,
    "deepseek": makers.DEEPSEEK,
    "xai": makers.XAI,
    "moonshot": makers.MOONSHOT,
    "together": hosts.TOGETHER,
    "fireworks": hosts.FIREWORKS,
    "vllm": engines.VLLM,
    "sglang": engines.SGLANG,
    "llamacpp": engines.LLAMACPP,
    "tgi": engines.TGI,
    "ollama": engines.OLLAMA,
}


def vendor_at(base_url: str, kind: str) -> Vendor:
    host = urlsplit(base_url).hostname or ""
    for vendor in VENDORS.values():
        if any(fnmatchcase(host, pattern) for pattern in vendor.hosts):
            return vendor
    return VENDORS.get(kind, UNKNOWN) if kind != "openai" else UNKNOWN
