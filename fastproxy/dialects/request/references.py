"""What a Messages or Responses request names besides its model: stored state, and other models."""

import re
from dataclasses import dataclass, field
from typing import Any, Final

import msgspec
from msgspec import Raw

from fastproxy.dialects.request.body import wrong_type
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.prompt import string_at
from fastproxy.dialects.request.vocabulary import ADDED_TOOL
from fastproxy.errors import Refusal

MAX_REFERENCES: Final = 10_000

_CLIENTS_TOOLS: Final = (None, "function", "custom", "namespace")
# Where a built-in tool names a model, or something that the provider's account holds.
_NAMING_KEYS = frozenset(
    ("model", "vector_store_ids", "container_id", "file_id", "file_ids", "skill_id", "tunnel_id")
)
_CLIENTS_KEYS = frozenset({"parameters", "input_schema", "headers"})
_VERSION = re.compile(r"_\d{8}$")


class _Tool(msgspec.Struct, gc=False):
    type: Any = None


_read_kinds = msgspec.json.Decoder(list[_Tool | list[Raw] | str | float | bool | None]).decode
_split = msgspec.json.Decoder(list[Raw]).decode


@dataclass(slots=True)
class References:
    items: dict[int, str] = field(default_factory=dict)
    """The id of each `item_reference`, by its place in `input`."""
    reasoning: list[str] = field(default_factory=list)
    """The ids of reasoning items whose content the provider would look up."""
    tools: dict[int, str] = field(default_factory=dict)
    """The kind of each tool that needs `allow_params`, by its place in `tools`."""
    added_tools: set[str] = field(default_factory=set)
    """The kinds of such tools that a turn of the conversation adds."""


def find_references(body: JsonBody, turns_field: str) -> References:
    found, has_items = References(), turns_field == "input"
    if has_items or body.may_mention(turns_field, [ADDED_TOOL]):
        turns = body.skeleton(turns_field)
        if type(turns) is list:
            (_read_items if has_items else _read_messages)(turns, found)
    if len(found.items) + len(found.reasoning) > MAX_REFERENCES:
        message = f"`input` refers to over {MAX_REFERENCES:,} stored items"
        raise Refusal(400, "invalid_field", message, param="input")
    if (sent := body.fields.get("tools")) is not None and memoryview(sent)[0] == ord("["):
        try:
            _read_tools(sent, found)
        except (msgspec.DecodeError, RecursionError) as error:
            raise wrong_type("tools", f"readable ({error})") from None
    return found


def tools_without(body: JsonBody, places: set[int]) -> list[Raw]:
    return [tool for at, tool in enumerate(_split(body.fields["tools"])) if at not in places]


def _read_tools(sent: Raw, found: References) -> None:
    """Only built-in tools are decoded, since an agent's own are tens of kilobytes."""
    kinds = enumerate(_read_kinds(sent))
    if places := [at for at, t in kinds if type(t) is _Tool and t.type not in _CLIENTS_TOOLS]:
        tools = _split(sent)
        for at in places:
            if kind := _guarded_kind(msgspec.json.decode(tools[at])):
                found.tools[at] = kind


def _read_items(items: list[Any], found: References) -> None:
    for at, item in enumerate(items):
        if type(item) is not dict:
            continue
        kind = item.get("type")
        if kind == "item_reference" or (kind is None and "id" in item and "role" not in item):
            if type(item.get("id")) is not str:
                raise wrong_type("input", "a list in which each item_reference has an `id`")
            found.items[at] = item["id"]
        elif kind == "reasoning" and not item.get("encrypted_content"):
            if (name := string_at(item, "id")) and "_bridged_" not in name:
                found.reasoning.append(name)
        elif type(tools := item.get("tools")) is list and kind != "mcp_list_tools":
            found.added_tools.update(filter(None, map(_guarded_kind, tools)))


def _read_messages(messages: list[Any], found: References) -> None:
    for message in messages:
        if type(message) is dict and type(blocks := message.get("content")) is list:
            for block in blocks:
                if type(block) is dict and type(tool := block.get(ADDED_TOOL)) is dict:
                    kind = _guarded_kind(tool.get("definition"))
                    found.added_tools.update([kind] if kind else ())


def _guarded_kind(tool: Any) -> str | None:
    """A tool's type without its version, if it names a model or stored state."""
    if type(tool) is not dict or tool.get("type") in _CLIENTS_TOOLS:
        return None
    pending: list[Any] = [tool]
    is_guarded = type(tool.get("container")) is str
    while pending and not is_guarded:
        value = pending.pop()
        if type(value) is list:
            pending += value
        elif type(value) is dict:
            is_guarded = any(map(value.get, _NAMING_KEYS))
            pending += (inner for key, inner in value.items() if key not in _CLIENTS_KEYS)
    return (_VERSION.sub("", string_at(tool, "type")[:64]) or "tools") if is_guarded else None
