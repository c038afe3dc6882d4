"""`classifier.embedding`: with the real model, and with a mock as a catalog model."""

import os
import signal
import threading
from datetime import UTC, datetime

import pytest

from fastproxy.embedder.tasks.classifier import FITTED
from tests.harness.client import text_of
from tests.harness.configs import chain
from tests.harness.replies import answer, error, hang, respond
from tests.harness.waiting import wait_until

TASKS = ("simple_text", "code_review", "architecture")
NO_KEYWORD = "How should we lay out the backend so it survives losing a region?"
ARTICLE = (
    "The retailer moved its monolith to microservices in 2021. Costs rose by a third, and a bug in "
    "the new queue lost orders for a week. Its engineers now say that they would wait longer. "
)
CODE = "```\ndef last(items):\n    return items[len(items)]\n```"


@pytest.fixture
def config(upstream):
    """Each model is the cheapest for the task that it is named after, and answers with that."""
    mocks = {task: upstream(answer(task), local=True) for task in TASKS}

    def make(*helpers, classifier=None, **sections):
        models = {
            task: {"backends": [mock.name], "tier": tier, "input_per_mtok": tier}
            | {"output_per_mtok": tier}
            for (task, mock), tier in zip(mocks.items(), (1, 3, 4), strict=True)
        }
        models |= {each.name: {"backends": [each.name]} for each in helpers}
        classifier = {"embedding": True, **(classifier or {})}
        sections.setdefault("embedder", {"timeout_ms": 30_000})
        sections["frontend_models"] = {"chat": {"fallback": list(TASKS)}}
        return chain(*mocks.values(), *helpers, models=models, classifier=classifier, **sections)

    return make


def vectors(call, padding=()):
    """These say little, which leaves the verdict to the wording."""
    data = [{"embedding": [1, len(text) % 2, *padding]} for text in call.json["input"]]
    respond({"data": data})(call)


def using(mock, timeout_ms=30_000):
    return {"model": mock.name, "timeout_ms": timeout_ms}


def routed(gateway, prompt, **options):
    return text_of(gateway.chat("auto", prompt=prompt, **options))


def dry_run(gateway, prompt, model="auto", **question):
    request = {"messages": [{"role": "user", "content": prompt}]}
    return gateway.dry_run(model, request=request, **question)["task_type"]


def fitted(serve, config):
    before = serve(config | {"classifier": {}}).gateway.log.count(FITTED)
    gateway = serve(config).gateway
    wait_until(lambda: gateway.log.count(FITTED) > before, "the fit")
    return gateway


def saw(mock, word):
    return any(word.encode() in call.body for call in mock.calls)


@pytest.mark.usefixtures("model_folder")
def test_the_built_in_model_finds_tasks_that_keywords_miss(serve, config):
    gateway = fitted(serve, config())
    for prompt, task in [
        (NO_KEYWORD, "architecture"),
        ("Wie verteilen wir die Last von zehn Millionen Nutzern auf Regionen?", "architecture"),
        ("Meine Schleife überspringt jeden zweiten Eintrag, warum?", "code_review"),
        (f"Explain what goes wrong here.\n{CODE}", "code_review"),
        (CODE, "code_review"),
        (f"Boil this down to two lines.\n\n{ARTICLE * 30}", "summarize"),
        (f"{ARTICLE * 1000}\n\nWas sind die wichtigsten Punkte daraus?", "summarize"),
        ("Write a birthday poem for my aunt, who is an architect.", "simple_text"),
        ("\N{OTTER}", "simple_text"),
    ]:
        assert dry_run(gateway, prompt) == dry_run(gateway, prompt, "chat") == task, prompt[-80:]
        assert routed(gateway, prompt) == (task if task in TASKS else "simple_text")
    assert gateway.files_holding("losing a region") == []


def test_keywords_decide_at_once_until_the_fit_is_done(serve, config, upstream):
    released = threading.Event()
    mock = upstream(lambda call: released.wait() and vectors(call))
    try:
        gateway = serve(config(mock, embedder=using(mock, 3_600_000))).gateway
        wait_until(lambda: mock.active, "the fit to begin")
        assert routed(gateway, NO_KEYWORD) == dry_run(gateway, NO_KEYWORD) == "simple_text"
        assert routed(gateway, "Fix this bug") == "code_review"
    finally:
        released.set()
    wait_until(lambda: routed(gateway, NO_KEYWORD) == "architecture", "the fit")


def test_keywords_decide_while_the_model_fails_or_is_slow(serve, config, upstream):
    mock = upstream(vectors)
    gateway = fitted(serve, config(mock, embedder=using(mock)))
    for reply, timeout_ms in [(error(500), 30_000), (hang, 100)]:
        mock.script(reply)
        serve(config(mock, embedder=using(mock, timeout_ms)))
        assert routed(gateway, NO_KEYWORD) == "simple_text"
        assert routed(gateway, "Fix this bug") == "code_review"
    mock.script(vectors)
    serve(config(mock, embedder=using(mock)))
    assert routed(gateway, NO_KEYWORD) == "architecture"


def test_it_is_fitted_again_after_a_crash_or_a_change_of_vectors(serve, config, upstream):
    mock = upstream(vectors)
    written = config(mock, embedder=using(mock, 3_600_000))
    gateway = fitted(serve, written)
    gateway.kill_child("embedder")
    wait_until(lambda: routed(gateway, NO_KEYWORD) == "architecture", "a second fit")

    mock.script(lambda call: vectors(call, padding=[0]))
    assert routed(gateway, f"Hi. {NO_KEYWORD}") == "simple_text"
    wait_until(lambda: routed(gateway, f"Hi. {NO_KEYWORD}") == "architecture", "a third fit")


def test_no_request_waits_for_an_embedder_that_is_not_ready(serve, config, upstream):
    mock = upstream(error(500))
    embedder = serve(config(mock, embedder=using(mock, 3_600_000)))
    wait_until(lambda: mock.calls, "a try at the fit")
    os.kill(pid := embedder.pid, signal.SIGSTOP)
    try:
        assert routed(embedder.gateway, "Fix this bug") == "code_review"
        assert embedder.pid == pid
    finally:
        os.kill(pid, signal.SIGCONT)


def test_the_llm_comes_first_and_then_the_operators_keywords(serve, config, upstream):
    mock, judge = upstream(vectors), upstream(answer("simple_text"), local=True)
    classifier = {
        "keywords": {"code_review": ["Falcon"]},
        "llm": {"enabled": True, "model": judge.name, "timeout_ms": 30_000},
    }
    gateway = fitted(serve, config(mock, judge, classifier=classifier, embedder=using(mock)))
    assert routed(gateway, f"Falcon: {NO_KEYWORD}") == "simple_text"
    assert dry_run(gateway, NO_KEYWORD) == "architecture"
    assert len(judge.calls) == 1

    judge.script(error(500))
    assert routed(gateway, f"Falcon architecture: {NO_KEYWORD}") == "code_review"
    assert routed(gateway, NO_KEYWORD) == "architecture"


@pytest.mark.parametrize(
    ("sections", "project"),
    [
        (lambda _: {"privacy": {"block_cloud_patterns": ["Zebra"]}}, None),
        (lambda _: {"classification": {"code_review": {"local_only": True}}}, None),
        (lambda _: {"projects": {"p": {"local_only": True}}}, "p"),
        (lambda cloud: {"projects": {"p": {"forbid_providers": [cloud]}}}, "p"),
    ],
    ids=["scan", "local task", "local project", "forbidden provider"],
)
def test_a_hosted_model_sees_no_text_that_may_be_barred_from_it(
    serve, config, upstream, sections, project
):
    cloud = upstream(vectors)
    gateway = fitted(serve, config(cloud, embedder=using(cloud), **sections(cloud.name)))
    prompt, headers = f"Zebra: {NO_KEYWORD}", {"x-fastproxy-project": project} if project else {}
    assert routed(gateway, prompt, headers=headers) == "simple_text"
    for model in ("auto", "chat"):
        dry_run(gateway, prompt, model, headers=headers)
    if project is None:
        path = "/admin/prompt-classes/evaluate"
        gateway.admin.post(path, json={"prompt": prompt}).raise_for_status()
    assert not saw(cloud, "Zebra")

    serve(config(cloud, embedder=using(cloud)))
    assert routed(gateway, prompt) == "architecture"
    assert saw(cloud, "Zebra")


def test_a_local_model_classifies_beside_a_local_task(serve, config, upstream):
    local = upstream(vectors, local=True)
    classification = {"architecture": {"local_only": True}}
    gateway = fitted(serve, config(local, embedder=using(local), classification=classification))
    assert routed(gateway, NO_KEYWORD) == "architecture"


def test_replay_uses_the_recorded_task_and_notes_another_model(serve, config, upstream):
    mock, other = upstream(vectors), upstream(vectors)
    written = config(mock, other, embedder=using(mock))
    gateway = fitted(serve, written)
    since = datetime.now(UTC).isoformat()
    assert routed(gateway, NO_KEYWORD) == "architecture"

    def replay(candidate):
        question = {"config": candidate, "from": since}
        return gateway.admin.post("/admin/routing/replay", json=question).raise_for_status().json()

    report = replay(written)
    assert (report["requests"], report["changed"], report["not_reproduced"]) == (1, 0, 0)
    assert report["not_judged"] == []
    [assumed] = replay(written | {"embedder": using(other)})["not_judged"]
    assert assumed["condition"] == "class"
