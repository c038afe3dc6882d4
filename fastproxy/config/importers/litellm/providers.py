"""Where a LiteLLM deployment is called, and with what credentials."""

import re
from urllib.parse import urlsplit

from fastproxy.config.importers.addresses import (
    name_of_host,
    placeholder,
    read_address,
    read_headers,
)
from fastproxy.config.importers.draft import Draft
from fastproxy.config.importers.litellm import clouds
from fastproxy.config.importers.litellm.params import Params, Unservable
from fastproxy.config.importers.litellm.settings import read_timeouts
from fastproxy.config.importers.litellm.vendors import PREFIXES, Prefix, with_api_path
from fastproxy.config.importers.source import Setting, first_of, present
from fastproxy.config.schema import Document
from fastproxy.config.values import Name, Positive

# LiteLLM requires a key, so people use a dummy key for engines that check none.
_NO_KEY = re.compile(r"(sk-)?(|none|empty|null|n/?a|(dummy|fake|no)(.?(api.)?key)?|not?.?needed)")
_NO_ADDRESS = "it has no address; set `base_url` and enable it"


class Connection:
    """The provider of one deployment."""

    def __init__(self, params: Params, prefix: str, draft: Draft, uses_entra: bool) -> None:
        self._params = params
        self._prefix = prefix
        self._known = PREFIXES.get(prefix, Prefix())
        self._draft = draft
        self._uses_entra = uses_entra

    def add_provider(self, model: str) -> str:
        params, prefix, known = self._params, self._prefix, self._known
        base = self._api_base()
        given = read_address(base, self._draft)
        try:
            provider = given | self._address(model, base, given.get("base_url"))
        except Unservable as reason:
            params["model"].note(f"its provider is disabled: {reason}")
            provider = placeholder(base.variable or prefix) | given | {"enabled": False}
        is_usual = not params["api_base"] or provider["base_url"] == known.base_url
        name = (prefix or "unknown") if is_usual else name_of_host(provider["base_url"])
        kind = provider.get("kind", known.kind)
        if kind != known.kind:
            name += "-claude"
        elif known.caveat:
            params["model"].note(known.caveat)
        # LiteLLM's `openai` stands for any server that imitates OpenAI.
        is_imitation = prefix == "openai" and provider["base_url"] != known.base_url
        provider |= present(
            {
                "vendor": None if is_imitation else known.vendor,
                "kind": kind,
                "local": None if "//ollama.com" in provider["base_url"] else known.local,
                "api_key_env": None if "auth" in provider else self._key_variable(name),
                "query": provider.get("query", {}) | (self._version() if kind == "azure" else {}),
                "headers": self._headers(),
                "max_inflight": params["max_parallel_requests"].take(Positive),
                "timeouts": read_timeouts(params["timeout"], params["stream_timeout"]),
            }
        )
        if "authorization" in map(str.lower, provider.get("headers", ())):
            provider.pop("auth", None)
        return self._draft.add_provider(name, provider)

    def _api_base(self) -> Setting:
        base = self._params.or_variable("api_base", f"{self._prefix.upper()}_API_BASE")
        if base or self._prefix != "bedrock":
            return base
        return self._params.or_variable(
            "aws_bedrock_runtime_endpoint", "AWS_BEDROCK_RUNTIME_ENDPOINT"
        )

    def _address(self, model: str, base: Setting, url: str | None) -> Document:
        """`base_url`, and for a cloud also `kind` and `auth`. `url` is what `base` holds."""
        params, prefix, known = self._params, self._prefix, self._known
        if prefix not in PREFIXES:
            raise Unservable("no OpenAI or Anthropic API is known for this prefix")
        if base and not url:
            raise Unservable(_NO_ADDRESS)
        url = url and re.sub(r"/(chat/completions|messages)$", "", url)
        if known.vendor == "bedrock":
            return clouds.bedrock(prefix, model, params, url)
        if known.vendor == "vertex":
            return clouds.vertex(model, params, url)
        if not url:
            if not known.base_url:
                raise Unservable(_NO_ADDRESS)
            return {"base_url": known.base_url}
        if known.vendor == "azure":
            return clouds.azure(prefix, model, params, url, self._uses_entra)
        if known.vendor == "gemini" and not url.endswith("/openai"):
            if urlsplit(url).netloc != urlsplit(known.base_url or "").netloc:
                raise Unservable(
                    "LiteLLM calls Gemini's native API at its `api_base`; "
                    "if that server has an OpenAI API too, set `base_url` to it and enable it"
                )
            return {"base_url": known.base_url}
        return {"base_url": with_api_path(url, known.api_path)}

    def _key_variable(self, provider: str) -> str | None:
        key = self._params["api_key"]
        if not key:
            return self._known.key_variable
        if isinstance(key.value, str) and _NO_KEY.fullmatch(key.value.lower()):
            key.drop("it is a stand-in, so no key is sent")
            return None
        return self._draft.variable_for(key, f"IMPORTED_{provider}_API_KEY")

    def _version(self) -> Document:
        return present({"api-version": self._text_or_reference("api_version")})

    def _headers(self) -> Document:
        given = first_of(self._params["extra_headers"], self._params["headers"])
        headers = read_headers(given, self._draft)
        return present({"OpenAI-Organization": self._text_or_reference("organization")}) | headers

    def _text_or_reference(self, key: str) -> str | Document | None:
        setting = self._params[key]
        if setting.variable:
            return {"env": self._draft.variable_for(setting, f"IMPORTED_{key}")}
        text: str | None = setting.take(Name)
        return text
