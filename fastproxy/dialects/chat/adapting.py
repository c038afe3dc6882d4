"""A chat request that passes through, toward a provider that refuses other providers' turns."""

import re
from typing import Any

import msgspec

from fastproxy.config.vendors.vendor import Habits
from fastproxy.dialects.reasoning import FIELDS, with_reasoning
from fastproxy.dialects.request.fields import Target
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.stepwise import encode_json
from fastproxy.dialects.tools import ToolMapping

_LONG_ID = rb'"tool_call_id"\s{0,9}:\s{0,9}"[^"]{%d}'
_FOREIGN_FIELDS = (*FIELDS, "reasoning_details", "thinking_blocks")


def may_need_adapting(target: Target) -> bool:
    habits = target.habits
    return (
        habits.refuses_unknown_fields
        or habits.refuses_long_ids
        or habits.has_nine_character_ids
        or habits.needs_thought_signatures
    )


def adapted(body: JsonBody, target: Target) -> JsonBody:
    """Turns that need no change stay byte for byte. Tools keep their names, as the answer does."""
    is_suspect = _may_hold_foreign_turns(bytes(body.fields.get("messages", b"")), target.habits)
    messages = body.get("messages") if is_suspect else None
    if type(messages) is not list:
        return body
    mapping = ToolMapping(target.habits, to_messages=False)
    fitted = [mapping.with_ids(_with_own_reasoning(each, target)) for each in messages]
    if fitted == messages:
        return body
    sent = msgspec.json.decode(body.fields["messages"], type=list[msgspec.Raw])
    kept = [
        raw if new == old else new for raw, old, new in zip(sent, messages, fitted, strict=True)
    ]
    return JsonBody(encode_json(body.fields | {"messages": kept}), is_rewritten=True)


def _may_hold_foreign_turns(sent: bytes, habits: Habits) -> bool:
    """A search costs far less than decoding. A quotation mark inside a text is escaped."""
    if habits.refuses_unknown_fields and (b'"reasoning' in sent or b'"thinking_blocks"' in sent):
        return True
    if habits.has_nine_character_ids or habits.needs_thought_signatures:
        return b'"tool_calls"' in sent
    return re.search(_LONG_ID % (habits.longest_tool_id + 1), sent) is not None


def _with_own_reasoning(message: Any, target: Target) -> Any:
    if type(message) is not dict or not target.habits.refuses_unknown_fields:
        return message
    texts = (message.get(name) for name in FIELDS)
    reasoning = next((text for text in texts if text and type(text) is str), "")
    own = {name: value for name, value in message.items() if name not in _FOREIGN_FIELDS}
    return with_reasoning(own, reasoning, target)
