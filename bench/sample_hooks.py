"""The hooks that the benchmarks load."""

from fastproxy.hooks import Hook, Request


class Empty(Hook):
    async def on_request(self, request: Request) -> None:
        pass


class Reading(Hook):
    async def on_request(self, request: Request) -> None:
        request.texts()


class Rewriting(Hook):
    async def on_request(self, request: Request) -> None:
        for text in request.texts():
            text.value = text.value.swapcase()
