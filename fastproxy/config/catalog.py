"""Reading genai-prices' bundled data. It is large, so it is imported only when it is asked."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from itertools import pairwise
from typing import Any

from fastproxy.config.pricing import MINUTES_A_DAY
from fastproxy.config.vendors.table import VENDORS

Entry = dict[str, Any]

_TOKEN_PRICES = {
    "input_mtok": "input_per_mtok",
    "output_mtok": "output_per_mtok",
    "cache_read_mtok": "cached_input_per_mtok",
    "cache_write_mtok": "cache_write_per_mtok",
    "cache_write_1h_mtok": "cache_write_1h_per_mtok",
    "input_audio_mtok": "audio_input_per_mtok",
    "output_audio_mtok": "audio_output_per_mtok",
    "input_image_mtok": "image_input_per_mtok",
    "output_image_mtok": "image_output_per_mtok",
}
_OTHER_PRICES = {
    "requests_kcount": ("per_request_usd", 1000),
    "web_searches_kcount": ("per_web_search_usd", 1000),
    "audio_hours": ("per_second_usd", 3600),
    "input_audio_hours": ("per_second_usd", 3600),
    "input_mchars": ("input_per_mchar", 1),
}
# The relayed endpoints report none of these, and file search is refused unless it is allowed.
_NOT_WORTH_A_WARNING = {"cache_audio_read_mtok", "cache_image_read_mtok", "storage_searches_kcount"}


def look_up(names: Sequence[str]) -> dict[str, Entry]:
    """An entry for each known `vendor/model`. `vendor/*` gives one for each of its models."""
    from genai_prices.data import providers

    by_id, now = {provider.id: provider for provider in providers}, datetime.now(UTC)
    entries = {}
    for name in names:
        vendor, _, wanted = name.partition("/")
        provider = by_id.get((VENDORS[vendor].catalog or "") if vendor in VENDORS else vendor)
        if provider is None:
            continue
        if wanted == "*":
            for source in (provider.id, *(provider.fallback_model_providers or ())):
                for model in by_id[source].models:
                    entry = _entry(provider, model, now) | {"matches": _pattern(model.match)}
                    entries[f"{name} {source}/{model.id}"] = entry
            continue
        # Gemini writes `models/NAME`, and Vertex `google/NAME`.
        for spelling in (wanted, wanted.removeprefix("models/").removeprefix("google/")):
            if found := provider.find_model(spelling, all_providers=providers):
                entries[name] = _entry(provider, found, now)
                break
    return entries


def _entry(provider: Any, model: Any, now: datetime) -> Entry:
    parts = [(start, end, _at_minute(now, start)) for start, end in _parts_of_the_day(model)]
    peak = max((at for _, _, at in parts), key=lambda at: _input_price(model.get_prices(at)))
    standard = model.get_prices(peak)
    listed = {key: price for key, price in vars(standard).items() if price is not None}
    entry = _by_length(standard) if listed else {"input_per_mtok": 0.0, "output_per_mtok": 0.0}
    for key, (field, per) in _OTHER_PRICES.items():
        if key in listed:
            entry[field] = float(_at_length(listed[key], 0) / per)
    return entry | {
        field: value
        for field, value in {
            "service_tiers": dict(_service_tiers(provider, model, peak)),
            "off_peak": [
                {"from_minute": start, "to_minute": end} | _by_length(model.get_prices(at))
                for start, end, at in parts
                if model.get_prices(at) != standard
            ],
            "context": model.context_window,
            "min_seconds": _min_seconds(provider, model, entry.get("per_second_usd")),
            "unbilled": sorted(
                listed.keys() - {*_TOKEN_PRICES, *_OTHER_PRICES, *_NOT_WORTH_A_WARNING}
            ),
        }.items()
        if value
    }


def _service_tiers(provider: Any, model: Any, at: datetime) -> Iterator[tuple[str, Entry]]:
    if not any(model is own for own in provider.models):
        return  # A reseller's tiers are not its source's.
    for variant in model.price_variants or ():
        name = variant.when.get("service_tier") or variant.when.get("speed")
        if name and (prices := model.get_prices(at, variant.when)) != model.get_prices(at):
            yield name, _by_length(prices, also_at=_thresholds(model.get_prices(at)))


def _by_length(prices: Any, also_at: Sequence[int] = ()) -> Entry:
    def at(tokens: int) -> Entry:
        listed = ((field, vars(prices).get(key)) for key, field in _TOKEN_PRICES.items())
        return {field: float(_at_length(p, tokens)) for field, p in listed if p is not None}

    entry = inner = at(0)
    for threshold in sorted({*_thresholds(prices), *also_at})[:2]:
        inner["above"] = {"tokens": threshold} | at(threshold + 1)
        inner = inner["above"]
    return entry


def _thresholds(prices: Any) -> list[int]:
    return [tier.start for price in vars(prices).values() for tier in getattr(price, "tiers", ())]


def _at_length(price: Any, tokens: int) -> Decimal:
    if isinstance(price, Decimal):
        return price
    passed = [tier.price for tier in price.tiers if tokens > tier.start]
    return Decimal(passed[-1] if passed else price.base)


def _input_price(prices: Any) -> Decimal:
    return _at_length(prices.input_mtok or Decimal(0), 0)


def _parts_of_the_day(model: Any) -> Iterator[tuple[int, int]]:
    """The stretches of minutes within which the price stays the same."""
    edges = {0, MINUTES_A_DAY}
    for conditional in model.prices if isinstance(model.prices, list) else ():
        for bound in ("start_time", "end_time"):
            if moment := getattr(conditional.constraint, bound, None):
                offset = (moment.utcoffset() or timedelta()) // timedelta(minutes=1)
                edges.add((moment.hour * 60 + moment.minute - offset) % MINUTES_A_DAY)
    return pairwise(sorted(edges))


def _at_minute(now: datetime, minute: int) -> datetime:
    return datetime.combine(now.date(), time(*divmod(minute, 60)), UTC)


def _min_seconds(provider: Any, model: Any, per_second: float | None) -> int | None:
    """The catalog has no field for it, but its own calculation applies one."""
    from genai_prices import Usage

    if not per_second:
        return None
    one_second = model.calc_price(Usage(audio_seconds=1, input_audio_seconds=1), provider)
    seconds = round(float(one_second.total_price) / per_second)
    return seconds if seconds > 1 else None


def _pattern(clause: Any) -> str:
    """A regular expression for `re.match` that takes the lower-case names that `clause` does."""
    [(kind, value)] = vars(clause).items()
    if kind == "or_":
        return f"(?:{'|'.join(map(_pattern, value))})"
    if kind == "and_":
        return "".join(f"(?={_pattern(each)})" for each in value)
    if kind == "regex":
        return f".*?(?:{value})"
    shape = {"equals": "{}$", "starts_with": "{}", "ends_with": ".*{}$", "contains": ".*{}"}[kind]
    return shape.format(re.escape(value.lower()))
