"""The fields that say what a backend charges. See docs/reference/prices.md."""

import re
from typing import Annotated

from pydantic import AfterValidator, Discriminator, Field, Tag

from fastproxy.config.values import Name, Number, Positive, Section, Text, Usd, Whole

MINUTES_A_DAY = 1440


class TokenPrices(Section):
    input_per_mtok: Usd | None = None
    output_per_mtok: Usd | None = None
    cached_input_per_mtok: Usd | None = None
    cache_write_per_mtok: Usd | None = None
    cache_write_1h_per_mtok: Usd | None = None
    audio_input_per_mtok: Usd | None = None
    audio_output_per_mtok: Usd | None = None
    image_input_per_mtok: Usd | None = None
    image_output_per_mtok: Usd | None = None


class LastAbove(TokenPrices):
    tokens: Positive


class Above(LastAbove):
    """The prices of a whole request whose prompt has more than `tokens`."""

    above: LastAbove | None = None


class PricesByLength(TokenPrices):
    above: Above | None = None


ServiceTier = Annotated[
    Annotated[Annotated[Number, Field(ge=0, le=1000)], Tag("<multiple>")]
    | Annotated[PricesByLength, Tag("<prices>")],
    Discriminator(lambda tier: "<prices>" if isinstance(tier, dict | Section) else "<multiple>"),
]


class Priced(PricesByLength):
    per_request_usd: Usd | None = None
    per_second_usd: Usd | None = None
    per_image_usd: Usd | None = None
    per_web_search_usd: Usd | None = None
    input_per_mchar: Usd | None = None
    service_tiers: dict[Name, ServiceTier] = Field(default={}, max_length=20)


def _vendor_and_model(name: str) -> str:
    if not all(name.partition("/")):
        raise ValueError("must be a vendor and a model, such as openai/gpt-4.1-mini")
    return name


CatalogName = Annotated[Name, AfterValidator(_vendor_and_model)]


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"must be a regular expression ({error})") from None
    return text


class OffPeak(PricesByLength):
    """Lower prices for a part of each day, in minutes since midnight UTC."""

    from_minute: Annotated[Whole, Field(ge=0, le=MINUTES_A_DAY)]
    to_minute: Annotated[Whole, Field(ge=0, le=MINUTES_A_DAY)]


class CatalogEntry(Priced):
    """What the catalog said of one model when the snapshot was published."""

    context: Positive | None = None
    min_seconds: Positive | None = None
    off_peak: list[OffPeak] = []
    unbilled: list[Name] = []
    """The kinds of charge that the catalog lists and the gateway can't count."""
    matches: Annotated[Text, AfterValidator(_pattern)] | None = None
    """For a wildcard model: the names that this entry is for."""


class Prices(Section):
    catalog: bool = False
    fixed: dict[Text, CatalogEntry] = {}
    """Filled in at publishing."""
