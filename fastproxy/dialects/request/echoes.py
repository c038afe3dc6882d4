"""Whether an error's words may be the client's own, quoted back by the upstream."""

from collections.abc import Iterable
from typing import Any

from fastproxy.dialects.request.body import Body
from fastproxy.errors import Refusal

_SHORTEST_QUOTE = 6
"""Shorter strings, such as `user` and `model`, are in any request and in many an error."""


def may_be_echo(words: str, error: str, body: Body) -> bool:
    """True if the request holds `words`, or `error` quotes a string of it. Both are lower case."""
    strings = strings_of(body)
    if strings is None:
        return True
    return any(
        words in each or (len(each) >= _SHORTEST_QUOTE and each in error) for each in strings
    )


def strings_of(body: Body) -> set[str] | None:
    """All but the model's name. None if reading them would hold up the event loop, or fails."""
    if body.is_large:
        return None
    try:
        return strings_in([{name: body.get(name) for name in body.names() if name != "model"}])
    except Refusal:
        return None


def strings_in(values: Iterable[Any]) -> set[str]:
    """Names and values at any depth, in lower case and with single spaces."""
    found, pending = set(), list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            found.add(value)
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            found.update(value)
            pending += value.values()
    return {" ".join(each.lower().split()) for each in found}
