"""A deployment's prices, from its `litellm_params` or its `model_info`."""

import re
from collections import defaultdict
from typing import Annotated, NamedTuple

from pydantic import Field

from fastproxy.config import catalog
from fastproxy.config.importers.litellm.vendors import PREFIXES, split_model
from fastproxy.config.importers.source import Setting, first_of, present
from fastproxy.config.schema import Document
from fastproxy.config.values import Name, Usd

UnitPrice = Annotated[Usd, Field(le=1000)]

_TOKEN_PRICES = {
    "input_cost_per_token": "input_per_mtok",
    "output_cost_per_token": "output_per_mtok",
    "cache_read_input_token_cost": "cached_input_per_mtok",
    "cache_creation_input_token_cost": "cache_write_per_mtok",
    "cache_creation_input_token_cost_above_1hr": "cache_write_1h_per_mtok",
    "input_cost_per_audio_token": "audio_input_per_mtok",
    "output_cost_per_audio_token": "audio_output_per_mtok",
    "input_cost_per_image_token": "image_input_per_mtok",
    "output_cost_per_image_token": "image_output_per_mtok",
}
_token_price = re.compile(
    rf"({'|'.join(_TOKEN_PRICES)})(?:_above_([1-9][0-9]{{0,4}})k_tokens)?(?:_(priority|flex))?"
).fullmatch
_MOST_THRESHOLDS = 2

_TRANSCRIPTION, _SPEECH, _IMAGES = "audio_transcription", "audio_speech", "image_generation"
_USUAL_NAMES = {
    _TRANSCRIPTION: r"whisper|transcri",
    _SPEECH: r"\btts\b",
    _IMAGES: r"dall-e|gpt-image|imagen|\bflux\b|stable-diffusion",
}


class _Unit(NamedTuple):
    """A price that means what ours does only for some kinds of model."""

    ours: str
    theirs: str
    modes: tuple[str | None, ...]
    """None is a model of which neither `mode` nor a name tells the kind."""
    tokens: str
    """The side, `input` or `output`, whose token prices are for the same thing."""
    per: int = 1


# For a chat model, LiteLLM's seconds are those that the request took, and its images are read.
_UNITS = (
    _Unit("per_second_usd", "input_cost_per_second", (_TRANSCRIPTION,), "input"),
    _Unit("per_second_usd", "output_cost_per_second", (_TRANSCRIPTION, _SPEECH), "output"),
    _Unit("per_image_usd", "input_cost_per_image", (_IMAGES,), "output"),
    _Unit("per_image_usd", "output_cost_per_image", (_IMAGES, None), "output"),
    _Unit("input_per_mchar", "input_cost_per_character", (_SPEECH, None), "input", 10**6),
)


def read_prices(entry: Setting, prefix: str) -> Document:
    tokens = _token_prices(entry)
    others = {"per_web_search_usd": _web_search(entry), "price_from": _price_from(entry, prefix)}
    return tokens | _unit_prices(entry, tokens) | present(others)


def _given(entry: Setting, key: str) -> Setting:
    return first_of(entry["litellm_params"][key], entry["model_info"][key])


def _token_prices(entry: Setting) -> Document:
    keys = dict.fromkeys([*entry["litellm_params"].entries(), *entry["model_info"].entries()])
    named = [found for key in keys if (found := _token_price(str(key)))]
    tiers: dict[str, dict[int, Document]] = defaultdict(dict)
    for found in sorted(named, key=lambda found: int(found[2] or 0)):
        setting, threshold = _given(entry, found[0]), int(found[2] or 0) * 1000
        if (price := setting.take(UnitPrice)) is None:
            continue
        levels = tiers[found[3] or ""]
        if len({*levels, threshold} - {0}) > _MOST_THRESHOLDS:
            setting.drop(f"prices change at {_MOST_THRESHOLDS} lengths at most")
        else:
            levels.setdefault(threshold, {})[_TOKEN_PRICES[found[1]]] = round(price * 1e6, 9)
    by_tier = {tier: _nested(levels) for tier, levels in tiers.items()}
    return by_tier.pop("", {}) | present({"service_tiers": by_tier})


def _nested(levels: dict[int, Document]) -> Document:
    prices = inner = levels.pop(0, {})
    for threshold, dearer in levels.items():
        inner["above"] = {"tokens": threshold} | dearer
        inner = inner["above"]
    return prices


def _unit_prices(entry: Setting, tokens: Document) -> Document:
    mode = _mode(entry)
    prices: Document = {}
    for unit in _UNITS:
        setting = _given(entry, unit.theirs)
        if not (price := setting.take(UnitPrice)):
            continue
        price = round(price * unit.per, 12)
        if mode not in unit.modes:
            modes = " or ".join(filter(None, unit.modes))
            setting.drop(f"fastproxy can count this only where `mode` is {modes}")
        elif any(tokens.get(f"{kind}{unit.tokens}_per_mtok") for kind in ("", "audio_", "image_")):
            setting.drop(f"the prices of {unit.tokens} tokens are for the same thing")
        elif prices.setdefault(unit.ours, price) != price:
            setting.drop(f"there is one `{unit.ours}`, for which the input's price was taken")
    # Or the catalog's token prices would be charged as well.
    free = {"input_per_mtok": 0, "output_per_mtok": 0} if prices and mode else {}
    return {name: 0 for name in free if name not in tokens} | prices


def _mode(entry: Setting) -> str | None:
    """The kind of model. Nothing is marked as read, since the kind itself is not carried over."""
    params, info = entry["litellm_params"], entry["model_info"]
    if mode := info["mode"].value:
        return _IMAGES if mode == "image_edit" else str(mode)
    if params["output_cost_per_character"] or info["output_cost_per_character"]:
        return "chat"
    names = entry["model_name"], params["model"], params["base_model"], info["base_model"]
    text = " ".join(str(name.value) for name in names).lower()
    return next((mode for mode, words in _USUAL_NAMES.items() if re.search(words, text)), None)


def _web_search(entry: Setting) -> float | None:
    setting = _given(entry, "search_context_cost_per_query")
    sizes = (setting[f"search_context_size_{size}"] for size in ("medium", "high", "low"))
    prices: list[float] = [price for size in sizes if (price := size.take(UnitPrice)) is not None]
    if len(set(prices)) > 1:
        setting.note(f"a search has one price, whatever its size; it is now ${prices[0]:g}")
    return prices[0] if prices else None


def _price_from(entry: Setting, own_prefix: str) -> str | None:
    setting = _given(entry, "base_model")
    if not (written := setting.take(Name)):
        return None
    prefix, model = split_model(written, None, False)
    names = [
        f"{(PREFIXES[each].vendor if each in PREFIXES else None) or each}/{model}"
        for each in ((prefix,) if "/" in written else (own_prefix, prefix))
        if each and model and "*" not in model
    ]
    if known := catalog.look_up(names):
        return next(iter(known))
    setting.drop("the price catalog does not know it; write the model's prices")
    return None
