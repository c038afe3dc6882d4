"""Warnings of charges that would be missing from the bill."""

import re
from collections.abc import Iterator

from fastproxy.config.pricelist import (
    TIER_PARAMS,
    catalog_entry,
    price_of,
    wildcard_prices,
    written_prices,
)
from fastproxy.config.prices import STANDARD_TIERS, Price
from fastproxy.config.problems import Problem
from fastproxy.config.schema import Backend, Config

# For each kind of model: words in its usual names, the prices that would do, and the charge.
_KINDS = (
    ("whisper|transcribe|voxtral", ("per_second_usd", "audio_input_per_mtok"), "audio"),
    (
        "dall-e|imagen|flux|-image",
        ("per_image_usd", "image_output_per_mtok", "image_input_per_mtok"),
        "images",
    ),
    ("-audio|-realtime", ("audio_input_per_mtok",), "audio tokens"),
    ("search-preview|search-api", ("per_web_search_usd", "per_request_usd"), "web searches"),
)


def price_warnings(config: Config) -> Iterator[Problem]:
    budgets = [config.budgets, *(project.budget for project in config.projects.values())]
    for principal in config.principals.values():
        budgets += [
            principal.budget,
            *([principal.end_users.budget] if principal.end_users else []),
        ]
    has_budget = any(budget.is_set for budget in budgets)
    for name, model in config.models.items():
        for index, backend in enumerate(model.backends):
            for message in _about(config, name, backend, has_budget):
                yield Problem(("models", name, "backends", index), message)
    embedder = config.models.get(config.embedder.model or "") if config.needs_embedder else None
    if embedder and not all(config.providers[each.provider].local for each in embedder.backends):
        yield Problem(
            ("embedder", "model"), "is hosted, and the embedder's calls are not in the bill"
        )


def _about(config: Config, name: str, backend: Backend, has_budget: bool) -> Iterator[str]:
    if wildcard_prices(config, name, backend):
        return
    price, is_local = price_of(config, name, backend), config.providers[backend.provider].local
    is_listed = price.is_known and catalog_entry(config, name, backend) is not None
    if price.cost(1, 1) is None and has_budget and not is_listed:
        lack = "no price for output" if price.is_known else "no price"
        scope = " for requests that generate text" if price.is_known else ""
        fate = "counts as free" if is_local else "is dropped"
        yield f"has {lack}, so under a budget it {fate}{scope}"
    elif (
        not price.is_known
        and config.prices.catalog
        and config.providers[backend.provider].seller.catalog
        and not is_local
    ):
        yield "has no price, since the catalog does not know it; write one, or use `price_from`"
    elif price.is_known and not (price.is_free or is_local):
        for charge, cure in _unpriced_charges(config, name, backend, price):
            yield f"has no price for {charge}{cure and f'; set `{cure}`'}"


def _unpriced_charges(
    config: Config, name: str, backend: Backend, price: Price
) -> Iterator[tuple[str, str]]:
    model, provider = config.models[name], config.providers[backend.provider]
    entry = catalog_entry(config, name, backend)
    fields = {*written_prices(model, backend), *(entry.model_fields_set if entry else ())}
    upstream = (backend.model or model.model or name).lower()
    for words, cures, charge in _KINDS:
        if re.search(words, upstream) and fields.isdisjoint(cures):
            yield charge, cures[0]
    is_claude = provider.quirks.catalog == "anthropic" and "claude" in upstream
    if (is_claude or model.prompt_caching == "auto") and "cache_write_per_mtok" not in fields:
        yield "cache writes", "cache_write_per_mtok"
    for param in TIER_PARAMS:
        tier = model.set_params.get(param)
        if (
            isinstance(tier, str)
            and tier not in STANDARD_TIERS
            and tier not in dict(price.service_tiers)
        ):
            yield f"`{param}: {tier}`", "service_tiers"
    if "web_search_options" in model.set_params and price.per_web_search is None:
        yield "web searches", "per_web_search_usd"
    for kind in entry.unbilled if entry else ():
        yield f"what the catalog calls {kind}, which the gateway can't count", ""
