"""An upstream with one provider for each kind of answer, named by the path's first part."""

import asyncio
import contextlib

import orjson

ANSWER_SECONDS = 0.5
"""What the `slow` provider takes."""
_STREAM_BYTES = 100 * 2**20
_PIECE_BYTES = 2**18

_MESSAGE = {"role": "assistant", "content": "Hello."}
_ANSWER = orjson.dumps(
    {
        "choices": [{"index": 0, "message": _MESSAGE, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1},
    }
)
_EVENTS = b'data: {"choices":[{"index":0,"delta":{"content":"%b"}}]}\n\n' % (b"a" * 1000) * 16
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\n\r\n"


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    endings = OSError, asyncio.IncompleteReadError, asyncio.CancelledError
    with contextlib.closing(writer), contextlib.suppress(*endings):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            left = int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0)
            while left:
                left -= len(await reader.readexactly(min(left, _PIECE_BYTES)))
            if head.startswith(b"post /long/"):
                writer.write(_HEAD % (b"text/event-stream", _STREAM_BYTES))
                for _ in range(_STREAM_BYTES // len(_EVENTS)):
                    writer.write(_EVENTS)
                    await writer.drain()
                    await asyncio.sleep(0)
                return
            if head.startswith(b"post /slow/"):
                await asyncio.sleep(ANSWER_SECONDS)
            writer.write(_HEAD % (b"application/json", len(_ANSWER)) + _ANSWER)
