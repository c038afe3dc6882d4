"""Where a LiteLLM deployment is called, and with what credentials."""

import re
from typing import Annotated

from pydantic import Field

from fastproxy.config.importers.addresses import (
    name_of_host,
    placeholder,
    read_address,
    read_headers,
)
from fastproxy.config.importers.draft import Draft
from fastproxy.config.importers.litellm.settings import read_timeouts
from fastproxy.config.importers.litellm.vendors import VENDORS, Vendor, with_api_path
from fastproxy.config.importers.source import REFERENCE, Setting, first_of, present
from fastproxy.config.schema import Document
from fastproxy.config.values import Name, Positive

Region = Annotated[str, Field(pattern=r"^[a-z0-9-]{1,40}$")]

# LiteLLM requires a key, so people use a dummy key for engines that check none.
_NO_KEY = re.compile(r"(sk-)?(|none|empty|null|n/?a|(dummy|fake|no)(.?(api.)?key)?|not?.?needed)")


class Connection:
    """A deployment's `litellm_params`, over the named credential that fills their gaps."""

    def __init__(self, params: Setting, credential: Setting | None, draft: Draft) -> None:
        self.params = params
        self.credential = credential
        self.draft = draft

    def __getitem__(self, key: str) -> Setting:
        own = self.params[key]
        return self.credential[key] if self.credential and not own else own

    def add_provider(self, prefix: str) -> str:
        vendor = VENDORS.get(prefix, Vendor())
        provider = self._address(prefix, vendor)
        is_usual = not self["api_base"] or provider["base_url"] == vendor.base_url
        name = (prefix or "unknown") if is_usual else name_of_host(provider["base_url"])
        if prefix not in VENDORS:
            provider["enabled"] = False
            self.params["model"].note(
                "its provider is disabled: no OpenAI or Anthropic API is known for this prefix"
            )
        if vendor.caveat:
            self.params["model"].note(vendor.caveat)
        provider |= present(
            {
                "kind": vendor.kind,
                "local": None if "//ollama.com" in provider["base_url"] else vendor.local,
                "api_key_env": self._key_variable(name, vendor),
                "query": provider.get("query", {}) | self._version(vendor),
                "headers": self._headers(),
                "max_inflight": self["max_parallel_requests"].take(Positive),
                "timeouts": read_timeouts(self["timeout"], self["stream_timeout"]),
            }
        )
        return self.draft.add_provider(name, provider)

    def _address(self, prefix: str, vendor: Vendor) -> Document:
        base = self._or_variable("api_base", f"{prefix.upper()}_API_BASE")
        if address := read_address(base, self.draft):
            url = address["base_url"]
            if vendor.kind == "azure":
                url = re.sub(r"/(openai/deployments/.*|models)$", "", url)
            url = re.sub(r"/(chat/completions|messages)$", "", url)
            return address | {"base_url": with_api_path(url, vendor.api_path)}
        if not base and vendor.base_url:
            return {"base_url": vendor.base_url}
        if not base and prefix == "bedrock":
            region = self._or_variable("aws_region_name", "AWS_REGION_NAME").take(Region)
            if region:
                return {"base_url": f"https://bedrock-runtime.{region}.amazonaws.com/openai/v1"}
        if prefix in VENDORS:
            base.note("with no address, its provider is disabled; set `base_url` and enable it")
        return placeholder(base.variable or prefix)

    def _or_variable(self, key: str, variable: str) -> Setting:
        """A setting, or else the environment variable that LiteLLM reads by default for it."""
        given = self[key]
        if given or not (given.state.environment or {}).get(variable):
            return given
        return Setting(REFERENCE + variable, given.location, given.file, given.state)

    def _key_variable(self, provider: str, vendor: Vendor) -> str | None:
        key = self["api_key"]
        if not key:
            return vendor.key_variable
        if isinstance(key.value, str) and _NO_KEY.fullmatch(key.value.lower()):
            key.drop("it is a stand-in, so no key is sent")
            return None
        return self.draft.variable_for(key, f"IMPORTED_{provider}_API_KEY")

    def _version(self, vendor: Vendor) -> Document:
        if vendor.kind != "azure":
            return {}
        return present({"api-version": self._text_or_reference("api_version")})

    def _headers(self) -> Document:
        headers = read_headers(first_of(self["extra_headers"], self["headers"]), self.draft)
        return present({"OpenAI-Organization": self._text_or_reference("organization")}) | headers

    def _text_or_reference(self, key: str) -> str | Document | None:
        if self[key].variable:
            return {"env": self.draft.variable_for(self[key], f"IMPORTED_{key}")}
        text: str | None = self[key].take(Name)
        return text
