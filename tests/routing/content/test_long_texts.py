"""A long text is read in parts, and nothing is lost or invented where two meet."""

import json
import unicodedata

import pytest

from fastproxy.config.selection import Privacy
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.texts import Unscannable, scannable_pieces, scannable_text
from fastproxy.dialects.values import MAX_VALUES
from fastproxy.offload import SLICE
from fastproxy.routing.content.keywords import PART_BYTES, KeywordClassifier, fold
from fastproxy.routing.content.privacy import Scanner


def saying(content, **fields):
    turn = {"role": "user", "content": content, **fields}
    return JsonBody(json.dumps({"messages": [turn]}).encode())


@pytest.mark.parametrize(
    ("privacy", "text", "is_found"),
    [
        ({"block_cloud_patterns": ["Bluebird"]}, "BLUEBIRD", True),
        ({"block_cloud_patterns": ["größer"]}, "GRO\u0308SSER", True),
        ({"block_cloud_patterns": ["a😀b"]}, r"\u0061\\ud83d\\ude00\u0062", True),
        ({"detectors": ["secrets"]}, "AKIA" + "A2" * 8, True),
        ({"detectors": ["secrets"]}, "xAKIA" + "A2" * 8, False),
        ({"detectors": ["emails"]}, "ada@example.org", True),
        ({"detectors": ["credit_cards"]}, "4111 1111 1111 1111", True),
        ({"detectors": ["credit_cards"]}, "14111111111111111", False),
    ],
)
def test_the_scan_sees_the_same_wherever_a_cut_falls(privacy, text, is_found):
    scanner = Scanner(Privacy(**privacy))
    for start in range(SLICE - len(text), SLICE + 34):
        pieces = scannable_pieces(saying(" " * start + text + " " * 100), False)
        assert scanner.flags_pieces(pieces) is is_found, start


def test_a_large_bodys_pieces_are_its_texts_line_by_line():
    texts = ["a" * size for size in (0, 5, SLICE - 7, 1, 3 * SLICE, SLICE, 9)]
    assert scannable_text(saying(texts), False) == "\n".join(texts)


def test_arguments_that_are_too_much_to_decode_make_a_request_private():
    nested = '"\\n"'
    for _ in range(5):
        nested = json.dumps({"arguments": nested})
    for arguments in (nested, json.dumps(["\n", *[{}] * MAX_VALUES])):
        with pytest.raises(Unscannable):
            scannable_text(saying("Hi", arguments=arguments), False)


def test_a_keyword_is_found_across_a_cut():
    classify = KeywordClassifier({}).classify
    for start in range(PART_BYTES - 5, PART_BYTES + 2):
        assert classify(" " * start + "bug report") == "code_review"
        assert classify(" " * start + "xbug report") == "simple_text"


@pytest.mark.parametrize("word", ["o\u0316\u0308", "\u1112\u1161\u11ab", "\u0995\u09c7\u09be"])
def test_letters_are_composed_wherever_they_stand(word):
    for start in range(250, 260):
        text = "é" * start + word
        assert fold(text) == unicodedata.normalize("NFC", text).casefold().encode()
