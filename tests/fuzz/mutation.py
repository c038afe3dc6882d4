"""Changing an input so that its JSON stays JSON, which changing bytes at random seldom does."""

import json
import random
import re

from tests.fuzz.seeds import NAMES

_ODD = [
    *"""
    null true false 0 -1 1 1.0 2.5 -0.0 1e30 1e999 NaN -Infinity 10000000000 4611686018427387904
    9223372036854775808 -99999999999999999999999 "" "7" "nan" "é" "\\u0000" "\\ud83d" "\\\\u0041"
    "{" "{}" "[]" "{\\"a\\":\\"\\\\ud83d\\"}" [] [null] [[]] [1] ["a"] [{}] {} {"a":1,"a":2}
    """.encode().split(),
    b'"\xff"',
    b'{"a":"\xff"}',
    b"9" * 4400,
]
_PLACEHOLDER = re.compile(rb'"@@(\d\d?)"')


def mutate(data, rng):
    lines = data.split(b"\n")
    at = rng.choice([number for number, line in enumerate(lines) if line] or [0])
    head, brace, rest = lines[at].partition(b"{")
    try:
        changed = head + _mutate_json(json.loads(brace + rest), rng)
    except (ValueError, RecursionError):
        changed = None
    if changed and (len(lines) == 1 or rng.random() < 0.7):
        return b"\n".join([*lines[:at], changed, *lines[at + 1 :]])
    separator = b"\n\n" if b"\n\n" in data else b"\n"
    pieces = data.split(separator)
    pieces.insert(rng.randrange(len(pieces)), rng.choice(pieces))
    if rng.random() < 0.7:
        del pieces[rng.randrange(len(pieces))]
    return separator.join(pieces)


def is_deep(data):
    return data.count(b"[") + data.count(b"{") > 900


def cut_up(data):
    """Splits bytes into pieces, always the same way, so that a failure can be repeated."""
    rng = random.Random(data)
    cuts = sorted(rng.choices(range(len(data) + 1), k=12))
    cuts = sorted({*cuts, *(found.end() for found in re.finditer(rb"\r", data))})
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def _mutate_json(document, rng):
    # The interpreter gives up near 1,000 levels, and each reader at a slightly different one.
    depth = rng.randint(940, 1000)
    odd = [*_ODD, b"[" * depth + b"]" * depth, b'{"a":' * depth + b"1" + b"}" * depth]
    for _ in range(rng.randint(1, 3)):
        holder, key = rng.choice(list(_places(document)) or [(document, "type")])
        move = rng.random()
        if type(holder) is dict and rng.random() < 0.25:
            key = rng.choice(NAMES)
        elif move < 0.15 and holder:
            del holder[key]
            continue
        elif move < 0.3 and type(holder) is list:
            holder.insert(key, None)
        if move < 0.5 and document:
            other, its_key = rng.choice(list(_places(document)))
            holder[key] = json.loads(json.dumps(other[its_key]))
        else:
            holder[key] = rng.choice(NAMES) if move < 0.6 else f"@@{rng.randrange(len(odd))}"
    text = json.dumps(document, separators=(",", ":")).encode()
    return _PLACEHOLDER.sub(lambda found: odd[int(found[1]) % len(odd)], text)


def _places(document):
    holders = [document]
    for holder in holders:
        for key, value in holder.items() if type(holder) is dict else enumerate(holder):
            yield holder, key
            if type(value) in (dict, list) and len(holders) < 200:
                holders.append(value)
