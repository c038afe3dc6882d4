"""What a cloud's library hands out."""

from dataclasses import dataclass, field


@dataclass(frozen=True, repr=False)
class Token:
    expires_at: float
    """In seconds since the epoch. It is infinite if the library does not say."""
    secrets: tuple[str, ...]
    """A bearer token, or AWS's access key, secret key and session token."""
    headers: dict[str, str] = field(default_factory=dict)
    """Those that carry a bearer token."""


class NotFound(Exception):
    """The library has no source of credentials. The text says how to give it one."""
