"""Tool names and call ids as each provider accepts them, and the way back.

Each result depends only on the name or id and on earlier turns. So no state is kept, and a
conversation's prefix stays the same from turn to turn.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xxhash import xxh3_128_hexdigest, xxh32_hexdigest

from fastproxy.config.vendors.vendor import Habits
from fastproxy.dialects.request.fields import Json

Restore = Callable[[str, str], tuple[str, str]]
"""Gives a call's id and name for the client, from the upstream's."""

UNREADABLE_ARGUMENTS = "invalid_arguments"
"""The one argument of an earlier call whose own were cut off, or were no JSON object."""
SIGNED = "__signed__"
"""In an id, it comes before Gemini's thought signature. Every client returns the id."""
_NO_SIGNATURE = "skip_thought_signature_validator"
_LONGEST_SIGNATURE = 2**22
_LONGEST_PACKED_ID = 1024

_UNSAFE = re.compile(r"[^\w-]", re.ASCII)
_is_safe = re.compile(r"[\w-]+", re.ASCII).fullmatch
_is_nine_characters = re.compile(r"[a-zA-Z0-9]{9}").fullmatch
_as_packed = re.compile(r"fp[0-9]{1,9}_([\w-]*)", re.ASCII).fullmatch


def signed_id(call_id: str, signature: str) -> str:
    return call_id + SIGNED + _base64(signature)


class ToolMapping:
    """One request's. `to_messages` says that it goes to a server of Anthropic's dialect."""

    def __init__(self, habits: Habits, to_messages: bool) -> None:
        self._habits = habits
        self._to_messages = to_messages
        self._client_names: dict[str, str] = {}
        self._uses: Counter[str] = Counter()
        """How often the conversation has had each id, as its maker wrote it."""
        self._latest_ids: dict[str, str] = {}

    def for_upstream(self, chat: Json) -> Json:
        """A copy of a chat request. Whatever is malformed stays, for the next reader to refuse."""
        mapped = dict(chat)
        if type(tools := chat.get("tools")) is list:
            mapped["tools"] = list(map(self._renamed, tools))
        if "tool_choice" in chat:
            mapped["tool_choice"] = self._renamed(chat["tool_choice"])
        if type(messages := chat.get("messages")) is list:
            mapped["messages"] = [self.with_ids(self._with_names(each)) for each in messages]
        return mapped

    def with_ids(self, message: Any) -> Any:
        """Call it for each message in turn. It returns the same object if it has no ids."""
        if type(message) is not dict:
            return message
        if type(answered := message.get("tool_call_id")) is str:
            return message | {"tool_call_id": self._latest_ids.get(answered) or self._id(answered)}
        if type(calls := message.get("tool_calls")) is list:
            return message | {"tool_calls": [self._call(c, at == 0) for at, c in enumerate(calls)]}
        return message

    def way_back(self, needs_safe_ids: bool) -> Restore:
        """For one answer. Its ids must suit whichever provider a later turn passes through to."""
        uses = self._uses.copy()

        def restore(call_id: str, name: str) -> tuple[str, str]:
            own, mark, signature = call_id.partition(SIGNED)
            earlier = uses[own]
            while earlier and _packed(own, earlier) in self._latest_ids:  # After trimming.
                earlier += 1
            uses[own] = earlier + 1
            if earlier or _as_packed(own) or (needs_safe_ids and not _is_safe(own)):
                own = _packed(own, earlier)
            return own + mark + signature, self._client_names.get(name, name)

        return restore

    def _with_names(self, message: Any) -> Any:
        if type(message) is dict and type(calls := message.get("tool_calls")) is list:
            return message | {"tool_calls": list(map(self._renamed, calls))}
        return message

    def _renamed(self, holder: Any) -> Any:
        function = holder.get("function") if type(holder) is dict else None
        if type(function) is not dict or type(name := function.get("name")) is not str:
            return holder
        longest = self._habits.longest_tool_name
        if len(name) <= longest and _is_safe(name):
            return holder
        digest = xxh32_hexdigest(name.encode())
        # Both ends are kept: MCP's names begin with the server, and end with what the tool does.
        half = (longest - len(digest) - 2) // 2
        words = name if len(name) <= 2 * half else f"{name[:half]}_{name[-half:]}"
        short = f"{_UNSAFE.sub('_', words)}_{digest}"
        self._client_names[short] = name
        return holder | {"function": function | {"name": short}}

    def _call(self, call: Any, is_first: bool) -> Any:
        if type(call) is not dict or type(client_id := call.get("id")) is not str:
            return call
        call = call | {"id": self._id(client_id)}
        signature = ""
        if self._habits.takes_thought_signatures and "extra_content" not in call:
            packed = client_id.partition(SIGNED)[2]
            signature = _from_base64(packed) if len(packed) <= _LONGEST_SIGNATURE else ""
            if is_first and self._habits.needs_thought_signatures:
                signature = signature or _NO_SIGNATURE
        if signature:
            call["extra_content"] = {"google": {"thought_signature": signature}}
        return call

    def _id(self, client_id: str) -> str:
        own = client_id.partition(SIGNED)[0]
        if packed := _as_packed(own):
            own = _from_base64(packed[1]) or own
        earlier, habits = self._uses[own], self._habits
        self._uses[own] += 1
        if self._to_messages:  # Anthropic also refuses an id that an earlier turn has used.
            fitted = own if _is_safe(own) and not earlier else _packed(own, earlier)
        elif habits.has_nine_character_ids:
            fitted = own if _is_nine_characters(own) and not earlier else _digest(own, earlier)[:9]
        else:
            fits = 0 < len(own) <= habits.longest_tool_id
            fitted = own if fits else f"call_{_digest(own, earlier)}"[: habits.longest_tool_id]
        self._latest_ids[client_id] = fitted
        return fitted


def _packed(call_id: str, earlier_uses: int) -> str:
    is_short = len(call_id) <= _LONGEST_PACKED_ID
    return f"fp{earlier_uses}_{_base64(call_id)}" if is_short else _digest(call_id, earlier_uses)


def _digest(call_id: str, earlier_uses: int) -> str:
    return xxh3_128_hexdigest(call_id.encode(), earlier_uses)


def _base64(text: str) -> str:
    return urlsafe_b64encode(text.encode()).decode().rstrip("=")


def _from_base64(packed: str) -> str:
    with suppress(ValueError):
        return urlsafe_b64decode(packed + "==").decode()
    return ""
