"""What changes from one configuration to another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import orjson

from fastproxy.config.problems import Location, dotted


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
        if isinstance(old, dict) and isinstance(new, dict) and (in_both or not location):
            yield from changes(old, new, here)
        elif key not in before:
            yield Change("added", dotted(here), after=new)
        elif key not in after:
            yield Change("removed", dotted(here), before=old)
        elif orjson.dumps(old) != orjson.dumps(new):
            yield Change("changed", dotted(here), old, new)
