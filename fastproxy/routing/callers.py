"""Who is asking, and what their roles grant."""

from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Grants:
    """What a set of roles allows. Principals with the same roles share one."""

    models: frozenset[str]
    frontend_models: frozenset[str]
    direct: bool
    priority: int


@dataclass(frozen=True, eq=False)
class Caller:
    name: str | None
    """None when the gateway is anonymous."""
    roles: frozenset[str]
    grants: Grants
    audience: Hashable
    """Equal for callers that no rule can tell apart."""
    key_id: str | None = None
    """Of the minted key that it came with."""
    expires: float = 0.0
    """When its key or token does; 0 for never."""
    end_user: str | None = None
    """The user of the signed token that it came with."""
