"""The worst bodies that the default limits allow, and the gateways that they are sent to."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastproxy.dialects.answer.outline import MAX_DECODED_BYTES
from fastproxy.dialects.answer.sse import MAX_EVENT_BYTES
from fastproxy.dialects.values import MAX_ITEMS, MAX_VALUES
from fastproxy.offload import LARGE_BYTES

_SPARE = 1000
REQUEST_BYTES, ANSWER_BYTES = 2**26 - _SPARE, 2**27 - _SPARE
_VALUES, _ITEMS = MAX_VALUES - _SPARE, MAX_ITEMS - _SPARE
CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"

_USAGE = b'"usage":{"prompt_tokens":9,"completion_tokens":4}'
_COMPLETION = b'{"choices":[{"message":{"content":"%b"},"finish_reason":"stop"}],' + _USAGE + b"}"
_MESSAGE = b'{"content":[%b],"stop_reason":"end_turn","usage":{"input_tokens":9,"output_tokens":4}}'
_TEXT = b'{"type":"text","text":"%b"}'
_CHUNK = b'data: {"choices":[{"delta":{"content":"%b"}}]}\n\n'
_LAST_CHUNKS = b'data: {"choices":[{"delta":{},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
_HI = b'{"role":"user","content":"Hi"}'
SHORT_ANSWERS = {CHAT: _COMPLETION % b"Hi", MESSAGES: _MESSAGE % (_TEXT % b"Hi")}

Make = Callable[[], bytes]


def configs(upstream: str) -> dict[str, dict[str, Any]]:
    """By name. A model is named for the dialect that its provider speaks."""
    provider = {"base_url": f"{upstream}/v1", "local": True}
    providers = {name: provider | {"dialects": [name]} for name in ("chat", "messages")}
    models = {name: {"backends": [name]} for name in providers}
    caller = {"roles": ["user"], "key_env": "BENCH_KEY"}
    plain = {
        "providers": providers,
        "models": models,
        "roles": {"user": {"models": ["*"]}},
        "principals": {"bench": caller},
        "retry": {"max_retries": 0},
    }
    prices = {"input_per_mtok": 0.01, "output_per_mtok": 0.01}
    priced = plain | {
        "models": {name: model | prices for name, model in models.items()},
        "principals": {"bench": caller | {"budget": {"monthly_max_usd": 100_000}}},
    }
    replicas = {"backends": ["chat", "twin"], "policy": "cache-affinity"} | prices
    placed = priced | {
        "providers": providers | {"twin": provider | {"base_url": f"{upstream}/twin/v1"}},
        "models": {"chat": replicas, "messages": models["messages"] | prices},
    }
    detectors = ["secrets", "credit_cards", "emails"]
    privacy = {"privacy": {"detectors": detectors, "block_cloud_patterns": ["vertraulich größer"]}}
    cache = {"cache": {"enabled": True, "max_conversation_messages": MAX_VALUES}}
    by_task = {"rules": [{"class": "summarize", "targets": ["chat"]}], "fallback": ["chat"]}
    return {
        "plain": plain,
        "priced": priced,
        "placed": placed,
        "privacy": plain | privacy,
        "cache": plain | cache,
        "all": placed | privacy | cache | {"frontend_models": {"by-task": by_task}},
    }


@dataclass(frozen=True)
class Case:
    gateway: str
    name: str
    request: Make
    path: str = CHAT
    status: int = 200
    headers: tuple[tuple[str, str], ...] = ()
    answer: Make | None = None
    """What the upstream sends, if not a short answer."""
    upstream_status: int = 200


def _filled(unit: bytes, size: int = REQUEST_BYTES) -> bytes:
    return unit * (size // len(unit))


def _listed(item: bytes, count: int) -> bytes:
    return (item + b",") * (count - 1) + item


def _turns(turns: bytes, model: bytes = b"chat", more: bytes = b"") -> bytes:
    return b'{"model":"%b","max_tokens":9,"messages":[%b]%b}' % (model, turns, more)


def _saying(text: bytes, model: bytes = b"chat") -> bytes:
    return _turns(b'{"role":"user","content":"%b"}' % text, model)


def _items(items: bytes, model: bytes = b"chat", more: bytes = b"") -> bytes:
    return b'{"model":"%b","input":[%b]%b}' % (model, items, more)


def _image(url: bytes) -> bytes:
    part = b'{"type":"image_url","image_url":{"url":"%b"}}' % url
    return _turns(b'{"role":"user","content":[%b]}' % part, b"messages")


def _call(arguments: bytes, model: bytes) -> bytes:
    call = b'{"id":"a","function":{"name":"f","arguments":"%b"}}' % arguments
    return _turns(b'%b,{"role":"assistant","tool_calls":[%b]}' % (_HI, call), model)


def _form(data: bytes) -> bytes:
    head = b'--b\r\nContent-Disposition: form-data; name="%b"%b\r\n\r\n'
    model, file = head % (b"model", b""), head % (b"file", b'; filename="a.wav"')
    return b"%bchat\r\n%b%b\r\n--b--\r\n" % (model, file, data)


def _hi(model: bytes = b"chat", more: bytes = b"") -> Make:
    return lambda: _turns(_HI, model, more)


def _ascii(model: bytes = b"chat") -> Make:
    return lambda: _saying(_filled(b"word "), model)


def _escapes(model: bytes = b"chat") -> Make:
    return lambda: _saying(_filled(b"\\n") + b"a", model)


def _wide(model: bytes = b"chat") -> Make:
    """One emoji makes Python keep four bytes for each character."""
    return lambda: _saying(_filled(b"word ") + "😀".encode(), model)


def _messages(model: bytes = b"chat") -> Make:
    return lambda: _turns(_listed(_HI, _VALUES // 5), model)


def _empty_messages(count: int) -> Make:
    return lambda: _turns(_listed(b"{}", count))


def _token_ids() -> bytes:
    return _items(_listed(b"[%b]" % _listed(b"31415", 2000), _ITEMS // 2002))


def _tools() -> bytes:
    tool = b'{"type":"function","name":"f"}'
    return _items(_HI, b"messages", b',"tools":[%b]' % _listed(tool, _VALUES // 5))


def _assistant_items() -> bytes:
    return _items(_listed(b'{"role":"assistant","content":"%b"}' % (b"a" * 600), _VALUES // 5))


def _signed_turns() -> bytes:
    turn = b'{"role":"assistant","content":[{"type":"thinking","signature":"%d"}]},'
    return _turns(b"".join(turn % number for number in range(_VALUES // 10)) + _HI, b"messages")


def _bomb() -> bytes:
    return gzip.compress(_empty_messages(21_000_000)(), 1)


def _inner_bomb(model: bytes) -> Make:
    return lambda: _call(b'{\\"a\\":[%b]}' % _listed(b"{}", 21_000_000), model)


def _vectors() -> bytes:
    return b'{"data":[%b0],%b}' % (_filled(b"0.012345678,", ANSWER_BYTES), _USAGE)


def _text_parts() -> bytes:
    return _MESSAGE % _listed(_TEXT % b"a", _VALUES // 5)


_GZIP = (("content-encoding", "gzip"),)
_FORM = (("content-type", "multipart/form-data; boundary=b"),)
_STREAM = b',"stream":true'
_SMALL = LARGE_BYTES - _SPARE
_EMBEDDINGS, _UPLOAD = "/v1/embeddings", "/v1/audio/transcriptions"

_REQUESTS = [
    Case("plain", "one string", _ascii()),
    Case("plain", "escapes", _escapes()),
    Case("plain", "multipart", lambda: _form(_filled(b"\r\n-x")), _UPLOAD, headers=_FORM),
    Case("plain", "invalid at its end", lambda: _ascii()()[:-1], status=400),
    Case("plain", "to Messages: escapes", _escapes(b"messages")),
    Case("plain", "to Messages: ASCII and an emoji", _wide(b"messages")),
    Case(
        "plain", "to Messages: data: URL", lambda: _image(b"data:image/png;base64," + _filled(b"A"))
    ),
    Case("plain", "to Messages: data: with no comma", lambda: _image(b"data:" + _filled(b"A"))),
    Case("plain", "to Messages: most messages", _messages(b"messages")),
    Case("plain", "to Messages: 21 million {} as arguments", _inner_bomb(b"messages")),
    Case("plain", "from Messages: one string", _ascii(), MESSAGES),
    Case("plain", "from Messages: most messages", _messages(), MESSAGES),
    Case("plain", "Messages: most signatures", _signed_turns, MESSAGES),
    Case("plain", "bridge: most assistant items", _assistant_items, RESPONSES),
    Case("plain", "bridge: most tools", _tools, RESPONSES),
    Case("priced", "21 million {}, gzipped", _bomb, status=413, headers=_GZIP),
    Case("priced", "most values", _empty_messages(_VALUES)),
    Case("priced", "most token ids", _token_ids, _EMBEDDINGS),
    Case("priced", "non-ASCII", lambda: _saying(_filled("é".encode()))),
    Case("priced", "\\u escapes", lambda: _saying(_filled(b"\\u754c"))),
    Case("priced", "huge integers", lambda: _turns(_listed(b"9" * 4000, 16_000))),
    Case("placed", "ASCII and an emoji", _wide()),
    Case("placed", "most images", lambda: _turns(_listed(b'{"type":"image"}', _VALUES // 3))),
    Case("privacy", "one string", _ascii()),
    Case("privacy", "non-ASCII", lambda: _saying(_filled("é".encode()))),
    Case("privacy", "8 MiB of near misses", lambda: _saying(_filled(b"sk-@\\\\u", 2**23))),
    Case("privacy", "21 million {} as arguments", _inner_bomb(b"chat")),
    Case("cache", "escapes", _escapes()),
    Case("cache", "most messages", _messages()),
    Case("all", "ASCII and an emoji", _wide(b"by-task")),
    Case("all", "most values", _empty_messages(_VALUES)),
    Case("all", "128 KiB of {}", _empty_messages(_SMALL // 3)),
    Case("all", "128 KiB of near keywords", lambda: _saying(_filled(b"xbug", _SMALL), b"by-task")),
    Case("all", "128 KiB of accents", lambda: _saying(_filled("\u0301\u0316".encode(), _SMALL))),
]
_ANSWERS = [
    Case(
        "priced",
        "answer: one string",
        _hi(),
        answer=lambda: _COMPLETION % _filled(b"a", ANSWER_BYTES),
    ),
    Case("priced", "answer: vectors", lambda: _items(b"1"), _EMBEDDINGS, answer=_vectors),
    Case(
        "priced",
        "answer: 44 million {}, no usage",
        _hi(),
        answer=lambda: b'{"choices":[%b{}]}' % _filled(b"{},", ANSWER_BYTES),
    ),
    Case(
        "priced",
        "answer in Messages: escapes",
        _hi(b"messages"),
        MESSAGES,
        answer=lambda: _MESSAGE % (_TEXT % _filled(b"\\n", ANSWER_BYTES)),
    ),
    Case(
        "priced",
        "translated answer: escapes",
        _hi(),
        MESSAGES,
        answer=lambda: _COMPLETION % _filled(b"\\n", MAX_DECODED_BYTES - _SPARE),
    ),
    Case(
        "priced",
        "translated answer: most parts",
        lambda: _items(_HI, b"messages"),
        RESPONSES,
        answer=_text_parts,
    ),
    Case(
        "priced",
        "translated error: 44 million {}",
        _hi(),
        MESSAGES,
        status=400,
        answer=lambda: b'{"error":[%b{}]}' % _filled(b"{},", ANSWER_BYTES),
        upstream_status=400,
    ),
    Case(
        "priced",
        "stream: the longest event",
        _hi(more=_STREAM),
        answer=lambda: _CHUNK % _filled(b"a", MAX_EVENT_BYTES - _SPARE) + _LAST_CHUNKS,
    ),
    Case(
        "priced",
        "translated stream: 300,000 events at once",
        lambda: _items(_HI, more=_STREAM),
        RESPONSES,
        answer=lambda: _CHUNK % b"a" * 300_000 + _LAST_CHUNKS,
    ),
]
CASES = _REQUESTS + _ANSWERS
