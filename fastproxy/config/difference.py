"""What changes from one configuration to another."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, Literal

import orjson

from fastproxy.config.problems import Location, dotted

_ORDERED = (("oidc", "groups"), ("oidc", "admin_groups"))
"""Mappings in which the first entry that fits wins, so that a new order is a change."""


@dataclass(frozen=True)
class Change:
    kind: Literal["added", "removed", "changed"]
    path: str
    before: Any = None
    after: Any = None

    def describe(self) -> str:
        before, after = orjson.dumps(self.before).decode(), orjson.dumps(self.after).decode()
        if self.kind == "added":
            return f"+ {self.path}: {after}"
        if self.kind == "removed":
            return f"- {self.path}: {before}"
        return f"~ {self.path}: {before} -> {after}"


def changes(
    before: dict[str, Any], after: dict[str, Any], location: Location = ()
) -> Iterator[Change]:
    for key in before | after:
        here = (*location, key)
        old, new = before.get(key, {}), after.get(key, {})
        in_both = key in before and key in after
        # A section that comes or goes is shown entry by entry.
        is_section = not location or here == ("prices", "fixed")
        is_mapping = isinstance(old, dict) and isinstance(new, dict) and here not in _ORDERED
        if is_mapping and (in_both or is_section):
            yield from changes(old, new, here)
        elif key not in before:
            yield Change("added", dotted(here), after=new)
        elif key not in after:
            yield Change("removed", dotted(here), before=old)
        elif len(here) == 3 and here[::2] == ("frontend_models", "rules"):
            yield from _rule_changes(old, new, here)
        elif orjson.dumps(old) != orjson.dumps(new):
            yield Change("changed", dotted(here), old, new)


def _rule_changes(before: list[Any], after: list[Any], location: Location) -> Iterator[Change]:
    """Aligns the rules, so that an insertion does not show as a change to every later rule."""
    old, new = (list(map(orjson.dumps, rules)) for rules in (before, after))
    for _, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if end - start == new_end - new_start:
            for at, new_at in zip(range(start, end), range(new_start, new_end), strict=True):
                yield from changes(before[at], after[new_at], (*location, new_at))
            continue
        for at in range(start, end):
            yield Change("removed", dotted((*location, at)), before=before[at])
        for at in range(new_start, new_end):
            yield Change("added", dotted((*location, at)), after=after[at])
