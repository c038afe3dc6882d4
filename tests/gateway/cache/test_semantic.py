"""The built-in embedding model, behind two workers."""

import os
import signal

import pytest

from tests.harness.client import bearer, text_of
from tests.harness.configs import callers, chain, key_of
from tests.harness.gateway import Gateway
from tests.harness.upstream import Upstream
from tests.harness.waiting import wait_until

FRANCE, PARAPHRASE = "What is the capital of France?", "What's the capital of France?"
CLASSES = {
    "cooking": {"examples": ["How long do I boil an egg?", "A recipe for lentil soup"]},
    "travel": {"examples": ["Find me a flight to Lisbon", "Which hotel is near the station?"]},
}


@pytest.fixture(scope="module")
def stage(tmp_path_factory, model_folder):
    folder, general, cook = tmp_path_factory.mktemp("semantic"), Upstream(), Upstream()
    rule = {"class": "cooking", "targets": [cook.name]}
    config = chain(
        general,
        cook,
        frontend_models={"chat": {"rules": [rule], "fallback": [general.name]}},
        prompt_classes=CLASSES,
        cache={"enabled": True, "scope": "shared", "semantic": {"enabled": True}},
        **callers(folder, ada={}, bob={}),
    )
    gateway = Gateway(folder, config)
    try:
        gateway.wait_until_ready().http.headers.update(bearer(key_of("ada")))
        gateway.admin.timeout = 120  # The first question waits for the model to load.
        assert evaluate(gateway) == {"collisions": []}
        yield gateway, general, cook
    finally:
        gateway.stop()
        general.close()
        cook.close()
    gateway.check_log()


def evaluate(gateway, **question):
    return gateway.admin.post("/admin/prompt-classes/evaluate", json=question).json()


def cache_of(gateway, prompt, **fields):
    response = gateway.chat(prompt=prompt, **fields)
    assert response.status_code == 200, response.text
    return response.headers.get("x-fastproxy-cache")


def remember(gateway, prompt):
    """Returns once the embedder has the prompt, which it is told of after the answer."""
    gateway.chat(prompt=prompt)
    assert evaluate(gateway, prompt=f"A later question than {prompt}")["scores"]


def test_a_paraphrase_hits_only_if_all_else_is_equal(stage):
    gateway, *_ = stage
    remember(gateway, FRANCE)
    assert cache_of(gateway, PARAPHRASE) == "semantic"
    system = [{"role": "system", "content": "Be rude"}, {"role": "user", "content": PARAPHRASE}]
    for different in (
        {"headers": bearer(key_of("bob"))},
        {"user": "someone"},
        {"temperature": 0.3},
        {"stream": True},
        {"messages": system},
        {"tools": [{"type": "function", "function": {"name": "look"}}]},
    ):
        assert cache_of(gateway, PARAPHRASE, **different) is None, different
        gateway.admin.delete("/admin/cache")
        remember(gateway, FRANCE)


PREAMBLE = "Answer using the staff handbook, which says that the office opens early. " * 56


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (PREAMBLE + "When is payday?", PREAMBLE + "Who approves leave?"),
        ("How do I enable dark mode in the app?", "How do I disable dark mode in the app?"),
        ("What is the square root of 12?", "What is the square root of 13?"),
        ("Which birds can fly at night?", "Which birds can not fly at night?"),
    ],
    ids=["preamble", "opposite", "number", "negation"],
)
def test_near_misses_miss(stage, first, second):
    gateway, *_ = stage
    remember(gateway, first)
    assert cache_of(gateway, second) is None


def test_a_prompt_class_routes_and_is_explained(stage):
    gateway, general, cook = stage
    prompt = "What temperature for roasting potatoes in a recipe?"
    assert text_of(gateway.chat(prompt=prompt)) == cook.name
    assert text_of(gateway.chat(prompt="Who wrote Middlemarch?")) == general.name
    found = evaluate(gateway, prompt=prompt)
    assert (found["class"], found["task_type"]) == ("cooking", "simple_text")
    assert found["scores"]["cooking"] > found["scores"]["travel"]
    request = {"messages": [{"role": "user", "content": prompt}]}
    answer = gateway.dry_run(principal="ada", request=request)
    assert (answer["class"], answer["chain"]) == ("cooking", [cook.name])


def test_a_stalled_embedder_means_no_class_and_a_miss(stage):
    gateway, general, cook = stage
    embedder = gateway.info["children"]["embedder"]
    os.kill(embedder, signal.SIGSTOP)
    try:
        assert text_of(gateway.chat(prompt="How long do I boil rice?")) == general.name
    finally:
        os.kill(embedder, signal.SIGCONT)
    gateway.kill_child("embedder")
    no_cache = {"prompt": "How long do I boil pasta?", "headers": {"x-fastproxy-no-cache": "1"}}
    wait_until(lambda: text_of(gateway.chat(**no_cache)) == cook.name, "the new embedder")
