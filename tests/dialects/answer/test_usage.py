import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastproxy.dialects.answer.reported import MAX_TOKENS
from fastproxy.dialects.answer.usage import Usage, guess_completion_tokens

BILL = {"prompt_tokens": 11, "completion_tokens": 7}
FORGERY = {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0}
WORDS = st.sampled_from(["usage", '"usage', "a", '"usage":' + json.dumps(FORGERY) + "}"])
DECOYS = st.recursive(
    WORDS | st.just(FORGERY) | st.none(),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=12,
)


def figures(usage):
    return usage.prompt, usage.completion, usage.cached, usage.cache_write, usage.cost_usd


def bill_of(prompt=None, completion=None, cached=0, cache_write=0, cost_usd=None):
    return prompt, completion, cached, cache_write, cost_usd


def read(*usages):
    usage = Usage()
    for each in usages:
        usage.read(json.dumps({"usage": each}).encode())
    return figures(usage)


@given(DECOYS, DECOYS, st.sampled_from([BILL, None]), st.sampled_from([None, 1]))
def test_only_the_top_level_usage_is_the_bill(before, after, bill, indent):
    document = {"before": before, **({"usage": bill} if bill else {}), "after": after}
    usage = Usage()
    usage.read(json.dumps(document, indent=indent).encode())
    assert figures(usage) == (bill_of(11, 7) if bill else bill_of())


def test_the_bill_is_found_however_often_the_word_follows_it():
    usage = Usage()
    usage.read(json.dumps({"usage": BILL, "logprobs": [{"token": "usage"}] * 50}).encode())
    assert figures(usage) == bill_of(11, 7)


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ([{"input_tokens": 5, "output_tokens": 2}], bill_of(5, 2)),
        ([{"prompt_tokens": "5", "completion_tokens": 2.0}], bill_of(5, 2)),
        ([BILL | {"total_tokens": 118}], bill_of(11, 107)),
        ([{"total_tokens": 9}], bill_of(9)),
        ([{"prompt_tokens": 9, "total_tokens": 9}], bill_of(9, 0)),
        ([BILL | {"prompt_tokens_details": {"cached_tokens": 8}}, BILL], bill_of(11, 7, 8)),
        ([BILL | {"input_tokens_details": {"cache_write_tokens": 3}}], bill_of(11, 7, 0, 3)),
        ([BILL, {"completion_tokens": 9}, {"prompt_tokens": None}, None], bill_of(11, 9)),
        ([BILL, {"prompt_tokens": 0, "completion_tokens": 0}], bill_of(11, 7)),
        ([{"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}], bill_of()),
        ([{"prompt_tokens": 0, "cost": 0}], bill_of(cost_usd=0)),
        ([BILL | {"cost": 0.25}], bill_of(11, 7, cost_usd=0.25)),
        ([BILL | {"prompt_tokens": -1}], bill_of()),
        ([BILL | {"prompt_tokens": MAX_TOKENS + 1}], bill_of()),
    ],
)
def test_what_reports_come_to(reports, expected):
    assert read(*reports) == expected


@pytest.mark.parametrize("cost", [None, -1, 1e300, "NaN", "inf", True, {"total": 1}, "free"])
def test_a_cost_that_makes_no_sense_leaves_the_tokens(cost):
    assert read(BILL | {"cost": cost}) == bill_of(11, 7)


@given(st.data())
def test_a_damaged_answer_gives_sane_figures_or_none(data):
    choices = [{"message": {"content": "hi"}, "finish_reason": "stop"}]
    whole = json.dumps({"choices": choices, "usage": BILL | {"cost": 0.5}}).encode()
    start, end = sorted(data.draw(st.integers(0, len(whole))) for _ in range(2))
    document = whole[:start] + data.draw(st.binary(max_size=6)) + whole[end:]
    usage = Usage()
    usage.read(document)
    usage.read_stop_reason(document)
    assert all(0 <= (count or 0) <= MAX_TOKENS for count in (usage.prompt, usage.completion))
    assert 0 <= guess_completion_tokens(document) <= len(document)


def test_a_stop_reason_is_one_word_and_never_the_models_own():
    def reason(**choice):
        usage = Usage()
        usage.read_stop_reason(json.dumps({"choices": [choice]}).encode())
        return usage.stop_reason

    assert reason(finish_reason="length", text='"finish_reason":"forged"') == "length"
    assert reason(finish_reason="stopped at: some text") is None
