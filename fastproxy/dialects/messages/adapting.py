"""What a model's settings add to a Messages request: cache markers, and room to think."""

from typing import Any

import msgspec
from msgspec import Raw

from fastproxy.dialects.request.fields import Json, text_part
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.stepwise import encode_json

_MARKER = {"cache_control": {"type": "ephemeral"}}
_MARKED_TURNS = 2
"""The last user turn writes the cache. The one before finds what the last request wrote."""
_split = msgspec.json.Decoder(list[Raw]).decode


def thinking_budget_in(params: Json) -> int:
    thinking = params.get("thinking")
    budget = thinking.get("budget_tokens") if type(thinking) is dict else None
    return budget if type(budget) is int else 0


def adapted(body: JsonBody, adds_markers: bool, thinking_budget: int) -> JsonBody:
    changes = _markers(body) if adds_markers else {}
    cap = body.get("max_tokens")
    if type(cap) is int and 0 < cap <= thinking_budget:  # Thinking counts against the cap.
        changes["max_tokens"] = cap + thinking_budget
    return JsonBody(encode_json(body.fields | changes), is_rewritten=True) if changes else body


def _markers(body: JsonBody) -> Json:
    """None if the client has placed any. A quotation mark inside a text is escaped."""
    sent = (body.fields.get(name, b"") for name in ("system", "tools", "messages"))
    if "cache_control" in body.fields or any(b'"cache_control"' in bytes(raw) for raw in sent):
        return {}
    changes: Json = {}
    for name in ("system", "tools"):  # Tools come first in a prompt, so one marker covers both.
        if blocks := _marked(body.get(name)):
            changes[name] = blocks
            break
    if type(turns := body.get("messages")) is list:
        kept: list[Any] = changes.setdefault("messages", _split(body.fields["messages"]))
        users = [at for at, t in enumerate(turns) if type(t) is dict and t.get("role") == "user"]
        for at in users[-_MARKED_TURNS:]:
            if blocks := _marked(turns[at].get("content")):
                kept[at] = turns[at] | {"content": blocks}
    return changes


def _marked(content: Any) -> list[Any]:
    blocks = [text_part(content)] if content and type(content) is str else content
    if type(blocks) is not list or not blocks or type(last := blocks[-1]) is not dict:
        return []
    is_refused = last.get("text") == "" or last.get("defer_loading")
    return [] if is_refused else [*blocks[:-1], last | _MARKER]
