"""The compiled form of a configuration: what `decide` works on."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, eq=False)
class Backend:
    index: int
    """Its place in `Table.backends`, by which a worker finds its own data about it."""
    model: str
    provider: str
    upstream_model: str


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    name: str
    backends: tuple[Backend, ...]
    """Those whose provider is enabled and has its secrets."""
    context: int | None


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """A name that a client may ask for."""

    name: str
    models: tuple[Model, ...]
    is_frontend: bool = False
    is_alias: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Grants:
    """What a set of roles allows. Principals with the same roles share one."""

    models: frozenset[str]
    frontend_models: frozenset[str]
    direct: bool


@dataclass(frozen=True, slots=True, eq=False)
class Caller:
    name: str | None
    """None when the gateway is anonymous."""
    grants: Grants


@dataclass(frozen=True, slots=True, eq=False)
class Table:
    entries: dict[str, Entry]
    default: Entry | None
    backends: tuple[Backend, ...]
    callers: dict[str, Caller]
    anonymous: Caller | None
