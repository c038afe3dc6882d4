"""What can be learnt about a request's prompt without a tokenizer."""

from typing import Any, Final

import msgspec
from xxhash import xxh3_64, xxh3_64_intdigest

from fastproxy.dialects.request.body import OUTPUT_CAP_FIELDS, Body, wrong_type
from fastproxy.dialects.request.vocabulary import (
    ATTRIBUTION,
    BYTES_PER_TOKEN,
    FLAT_PARTS,
    NOT_TEXT,
    OPENING_ROLES,
    SYSTEM_FIELDS,
    TEXT_FIELDS,
    TOKENS_PER_MEDIA_PART,
)
from fastproxy.offload import SLICE, slices

_OTHER_FIELDS: Final = (*TEXT_FIELDS, *SYSTEM_FIELDS)
_COMPLETION_PREFIX_CHARACTERS: Final = 512
_LARGEST_CAP: Final = 2**53


def estimate_prompt_tokens(body: Body) -> int:
    size = body.text_size
    if size is None:
        size = _text_size(body)
    if not body.has_only_messages:
        size += body.size_of("tools") + body.size_of("functions")
        size += body.attachments * TOKENS_PER_MEDIA_PART * BYTES_PER_TOKEN
    return -(-size // BYTES_PER_TOKEN)


def _text_size(body: Body) -> int:
    size = 0
    messages = body.get("messages")
    if isinstance(messages, list):
        for message in messages:
            if type(message) is dict:
                content = message.get("content")
                if type(content) is str and content.isascii():
                    size += len(content)
                else:
                    size += _size(content)
                if "tool_calls" in message:
                    size += _size(message["tool_calls"])
    # These fields count even beside `messages`, which the endpoints that read them ignore.
    if not body.has_only_messages and body.has_any(_OTHER_FIELDS):
        size += _size([body.get(field) for field in _OTHER_FIELDS])
    return size


def turns_of(body: Body) -> list[Any] | None:
    """A conversation's messages, or a Response's input items."""
    turns = body.get("messages")
    if type(turns) is list:
        return turns
    turns = body.get("input")
    is_items = type(turns) is list and turns and type(turns[0]) is dict
    return turns if is_items and ("role" in turns[0] or "text" not in turns[0]) else None


def skeleton_of_turns(body: Body) -> list[Any]:
    """The turns, for whoever reads none of their prose."""
    if (tape := body.tape) is None:
        return turns_of(body) or []
    return [] if tape.turns_field is None else tape.skeleton(tape.turns_field)


def string_at(holder: dict[str, Any], field: str) -> str:
    """A field's value if it is a string, or else "". `str()` would overflow on deep nesting."""
    value = holder.get(field)
    return value if type(value) is str else ""


def tokens_in(value: Any) -> int:
    return -(-_size(value) // BYTES_PER_TOKEN)


def output_cap(body: Body) -> int | None:
    """The output token cap. Of several, the largest, since the upstream may honour any of them."""
    if body.has_only_messages:
        usual = body.get("max_tokens")
        if usual is None or (type(usual) is int and 0 <= usual <= _LARGEST_CAP):
            return usual
    largest: int | None = None
    for field in OUTPUT_CAP_FIELDS:
        cap = body.get(field)
        if cap is not None:
            if type(cap) is not int and not (type(cap) is float and cap.is_integer()):
                raise wrong_type(field, "a whole number")
            if cap < 0:  # llama.cpp's "no limit".
                return None
            largest = min(max(int(cap), largest or 0), _LARGEST_CAP)
    return largest


def count_prompts(body: Body) -> int:
    """More than 1 for a completion's batch of prompts. Token ids are one prompt."""
    prompts = body.skeleton("prompt")
    is_batch = type(prompts) is list and prompts and not isinstance(prompts[0], int)
    return len(prompts) if is_batch else 1


def has_answers(body: Body) -> bool:
    for turn in skeleton_of_turns(body):
        if type(turn) is dict and turn.get("role") not in OPENING_ROLES:
            return True
    return False


def conversation_hash(body: Body) -> int | None:
    """A hash of everything before the conversation's first answer.

    That is the part which stays the same as a conversation grows, and which tells apart two
    conversations that share a system prompt.
    """
    tape = body.tape
    messages = tape.opening_turns() if tape is not None and tape.turns_field else turns_of(body)
    if messages is None:
        prompt = body.get("prompt") or body.get("input")
        if not isinstance(prompt, str):
            return None
        messages = [{"role": "user", "content": prompt[:_COMPLETION_PREFIX_CHARACTERS]}]
    if not body.has_only_messages and body.has_any(SYSTEM_FIELDS):
        system = body.get("system") or body.get("instructions")
        messages = [{"role": "system", "content": system}, *messages]
    digest = 0
    for message in messages:
        if type(message) is not dict or message.get("role") not in OPENING_ROLES:
            break
        content = message.get("content")
        if type(content) is str and not content.startswith(ATTRIBUTION):
            digest = _hash_text(content, digest)
            continue
        for part in content if type(content) is list else [content]:
            # Only the text is hashed, as clients move cache markers from turn to turn.
            said = part.get("text", part) if type(part) is dict else part
            if type(said) is not str:
                digest = _hash_value(said, digest)
                continue
            text: str = said
            if text.startswith(ATTRIBUTION):
                text = text.partition("\n")[2]
            if text:
                digest = _hash_text(text, digest)
    return digest


def _hash_text(text: str, seed: int) -> int:
    if len(text) <= SLICE:
        return xxh3_64_intdigest(text.encode(), seed) >> 2
    running = xxh3_64(seed=seed)
    for piece in slices(text):
        running.update(piece.encode())
    return running.intdigest() >> 2


def _hash_value(value: Any, seed: int) -> int:
    try:
        return xxh3_64_intdigest(msgspec.msgpack.encode(value), seed) >> 2
    except (OverflowError, RecursionError):
        return seed


def _utf8_size(text: str) -> int:
    if len(text) > SLICE:
        return sum([_utf8_size(piece) for piece in slices(text)])
    return len(text.encode("utf-8", "replace"))  # An event may hold half of a surrogate pair.


def _size(value: Any) -> int:
    """Bytes of text in a JSON value, with media and token ids counted at their worth."""
    size = 0
    pending = [value]
    while pending:
        item = pending.pop()
        if type(item) is str:
            size += len(item) if item.isascii() else _utf8_size(item)
        elif type(item) is int:
            size += BYTES_PER_TOKEN
        elif type(item) is list:
            pending += item
        elif type(item) is dict:
            if string_at(item, "type") in FLAT_PARTS:
                size += TOKENS_PER_MEDIA_PART * BYTES_PER_TOKEN
            else:
                pending += (inner for field, inner in item.items() if field not in NOT_TEXT)
    return size
