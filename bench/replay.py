"""Sending scripted conversations through a gateway, a few requests at a time."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

import orjson

from bench.client import ChatClient
from bench.contenders import KEY
from bench.conversations import Turn
from bench.processes import Server

_ANSWER_SECONDS = 180


async def replay(gateway: Server, script: Sequence[Turn], clients: int) -> int:
    """Return how many tokens the prompts had, as the engines counted them."""
    client = ChatClient(gateway.url, KEY)
    remaining = iter(script)
    speaking: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def take_turns() -> int:
        tokens = 0
        for turn in remaining:
            async with speaking[turn.conversation]:  # nobody replies before the answer has come
                tokens += await _ask(client, gateway, turn.body)
        return tokens

    try:
        return sum(await asyncio.gather(*(take_turns() for _ in range(clients))))
    finally:
        client.close()


async def _ask(client: ChatClient, gateway: Server, body: bytes) -> int:
    answer = bytearray()
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            status = await client.post(body, answer.extend)
    except OSError as error:
        raise gateway.error(f"gave no answer: {error!r}") from None
    try:
        return int(orjson.loads(answer)["usage"]["prompt_tokens"])
    except (ValueError, LookupError, TypeError):
        raise gateway.error(f"answered {status} without usage: {bytes(answer[:200])!r}") from None
