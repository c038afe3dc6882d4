"""What a simulated engine reads and writes: OpenAI's chat format, and vLLM's pages."""

import re
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated

import msgspec
import orjson
from xxhash import xxh3_64_intdigest

from bench import chat
from bench.fleet.engine import BLOCK_TOKENS, Engine, Job
from bench.fleet.traces import BLOCK_BYTES, BYTES_PER_TOKEN

STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncache-control: no-cache\r\n"
    b"transfer-encoding: chunked\r\n\r\n"
)

_DEFAULT_OUTPUT_TOKENS = 16
_IDENTITY = {"id": "chatcmpl-8f3c1d0e5b7a4c29", "created": 1750000000, "model": chat.MODEL}
_NOTE = re.compile(rb"engine (\d+) from ([\d.]+) to ([\d.]+);")
_Positive = Annotated[int, msgspec.Meta(ge=1)]


@dataclass(frozen=True)
class Note:
    """An answer's text. So no request needs a name, which a gateway might route on."""

    engine: int
    arrived: float
    first_token: float

    def __str__(self) -> str:
        return f"engine {self.engine} from {self.arrived:.6f} to {self.first_token:.6f};"

    @classmethod
    def find(cls, answer: bytes | bytearray) -> "Note | None":
        found = _NOTE.search(answer)
        return cls(int(found[1]), float(found[2]), float(found[3])) if found else None


class _Part(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None

    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content)
        return self.content or ""


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class Call(msgspec.Struct):
    messages: list[_Message]
    max_tokens: _Positive | None = None
    max_completion_tokens: _Positive | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None

    @property
    def output_tokens(self) -> int:
        return self.max_completion_tokens or self.max_tokens or _DEFAULT_OUTPUT_TOKENS

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    def prompt(self) -> tuple[list[int], int]:
        """Its blocks, each hashed with all before it, and its length in tokens."""
        text = memoryview("".join(message.text() for message in self.messages).encode())
        blocks, digest = [], 0
        for start in range(0, len(text), BLOCK_BYTES):
            blocks.append(digest := xxh3_64_intdigest(text[start : start + BLOCK_BYTES], digest))
        return blocks, max(len(text) // BYTES_PER_TOKEN, 1)


read_call = msgspec.json.Decoder(Call).decode


def response(document: object, status: HTTPStatus = HTTPStatus.OK) -> bytes:
    return _whole(status, "application/json", orjson.dumps(document))


def error(status: HTTPStatus, message: str = "") -> bytes:
    details = {"message": message or status.phrase, "type": "invalid_request_error"}
    return response({"error": details}, status)


def completion(job: Job, note: Note) -> bytes:
    message = {"role": "assistant", "content": str(note)}
    choice = {"index": 0, "message": message, "finish_reason": "length"}
    return response(
        {**_IDENTITY, "object": "chat.completion", "choices": [choice], "usage": _usage(job)}
    )


def first_event(note: Note) -> bytes:
    return _chunk(_delta({"role": "assistant", "content": str(note)}, None))


def last_events(job: Job, with_usage: bool) -> bytes:
    usage = _event(choices=[], usage=_usage(job)) if with_usage else b""
    return _chunk(_delta({}, "length") + usage + b"data: [DONE]\n\n") + _chunk(b"")


def metrics(engine: Engine, stalled: int, running_tokens: int | None) -> bytes:
    model = f'engine="0",model_name="{chat.MODEL}"'
    cache = (
        f'block_size="{BLOCK_TOKENS}",enable_prefix_caching="True",engine="0",'
        f'num_gpu_blocks="{engine.cache_tokens // BLOCK_TOKENS}"'
    )
    samples: list[tuple[str, str, str, float]] = [
        ("num_requests_running", "gauge", model, engine.running),
        ("num_requests_waiting", "gauge", model, engine.waiting + stalled),
        ("prompt_tokens_total", "counter", model, engine.prompt_tokens),
        ("cache_config_info", "gauge", cache, 1),
    ]
    if running_tokens is not None:
        usage = min(running_tokens / engine.cache_tokens, 1)
        samples.append(("kv_cache_usage_perc", "gauge", model, usage))
    page = "".join(
        f"# TYPE vllm:{name} {kind}\nvllm:{name}{{{labels}}} {float(value)}\n"
        for name, kind, labels, value in samples
    )
    return _whole(HTTPStatus.OK, "text/plain; version=0.0.4", page.encode())


def _whole(status: HTTPStatus, content_type: str, body: bytes) -> bytes:
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: {content_type}\r\n"
    return b"%bcontent-length: %d\r\n\r\n%b" % (head.encode(), len(body), body)


def _usage(job: Job) -> dict[str, object]:
    return {
        "prompt_tokens": job.prompt_tokens,
        "completion_tokens": job.output_tokens,
        "total_tokens": job.prompt_tokens + job.output_tokens,
        "prompt_tokens_details": {"cached_tokens": job.cached_tokens},
    }


def _delta(delta: dict[str, str], finish_reason: str | None) -> bytes:
    return _event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])


def _event(**fields: object) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(_IDENTITY | {"object": "chat.completion.chunk"} | fields)


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


_MODEL = {"id": chat.MODEL, "object": "model", "owned_by": "vllm", "max_model_len": 2**20}
PAGES = {
    b"/health": response({}),
    b"/v1/models": response({"object": "list", "data": [_MODEL]}),
}
