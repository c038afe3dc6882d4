"""Slow and plain readings of the formats, to hold the fast ones against."""

import json
import re
import sys
from contextlib import contextmanager


@contextmanager
def room_to_recurse():
    """The checks must cope with anything that the code under test has coped with."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 3000)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def further_down(function, *arguments, frames=20):
    """What was just shallow enough to be read is often used from deeper in the stack."""
    return further_down(function, *arguments, frames=frames - 1) if frames else function(*arguments)


def parsed(data):
    """Numbers stay as they were written, unless they are small and whole."""
    with room_to_recurse():
        return json.loads(
            data.decode(),
            parse_int=lambda text: int(text) if len(text) < 19 else (text,),
            parse_float=lambda text: (text,),
        )


def are_equal(one, other):
    with room_to_recurse():
        return repr(one) == repr(other)


def events_of(stream):
    """The lines of each event that is whole."""
    events, lines = [], []
    for line in re.split(rb"\r\n|\n|\r", stream)[:-1]:
        if line:
            lines.append(line)
        elif lines:
            events.append(lines)
            lines = []
    return events


def is_count(value):
    return type(value) is int and 0 <= value < 2**63
