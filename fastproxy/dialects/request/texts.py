"""The text in a request: what its user last said, and all that a privacy scan must read."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, Final

import msgspec
import orjson

from fastproxy.dialects.request.body import Body
from fastproxy.dialects.request.prompt import skeleton_of_turns, string_at, turns_of
from fastproxy.dialects.request.vocabulary import IMAGE_PARTS, MEDIA_PARTS, SYSTEM_FIELDS
from fastproxy.dialects.values import Tally
from fastproxy.offload import LARGE_BYTES, SLICE, give_way

_DOCUMENT_PARTS = frozenset({"file", "input_file", "document"})
_PROMPT_FIELDS: Final = ("prompt", "input", "query")
_FORM_FIELDS: Final = ("response_format", "output_config", "output_format", "text")
_OPERATOR_ROLES: Final = ("system", "developer", "assistant")
_TOKEN_FIELDS = frozenset({"prompt_embeds", "prompt_token_ids", "input_ids", "input_embeds"})
_SETTINGS = frozenset(
    """
    model stream stream_options n max_tokens max_completion_tokens max_output_tokens temperature
    top_p top_k seed frequency_penalty presence_penalty logprobs parallel_tool_calls logit_bias
    """.split()  # noqa: SIM905
)
# The formats' own words, which are not the caller's text and might hold a short pattern.
_FORMAT_KEYS = frozenset(
    """
    role content type text name id function arguments parameters properties description required
    items enum default tool_calls tool_call_id strict schema json_schema additionalProperties
    image_url url detail cache_control input input_schema output call_id tool_use_id source
    """.split()  # noqa: SIM905
)
_FORMAT_VALUES: Final = ("type", "role")
_SPOKEN_KEYS = frozenset({"content", "text", "reasoning", "reasoning_content", "thinking"})
_SHORTEST_CARD_NUMBER: Final = 10**12
_ESCAPES = re.compile(r"(?:\\{1,8}u[0-9a-fA-F]{4})+")
_NEXT_CHARACTERS_ESCAPE = re.compile(r"(?<!\\)\\{1,8}u(?![dD][c-fC-F])")
_NESTED_ARGUMENTS: Final = 4


class Unscannable(Exception):
    """The request holds text in a form that can't be read here."""


class _Found:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.arguments: list[str] = []
        """Tool calls' arguments that have escapes, and are yet to be decoded."""


def last_user_text(body: Body, count: int) -> str:
    messages = turns_of(body)
    if messages is None:
        return "\n".join(_said(body.get(field)) for field in _PROMPT_FIELDS).strip()
    said: list[str] = []
    for message in messages[::-1]:
        if type(message) is dict and message.get("role") == "user":
            content = message.get("content")
            if type(content) is str:
                said.append(content)
            elif (text := _said(content)) or "tool_result" not in _kinds(content):
                said.append(text)  # In Messages, a tool's result is a user turn too.
            if len(said) == count:
                break
    return "\n".join(reversed(said))


def needed_capabilities(body: Body) -> frozenset[str]:
    has_images = False
    may_have_images = any(body.may_mention(field, IMAGE_PARTS) for field in ("messages", "input"))
    for turn in skeleton_of_turns(body) if may_have_images else []:
        if type(turn) is dict and type(parts := turn.get("content") or turn.get("output")) is list:
            has_images = has_images or not IMAGE_PARTS.isdisjoint(_kinds(parts))
    names = body.names()
    has_tools = ("tools" in names or "functions" in names) and offers_tools(body)
    has_schema = body.has_any(_FORM_FIELDS) and _asks_for_a_schema(body)
    return _capabilities(has_tools, has_schema, has_images)


def offers_tools(body: Body) -> bool:
    return any(body.size_of(field) > 16 or body.get(field) for field in ("tools", "functions"))


def scannable_text(body: Body, with_system: bool) -> str:
    """All of a request's text, decoded, for the privacy scan. Raises `Unscannable`."""
    return "".join(scannable_pieces(body, with_system))


def scannable_pieces(body: Body, with_system: bool) -> list[str]:
    """That text in pieces, since joining a huge one takes long."""
    found = _Found()
    for name in body.names():
        if name in _SETTINGS or (name in SYSTEM_FIELDS and not with_system):
            continue
        value = body.in_full(name)
        if value is msgspec.UNSET or (name in _TOKEN_FIELDS and value):
            raise Unscannable
        if name in _PROMPT_FIELDS and _holds_token_ids(value):
            raise Unscannable
        if name in ("messages", "input") and type(value) is list and value is turns_of(body):
            _add_messages(value, with_system, found)
        else:
            _add_strings(value, found)
    if found.arguments:
        _add_arguments(found)
    pieces = _in_pieces(found.texts) if body.is_large else ["\n".join(found.texts)]
    # A tool's result is often JSON inside a string, with escapes of its own.
    unescaped = [_without_escapes(piece) for piece in pieces]
    return pieces if unescaped == pieces else [*pieces, "\n", *unescaped]


def _in_pieces(texts: list[str]) -> list[str]:
    """The texts with line breaks between them, cut where no escaped character is."""
    pieces: list[str] = []
    lines: list[str] = []
    size = 0
    for text in texts:
        start = 0
        while size + len(text) - start > SLICE:
            give_way()
            end = start + max(SLICE - size, 0)
            escape = _NEXT_CHARACTERS_ESCAPE.search(text, end, end + 64)
            end = min(escape.start() if escape else end + 32, len(text))
            pieces.append("\n".join([*lines, text[start:end]]))
            lines, size, start = [], 0, end
        lines.append(text[start:])
        size += len(text) - start + 1
    return [*pieces, "\n".join(lines)]


def _without_escapes(text: str) -> str:
    if "\\" not in text:
        return text
    give_way()
    return _ESCAPES.sub(_unescaped, text)


@cache
def _capabilities(tools: bool, json_schema: bool, vision: bool) -> frozenset[str]:
    needs = {"tools": tools, "json_schema": json_schema, "vision": vision}
    return frozenset(name for name, is_needed in needs.items() if is_needed)


def _said(content: Any) -> str:
    parts = content if type(content) is list else [content]
    texts = (part.get("text") if type(part) is dict else part for part in parts)
    return "\n".join(text for text in texts if type(text) is str)


def _kinds(content: Any) -> set[str]:
    """The types of the content's parts, including those inside tool results."""
    parts = [part for part in content if type(part) is dict] if type(content) is list else []
    results = [part.get("content") for part in parts if part.get("type") == "tool_result"]
    for result in results:
        if type(result) is list:
            parts += [part for part in result if type(part) is dict]
    return {string_at(part, "type") for part in parts}


def _asks_for_a_schema(body: Body) -> bool:
    holders = (body.get("output_config"), body.get("text"))
    forms = [holder.get("format") for holder in holders if type(holder) is dict]
    forms += [body.get("response_format"), body.get("output_format")]
    return any(type(form) is dict and form.get("type") == "json_schema" for form in forms)


def _holds_token_ids(value: Any) -> bool:
    return type(value) is list and any(
        type(item) in (int, float) or (type(item) is list and type(next(iter(item), "")) is not str)
        for item in value
    )


def _add_messages(messages: list[Any], with_system: bool, found: _Found) -> None:
    for message in messages:
        if type(message) is not dict:
            _add_strings(message, found)
            continue
        role, content = message.get("role"), message.get("content")
        is_read = with_system or role not in _OPERATOR_ROLES
        if type(content) is str and len(message) == 2 and role is not None:
            if is_read:
                found.texts.append(content)
        elif is_read:
            _add_strings(message, found)
        else:  # Tool calls and their results are scanned in every role's turn.
            parts = [message, *(content if type(content) is list else ())]
            for part in parts:
                if type(part) is dict:
                    skipped = () if string_at(part, "type").endswith("_result") else _SPOKEN_KEYS
                    _add_strings({k: v for k, v in part.items() if k not in skipped}, found)


def _add_arguments(found: _Found) -> None:
    """Arguments are JSON inside a string, which the limits on a body's values have not seen."""
    tally, size = Tally(), 0
    for _ in range(_NESTED_ARGUMENTS):
        waiting, found.arguments = found.arguments, []
        for arguments in waiting:
            size += len(arguments)
            if size > LARGE_BYTES and tally.passes_limits_with(arguments.encode()):
                raise Unscannable
            _add_strings(_parsed(arguments), found)
    if found.arguments:
        raise Unscannable


def _add_strings(value: Any, found: _Found) -> None:
    texts, steps = found.texts, 0
    # Each is a list of values, whether they are in a media part, and whether in a tool's input.
    pending: list[tuple[list[Any], bool, bool]] = [([value], False, False)]
    while pending:
        items, is_media, is_input = pending.pop()
        for item in items:
            steps += 1
            if not steps % 4096:
                give_way()
            if type(item) is str:
                if not (is_media and item.startswith("data:")):
                    texts.append(item)
            elif type(item) is list:
                pending.append((item, is_media, is_input))
            elif type(item) is dict:
                _add_object(item, is_media, is_input, found, pending)
            elif type(item) is int and item >= _SHORTEST_CARD_NUMBER:
                texts.append(str(item))


def _add_object(
    item: dict[str, Any],
    is_media: bool,
    is_input: bool,
    found: _Found,
    pending: list[tuple[list[Any], bool, bool]],
) -> None:
    kind, values = string_at(item, "type"), []
    if kind in _DOCUMENT_PARTS and _is_encoded_document(item):
        raise Unscannable
    is_media = is_media or (kind in MEDIA_PARTS and kind not in _DOCUMENT_PARTS)
    # A tool's input is scanned even if it looks like media. Inputs within it are then covered.
    opens_input = not is_input and kind.endswith("tool_use")
    if opens_input:
        found.texts += _values_in(item.get("input"))
    for key, inner in item.items():
        if key not in _FORMAT_KEYS:
            if is_media and key == "data":
                continue
            found.texts.append(key)
        elif type(inner) is str:
            if key in _FORMAT_VALUES and len(inner) < 24 and inner.islower():
                continue
            if key == "arguments" and "\\" in inner:
                found.arguments.append(inner)
        elif opens_input and key == "input":
            pending.append(([inner], is_media, True))
            continue
        values.append(inner)
    pending.append((values, is_media, is_input))


def _values_in(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if type(item) is str:
            yield item
        elif type(item) in (list, dict):
            pending += item.values() if type(item) is dict else item


def _is_encoded_document(part: dict[str, Any]) -> bool:
    holders = [each for each in (part, part.get("file"), part.get("source")) if type(each) is dict]
    return any(each.get("file_data") or each.get("type") == "base64" for each in holders)


def _parsed(arguments: str) -> Any:
    try:
        return orjson.loads(arguments)
    except orjson.JSONDecodeError:
        return None


def _unescaped(escapes: re.Match[str]) -> str:
    units = bytes.fromhex(escapes[0].replace("\\", "").replace("u", ""))
    return units.decode("utf-16-be", errors="replace")
