"""The time that `on_request` adds to a request of 1 KB, within one process.

A request without hooks skips this phase, so all of its time is added.
"""

import asyncio
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import orjson
import typer

from bench import command, profiles
from bench.stats import Spread, spread
from fastproxy.dialects.endpoints import CHAT
from fastproxy.gateway.admission.reading import read_request
from fastproxy.gateway.call import Call
from fastproxy.gateway.conversation.store import SessionStore
from fastproxy.gateway.hooking.request import on_request
from fastproxy.gateway.runtime import Runtime
from fastproxy.gateway.server.downstream import Downstream
from fastproxy.hooks.registry import SERVED
from fastproxy.services.conversations import Conversations
from fastproxy.services.snapshot.endpoints import EndpointReader
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir
from fastproxy.state.responses import ResponseLocations
from fastproxy.state.store import Snapshot

HOOKS = {
    "Empty": "does nothing",
    "Reading": "reads the prompt's texts",
    "Rewriting": "rewrites them, so that the request is read again",
}
_BATCH = 100  # short, so that an interruption spoils few batches
_BODY = orjson.dumps({"model": "chat", "messages": [{"role": "user", "content": "word " * 190}]})


async def microseconds(hook: str, batches: int, folder: Path) -> Spread:
    data_dir, board = DataDir(folder), Board.create(folder / f"board-{hook}", workers=1)
    snapshot = Snapshot(1, 0, "bench", "file", {"anonymous": True, "hooks": [{"use": hook}]})
    runtime = Runtime(0, snapshot, board, set(), EndpointReader(board.listings), {}, None)
    conversations = Conversations(data_dir, board, None)
    sessions = SessionStore(ResponseLocations(data_dir.responses), conversations, None)
    assert runtime.hooks is not None
    means = []
    for _ in range(batches):
        calls = [await _read_call(runtime) for _ in range(_BATCH)]
        start = time.perf_counter_ns()
        for call in calls:
            await on_request(call, runtime.hooks, sessions)
            call.hooked = None  # Freeing it is part of the cost.
        means.append((time.perf_counter_ns() - start) / _BATCH / 1000)
    return spread(means)


async def _read_call(runtime: Runtime) -> Call:
    scope = SimpleNamespace(method="POST", path="/v1/chat/completions", headers={})
    call = Call(
        Downstream(SimpleNamespace(scope=scope, proto=None), None), CHAT, runtime, "req_bench"
    )
    assert runtime.table.anonymous is not None
    call.caller, call.payer, call.is_ordinary = runtime.table.anonymous, runtime.payers[None], True
    await read_request(call, _BODY)
    return call


def main(
    batches: Annotated[int, typer.Option(min=1, help=f"Of {_BATCH} requests each.")] = 200,
) -> None:
    """Time the on_request phase with one hook."""
    SERVED.load([profiles.HOOKS_FILE])
    with tempfile.TemporaryDirectory() as folder:
        for hook, does in HOOKS.items():
            took = asyncio.run(microseconds(hook, batches, Path(folder)))
            figure = f"{took.median:6.1f} µs ({took.low:.1f}-{took.high:.1f})"
            command.results.print(f"{figure}  A hook that {does}")


if __name__ == "__main__":
    command.run(main)
