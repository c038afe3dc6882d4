"""A prompt's blocks depend on its text alone, however it is written."""

import json
import random

import pytest

from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.prefix import prompt_text
from fastproxy.routing.blocks import BLOCK_ENDS, PromptBlocks

MARKER = {"cache_control": {"type": "ephemeral"}}
TOOLS = [{"name": f"tool{n}", "input_schema": {"description": "é" * 300}} for n in range(3)]


def words(chance, count):
    return " ".join(chance.choices(["tea", "naïve", "日本", 'a"b', "x\ny", "🙂"], k=count))


def blocks(request, **spelling):
    return PromptBlocks(*prompt_text(JsonBody(json.dumps(request, **spelling).encode())))


def spelt(chance, text, kind="text"):
    cut = chance.randrange(len(text))
    parts = [{"type": kind, "text": text[:cut]}, {"text": text[cut:], "type": kind, **MARKER}]
    return chance.choice([text, [{"type": kind, "text": text, **MARKER}], parts])


def conversation(dialect, chance, texts):
    system, *said = texts
    roles = ["user", "assistant"] * len(said)
    turns = [{"role": r, "content": spelt(chance, t)} for r, t in zip(roles, said, strict=False)]
    tools = [tool | (MARKER if chance.random() < 0.5 else {}) for tool in TOOLS]
    attribution = f"x-anthropic-billing-header: cch={chance.random()}\n"
    return {
        "chat": {"tools": tools, "messages": [{"role": "system", "content": system}, *turns]},
        "messages": {"messages": turns, "system": attribution + system, "tools": tools},
        "responses": {"tools": tools, "instructions": system, "input": turns},
        "completions": {"prompt": "".join(texts)},
    }[dialect]


@pytest.mark.parametrize("dialect", ["chat", "messages", "responses", "completions"])
@pytest.mark.parametrize("seed", range(10))
def test_each_turn_begins_with_the_blocks_of_the_last_however_it_is_spelt(dialect, seed):
    chance = random.Random(seed)
    texts = [words(chance, chance.randrange(100, 900)) for _ in range(8)]
    before = []
    for turn in (2, 4, 6, 8):
        spelling = {"indent": chance.choice([None, 1]), "ensure_ascii": chance.random() < 0.5}
        now = blocks(conversation(dialect, chance, texts[:turn]), **spelling).hashes
        assert now[: len(before)] == before
        assert len(now) > len(before)
        before = now


@pytest.mark.parametrize("seed", range(20))
def test_a_change_anywhere_ends_the_shared_blocks_at_that_place(seed):
    chance = random.Random(seed)
    text = chance.randbytes(40_000).hex()
    at = chance.randrange(60_000)
    one, other = (
        blocks({"messages": [{"role": "user", "content": each}]}).hashes
        for each in (text, f"{text[:at]}!{text[at + 1 :]}")
    )
    shared = sum(a == b for a, b in zip(one, other, strict=True))
    assert BLOCK_ENDS[shared] <= at < BLOCK_ENDS[shared + 1]


def test_images_token_ids_and_salts_tell_prompts_apart():
    def picture(data):
        part = {"type": "image_url", "image_url": {"url": data * 100_000}}
        return {"messages": [{"role": "user", "content": [part]}]}

    plain = {"prompt": "a" * 4000}
    requests = [picture("a"), picture("b"), {"prompt": [1] * 1000}, {"prompt": [2] * 1000}, plain]
    found = [blocks(each) for each in (*requests, plain | {"cache_salt": "s"})]
    assert len({each.hashes[0] for each in found}) == len(found)
    assert {round(each.tokens) for each in found} == {1000}


@pytest.mark.parametrize(
    "request_",
    [
        {"messages": [None, 3, {"role": {}, "content": [[[{"type": []}]]]}]},
        {"prompt": [1, "a", -5, 2**80], "tools": 7},
        {"input": [{"type": "input_file", "size": 2**80}], "system": {}},
    ],
)
def test_an_odd_prompt_is_short_and_no_error(request_):
    assert blocks(request_).tokens <= 1000
