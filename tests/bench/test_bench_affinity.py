from collections import Counter

import orjson
import pytest

from bench.affinity import outcome
from bench.command import BenchError
from bench.conversations import DOCUMENT_BYTES, SHARED_PROMPT_BYTES, script
from bench.engines import Work


def test_a_seed_fixes_the_script() -> None:
    assert script("own", 4, 3, seed=1) == script("own", 4, 3, seed=1) != script("own", 4, 3, seed=2)


def test_each_turn_extends_its_conversation() -> None:
    so_far: dict[int, list[object]] = {}
    for turn in script("own", 4, 3, seed=1):
        messages, before = orjson.loads(turn.body)["messages"], so_far.get(turn.conversation, [])
        assert messages[:-2] == before
        so_far[turn.conversation] = messages
    assert [len(messages) for messages in so_far.values()] == [6] * 4


def test_only_the_shared_scenario_shares_its_system_prompt() -> None:
    def system_prompts(scenario: str) -> set[str]:
        turns = script(scenario, 4, 2, seed=1)
        return {orjson.loads(turn.body)["messages"][0]["content"] for turn in turns}

    assert len(system_prompts("own")) == 4
    assert [len(prompt) for prompt in system_prompts("shared")] == [SHARED_PROMPT_BYTES]


def test_what_the_engines_did_not_compute_came_from_their_caches() -> None:
    measured = outcome(10, 1000, [Work(100, 7), Work(150, 3)])
    assert (measured.cached_share, measured.requests) == (0.75, [7, 3])


def test_a_request_served_twice_fails_the_run() -> None:
    with pytest.raises(BenchError, match="served 11"):
        outcome(10, 1000, [Work(100, 7), Work(150, 4)])


def test_session_ids_name_conversations_and_change_nothing_else() -> None:
    ids = set()
    for plain, named in zip(script("own", 4, 2, 1), script("own", 4, 2, 1, True), strict=True):
        request = orjson.loads(named.body)
        ids.add((named.conversation, request.pop("session_params")["session_id"]))
        assert request == orjson.loads(plain.body)
    assert len(ids) == len(dict(ids)) == len(set(dict(ids).values())) == 4


def test_each_question_is_one_message_that_begins_with_a_shared_document() -> None:
    asked = [orjson.loads(turn.body)["messages"] for turn in script("documents", 4, 3, seed=1)]
    texts = [message["content"] for [message] in asked]
    assert len(set(texts)) == 12
    assert list(Counter(text[:DOCUMENT_BYTES] for text in texts).values()) == [3] * 4
