"""A foreign address and its headers as a provider's fields, with the secrets taken out."""

import re
from urllib.parse import parse_qsl, urlsplit

from fastproxy.config.importers.draft import Draft
from fastproxy.config.importers.source import Setting, present
from fastproxy.config.schema import Document, Provider
from fastproxy.config.values import Name, Text, checked_url

# Any other header or query parameter may be a credential.
_PUBLIC_NAMES = {
    "anthropic-beta",
    "anthropic-version",
    "api-version",
    "host",
    "http-referer",
    "openai-beta",
    "openai-organization",
    "openai-project",
    "user-agent",
    "x-title",
}


def read_address(setting: Setting, draft: Draft) -> Document:
    """`base_url` and any `query`, or nothing if there is no usable address."""
    url = setting.take(Text)
    if not url:
        return {}
    try:
        parts = urlsplit(checked_url(url.strip(), ("http", "https")))
    except ValueError:
        setting.drop("must be an address that starts with http:// or https://")
        return {}
    if "@" in parts.path + parts.query + parts.fragment and ":" in parts.netloc:
        setting.drop("seems to hold a password with a character that needs percent-encoding")
        return {}
    if "@" in parts.netloc:
        setting.note("its user and password were left out; send them in the provider's `headers`")
    query = {}
    for name, value in parse_qsl(parts.query):
        parameter = Setting(value, (*setting.location, name), setting.file, setting.state)
        query[name] = _text_or_secret(name, parameter, draft)
    base_url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
    return present({"base_url": base_url, "query": present(query)})


def read_headers(headers: Setting, draft: Draft) -> Document:
    sendable = {}
    for name, header in headers.entries().items():
        try:
            Provider.model_validate(placeholder("any") | {"headers": {name: {"env": "ANY"}}})
        except ValueError:
            header.drop("is not a header that a provider may set")
        else:
            sendable[name] = _text_or_secret(name, header, draft) if header else None
    return present(sendable)


def placeholder(label: str) -> Document:
    """A disabled provider, which keeps its models' names and fallbacks in place."""
    host = re.sub(r"[^a-z0-9]+", "-", label.lower())[:60].strip("-") or "unknown"
    return {"base_url": f"https://{host}.invalid/v1", "enabled": False}


def name_of_host(base_url: str) -> str:
    host = urlsplit(base_url).netloc.removesuffix(".invalid")
    return re.sub(r"[^a-z0-9.]+", "-", host.lower())[:100].strip("-")


def _text_or_secret(name: str, setting: Setting, draft: Draft) -> str | Document | None:
    if name.lower() in _PUBLIC_NAMES and not setting.variable:
        text: str | None = setting.take(Name)
        return text
    return {"env": draft.variable_for(setting, f"IMPORTED_{name}")}
