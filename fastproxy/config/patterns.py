"""Names with `*` in them."""

import re
from collections.abc import Collection, Iterable
from fnmatch import filter as filter_by_glob

# The part that matches `*` comes from the client, and can end up in an upstream's path.
_is_model_name = re.compile(r"(?!\.+$)[\w.:/@+=-]{1,200}", re.ASCII).fullmatch


def wildcard_match(wildcard: str, name: str) -> str | None:
    """The part of `name` that matches the wildcard's `*`, or None."""
    prefix, _, suffix = wildcard.partition("*")
    if not (name.startswith(prefix) and name.endswith(suffix)):
        return None
    part = name[len(prefix) : len(name) - len(suffix)]
    return part if _is_model_name(part) else None


def matching(patterns: Iterable[str], names: Collection[str]) -> frozenset[str]:
    """The names that some pattern covers. `*` is the only special character."""
    found: set[str] = set()
    for pattern in patterns:
        if "*" in pattern:
            found.update(filter_by_glob(names, pattern.replace("[", "[[]").replace("?", "[?]")))
        elif pattern in names:
            found.add(pattern)
    return frozenset(found)
