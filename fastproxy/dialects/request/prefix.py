"""A prompt's text in the order in which an engine reads it, for finding shared prefixes.

It is made of decoded text alone, so it stays the same when a client changes its JSON's spacing or
escapes, moves its cache markers, or sends a string where it sent a list of parts.
"""

from array import array
from typing import Any, Final

import msgspec
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.prompt import string_at, turns_of
from fastproxy.dialects.request.vocabulary import (
    ATTRIBUTION,
    BYTES_PER_TOKEN,
    FLAT_PARTS,
    NOT_PREFIX,
    OPENING_ROLES,
    SYSTEM_FIELDS,
    TOKENS_PER_MEDIA_PART,
)
from fastproxy.dialects.stepwise import encode_json
from fastproxy.errors import Refusal
from fastproxy.offload import SLICE, give_way, slices

_MEDIA_BYTES: Final = TOKENS_PER_MEDIA_PART * BYTES_PER_TOKEN
_MEDIA_AT_FULL_SIZE: Final = 8192
"""Later media take only their digest's place, or 2 MB of empty parts would make 600 MB."""
_TOOL_LISTS_KEPT: Final = 1024

_tool_lists: Final[dict[int, tuple[bytes, int]]] = {}
"""By a hash of the bytes as sent: a digest and a size. An agent repeats its tools every turn."""


class _Text:
    """A prompt's text, as far as it has been gathered."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.media = 0

    def size(self) -> int:
        size = 0
        for piece in self.pieces:
            size += len(piece)
        return size


def prompt_text(body: JsonBody) -> tuple[bytes, int]:
    """The text, and how many of its bytes come before the first answer."""
    text, tape = _Text(), body.tape
    if not body.has_only_messages:
        _add_preface(body, text)
    if tape is not None and tape.turns_field is not None:
        before, after = tape.turns_text()
        _add_pieces(before, text)
        opening = text.size()
        _add_pieces(after, text)
    elif tape is None and (turns := turns_of(body)) is not None:
        opening = _add_turns(turns, text)
    else:
        _add_field(body, "prompt" if body.skeleton("prompt") else "input", text)
        opening = text.size()
    return b"".join(text.pieces), opening


def _add_turns(turns: list[Any], text: _Text) -> int:
    """Returns where the first answer begins."""
    opening = -1
    for turn in turns:
        if type(turn) is not dict:
            continue
        fields: dict[str, Any] = turn
        if opening < 0 and fields.get("role") not in OPENING_ROLES:
            opening = text.size()
        content = fields.get("content")
        if type(content) is str and len(fields) == 2:
            _add_text(content, text.pieces)
        else:
            _add(fields, text)
    return text.size() if opening < 0 else opening


def _add_field(body: JsonBody, field: str, text: _Text) -> None:
    if body.tape is None:
        _add(body.get(field), text)
    elif field in body.fields:
        _add_pieces(body.tape.text(field), text)


def _add_pieces(pieces: list[Any], text: _Text) -> None:
    for piece in pieces:
        if type(piece) is bytes:
            text.pieces.append(piece)
        else:
            _add(piece, text)


def _add_preface(body: JsonBody, text: _Text) -> None:
    if "cache_salt" in body.fields:  # vLLM shares no prefix between two salts.
        _add(body.get("cache_salt"), text)
    for field in ("tools", "functions"):
        if field in body.fields:
            sent = xxh3_64_intdigest(body.fields[field])
            if (known := _tool_lists.get(sent)) is None:
                if len(_tool_lists) >= _TOOL_LISTS_KEPT:
                    _tool_lists.clear()
                tools = _tools_without_markers(body, field)
                known = _tool_lists[sent] = xxh3_64_digest(tools), len(tools)
            text.pieces.append(_placeholder(known[0], known[1]))
    for field in SYSTEM_FIELDS:
        _add_field(body, field, text)


def _tools_without_markers(body: JsonBody, field: str) -> bytes:
    try:
        tools = body.get(field)
        for tool in tools if type(tools) is list else []:
            if type(tool) is dict:
                tool.pop("cache_control", None)
        return encode_json(tools)
    except (Refusal, RecursionError):  # Whether they are valid is for the upstream to say.
        return bytes(body.fields[field])


def _add(value: Any, text: _Text) -> None:
    pending, pieces = [value], text.pieces
    while pending:
        item = pending.pop()
        if type(item) is str:
            _add_text(item, pieces)
        elif type(item) is dict:
            fields: dict[str, Any] = item
            if string_at(fields, "type") in FLAT_PARTS:
                digest = _media_digest(fields)
                text.media += 1
                is_early = text.media <= _MEDIA_AT_FULL_SIZE
                pieces.append(_placeholder(digest, _MEDIA_BYTES) if is_early else digest)
            else:
                inner = [fields[name] for name in fields if name not in NOT_PREFIX]
                inner.reverse()
                pending += inner
        elif type(item) is list and item:
            if type(item[0]) is int:
                pieces.append(_token_ids(item))
            else:
                pending += item[::-1]


def _add_text(text: str, pieces: list[bytes]) -> None:
    if text.startswith(ATTRIBUTION):
        text = text.partition("\n")[2]
    if len(text) > SLICE:
        pieces += [piece.encode() for piece in slices(text)]
        give_way()
    else:
        pieces.append(text.encode())


def _token_ids(ids: list[Any]) -> bytes:
    try:
        return array("I", ids).tobytes()
    except (TypeError, OverflowError):
        return b""


def _media_digest(part: dict[str, Any]) -> bytes:
    try:
        kept = [part[name] for name in part if name not in NOT_PREFIX]
        return xxh3_64_digest(msgspec.msgpack.encode(kept))
    except (OverflowError, RecursionError):
        return bytes(8)


def _placeholder(digest: bytes, size: int) -> bytes:
    """Takes the place of something that is `size` bytes long to an engine."""
    return digest * (size // len(digest))
