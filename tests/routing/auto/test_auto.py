import re

import pytest

from tests.harness.client import bearer, refusal, text_of
from tests.harness.configs import callers, chain, key_of
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS
from tests.harness.replies import answer, error, hang, script
from tests.harness.waiting import wait_until

TOOL = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}


@pytest.fixture
def tiers(upstream):
    return upstream(local=True), upstream(), upstream()


def ladder(tiers, **sections):
    small, medium, large = (each.name for each in tiers)
    models = {
        small: {"tier": 1, "input_per_mtok": 1, "output_per_mtok": 1},
        medium: {"tier": 3, "input_per_mtok": 3, "output_per_mtok": 3, "capabilities": ["tools"]},
        large: {"tier": 5, "input_per_mtok": 9, "output_per_mtok": 9, "capabilities": ["vision"]},
    }
    models = {name: {"backends": [name], **fields} for name, fields in models.items()}
    return chain(*tiers, models=models, **sections)


def outcome(response):
    return text_of(response), response.headers["x-fastproxy-policy"]


def test_each_request_gets_the_cheapest_model_that_can_do_it(serve, tiers):
    small, medium, large = (each.name for each in tiers)
    gateway = serve(ladder(tiers))
    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
    for fields, wanted in [
        ({"prompt": "Hello"}, small),
        ({"prompt": "Fix this bug", "stream": True}, medium),
        ({"prompt": "Entwirf eine Architektur"}, large),
        ({"prompt": "Hello", "tools": [TOOL]}, medium),
        ({"prompt": "Hello", "tools": []}, small),
        ({"prompt": image}, large),
    ]:
        response = gateway.chat("auto", **fields)
        assert outcome(response) == (wanted, "allowed")
        assert response.headers["x-fastproxy-route"] == "auto"
    assert "tools" in refusal(gateway.chat("auto", prompt=image, tools=[TOOL]), 400)


def test_only_the_last_user_turn_sets_the_task(serve, tiers):
    gateway = serve(ladder(tiers))
    messages = [
        {"role": "system", "content": "You review architecture and security. " * 1200},
        {"role": "user", "content": "Is this architecture good for security? " * 400},
        {"role": "assistant", "content": "The architecture is sound."},
        {"role": "user", "content": "thanks"},
    ]
    assert sum(len(message["content"]) for message in messages) > 60_000
    assert text_of(gateway.chat("auto", messages=messages)) == tiers[0].name
    assert gateway.dry_run("auto", request={"messages": messages})["class"] == "simple_text"
    gateway = serve(ladder(tiers, classifier={"user_messages": 2}))
    assert text_of(gateway.chat("auto", messages=messages)) == tiers[2].name


def test_all_six_labels_reach_the_client_and_the_ledger(launch, tiers):
    small, medium, large = tiers
    steps = [{"at": 0.5, "max_tier": 1}]
    budgets = {"daily_max_usd": 0.0006, "pressure_downgrade": steps}
    config = ladder(tiers, aliases={"best": large.name}, cache={"enabled": True}, budgets=budgets)
    gateway = launch(config)
    assert outcome(gateway.chat("auto")) == (small.name, "allowed")
    assert outcome(gateway.chat("auto")) == (small.name, "cached")
    small.script(error(500), answer(small.name))
    assert outcome(gateway.chat("auto", prompt="Hi")) == (medium.name, "fallback")
    assert outcome(gateway.chat("best")) == (large.name, "forced")
    pin = {"x-llmux-model": large.name}
    assert outcome(gateway.chat("auto", prompt="Hi", headers=pin)) == (large.name, "forced")
    assert outcome(gateway.chat("auto", prompt="An architecture")) == (small.name, "degraded")
    dear = gateway.chat("auto", prompt="Hey", headers={"x-fastproxy-max-cost": "0"})
    assert "max-cost" in refusal(dear, 402)

    wanted = {"allowed": 1, "cached": 1, "fallback": 1, "forced": 2, "degraded": 1, "rejected": 1}
    wait_until(
        lambda: wanted.items() <= gateway.admin.get("/api/stats/policy").json().items(), "the rows"
    )
    rows = gateway.admin.get("/api/stats/requests?result=degraded").json()["requests"]
    assert [(row["task_type"], row["tier"]) for row in rows] == [("architecture", 1)]


def test_a_session_keeps_its_model_on_every_worker_and_for_its_principal_alone(
    serve, tiers, tmp_path
):
    gateway = serve(ladder(tiers, **callers(tmp_path, ada={}, bob={})))

    def served(who, prompt, session="s1"):
        headers = bearer(key_of(who)) | {"x-fastproxy-session": session}
        return text_of(gateway.chat("auto", prompt=prompt, headers=headers))

    small, medium, large = (each.name for each in tiers)
    assert served("ada", "Fix this") == medium
    assert {served("ada", "thanks") for _ in range(ENOUGH_FOR_BOTH_WORKERS)} == {medium}
    assert (served("bob", "thanks"), served("ada", "thanks", "s2")) == (small, small)
    assert served("ada", "Now the architecture") == large


def test_a_session_stays_on_its_member_of_a_pool_until_it_expires(serve, upstream):
    a, b = upstream(), upstream()
    pools = {"both": {"policy": "round-robin", "members": [a.name, b.name]}}
    session = {"x-fastproxy-session": "s"}
    gateway = serve(chain(a, b, pools=pools))
    assert len({text_of(gateway.chat("both", headers=session)) for _ in range(10)}) == 1
    gateway = serve(chain(a, b, pools=pools, routing={"session_ttl_seconds": 1e-6}))
    session = {"x-fastproxy-session": "brief"}
    assert len({text_of(gateway.chat("both", headers=session)) for _ in range(10)}) == 2


def test_interactive_prefers_the_model_that_has_answered_quickly(serve, tiers):
    small, medium, _ = tiers
    small.script(script(0.3, answer(small.name)))
    gateway = serve(ladder(tiers))
    for each in (small, medium):
        text_of(gateway.chat(each.name))
    quick = {"x-fastproxy-profile": "interactive"}
    wait_until(lambda: text_of(gateway.chat("auto", headers=quick)) == medium.name, "the order")
    assert text_of(gateway.chat("auto", headers={"x-fastproxy-profile": "batch"})) == small.name
    assert "profile" in refusal(gateway.chat("auto", headers={"x-fastproxy-profile": "x"}), 400)


def test_a_rule_can_match_a_task_type_and_a_dry_run_explains_auto(serve, tiers):
    small, medium, large = (each.name for each in tiers)
    chat = {"rules": [{"class": "summarize", "targets": [large]}], "fallback": ["auto"]}
    gateway = serve(ladder(tiers, frontend_models={"chat": chat}))
    assert text_of(gateway.chat(prompt="Explain tides")) == large
    assert gateway.dry_run(**{"class": "summarize"})["chain"] == [large]
    said = gateway.run("dry-run", "chat", "--prompt", "Fix this bug").output
    assert re.search(rf"{small}\b.*below the floor of 3", said)
    assert re.search(rf"{medium}\b.*expected cost is \$0.0000", said)
    evaluation = gateway.admin.post("/admin/prompt-classes/evaluate", json={"prompt": "Fix it"})
    assert evaluation.json() == {"task_type": "code_review", "class": None, "scores": {}}


@pytest.mark.parametrize(
    ("reply", "tier"),
    [
        (answer("architecture"), 2),
        (answer(" Simple_Text.\n"), 0),
        (answer("private_sensitive"), 1),
        (answer("I think it is about architecture"), 1),
        (error(500), 1),
        (hang, 1),
    ],
)
def test_the_llm_classifier_labels_or_leaves_it_to_the_keywords(
    serve, tiers, upstream, reply, tier
):
    classifier = upstream(reply, local=True)
    llm = {"enabled": True, "model": "classifier", "timeout_ms": 200 if reply is hang else 10_000}
    config = ladder(tiers, classifier={"llm": llm})
    config["providers"][classifier.name] = classifier.provider
    config["models"]["classifier"] = {"backends": [classifier.name]}
    gateway = serve(config)
    assert text_of(gateway.chat("auto", prompt="Fix this bug")) == tiers[tier].name
    gateway.dry_run("auto", request={"messages": [{"role": "user", "content": "Fix this bug"}]})
    text_of(gateway.chat(tiers[0].name))
    assert "Fix this bug" in classifier.only_call.json["messages"][-1]["content"]
