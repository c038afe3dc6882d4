"""What is remembered from one turn to the next: on the board, and in a cluster in Redis as well."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from fastproxy.services.conversations import Conversations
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
    """Sessions' choices, signatures' origins, and stored responses or their locations."""

    def __init__(
        self,
        locations: ResponseLocations,
        conversations: Conversations,
        cluster: "RedisSessionStore | None",
    ) -> None:
        self.conversations = conversations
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
        return (await self.find_locations([name])).get(name)

    async def find_locations(self, names: Sequence[str]) -> dict[str, ResponseLocation]:
        found = await self._locations.find_all(names)
        if self._cluster is not None and (missing := [n for n in names if n not in found]):
            values = await self._cluster.get([f"home:{name}" for name in missing])
            found |= {n: decode_location(v) for n, v in zip(missing, values, strict=True) if v}
        return found

    async def add_locations(self, locations: Mapping[str, ResponseLocation]) -> None:
        if self._cluster is not None:
            values = {f"home:{name}": encode_location(each) for name, each in locations.items()}
            await self._cluster.put(values, KEPT_SECONDS)
        await self._locations.add_all(locations)

    async def remove_location(self, name: str) -> None:
        if self._cluster is not None:
            await self._cluster.delete(f"home:{name}")
        await self._locations.remove(name)
