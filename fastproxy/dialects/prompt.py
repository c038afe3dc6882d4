"""What can be learnt about a request's prompt without a tokenizer."""

from typing import Any

from xxhash import xxh3_64, xxh3_64_intdigest

from fastproxy.dialects.body import OUTPUT_CAP_FIELDS, TEXT_FIELDS, Body, wrong_type

BYTES_PER_TOKEN = 4
TOKENS_PER_MEDIA_PART = 1000
MEDIA_PARTS = frozenset(
    {"image_url", "input_image", "image", "input_audio", "audio_url", "video_url", "file"}
)
_COMPLETION_PREFIX_CHARACTERS = 512
_OPENING_ROLES = ("system", "developer", "user")


def estimate_prompt_tokens(body: Body) -> int:
    size = body.size_of("tools") + body.size_of("functions")
    size += body.attachments * TOKENS_PER_MEDIA_PART * BYTES_PER_TOKEN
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
    # Even beside `messages`, which the endpoints that read these fields ignore.
    if body.has_any(TEXT_FIELDS):
        size += _size([body.get(field) for field in TEXT_FIELDS])
    return -(-size // BYTES_PER_TOKEN)


def tokens_in(value: Any) -> int:
    return -(-_size(value) // BYTES_PER_TOKEN)


def output_cap(body: Body) -> int | None:
    """The largest, if it is given under several names, since the upstream may honour any."""
    largest = None
    for field in OUTPUT_CAP_FIELDS:
        cap = body.get(field)
        if cap is not None:
            if type(cap) is not int and not (type(cap) is float and cap.is_integer()):
                raise wrong_type(field, "a whole number")
            if cap < 0:  # llama.cpp's "no limit".
                return None
            largest = min(max(int(cap), largest or 0), 2**53)
    return largest


def conversation_hash(body: Body) -> int | None:
    """Covers everything before the first answer.

    That is the part which stays the same as a conversation grows, and which tells apart two
    conversations that share a system prompt.
    """
    messages = body.get("messages")
    if not isinstance(messages, list):
        prompt = body.get("prompt")
        if not isinstance(prompt, str):
            return None
        return xxh3_64_intdigest(prompt[:_COMPLETION_PREFIX_CHARACTERS].encode()) >> 1
    digest = xxh3_64()
    for message in messages:
        if type(message) is not dict or message.get("role") not in _OPENING_ROLES:
            break
        content = message.get("content")
        if type(content) is str:
            digest.update(content.encode())
        elif type(content) is list:
            for part in content:
                # The text alone, as clients move cache markers from turn to turn.
                digest.update(str(part.get("text", part) if type(part) is dict else part).encode())
    return digest.intdigest() >> 1


def _size(value: Any) -> int:
    """Bytes of text in a JSON value, with media and token ids counted at their worth."""
    size = 0
    pending = [value]
    while pending:
        item = pending.pop()
        if type(item) is str:
            size += len(item) if item.isascii() else len(item.encode())
        elif type(item) is int:
            size += BYTES_PER_TOKEN
        elif type(item) is list:
            pending += item
        elif type(item) is dict:
            if str(item.get("type")) in MEDIA_PARTS:
                size += TOKENS_PER_MEDIA_PART * BYTES_PER_TOKEN
            else:
                pending += (inner for field, inner in item.items() if field != "type")
    return size
