"""Growing one part of a seed tenfold, to find work that grows faster than its input.

A growth is a description, and a function from a scale to an input whose size is linear in it.
"""

import json
import random
import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from tests.fuzz import seeds, work
from tests.fuzz.meter import cost_of

WORK = {
    "sse": (work.sse, seeds.STREAMS),
    "events": (work.events, seeds.STREAMS),
    "usage": (work.usage, seeds.ANSWERS),
    "json": (work.json_body, seeds.REQUESTS),
    "form": (work.form_body, seeds.FORMS),
    "requests": (work.requests, seeds.REQUESTS),
    "answers": (work.answers, seeds.ANSWERS),
    "streams": (work.streams, seeds.STREAMS),
    "text": (work.text, seeds.TEXTS),
}
MOST_GROWTH = 25
"""For ten times the input. Linear work gives about 10, and quadratic work up to 100."""

_COPIES, _CHARACTERS, _LEVELS = 20, 300, 10
_PADDING = "x" * 4000
"""Makes copying a text stand out from the fixed cost of the item that holds it."""
_PADDED = ("text", "content", "thinking", "reasoning_content", "arguments", "partial_json")
_FILLERS = ["A", " ", "1", ";", "\\", '"', "a.", "}", "\u0301\u0316"]
_NOISE = {"steps": 30, "allocated": 20_000}
_MARK = "@@here"
_EVENT = re.compile(rb"(.*?data: )(\{.*\})(\n\n)", re.S)


class Finding(NamedTuple):
    growth: str
    measure: str
    small: int
    large: int


def findings(name, seed, count, only=""):
    """Tries `count` of a target's growths, which `seed` picks, or all if it has fewer."""
    do, inputs = WORK[name]
    growths = [growth for data in inputs for growth in _growths(data) if only in growth[0]]
    for description, grown in random.Random(seed).sample(growths, min(count, len(growths))):
        yield from findings_in(do, description, grown)


def findings_in(do, description, grown):
    do(grown(0)), do(grown(1))  # Fills caches.
    for measure in _NOISE:
        # The smallest input can take another path, so a finding is checked from a larger start.
        if _grows(do, grown, measure, 0) and (found := _grows(do, grown, measure, 1)):
            yield Finding(description, measure, *found)


def _grows(do, grown, measure, start):
    base, one, ten = (
        getattr(_cost(do, grown, start + step * (1 + start)), measure) for step in (0, 1, 10)
    )
    return (
        (one - base, ten - base)
        if ten - base > MOST_GROWTH * max(one - base, _NOISE[measure])
        else None
    )


@lru_cache(maxsize=8)
def _cost(do, grown, scale):
    return cost_of(do, grown(scale))


def _growths(data):
    if data.startswith(b"{"):
        yield from _json_growths(json.loads(data), b"", b"")
    elif data.startswith((b"data: {", b"event: ")):
        yield from _stream_growths([each + b"\n\n" for each in data.split(b"\n\n") if each])
    else:
        yield from _byte_growths(data)


def _byte_growths(data):
    cuts = [0, *(found.end() for found in re.finditer(rb"\W", data))]
    for start, end in pairwise(cuts):
        head, tail = data[:start], data[start:]
        for unit in (data[start:end], b"A"):
            yield f"{unit} after {head[-30:]}", _repeating(head, unit, _CHARACTERS, tail)
    for line in data.splitlines(keepends=True):
        head, _, tail = data.partition(line)
        yield f"the line {line}", _repeating(head + line, line, _COPIES, tail)


def _stream_growths(events):
    padded = [_EVENT.sub(lambda m: m[1] + _dump(_pad(json.loads(m[2]))) + m[3], e) for e in events]
    for at, event in enumerate(events):
        before, after = b"".join(events[:at]), b"".join(events[at + 1 :])
        for run in (padded[at], b"".join(padded[at : at + 2])):
            yield f"copies of {event}", _repeating(before + event, run, _COPIES, after)
        if found := _EVENT.fullmatch(event):
            yield from _json_growths(json.loads(found[2]), before + found[1], b"\n\n" + after)


def _json_growths(document, before, after):
    for holder, key, path in list(_places(document, "")):
        value, holder[key] = holder[key], _MARK
        head, tail = (before + _dump(document) + after).split(_dump(_MARK))
        holder[key] = value
        if type(value) is str:
            yield from _string_growths(path, head, value, tail)
        elif type(value) is dict:
            yield f"{path} inside itself", _nesting(head, value, tail)
        if type(holder) is list:
            for run in (holder[key : key + 1], holder[key : key + 2])[: len(holder) - key]:
                unit = _dump(_pad(run))[1:-1] + b","
                grown = _repeating(head, unit, _COPIES, _dump(value) + tail)
                yield f"copies of {len(run)} from {path}", grown


def _string_growths(path, head, value, tail):
    """The string up to each of its punctuation marks, and then a long run."""
    for cut in {0, len(value), *(found.end() for found in re.finditer(r"[^\w ]", value))}:
        others = random.Random(f"{path}{cut}").sample(_FILLERS[1:], 1)
        for filler in ("A", *others):
            start, unit = head + _dump(value[:cut])[:-1], _dump(filler)[1:-1]
            grown = _repeating(start, unit, _CHARACTERS, b'"' + tail)
            yield f"{path} as {value[:cut]!r} and a run of {filler!r}", grown


def _repeating(head, unit, count, tail):
    return lambda scale: head + unit * (1 + count * scale) + tail


def _nesting(head, value, tail):
    """Through its last field."""
    last = next(reversed(value), "a")
    opening, closing = _dump(value | {last: _MARK}).split(_dump(_MARK))

    def grown(scale):
        levels = _LEVELS * scale
        return head + opening * levels + _dump(value) + closing * levels + tail

    return grown


def _places(holder, path):
    for key, value in holder.items() if type(holder) is dict else enumerate(holder):
        yield holder, key, f"{path}/{key}"
        if type(value) in (dict, list):
            yield from _places(value, f"{path}/{key}")


def _pad(value, key=None):
    if type(value) is dict:
        return {name: _pad(inner, name) for name, inner in value.items()}
    if type(value) is list:
        return [_pad(inner) for inner in value]
    if type(value) is str and key in _PADDED:
        # Inside the last string of arguments that have one, so that they stay JSON.
        return value.replace('"}', _PADDING + '"}') if value.endswith("}") else value + _PADDING
    return value


def _dump(value):
    return json.dumps(value, separators=(",", ":")).encode()
