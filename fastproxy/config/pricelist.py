"""Working a backend's `Price` out from what is written and what the catalog said."""

import re
from functools import lru_cache
from typing import Any

from fastproxy.config.fixing import catalog_name, entries_for
from fastproxy.config.prices import NO_THRESHOLD, PICOS_PER_USD, Price, Rates, Schedule
from fastproxy.config.pricing import CatalogEntry, Priced, TokenPrices
from fastproxy.config.schema import Backend, Config, Model

Fields = dict[str, Any]
"""Prices as the configuration spells them, without those that are not set."""
Levels = list[tuple[int, dict[str, float]]]
"""Every token price, for ever longer prompts."""

TIER_PARAMS = ("speed", "service_tier")
_HOUR_OVER_FIVE_MINUTES = 1.6
_UNITS = ("per_request_usd", "per_second_usd", "per_image_usd", "input_per_mchar")
# A price that is not given follows its parent.
_PARENTS = {
    "cached_input_per_mtok": "input_per_mtok",
    "cache_write_per_mtok": "input_per_mtok",
    "cache_write_1h_per_mtok": "cache_write_per_mtok",
    "audio_input_per_mtok": "input_per_mtok",
    "audio_output_per_mtok": "output_per_mtok",
    "image_input_per_mtok": "input_per_mtok",
    "image_output_per_mtok": "output_per_mtok",
}
_WILDCARD_NAMES_KEPT = 4096


def written_prices(model: Model, backend: Backend) -> Fields:
    return _fields(model) | _fields(backend)


def catalog_entry(config: Config, name: str, backend: Backend) -> CatalogEntry | None:
    return config.prices.fixed.get(catalog_name(config, name, backend) or "")


def price_of(config: Config, name: str, backend: Backend) -> Price:
    return _price(config.models[name], backend, catalog_entry(config, name, backend))


def prices_of(config: Config, name: str) -> list[Price]:
    return [price_of(config, name, backend) for backend in config.models[name].backends]


def context_of(config: Config, name: str) -> int | None:
    """A model's window as written, or else the catalog's, if that knows each of its backends."""
    model = config.models[name]
    if model.context or not config.prices.fixed:
        return model.context
    windows = []
    for backend in model.backends:
        entry = catalog_entry(config, name, backend)
        if not (entry and entry.context) or config.providers[backend.provider].local:
            return None
        windows.append(entry.context)
    return min(windows)


class WildcardPrices:
    """The catalog's prices for whatever name a client fills in."""

    def __init__(self, model: Model, backend: Backend, name: str, entries: list[CatalogEntry]):
        upstream = backend.model or model.model or name
        patterns = [(re.compile(entry.matches or "$").match, entry) for entry in entries]

        def price_for(part: str) -> Price:
            asked = upstream.replace("*", part).lower()
            return _price(model, backend, next((e for fits, e in patterns if fits(asked)), None))

        self.price_for = lru_cache(_WILDCARD_NAMES_KEPT)(price_for)


def wildcard_prices(config: Config, name: str, backend: Backend) -> WildcardPrices | None:
    wanted = catalog_name(config, name, backend) or ""
    entries = list(entries_for(config, wanted).values()) if wanted.endswith("/*") else []
    return WildcardPrices(config.models[name], backend, name, entries) if entries else None


def _fields(prices: Priced) -> Fields:
    given = prices.model_fields_set.intersection(Priced.model_fields)
    return prices.model_dump(include=given, exclude_unset=True) if given else {}


def _price(model: Model, backend: Backend, entry: CatalogEntry | None) -> Price:
    written = written_prices(model, backend)
    if written.get("input_per_mtok") == written.get("output_per_mtok") == 0:
        entry = None  # It is meant to be free.
    elif written.keys() & _UNITS and written.keys().isdisjoint(TokenPrices.model_fields):
        entry = None  # A price for each request, second, image or character is then the whole.
    listed = entry.model_dump(exclude_unset=True) if entry else {}
    fields = listed | written
    if fields.keys().isdisjoint(("input_per_mtok", "output_per_mtok")) and fields.keys() & _UNITS:
        fields |= {"input_per_mtok": 0, "output_per_mtok": 0}

    # The catalog lists the hour's price wherever there is one.
    is_listed = entry is not None and "cache_write_per_mtok" not in written
    base = _completed(fields, 1 if is_listed else _HOUR_OVER_FIVE_MINUTES)
    listed_base = _completed(listed, 1)
    listed_levels = _levels(listed_base, listed)
    standard = (
        _levels(base, written) if "above" in written else _scaled(listed_levels, listed_base, base)
    )

    def from_catalog(variation: Fields | float) -> Schedule:
        return _schedule(_scaled(_variation(listed_levels, variation), listed_base, base))

    tiers = {name: from_catalog(tier) for name, tier in listed.get("service_tiers", {}).items()}
    for name, tier in written.get("service_tiers", {}).items():
        tiers[name] = _schedule(_variation(standard, tier))

    def picos(field: str, per: int = 1) -> int | None:
        return round(fields[field] * PICOS_PER_USD / per) if field in fields else None

    asked = (model.set_params.get(param) for param in TIER_PARAMS)
    has_units = not fields.keys().isdisjoint(_UNITS[1:])
    is_dear = any(any(prices.values()) for _, prices in standard) or any(map(fields.get, _UNITS))
    return Price(
        input=picos("input_per_mtok", 10**6),
        output=picos("output_per_mtok", 10**6),
        per_request=picos("per_request_usd") or 0,
        schedule=_schedule(standard),
        threshold=standard[1][0] if len(standard) > 1 else NO_THRESHOLD,
        service_tiers=tuple(tiers.items()),
        set_tier=next((tier for tier in asked if isinstance(tier, str) and tier in tiers), None),
        off_peak=tuple(
            (part["from_minute"], part["to_minute"], from_catalog(part))
            for part in listed.get("off_peak", ())
        ),
        per_second=picos("per_second_usd"),
        min_seconds=listed.get("min_seconds", 0),
        per_image=picos("per_image_usd"),
        per_character=picos("input_per_mchar", 10**6),
        per_web_search=picos("per_web_search_usd"),
        prices_audio=bool(entry or has_units or any(name.startswith("audio") for name in fields)),
        is_known="input_per_mtok" in fields,
        is_free={"input_per_mtok", "output_per_mtok"} <= fields.keys()
        and not (is_dear or fields.get("per_web_search_usd")),
        has_extras=has_units or bool(tiers),
    )


def _completed(fields: Fields, hour_multiple: float) -> dict[str, float]:
    prices: dict[str, float] = {}
    for name in TokenPrices.model_fields:
        multiple = hour_multiple if name == "cache_write_1h_per_mtok" else 1
        prices[name] = fields.get(name, prices.get(_PARENTS.get(name, ""), 0) * multiple)
    return prices


def _varied(base: dict[str, float], fields: Fields) -> dict[str, float]:
    """`base` with the prices in `fields`. The others change in proportion to their parents."""
    prices: dict[str, float] = {}
    for name, usd in base.items():
        if parent := _PARENTS.get(name):
            usd = usd * prices[parent] / base[parent] if base[parent] else usd or prices[parent]
        prices[name] = fields.get(name, usd)
    return prices


def _levels(base: dict[str, float], fields: Fields) -> Levels:
    levels = [(0, base)]
    while fields := fields.get("above", {}):
        levels.append((fields["tokens"], _varied(levels[-1][1], fields)))
    return levels


def _variation(standard: Levels, variation: Fields | float) -> Levels:
    if not isinstance(variation, dict):
        return [(at, {k: usd * variation for k, usd in each.items()}) for at, each in standard]
    base = _varied(standard[0][1], variation)
    return (
        _levels(base, variation)
        if "above" in variation
        else _scaled(standard, standard[0][1], base)
    )


def _scaled(levels: Levels, old: dict[str, float], new: dict[str, float]) -> Levels:
    """`levels`, which go with the prices `old`, in the same proportion to `new`."""
    return [
        (at, {k: usd * new[k] / old[k] if old[k] else new[k] or usd for k, usd in each.items()})
        for at, each in levels
    ]


def _schedule(levels: Levels) -> Schedule:
    return tuple(
        Rates(at, *(round(usd * PICOS_PER_USD / 10**6) for usd in each.values()))
        for at, each in levels
    )
