"""What is remembered from one turn to the next: on the board, and in a cluster in Redis as well."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from fastproxy.services.live import LiveView
from fastproxy.state.responses import KEPT_SECONDS, Home, Homes, decode_home, encode_home

if TYPE_CHECKING:
    from fastproxy.state.cluster.recall import Recall


class Memory:
    def __init__(self, homes: Homes, recall: "Recall | None") -> None:
        self._homes = homes
        self._recall = recall
        self.is_shared = recall is not None

    async def fetch(self, keys: Collection[int], view: LiveView) -> bool:
        """Puts the cluster's choices for these on the board. True if that changed any."""
        if self._recall is None or not keys:
            return False
        found = await self._recall.get([f"choice:{key}" for key in keys])
        choices = {key: int(value) for key, value in zip(keys, found, strict=True) if value}
        news = {key: choice for key, choice in choices.items() if view.choice(key) != choice}
        view.remember(news)
        return bool(news)

    async def keep(self, choices: Mapping[int, int], view: LiveView) -> None:
        view.remember(choices)
        if self._recall is not None and choices:
            values = {f"choice:{key}": b"%d" % choice for key, choice in choices.items()}
            await self._recall.put(values, view.session_seconds)

    async def find_home(self, name: str) -> Home | None:
        home = await self._homes.find(name)
        if home is None and self._recall is not None:
            [found] = await self._recall.get([f"home:{name}"])
            return decode_home(found) if found else None
        return home

    async def add_home(self, name: str, home: Home) -> None:
        if self._recall is not None:
            await self._recall.put({f"home:{name}": encode_home(home)}, KEPT_SECONDS)
        await self._homes.add(name, home)

    async def remove_home(self, name: str) -> None:
        if self._recall is not None:
            await self._recall.delete(f"home:{name}")
        await self._homes.remove(name)
