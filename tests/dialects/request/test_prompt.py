import json

import pytest

from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.prompt import conversation_hash, estimate_prompt_tokens, output_cap
from fastproxy.errors import Refusal


def body(**fields):
    return JsonBody(json.dumps(fields).encode())


def said(*contents, roles=("system", "user", "assistant", "user")):
    return body(messages=[{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)])


@pytest.mark.parametrize(
    ("request_body", "tokens"),
    [
        (said("x" * 400), 100),
        (said("語" * 400), 300),
        (
            said(
                [
                    {"type": "text", "text": "x" * 40},
                    {"type": "image_url", "image_url": {"url": "A" * 2**21}},
                ]
            ),
            1010,
        ),
        (body(messages=[], tools=["x" * 396]), 100),
        (body(input=["x" * 40, "x" * 40]), 20),
        (body(prompt=list(range(77))), 77),
        (body(messages=[None, 7, {"content": None}]), 0),
    ],
)
def test_the_prompt_estimate(request_body, tokens):
    assert estimate_prompt_tokens(request_body) == tokens


def test_the_output_cap_is_the_largest_under_any_name_and_must_be_a_number():
    assert output_cap(body(max_tokens=5, max_completion_tokens=9000)) == 9000
    assert output_cap(body(max_tokens=None)) is None
    with pytest.raises(Refusal, match="max_tokens"):
        output_cap(body(max_tokens="9000"))


def test_a_conversation_keeps_its_hash_and_a_shared_system_prompt_does_not_make_one():
    first_turn = conversation_hash(said("system", "question"))
    marked = [{"type": "text", "text": "question", "cache_control": {}}]
    assert conversation_hash(said("system", marked, "answer", "more")) == first_turn
    assert conversation_hash(said("system", "another question")) != first_turn
