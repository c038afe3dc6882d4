"""The entries of LiteLLM's `model_list`, grouped by the name that clients ask for."""

import re
from dataclasses import dataclass, replace

import orjson

from fastproxy.config.importers.draft import Draft
from fastproxy.config.importers.litellm.clouds import CLAUDE_STARTS, vertex_name
from fastproxy.config.importers.litellm.files import Files
from fastproxy.config.importers.litellm.params import Params
from fastproxy.config.importers.litellm.prices import read_prices
from fastproxy.config.importers.litellm.providers import Connection
from fastproxy.config.importers.litellm.vendors import split_model
from fastproxy.config.importers.source import REFERENCE, Setting, first_of, present
from fastproxy.config.patterns import matching
from fastproxy.config.providers import Param
from fastproxy.config.schema import Document
from fastproxy.config.values import Count, JsonValue, Name, Positive, Weight, Whole

_CAPABILITIES = {
    "tools": "supports_function_calling",
    "json_schema": "supports_response_schema",
    "vision": "supports_vision",
}
_SECRET_FIELD = re.compile(r'(key|secret|password|token|auth\w*|credentials?|_string)":', re.I)


@dataclass(frozen=True)
class Deployment:
    entry: Setting
    provider: str
    upstream: str
    order: int | None
    weights: dict[str, float]
    """Whichever of `weight`, `rpm` and `tpm` the deployment sets."""
    prices: Document
    context: int | None
    capabilities: list[str]
    strip_params: list[str]
    set_params: Document

    def for_wildcard(self, matched: str) -> "Deployment":
        return replace(self, upstream=self.upstream.replace("*", matched))


Groups = dict[str, list[Deployment]]


def read_groups(files: Files, draft: Draft) -> Groups:
    credentials = {
        entry["credential_name"].take(Name): entry["credential_values"]
        for entry in files.listed("credential_list")
    }
    uses_entra = files.litellm["enable_azure_ad_token_refresh"].take(bool, False)
    groups: Groups = {}
    for_claude: list[tuple[str, str, Deployment]] = []
    for entry in files.listed("model_list"):
        draft.deployments += 1
        name = entry["model_name"].take(Name)
        if not name or name.count("*") > 1:
            entry.drop("needs a `model_name` with at most one `*`")
            continue
        params = _params(entry["litellm_params"], credentials)
        prefix, upstream = _model(name, params)
        if not upstream or upstream.count("*") > name.count("*") or "*" in prefix:
            entry.drop("needs a `litellm_params.model`, with a `*` only if `model_name` has one")
            continue
        connection = Connection(params, prefix, draft, uses_entra)
        provider = connection.add_provider(upstream)
        draft.served_deployments += draft.providers[provider].get("enabled", True)
        deployment = _deployment(
            entry, prefix, provider, vertex_name(upstream) if prefix == "vertex_ai" else upstream
        )
        groups.setdefault(name, []).append(deployment)
        for start in CLAUDE_STARTS.get(prefix, ()) if upstream == "*" else ():
            model = f"{start}*"
            twin = replace(deployment, provider=connection.add_provider(model), upstream=model)
            for_claude.append((name, name.replace("*", model), twin))
    _add_narrower_wildcards(groups, for_claude)
    return groups


def _add_narrower_wildcards(groups: Groups, wanted: list[tuple[str, str, Deployment]]) -> None:
    """Each has the pattern that it narrows, and its own. It takes no names from other groups."""
    patterns = [name for name in groups if "*" in name]
    for wide, narrow, deployment in wanted:
        if max((p for p in patterns if matching([p], [narrow])), key=len) == wide:
            groups.setdefault(narrow, []).append(deployment)


def _params(own: Setting, credentials: dict[str, Setting]) -> Params:
    credential = own["litellm_credential_name"].take(Name)
    if credential and credential not in credentials:
        own["litellm_credential_name"].drop("is not in `credential_list`")
    return Params(own, credentials.get(credential) if credential else None)


def _model(name: str, params: Params) -> tuple[str, str]:
    model = params["model"].take(Name)
    if not model and params["model"].variable:
        params["model"].note("for now, an OpenAI-compatible server is asked for `model_name`")
        model = f"openai/{name}"
    declared = params["custom_llm_provider"].take(Name)
    return split_model(model or "", declared, bool(params["api_base"]))


def _deployment(entry: Setting, prefix: str, provider: str, upstream: str) -> Deployment:
    params, info = entry["litellm_params"], entry["model_info"]
    return Deployment(
        entry=entry,
        provider=provider,
        upstream=upstream,
        order=params["order"].take(Whole),
        weights=_weights(entry),
        prices=read_prices(entry, prefix),
        context=info["max_input_tokens"].take(Positive),
        capabilities=[ours for ours, theirs in _CAPABILITIES.items() if info[theirs].take(bool)],
        strip_params=params["additional_drop_params"].take_all(Param),
        set_params=_set_params(params["extra_body"]),
    )


def _weights(entry: Setting) -> dict[str, float]:
    params = entry["litellm_params"]
    weights = {"weight": params["weight"].take(Weight)}
    for rate in ("rpm", "tpm"):
        setting = first_of(params[rate], entry[rate])
        weights[rate] = setting.take(Count)
        if weights[rate] is not None:
            setting.note("is not enforced as a limit; at most it weighs the group's backends")
    return present(weights)


def _set_params(extra_body: Setting) -> Document:
    params = {}
    for name, setting in extra_body.entries().items():
        value = setting.take(JsonValue) if not setting.variable else setting.value
        written = orjson.dumps({name: value}).decode()
        if REFERENCE in written or _SECRET_FIELD.search(written):
            setting.drop("may hold a secret, which `set_params` can't refer to")
        elif name.casefold() in ("model", "stream"):
            setting.drop("is the gateway's to decide")
        elif value is not None:
            params[name] = value
    return params
