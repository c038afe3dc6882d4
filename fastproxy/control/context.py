"""What the admin routes work on."""

import asyncio
from typing import Annotated

from fastapi import Depends, Request

from fastproxy.errors import Refusal
from fastproxy.services.following import Compiled, PlainFollower
from fastproxy.services.publishing import wait_for_workers
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir
from fastproxy.state.store import Store


class Control(PlainFollower):
    def __init__(self, data_dir: DataDir) -> None:
        super().__init__(Board.attach(data_dir.board), Store(data_dir.store))
        self.data_dir = data_dir

    @property
    def compiled(self) -> Compiled:
        if self.current is None:
            raise Refusal(503, "not_ready", "no configuration has been published yet")
        return self.current

    async def settle(self) -> None:
        """After a write: returns once this process and every worker have it."""
        await self.catch_up()
        await asyncio.to_thread(wait_for_workers, self.data_dir, self.store)


async def _up_to_date(request: Request) -> Control:
    control: Control = request.app.state.control
    await control.catch_up()
    return control


CurrentControl = Annotated[Control, Depends(_up_to_date)]
