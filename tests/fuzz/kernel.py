"""The kernel against its Python twin: whatever it reads, the two must learn the same from.

`python -m tests.fuzz.kernel FOLDER SEED COUNT` tries that many inputs on a kernel built in FOLDER.
"""

import json
import random
import sys
from collections import Counter
from importlib import import_module

from fastproxy.dialects.endpoints import DIALECTS
from fastproxy.dialects.request import kernel, prefix, prompt, texts, vocabulary
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.references import find_references
from fastproxy.dialects.signatures import find_signatures
from fastproxy.errors import Refusal
from tests.fuzz import mutation, seeds
from tests.fuzz.bodies import EDITS

_PROMPT_FIELDS = ("messages", *vocabulary.TEXT_FIELDS, *vocabulary.SYSTEM_FIELDS)
_WORDS = (*vocabulary.NOT_PREFIX, *vocabulary.FLAT_PARTS, *vocabulary.PROSE, *vocabulary.SOUGHT)
_KEYS = [*sorted(_WORDS), "tool_calls", "", "é", *["type", "role", "content", "text"] * 4]
_NAMES = [*sorted(_WORDS), *vocabulary.OPENING_ROLES * 3, "assistant", "tool_result", "thinking"]
_CHARACTERS = '"\\/\b\f\n\r\t\0\x1f\x7f\x80é\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff'
_NUMBERS = (0, -1, 7, 10**17, 10**18, 2**32, 2**64, 0.5, -0.0, 1e21, 1e-7, 1e100)
_DAMAGE = [
    *b'" \\ \\u \\u00 \\ud83d \\ude00 \\u0041 \\x , : { } [ ] 0 - . e tru'.split(),
    *b"\x80 \xc0\x80 \xc2 \xe0\x9f\x80 \xed\xa0\x80 \xf0\x8f\x80\x80 \xf4\x90\x80\x80".split(),
    *(b"", b" ", b"\n", b"\x0c", b"\0", b"\x1f"),
]
_READERS = {
    "fields": lambda body: {name: bytes(value) for name, value in body.fields.items()},
    "tokens": prompt.estimate_prompt_tokens,
    "size": lambda body: prompt._text_size(body) if body.tape is None else body.text_size,
    "prefix": prefix.prompt_text,
    "conversation": prompt.conversation_hash,
    "answers": prompt.has_answers,
    "prompts": prompt.count_prompts,
    "capabilities": texts.needed_capabilities,
    "references": lambda body: [find_references(body, name) for name in ("messages", "input")],
    "signatures": lambda body: [find_signatures(body, each) for each in DIALECTS.values()],
    "sent": lambda body: b"".join(body.encode_in_slices(EDITS)),
}


def compare(data, read_tape):
    """Says which of the two read the input."""
    tape = read_tape(data)
    plain = _outcome(JsonBody, data)
    if tape is None:
        return "python" if type(plain) is JsonBody else "neither"
    fast = _outcome(JsonBody, data, False, tape)
    if type(plain) is not JsonBody:
        assert fast == plain, data
        return "neither"
    json.loads(data.decode())
    for name, read in _READERS.items():
        assert _outcome(read, fast) == _outcome(read, plain), (name, data)
    return "both"


def _outcome(read, *arguments):
    try:
        return read(*arguments)
    except Refusal as refusal:
        return refusal.status, refusal.code, refusal.message


def _text(rng):
    """Special characters at every distance from each other, and from a block's edge."""
    runs = rng.choice((0, 1, 1, 3, 30))
    text = "".join(
        "a" * rng.choice((0, 0, 1, rng.randrange(140))) + rng.choice(_CHARACTERS)
        for _ in range(runs)
    )
    head = vocabulary.ATTRIBUTION if rng.random() < 0.1 else ""
    return head + text + "z" * rng.choice((0, 5, 70, 200, *[0] * 20, 5000, 20_000))


def _value(rng, depth):
    kind = rng.random() * (1 if depth else 0.6)
    if kind < 0.3:
        return _text(rng)
    if kind < 0.5:
        return rng.choice(_NAMES)
    if kind < 0.6:
        return rng.choice((None, True, False, *_NUMBERS[: rng.choice((3, 3, 3, 12))]))
    if kind < 0.75:
        return [_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {rng.choice(_KEYS): _value(rng, depth - 1) for _ in range(rng.randrange(4))}


def _turn(rng):
    turn = {"role": rng.choice(_NAMES[-12:]), "content": _value(rng, 3)}
    return _value(rng, 3) if rng.random() < 0.3 else turn


def _request(rng):
    request = {"model": "m"}
    for name in rng.sample((*_PROMPT_FIELDS, "messages", "input", "tools", "other"), 3):
        is_turns = name in ("messages", "input") and rng.random() < 0.8
        request[name] = [_turn(rng) for _ in range(rng.randrange(5))] if is_turns else _turn(rng)
        if not is_turns and rng.random() < 0.5:
            request[name] = _value(rng, 2)
    layout = {"ensure_ascii": rng.random() < 0.5, "indent": rng.choice((None, None, "\t"))}
    return json.dumps(request, **layout).encode()


def inputs(rng):
    while True:
        kind = rng.random()
        data = mutation.mutate(rng.choice(seeds.REQUESTS), rng) if kind < 0.3 else _request(rng)
        at = rng.randrange(len(data) + 1)
        if kind > 0.9:
            data = data[:at]
        elif kind > 0.65:
            data = data[:at] + rng.choice(_DAMAGE) + data[at + rng.randrange(2) :]
        yield data


def main(folder, seed, count):
    kernel.__path__.insert(0, folder)
    sys.modules.pop(f"{kernel.__name__}.tape", None)
    built = import_module(f"{kernel.__name__}.tape")
    assert built.__file__.startswith(folder)
    for field in ("messages", "tools"):
        assert built.read_tape(json.dumps({field: [{}] * 10_000}).encode())
        assert built.read_tape(json.dumps({field: [{}] * 70_000}).encode()) is None
    tried = zip(range(int(count)), inputs(random.Random(seed)), strict=False)
    print(json.dumps(Counter(compare(data, built.read_tape) for _, data in tried)))


if __name__ == "__main__":
    main(*sys.argv[1:])
