"""A model of the catalog as the embedder, played by a mock."""

import pytest

from tests.harness.configs import replicas
from tests.harness.replies import drop, error, hang, respond
from tests.harness.waiting import wait_until

CACHE = {"enabled": True, "semantic": {"enabled": True}}
CLASSES = {"cats": {"examples": ["a cat"]}, "dogs": {"examples": ["a dog"]}}
PRIVATE = "my secret cat"


def vectors(call, padding=()):
    """One axis for cats and one for dogs. The items come in reverse, as they may."""
    data = [
        {"index": index, "embedding": [3 * ("cat" in text), 3 * ("dog" in text), 0.1, *padding]}
        for index, text in enumerate(call.json["input"])
    ]
    respond({"data": data[::-1]})(call)


def config(*upstreams, model=None, **sections):
    """A configuration with a new upstream model name, so no earlier test's vectors are kept."""
    model = {"model": upstreams[0].name, **(model or {})}
    return replicas(*upstreams, model=model, embedder={"model": "chat"}, cache=CACHE, **sections)


def saw(mock, text):
    return any(text in call.json["input"] for call in mock.calls)


def test_class_look_up_and_storing_share_one_call_to_the_endpoint(serve, upstream):
    mock = upstream(vectors)
    model = {"backends": [{"provider": mock.name, "model": "bge"}]}
    embedder = serve(config(mock, model=model, prompt_classes=CLASSES))
    assert embedder.scores("Feed the cat") == pytest.approx({"cats": 1, "dogs": 0}, abs=0.01)
    embedder.remember("Feed the cat")
    [call] = (call for call in mock.calls if "Feed the cat" in call.json["input"])
    assert (call.path, call.json["model"]) == ("/v1/embeddings", "bge")
    assert embedder.find("Please feed my cat") == ["Feed the cat"]


def test_private_text_reaches_only_the_providers_allowed(serve, upstream):
    cloud, local = upstream(vectors), upstream(vectors, local=True)
    embedder = serve(config(cloud, local, prompt_classes=CLASSES))
    allowed = frozenset({local.name})
    assert embedder.scores(PRIVATE, allowed)["cats"] > 0.9

    local.script(error(500))
    assert embedder.scores(f"{PRIVATE} again", allowed) is None
    assert embedder.scores(f"{PRIVATE} again", frozenset()) is None
    embedder.offer(f"{PRIVATE} again", providers=allowed)
    assert embedder.find(f"{PRIVATE} again", providers=allowed) == []
    assert embedder.scores("a public dog")["dogs"] > 0.9
    assert saw(cloud, "a public dog")
    assert not any(b"secret" in call.body for call in cloud.calls)


def test_private_text_does_not_follow_a_name_that_stopped_being_local(serve, upstream):
    local, cloud = upstream(vectors, local=True), upstream(vectors)
    embedder = serve(config(local, prompt_classes=CLASSES))
    asked_under = embedder.version
    embedder.configure(
        config(local, prompt_classes=CLASSES, providers={local.name: cloud.provider})
    )
    assert embedder.scores("a public dog")["dogs"] > 0.9
    late = embedder.client.class_scores(asked_under, PRIVATE, frozenset({local.name}), 20)
    assert embedder.run(late) is None
    assert not saw(cloud, PRIVATE)


def test_a_failing_endpoint_gives_a_miss_and_no_class(serve, upstream):
    mock = upstream(vectors)
    embedder = serve(config(mock, prompt_classes=CLASSES))
    assert embedder.scores("a cat")
    embedder.remember("Feed the cat")
    wrong = [[], [{"embedding": [0, 0, 0]}], [{"embedding": "AAAA"}], [{"embedding": []}], [None]]
    for reply in [error(500), drop, respond(b"<html>"), *(respond({"data": d}) for d in wrong)]:
        mock.script(reply)
        assert embedder.find("Please feed my cat") == []
        assert embedder.scores("Please feed my cat") is None

    mock.script(hang)
    assert embedder.find("Please feed my cat", timeout=0.1) == []
    wait_until(lambda: mock.active == 0, "the embedder to hang up")

    mock.script(vectors)
    assert embedder.find("Please feed my cat") == ["Feed the cat"]
    assert "feed my cat" not in embedder.gateway.log


def test_classes_come_once_the_endpoint_does(serve, upstream):
    mock = upstream(error(503))
    embedder = serve(config(mock, prompt_classes=CLASSES))
    assert (embedder.scores("a cat"), embedder.collisions()) == (None, None)
    mock.script(vectors)
    assert wait_until(lambda: embedder.scores("a cat"), "the centroids")["cats"] > 0.9


def test_text_beyond_the_window_is_cut_for_a_class_and_skipped_for_the_cache(serve, upstream):
    mock = upstream(vectors)
    embedder = serve(config(mock, model={"context": 64}, prompt_classes=CLASSES))
    text = "cat " * 20
    assert embedder.find(text) == []
    assert embedder.scores(text)["cats"] > 0.9
    assert max(len(each) for call in mock.calls for each in call.json["input"]) == 60


def test_centroids_are_made_anew_when_the_vectors_change_in_length(serve, upstream):
    mock = upstream(vectors)
    embedder = serve(config(mock, prompt_classes=CLASSES))
    assert embedder.scores("a cat")
    mock.script(lambda call: vectors(call, padding=[0]))
    assert wait_until(lambda: embedder.scores("cat " * 200), "new centroids")["cats"] > 0.9


def test_vectors_of_another_model_are_never_compared(serve, upstream):
    mock = upstream(vectors)
    embedder = serve(config(mock))
    embedder.remember("Feed the cat")
    mock.script(lambda call: vectors(call, padding=[0]))
    assert embedder.find("Please feed my cat") == []
    assert embedder.find("Feed the cat") == []

    embedder.remember("Feed the cat")
    embedder.configure(config(mock, model={"backends": [{"provider": mock.name, "model": "e5"}]}))
    assert embedder.find("Feed the cat") == []
