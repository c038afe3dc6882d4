"""What is remembered from one turn to the next: on the board, and in a cluster in Redis as well."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from fastproxy.services.snapshot.live import LiveView
from fastproxy.state.responses import (
    KEPT_SECONDS,
    ResponseLocation,
    ResponseLocations,
    decode_location,
    encode_location,
)

if TYPE_CHECKING:
    from fastproxy.state.cluster.sessions import RedisSessionStore


class SessionStore:
    """Sessions' choices, signatures' origins and stored responses' locations."""

    def __init__(self, locations: ResponseLocations, cluster: "RedisSessionStore | None") -> None:
        self._locations = locations
        self._cluster = cluster
        self.is_shared = cluster is not None

    async def fetch(self, keys: Collection[int], view: LiveView) -> bool:
        """Copies the cluster's choices for `keys` to the board. True if any changed."""
        if self._cluster is None or not keys:
            return False
        found = await self._cluster.get([f"choice:{key}" for key in keys])
        choices = {key: int(value) for key, value in zip(keys, found, strict=True) if value}
        changed = {key: choice for key, choice in choices.items() if view.choice(key) != choice}
        view.remember(changed)
        return bool(changed)

    async def keep(self, choices: Mapping[int, int], view: LiveView) -> None:
        view.remember(choices)
        if self._cluster is not None and choices:
            values = {f"choice:{key}": b"%d" % choice for key, choice in choices.items()}
            await self._cluster.put(values, view.session_seconds)

    async def find_location(self, name: str) -> ResponseLocation | None:
        location = await self._locations.find(name)
        if location is None and self._cluster is not None:
            [found] = await self._cluster.get([f"home:{name}"])
            return decode_location(found) if found else None
        return location

    async def add_location(self, name: str, location: ResponseLocation) -> None:
        if self._cluster is not None:
            await self._cluster.put({f"home:{name}": encode_location(location)}, KEPT_SECONDS)
        await self._locations.add(name, location)

    async def remove_location(self, name: str) -> None:
        if self._cluster is not None:
            await self._cluster.delete(f"home:{name}")
        await self._locations.remove(name)
