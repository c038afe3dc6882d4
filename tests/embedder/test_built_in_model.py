"""The real model, in the real process."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.harness.configs import replicas
from tests.harness.gateway import FROM_NOTHING, replace_file, run
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.usefixtures("model_folder")

QUESTION, REWORDED = "How do I reverse a list in Python?", "How can I reverse a Python list?"
CLASSES = {
    "billing": {"examples": ["I was charged twice", "Can I get a refund?", "Send me my invoice"]},
    "travel": {"examples": ["Plan a trip to Rome", "Find me a flight", "Which hotel is best?"]},
}


@pytest.fixture
def config(upstream):
    mock = upstream()

    def make(threshold=0.92, cache=None, **sections):
        semantic = {"enabled": True, "threshold": threshold}
        cache = {"enabled": True, "semantic": semantic, **(cache or {})}
        return replicas(mock, cache=cache, **sections)

    return make


def nearest(scores):
    return max(scores, key=scores.get)


def test_a_reworded_question_hits_in_its_own_partition_only(serve, config):
    embedder = serve(config())
    embedder.remember(QUESTION)
    embedder.remember("What is the capital of France?")
    assert embedder.find(REWORDED) == [QUESTION]
    assert embedder.find(QUESTION, partition=b"another") == []
    assert embedder.find("Why is the sky blue?") == []
    assert embedder.gateway.files_holding("reverse a") == []


def test_a_new_threshold_applies_to_what_is_remembered_already(serve, config):
    embedder = serve(config())
    embedder.remember(QUESTION)
    embedder.configure(config(threshold=1))
    assert (embedder.find(QUESTION), embedder.find(REWORDED)) == ([QUESTION], [])


def test_the_guards_miss_where_the_cosine_alone_would_hit(serve, config):
    embedder = serve(config(threshold=0.5))
    for stored, asked in [
        ("What is 12 times 7?", "What is 13 times 7?"),
        ("How do I enable the firewall?", "How do I disable the firewall?"),
        ("Which mushrooms are edible?", "Which mushrooms are not edible?"),
        ("Why does my build work?", "Why doesn't my build work?"),
        ("Flights from Paris to Rome", "Flights from Rome to Paris"),
        ("Convert 5 MB to kB", "Convert 5 Mb to kB"),
        ("Welche Pilze sind essbar?", "Welche Pilze sind nicht essbar?"),
    ]:
        embedder.remember(stored)
        assert embedder.find(asked) == [], asked


@pytest.mark.parametrize(
    "text",
    [
        "The night shift reported that the second pump ran warm. " * 74 + "What should we do?",
        "word " * 2000,
        "What does \N{OTTER} mean?",
        "half a pair: \ud83d",
        " \n",
    ],
    ids=["4 KB preamble", "10 KB", "unknown character", "surrogate", "blank"],
)
def test_text_that_the_model_does_not_read_whole_is_skipped(serve, config, text):
    embedder = serve(config())
    embedder.offer(text)
    embedder.remember(QUESTION)  # The model takes texts in order, so the first is done with.
    assert embedder.find(text) == []


def test_the_oldest_go_at_max_entries(serve, config):
    embedder = serve(config(cache={"max_entries": 2}))
    texts = [f"What is {number} squared?" for number in range(3)]
    for text in texts:
        embedder.remember(text)
    assert [embedder.find(text) for text in texts] == [[], [texts[1]], [texts[2]]]


def test_entries_expire(serve, config):
    embedder = serve(config())
    embedder.remember(QUESTION)
    embedder.configure(config(cache={"ttl_seconds": 1}))
    wait_until(lambda: embedder.find(QUESTION) == [], "the entry to expire")


def test_forgetting_empties_the_index(serve, config):
    embedder = serve(config())
    embedder.remember(QUESTION)
    embedder.tell(embedder.client.forget_all)
    assert embedder.find(QUESTION) == []


def test_classes_are_scored_and_follow_a_new_configuration(serve, config):
    embedder = serve(config(prompt_classes=CLASSES))
    scores = embedder.scores("Please refund the second charge")
    assert scores["billing"] > 0.35 > scores["travel"]
    assert nearest(embedder.scores("Book a hotel and a flight to Oslo. " * 500)) == "travel"
    assert embedder.collisions() == []

    refunds = {"examples": ["I was charged two times", "I want a refund", "Send my invoice"]}
    embedder.configure(config(prompt_classes=CLASSES | {"refunds": refunds}))
    assert [pair["classes"] for pair in embedder.collisions()] == [["billing", "refunds"]]


def test_a_stalled_embedder_gives_no_answer_and_then_recovers(serve, config):
    embedder = serve(config(prompt_classes=CLASSES))
    embedder.remember(QUESTION)
    os.kill(embedder.pid, signal.SIGSTOP)
    try:
        assert embedder.find(QUESTION, timeout=0.05) == []
        assert embedder.scores(QUESTION, timeout=0.05) is None
        for _ in range(400):  # More than the socket and the client will hold.
            embedder.offer("word " * 1600)
        assert embedder.find(QUESTION, timeout=3600) == []
    finally:
        os.kill(embedder.pid, signal.SIGCONT)
    wait_until(lambda: embedder.find(REWORDED) == [QUESTION], "the embedder to catch up")


def test_it_is_light_until_used_and_comes_back_when_killed(launch, config):
    embedder = launch(config(cache={"enabled": False}), env=FROM_NOTHING)
    libraries = Path(f"/proc/{embedder.pid}/maps")
    assert "numpy" not in libraries.read_text()
    assert embedder.find(QUESTION) == []
    assert "onnxruntime" not in libraries.read_text()

    embedder.configure(config())
    embedder.remember(QUESTION)
    assert "onnxruntime" in libraries.read_text()

    embedder.gateway.kill_child("embedder")
    assert embedder.find(QUESTION) == []
    embedder.remember(QUESTION)

    embedder.gateway.stop()
    assert (embedder.find(QUESTION), embedder.scores(QUESTION)) == ([], None)
    embedder.offer(QUESTION)


def test_a_folder_is_used_as_soon_as_it_has_the_files(serve, config, tmp_path, model_folder):
    embedder = serve(config(embedder={"folder": str(tmp_path)}, prompt_classes=CLASSES))
    assert (embedder.find(QUESTION), embedder.scores(QUESTION)) == ([], None)
    assert f"{tmp_path} has no tokenizer.json" in embedder.gateway.log

    (tmp_path / "model.onnx").symlink_to(model_folder / "onnx/model.onnx")
    (tmp_path / "tokenizer.json").symlink_to(model_folder / "tokenizer.json")
    assert nearest(wait_until(lambda: embedder.scores("Refund me"), "the model")) == "billing"


def test_check_names_the_missing_extra(config, tmp_path):
    hidden = (
        "import sys; sys.modules['onnxruntime'] = None; import fastproxy.cli.main as m; m.main()"
    )
    file = replace_file(tmp_path / "fastproxy.yaml", config())
    checked = run("check", file, command=(sys.executable, "-c", hidden))
    assert "fastproxy[semantic]" in checked.output
    assert "fastproxy[semantic]" not in run("check", file).output
