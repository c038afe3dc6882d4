"""The demo's engine. It says the last thing it was told, a word at a time."""

import asyncio
import re
import time
import zlib
from typing import Any

import orjson

from fastproxy.dialects.answer.events import DONE_EVENT
from fastproxy.dialects.answer.sse import data_event
from fastproxy.errors import Refusal
from fastproxy.gateway.server.downstream import Downstream
from fastproxy.gateway.server.intake import Handler

_MAX_WORDS = 200
_DIMENSIONS = 256
_MAX_REQUEST_BYTES = 2**30


class EchoEngine(Handler):
    def __init__(self, seconds_per_word: float, is_local: bool) -> None:
        self._seconds_per_word = seconds_per_word
        self._is_local = is_local
        self._running = 0

    async def handle(self, downstream: Downstream) -> None:
        if self._is_local and downstream.path == "/metrics":
            page = f"vllm:num_requests_running {self._running}\nvllm:num_requests_waiting 0\n"
            downstream.respond(200, [("content-type", "text/plain")], page.encode())
            return
        self._running += 1
        try:
            if downstream.path in ("/v1/chat/completions", "/v1/completions"):
                await self._complete(
                    await _request(downstream), "chat" in downstream.path, downstream
                )
            elif downstream.path == "/v1/embeddings":
                _answer(downstream, 200, _embeddings(await _request(downstream)))
            else:
                _error(downstream, 404, "the demo has chat, completions and embeddings only")
        except (AttributeError, LookupError, TypeError, ValueError):
            _error(downstream, 400, "the request needs `messages`, a `prompt` or an `input`")
        except Refusal as refusal:
            _error(downstream, refusal.status, refusal.message)
        finally:
            self._running -= 1

    async def _complete(self, request: dict[str, Any], chat: bool, downstream: Downstream) -> None:
        prompt = _text(request["messages"][-1]["content"] if chat else request["prompt"])
        words = re.findall(r"\s*\S+", f"You said: {prompt}")[:_MAX_WORDS]
        prompt_tokens = len(orjson.dumps(request["messages" if chat else "prompt"])) // 4
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": len(words),
            "total_tokens": prompt_tokens + len(words),
        }
        streams = request.get("stream")
        kind = ("chat.completion" + (".chunk" if streams else "")) if chat else "text_completion"
        frame = {
            "id": "echo",
            "object": kind,
            "created": int(time.time()),
            "model": request["model"],
        }

        def saying(text: str, finish: str | None) -> dict[str, Any]:
            message = {"role": "assistant", "content": text}
            said = {"delta" if streams else "message": message} if chat else {"text": text}
            return frame | {"choices": [{"index": 0, **said, "finish_reason": finish}]}

        if not streams:
            await asyncio.sleep(self._seconds_per_word * len(words))
            _answer(downstream, 200, saying("".join(words), "stop") | {"usage": usage})
            return
        wants_usage = (request.get("stream_options") or {}).get("include_usage")
        send = downstream.begin_stream(200, [("content-type", "text/event-stream")])
        departure = asyncio.create_task(downstream.wait_for_departure())
        for word in words:
            await asyncio.sleep(self._seconds_per_word)
            if departure.done():
                break
            send(data_event(orjson.dumps(saying(word, None))))
        ending = [saying("", "stop")]
        if wants_usage:
            ending.append(frame | {"choices": [], "usage": usage})
        events = b"".join(data_event(orjson.dumps(chunk)) for chunk in ending)
        send(events + DONE_EVENT)
        downstream.end_stream()
        departure.cancel()


async def _request(downstream: Downstream) -> Any:
    return orjson.loads(await downstream.read(_MAX_REQUEST_BYTES))


def _text(content: Any) -> str:
    if isinstance(content, list):
        return " ".join(
            part.get("text", "") if isinstance(part, dict) else str(part) for part in content
        )
    return str(content)


def _bag_of_words(text: str) -> list[float]:
    counts = [0.0] * _DIMENSIONS
    for word in re.findall(r"\w+", text.lower()):
        counts[zlib.crc32(word.encode()) % _DIMENSIONS] += 1
    return counts


def _embeddings(request: dict[str, Any]) -> dict[str, Any]:
    texts = request["input"] if isinstance(request["input"], list) else [request["input"]]
    vectors = [_bag_of_words(str(text)) for text in texts]
    tokens = len(orjson.dumps(texts)) // 4
    return {
        "object": "list",
        "model": request["model"],
        "data": [
            {"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)
        ],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


def _error(downstream: Downstream, status: int, message: str) -> None:
    _answer(downstream, status, {"error": {"message": message, "type": "invalid_request_error"}})


def _answer(downstream: Downstream, status: int, body: dict[str, Any]) -> None:
    downstream.respond(status, [("content-type", "application/json")], orjson.dumps(body))
