"""Server-sent events: where one ends, and what it holds."""

import re
from typing import Any

import msgspec

JSON_EVENT_ENDINGS = (b"}\n\n", b"}\r\n\r\n")
MAX_EVENT_BYTES = 2**25
"""An event is read in one step. This leaves room for a large image."""

_MOST_LINES = 2**17
_BLANK_LINE = re.compile(rb"(?>\r\n|\n|\r){2}")


class EventSplitter:
    """Takes a stream in pieces of any size and gives it back in whole events."""

    __slots__ = ("pending",)

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, data: bytes) -> bytes:
        """All the events that `data` completes, as one block."""
        pending = self.pending
        # Only the new bytes are searched, so an event that trickles in stays linear.
        start = max(len(pending) - 3, 0)
        pending += data
        end = 0
        for ending in (b"\n\n", b"\r\r"):
            if (found := pending.rfind(ending, start)) >= 0:
                end = max(end, found + 2)
        # A carriage return at the very end is not matched, as its line feed may still come.
        if (found := pending.rfind(b"\n\r", start, -1)) >= 0:
            end = max(end, found + (3 if pending.startswith(b"\n", found + 2) else 2))
        with memoryview(pending) as view:
            block = bytes(view[:end])
        del pending[:end]
        return block


def split_events(block: bytes) -> list[bytes]:
    """The events of a block of whole events, each with its blank line."""
    if b"\r" not in block:
        if len(block) > 2 and block.find(b"\n\n") == len(block) - 2:
            return [block]
        return [event + b"\n\n" for event in block.split(b"\n\n") if event]
    ends = [match.end() for match in _BLANK_LINE.finditer(block)]
    return [block[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def read_event(event: bytes) -> tuple[bytes, bytes]:
    """An event's name and its data. Both are empty for a comment."""
    if len(event) > _MOST_LINES and event.count(b"\n") + event.count(b"\r") > _MOST_LINES:
        return b"", event[:_MOST_LINES]  # Which is no JSON object, so the event is malformed.
    name = b""
    data = []
    # Spare line endings lead an event or not, depending on where the stream was cut.
    for line in event.lstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf").splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip()
        elif field == b"error":  # Some llama.cpp builds send errors as a field of their own.
            name = field
            data.append(value.strip())
    return name, b"\n".join(data)


def typed_event(document: dict[str, Any]) -> bytes:
    """An event named after its `type`, as in Messages and Responses."""
    return b"event: %b\ndata: %b\n\n" % (document["type"].encode(), msgspec.json.encode(document))


def data_event(data: bytes) -> bytes:
    """An unnamed event. `data` must be one line."""
    return b"data: %b\n\n" % data
