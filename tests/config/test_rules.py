from pathlib import Path

import pytest

from fastproxy.config.advice import find_warnings
from fastproxy.config.problems import InvalidConfig
from fastproxy.config.validation import validate
from tests.malformed import MALFORMED_RULES


def document(*rules, **sections):
    return {
        "providers": {"p": {"base_url": "http://p/v1"}},
        "models": {"m": {"backends": ["p"]}},
        "frontend_models": {"chat": {"rules": list(rules), "fallback": ["m"]}},
        "roles": {"all": {"models": ["*"]}, "other": {"models": ["*"]}},
        "principals": {"ci": {"roles": ["all"]}},
    } | sections


def errors(written):
    with pytest.raises(InvalidConfig) as caught:
        validate(written, Path())
    return {problem.path: problem.message for problem in caught.value.problems}


def warnings(written, stored=None):
    return [warning.describe() for warning in find_warnings(validate(written, Path(), stored))]


@pytest.mark.parametrize(
    ("rule", "field"),
    MALFORMED_RULES,
    ids=str,
)
def test_a_malformed_rule_is_refused_at_its_field(rule, field):
    assert list(errors(document({"targets": ["m"]} | rule))) == [
        f"frontend_models.chat.rules[0].{field}"
    ]


def jumps(**destinations):
    return {
        name: {"rules": [{"action": "jump", "jump_to": to}], "fallback": ["m"]}
        for name, to in destinations.items()
    }


def test_a_loop_is_spelt_out():
    [message] = errors(document(frontend_models=jumps(a="b", b="c", c="a"))).values()
    assert "a > b > c > a" in message


def test_eight_jumps_are_allowed_and_nine_are_not():
    def path(length):
        steps = jumps(**{f"f{n}": f"f{n + 1}" for n in range(length)})
        return document(frontend_models=steps | {f"f{length}": {"fallback": ["m"]}})

    assert warnings(path(8)) == []
    assert list(errors(path(9))) == ["frontend_models.f0.rules[0].jump_to"]


def test_a_stored_jump_may_outlive_its_destination():
    orphaned = document(frontend_models=jumps(a="gone"))
    assert "has been deleted" in warnings(orphaned, stored=orphaned)[0]


def test_a_pool_refuses_cheapest_and_says_what_to_use():
    found = errors(document(pools={"x": {"policy": "cheapest", "members": ["m"]}}))
    assert "`auto`" in found["pools.x.policy"]
    assert "request_cost_micros" in found["pools.x.policy"]


@pytest.mark.parametrize(
    ("earlier", "later", "shadowed"),
    [
        ({}, {"stream": True}, True),
        ({"stream": True}, {}, False),
        ({"roles": ["all", "other"]}, {"roles": ["all"], "stream": False}, True),
        ({"roles": ["all"]}, {"roles": ["all", "other"]}, False),
        ({"min_prompt_tokens": 10}, {"min_prompt_tokens": 20, "max_prompt_tokens": 30}, True),
        ({"min_max_tokens": 0}, {}, False),
        ({"after": "22:00", "before": "06:00"}, {"before": "05:00"}, True),
        (
            {"after": "22:00", "before": "06:00"},
            {"before": "05:00", "timezone": "Asia/Tokyo"},
            False,
        ),
        ({"max_inflight_per_backend": 4}, {"max_inflight_per_backend": 2}, True),
        ({"max_inflight_per_backend": 2}, {"max_inflight_per_backend": 4}, False),
        ({"position": 5}, {"stream": True}, False),
    ],
    ids=str,
)
def test_a_shadowed_rule_is_pointed_out(earlier, later, shadowed):
    found = warnings(document(earlier | {"targets": ["m"]}, later | {"targets": ["m"]}))
    expected = "frontend_models.chat.rules[1]: never matches: rules[0] always shadows it"
    assert found == ([expected] if shadowed else [])


@pytest.mark.parametrize(
    ("prices", "cause"),
    [({}, "has a price"), ({"input_per_mtok": 0, "output_per_mtok": 0}, "`m` is free")],
)
def test_a_cost_condition_that_cannot_fire_is_pointed_out(prices, cause):
    rule = {"min_request_cost_micros": 5, "action": "deny"}
    [warning] = warnings(document(rule, models={"m": {"backends": ["p"]} | prices}))
    assert "never holds" in warning
    assert cause in warning


def test_a_missing_fallback_and_a_shortened_chain_are_pointed_out():
    written = document(
        models={"m": {"backends": ["p"]}, "big": {"backends": ["p"]}},
        frontend_models={"chat": {"rules": [{"stream": True, "targets": ["m", "big"]}]}},
        roles={"all": {"models": ["m"]}},
    )
    assert warnings(written) == [
        "frontend_models.chat: has no fallback: a request that matches no rule gets 503",
        "roles.all: has no grant on big, which shortens `chat`'s chain",
    ]


def test_a_hosted_embedding_classifier_beside_a_local_task_is_warned_of():
    written = document(classifier={"embedding": True}, embedder={"model": "m"})
    before = warnings(written)
    written["classification"] = {"code_review": {"local_only": True}}
    [added] = set(warnings(written)) - set(before)
    assert "classifier.embedding" in added
    assert "`code_review` is local_only" in added
