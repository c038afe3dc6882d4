"""Names with `*` in them."""

from collections.abc import Collection, Iterable
from fnmatch import filter as filter_by_glob


def matching(patterns: Iterable[str], names: Collection[str]) -> frozenset[str]:
    """The names that some pattern covers. `*` is the only special character."""
    found: set[str] = set()
    for pattern in patterns:
        if "*" in pattern:
            found.update(filter_by_glob(names, pattern.replace("[", "[[]").replace("?", "[?]")))
        elif pattern in names:
            found.add(pattern)
    return frozenset(found)
