"""The demo's engine. It says the last thing it was told, a word at a time."""

import asyncio
import re
import time
import zlib
from typing import Any

import orjson
from granian.rsgi import HTTPProtocol, ProtocolClosed, Scope

from fastproxy.dialects.events import DONE_EVENT
from fastproxy.dialects.sse import data_event

_MAX_WORDS = 200
_DIMENSIONS = 256


class EchoEngine:
    def __init__(self, seconds_per_word: float, is_local: bool) -> None:
        self._seconds_per_word = seconds_per_word
        self._is_local = is_local
        self._running = 0

    async def __rsgi__(self, scope: Scope, proto: HTTPProtocol) -> None:
        if self._is_local and scope.path == "/metrics":
            page = f"vllm:num_requests_running {self._running}\nvllm:num_requests_waiting 0\n"
            proto.response_str(200, [("content-type", "text/plain")], page)
            return
        self._running += 1
        try:
            if scope.path in ("/v1/chat/completions", "/v1/completions"):
                await self._complete(orjson.loads(await proto()), "chat" in scope.path, proto)
            elif scope.path == "/v1/embeddings":
                _answer(proto, 200, _embeddings(orjson.loads(await proto())))
            else:
                _error(proto, 404, "the demo has chat, completions and embeddings only")
        except (AttributeError, LookupError, TypeError, ValueError):
            _error(proto, 400, "the request needs `messages`, a `prompt` or an `input`")
        except ProtocolClosed:
            return
        finally:
            self._running -= 1

    async def _complete(self, request: dict[str, Any], chat: bool, proto: HTTPProtocol) -> None:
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
            _answer(proto, 200, saying("".join(words), "stop") | {"usage": usage})
            return
        wants_usage = (request.get("stream_options") or {}).get("include_usage")
        stream = proto.response_stream(200, [("content-type", "text/event-stream")])
        for word in words:
            await asyncio.sleep(self._seconds_per_word)
            await stream.send_bytes(data_event(orjson.dumps(saying(word, None))))
        ending = [saying("", "stop")]
        if wants_usage:
            ending.append(frame | {"choices": [], "usage": usage})
        events = b"".join(data_event(orjson.dumps(chunk)) for chunk in ending)
        await stream.send_bytes(events + DONE_EVENT)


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


def _error(proto: HTTPProtocol, status: int, message: str) -> None:
    _answer(proto, status, {"error": {"message": message, "type": "invalid_request_error"}})


def _answer(proto: HTTPProtocol, status: int, body: dict[str, Any]) -> None:
    proto.response_bytes(status, [("content-type", "application/json")], orjson.dumps(body))
