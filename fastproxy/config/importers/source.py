"""A foreign file that remembers what was read from it, so that the rest can be reported."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from fastproxy.config.problems import InvalidConfig, Location, Problem, dotted
from fastproxy.config.validation import explain
from fastproxy.config.values import Section
from fastproxy.config.yamltree import Tree

REFERENCE = "os.environ/"
T = TypeVar("T")

_SAFEGUARD = re.compile(
    r"guardrail|llm_?guard|llamaguard|moderation|presidio|lakera|aporia|hide_secrets"
    r"|prompt_injection|banned_keywords|blocked_user|(?<!thinking_)budget(?!_tokens|_duration)"
    r"|[rt]pm_limit|max_parallel_requests|allowed_(ips|routes)|jwt_?auth|custom_auth"
    r"|user_header|\bheader_name|litellm_user_role|enforce_user_param"
    r"|database_url"  # Which holds the budgets of LiteLLM's keys and teams.
)


@dataclass(frozen=True)
class Note:
    """A remark on a setting that was not imported as it was. It never holds a possible secret."""

    path: str
    message: str
    is_lost_safeguard: bool = False
    """Whether it is a guardrail, a budget or a limit on access, and was left out."""

    def __str__(self) -> str:
        line = f"{self.path}: {self.message}"
        return line if line.isprintable() else repr(line)


@dataclass
class ImportState:
    """The state of one import. `environment` is None for a format without variable references."""

    environment: dict[str, str] | None = None
    notes: list[Note] = field(default_factory=list)


class Setting:
    """A value in a file, false if absent or null. Reading it never raises, but leaves notes."""

    def __init__(self, value: Any, location: Location, file: str, state: ImportState) -> None:
        self.value = value
        self.location = location
        self.file = file
        self.state = state
        self._children: dict[str | int, Setting] = {}
        self._settled = False

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Setting":
        return self._child(key, self._contents(dict, "a mapping").get(key))

    @property
    def path(self) -> str:
        return f"{self.file}: {dotted(self.location)}" if self.file else dotted(self.location)

    @property
    def variable(self) -> str | None:
        """The environment variable that stands for the value, if one does."""
        is_reference = isinstance(self.value, str) and self.value.startswith(REFERENCE)
        return self.value.removeprefix(REFERENCE) if is_reference else None

    def entries(self) -> dict[str, "Setting"]:
        return {key: self[key] for key in self._contents(dict, "a mapping")}

    def items(self) -> list["Setting"]:
        return [self._child(at, item) for at, item in enumerate(self._contents(list, "a list"))]

    def take(self, kind: Any, default: Any = None) -> Any:
        """The value, if it is of that pydantic type. A reference gives its present value."""
        self.settle()
        value = self._dereferenced()
        if value is None:
            return default
        try:
            return _adapter(kind).validate_python(value)
        except ValidationError as failure:
            self.drop(explain(failure.errors()[0]).message)
            return default

    def take_all(self, kind: Any) -> list[Any]:
        """The valid items of a list."""
        return [value for item in self.items() if (value := item.take(kind)) is not None]

    def take_fields(self, section: type[Section], *names: str) -> dict[str, Any]:
        """The named keys, validated as the fields of the same names in our `section`."""
        fields = section.model_fields
        return present({name: self[name].take(fields[name].rebuild_annotation()) for name in names})

    def settle(self) -> None:
        """Marks the setting, and everything inside it, as read."""
        self._settled = True

    def note(self, message: str) -> None:
        self.state.notes.append(Note(self.path, message))

    def drop(self, reason: str) -> None:
        self.settle()
        if self:
            # Guardrails may be among the callbacks, and budgets within a team's settings.
            inside = self.value if isinstance(self.value, dict | list) else ""
            is_safeguard = bool(_SAFEGUARD.search(f"{self.location[-1:]} {inside}"))
            self.state.notes.append(Note(self.path, f"left out: {reason}", is_safeguard))

    def drop_unread(self, reasons: Mapping[str, str]) -> None:
        """Notes each unread setting. `reasons` is keyed by space-separated globs of key names."""
        for setting in self._unread():
            key = str(setting.location[-1])
            known = (
                reason
                for globs, reason in reasons.items()
                if any(fnmatchcase(key, glob) for glob in globs.split())
            )
            setting.drop(next(known, "fastproxy has no such setting"))

    def _unread(self) -> Iterator["Setting"]:
        if self._settled or self.value in (None, [], {}):
            return
        if not self._children:
            yield self
            return
        for child in self.items() if isinstance(self.value, list) else self.entries().values():
            yield from child._unread()

    def _dereferenced(self) -> Any:
        environment, variable = self.state.environment, self.variable
        if environment is None or variable is None:
            return self.value
        if value := environment.get(variable):
            self.note(f"can't stay a reference, so the present value of ${variable} was read")
            return value
        self.note(f"can't stay a reference, and ${variable} is not set; set it and import again")
        return None

    def _contents(self, kind: type[T], wording: str) -> T:
        if isinstance(self.value, kind):
            return self.value
        self.drop(f"must be {wording}")
        return kind()

    def _child(self, step: str | int, value: Any) -> "Setting":
        if step not in self._children:
            self._children[step] = Setting(value, (*self.location, step), self.file, self.state)
        return self._children[step]


def parse(text: str, state: ImportState, file: str = "") -> Setting:
    """`file` names an included file in notes and errors."""
    try:
        tree = Tree(text)
        problems = tree.problems
    except InvalidConfig as invalid:
        problems = invalid.problems
    if problems:
        raise InvalidConfig(map(_without_values, problems), file)
    if not isinstance(tree.value, dict):
        raise InvalidConfig([Problem((), "must be a mapping of sections")], file)
    return Setting(tree.value, (), file, state)


def first_of(*settings: Setting) -> Setting:
    """The first setting that is given. The others are noted as overridden."""
    winner = next(filter(None, settings), settings[0])
    for setting in settings:
        if setting is not winner:
            setting.drop(f"{winner.path} overrides it")
    return winner


def present(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, [], {})}


def _without_values(problem: Problem) -> Problem:
    # An unquoted secret that starts with `*` or `!` is read as an alias or a tag, and quoted back.
    message = re.sub(r"(undefined alias|undefined tag handle) .*", r"\1", problem.message)
    message = re.sub(r"^the tag .* is not", "a tag is not", message)
    return replace(problem, message=message.partition("; write {}")[0])


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
