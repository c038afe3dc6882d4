"""A rule as it is written, with the checks that need nothing but the rule."""

import re
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fastproxy.config.problems import suggestion
from fastproxy.config.values import Count, Name, Positive, Section, Text, Whole, field_errors

MINUTES_A_DAY = 24 * 60
RANGES = ("prompt_tokens", "max_tokens", "budget_used_percent", "request_cost_micros")
"""The quantities that have a `min_` and a `max_` field."""

# A rule that matched on these headers would put a credential into the snapshot.
_CREDENTIAL_HEADERS = {"authorization", "proxy-authorization", "x-api-key", "api-key", "cookie"}


def minute_of_day(text: str) -> int:
    hours, minutes = text.split(":")
    return int(hours) * 60 + int(minutes)


def _time_of_day(value: Any) -> Any:
    if not (isinstance(value, str) and re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9]", value)):
        raise ValueError("must be a time from 00:00 to 23:59")
    return value


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = suggestion(name, available_timezones())
        raise ValueError(f"must be a time zone such as Europe/Berlin{hint}") from None
    return name


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("is not a valid header name")
    if name.lower() in _CREDENTIAL_HEADERS:
        raise ValueError("holds a credential, and secrets are never stored; use `principals`")
    return name


def _header_value(value: str) -> str:
    if not value.isascii():
        raise ValueError("must be ASCII, as header values are")
    return value


TimeOfDay = Annotated[str, BeforeValidator(_time_of_day)]
TimeZone = Annotated[str, AfterValidator(_time_zone)]
Percent = Annotated[float, Field(ge=0, le=100)]
SomeNames = Annotated[list[Name], Field(min_length=1)]
HeaderValues = dict[
    Annotated[Name, AfterValidator(_header_name)], Annotated[Text, AfterValidator(_header_value)]
]


class Rule(Section):
    position: Whole | None = None
    tag: Name | None = None

    principals: SomeNames | None = None
    roles: SomeNames | None = None
    min_prompt_tokens: Count | None = None
    max_prompt_tokens: Count | None = None
    min_max_tokens: Count | None = None
    max_max_tokens: Count | None = None
    stream: bool | None = None
    headers: HeaderValues = {}
    class_: Name | None = Field(None, alias="class")
    min_budget_used_percent: Percent | None = None
    max_budget_used_percent: Percent | None = None
    min_request_cost_micros: Count | None = None
    max_request_cost_micros: Count | None = None
    max_inflight_per_backend: Positive | None = None
    after: TimeOfDay | None = None
    before: TimeOfDay | None = None
    days: Annotated[list[Annotated[Whole, Field(ge=1, le=7)]], Field(min_length=1)] | None = None
    utc_offset_minutes: Annotated[Whole, Field(ge=-14 * 60, le=14 * 60)] | None = None
    timezone: TimeZone | None = None

    action: Literal["route", "deny", "jump"] = "route"
    targets: list[Name] = []
    deny_status: Annotated[Whole, Field(ge=400, le=499)] = 403
    deny_message: Text = "a routing rule denies this request"
    jump_to: Name | None = None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        faults = {}
        for quantity in RANGES:
            low, high = self.bounds(quantity)
            if low is not None and high is not None and low > high:
                faults[f"min_{quantity}"] = f"is above `max_{quantity}`"
        if self.timezone and self.utc_offset_minutes is not None:
            faults["timezone"] = "can't be given beside `utc_offset_minutes`"
        if self.after and self.before and minute_of_day(self.after) == minute_of_day(self.before):
            faults["before"] = "equals `after`; leave both out for the whole day"
        if self.action == "route" and not self.targets:
            faults["targets"] = "is required, unless `action` is deny or jump"
        if self.action == "jump" and not self.jump_to:
            faults["jump_to"] = "is required when `action` is jump"
        for action, fields in _FIELDS_OF_ACTION.items():
            for field in self.model_fields_set.intersection(fields):
                if action != self.action and getattr(self, field):
                    faults[field] = f"needs `action: {action}`"
        if faults:
            raise field_errors(faults)
        return self

    def bounds(self, quantity: str) -> tuple[float | None, float | None]:
        return getattr(self, f"min_{quantity}"), getattr(self, f"max_{quantity}")

    @property
    def minutes(self) -> tuple[int, int]:
        """The rule's time window, in minutes of the day: start inclusive, end exclusive."""
        start = minute_of_day(self.after) if self.after else 0
        # `before: "00:00"` means up to midnight.
        return start, (minute_of_day(self.before) if self.before else 0) or MINUTES_A_DAY


_FIELDS_OF_ACTION = {
    "route": ("targets", "max_inflight_per_backend"),
    "deny": ("deny_status", "deny_message"),
    "jump": ("jump_to",),
}
