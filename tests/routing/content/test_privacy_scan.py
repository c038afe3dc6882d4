import json
import random
import unicodedata

import pytest

from fastproxy.config.selection import Privacy
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.texts import Unscannable, scannable_text
from fastproxy.routing.content.privacy import Scanner


def flags(body, **privacy):
    scanner = Scanner(Privacy(**privacy or {"block_cloud_patterns": ["Bluebird"]}))
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return scanner.flags(scannable_text(JsonBody(data), scanner.reads_system))


def turn(role, content="hi", **fields):
    return {"messages": [{"role": role, "content": content, **fields}]}


@pytest.mark.parametrize(
    ("detector", "text", "is_found"),
    [
        ("secrets", "key sk-" + "a1" * 12, True),
        ("secrets", "AKIA" + "A2" * 8, True),
        ("secrets", "ghp_" + "x9" * 18, True),
        ("secrets", "-----BEGIN RSA PRIVATE KEY-----", True),
        ("secrets", "postgres://app:hunter22@db/x", True),
        ("secrets", 'password = "tr0ub4dor33"', True),
        ("secrets", "a risk-free, task-oriented-and-rather-long-name in Asia", False),
        ("secrets", "what is a private key? see https://example.com/a:b", False),
        ("credit_cards", "pay with 4111 1111 1111 1111.", True),
        ("credit_cards", "3782-822463-10005", True),
        ("credit_cards", "5555555555554444", True),
        ("credit_cards", "4111 1111 1111 1112", False),
        ("credit_cards", "pi is about 3.4111111111111111", False),
        ("emails", "write to zoë+x@mail.example.org!", True),
        ("emails", "@decorator, and a@b", False),
    ],
)
def test_detectors(detector, text, is_found):
    assert flags(turn("user", text), detectors=[detector]) is is_found


@pytest.mark.parametrize("role", ["system", "developer", "assistant"])
def test_operator_text_is_read_only_with_scan_system(role):
    for content in ("bluebird", [{"type": "text", "text": "bluebird"}]):
        assert not flags(turn(role, content))
        assert flags(turn(role, content), block_cloud_patterns=["bluebird"], scan_system=True)


def test_patterns_are_literal_and_ignore_case_and_composition():
    patterns = {"block_cloud_patterns": ["a.c", "Größe É"]}
    assert not flags(turn("user", "abc"), **patterns)
    assert flags(turn("user", "A.C"), **patterns)
    assert flags(turn("user", unicodedata.normalize("NFD", "GRÖSSE é")), **patterns)


def test_a_pattern_is_found_across_the_parts_of_a_long_text():
    for before in range(2**18 - 9, 2**18 + 1):
        assert flags(turn("user", "x" * before + "bluebird"))


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": [1, 2, 3]},
        {"input": [[1, 2], [3]]},
        turn("user", [{"type": "file", "file": {"file_data": "Ymx1ZWJpcmQ="}}]),
        b'{"messages": [{"role": "user", "content": "bluebird", "content": "hi"}]}',
    ],
)
def test_what_cannot_be_read_is_unscannable(body):
    with pytest.raises(Unscannable):
        flags(body)


def test_an_images_bytes_are_not_text():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAbluebirdAA"}}
    assert not flags(turn("user", [image]))


def test_a_pattern_is_found_at_any_depth_and_in_any_spelling():
    rng = random.Random(5)
    places = [
        lambda value: turn("user", value),
        lambda value: turn("tool", value, tool_call_id="1"),
        lambda value: turn("assistant", None, tool_calls=[{"function": {"arguments": value}}]),
        lambda value: {"tools": [{"function": {"parameters": value}}]},
        lambda value: {"input": [{"content": value}]},
        lambda value: {"nobody_knows": value},
    ]
    wrappers = [lambda v: [v], lambda v: {"text": v}, lambda v: {"x": v, "type": "t"}, json.dumps]
    for _ in range(500):
        value = "MARK"
        for wrap in rng.choices(wrappers, k=rng.randint(0, 3)):
            value = wrap(value)
        template = json.dumps(rng.choice(places)(value))
        spelt = "".join(rng.choice([c, c.upper(), f"\\u{ord(c):04x}"]) for c in "bluebird")
        assert flags(template.replace("MARK", spelt).encode()), template
        assert not flags(template.encode()), template
