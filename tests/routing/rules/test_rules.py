"""Rules, pools and policies, as a caller meets them."""

from collections import Counter

from tests.harness.client import bearer, refusal, text_of
from tests.harness.configs import callers, chain, key_of, replicas
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS
from tests.harness.replies import answer, error, held, script

TOO_LONG = error(400, "too many tokens", code="context_length_exceeded")


def routed(response):
    names = ("route", "served-model", "policy")
    return tuple(response.headers.get(f"x-fastproxy-{name}") for name in names)


def test_each_action_and_its_headers(serve, upstream):
    a, b, broken = upstream(), upstream(), upstream(error(500))
    rules = [
        {"min_max_tokens": 100, "action": "deny", "deny_status": 413, "deny_message": "too long"},
        {"headers": {"X-Team": "ml"}, "action": "jump", "jump_to": "team"},
        {"max_max_tokens": 5, "targets": [broken.name, b.name]},
    ]
    frontends = {
        "chat": {"rules": rules, "fallback": [a.name]},
        "team": {"rules": [{"stream": True, "targets": [b.name]}]},
    }
    gateway = serve(chain(a, b, broken, frontend_models=frontends))
    team = {"x-team": "ml"}

    denied = gateway.chat(max_tokens=100, headers=team)
    assert refusal(denied, 413) == "too long"
    assert routed(denied) == ("rule:0", None, "rejected")
    assert "no fallback" in refusal(gateway.chat(headers=team), 503)
    assert a.calls + b.calls + broken.calls == []
    assert routed(gateway.chat(headers=team, stream=True)) == (
        "jump:team>rule:0",
        b.name,
        "allowed",
    )
    assert routed(gateway.chat(max_tokens=5)) == ("rule:2", b.name, "fallback")
    assert routed(gateway.chat(max_tokens=99)) == ("default", a.name, "allowed")


def test_rules_cannot_be_walked_around(serve, upstream, tmp_path):
    a, b = upstream(), upstream()
    frontends = {
        "chat": {"rules": [{"action": "jump", "jump_to": "inner"}]},
        "inner": {"rules": [{"stream": True, "action": "deny"}], "fallback": [a.name]},
    }
    sections = callers(tmp_path, free={}, bound={"direct": False, "frontend_models": ["chat"]})
    sections |= {"aliases": {"fast": b.name}, "pools": {"both": {"members": [a.name, b.name]}}}
    gateway = serve(chain(a, b, frontend_models=frontends, **sections))
    free, bound, pin = (
        bearer(key_of("free")),
        bearer(key_of("bound")),
        {"x-fastproxy-model": b.name},
    )

    assert "rule denies" in refusal(gateway.chat(headers=free | pin, stream=True), 403)
    assert "can't pin" in refusal(gateway.chat(headers=bound | pin), 403)
    for name in (b.name, "fast", "both", "inner"):
        assert name in refusal(gateway.chat(name, headers=bound), 403)
    assert a.calls + b.calls == []
    assert routed(gateway.chat(headers=free | pin)) == ("direct", b.name, "forced")
    assert text_of(gateway.chat(headers=bound)) == a.name


def test_a_jump_may_outlive_its_destination_but_not_begin_without_one(launch, upstream):
    a, b = upstream(), upstream()
    chat = {"rules": [{"action": "jump", "jump_to": "night"}], "fallback": [a.name]}
    gateway = launch(chain(a, b, frontend_models={"chat": chat, "night": {"fallback": [b.name]}}))
    assert text_of(gateway.chat()) == b.name

    assert "deleted" in gateway.publish(chain(a, b, frontend_models={"chat": chat})).output

    assert routed(gateway.chat()) == ("default", a.name, "allowed")
    assert gateway.dry_run()["trace"][0]["failed_condition"] == "jump_to"
    fresh = chain(a, b, frontend_models={"chat": chat, "other": chat})
    assert "jump_to" in gateway.publish(fresh, status=1).output


def test_a_large_image_counts_as_a_small_request(serve, upstream):
    small, large = upstream(), upstream()
    rule = {"max_prompt_tokens": 2000, "targets": [small.name]}
    chat = {"rules": [rule], "fallback": [large.name]}
    gateway = serve(chain(small, large, frontend_models={"chat": chat}))
    data = "QUJD" * 2**19
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}

    assert text_of(gateway.chat(prompt=[{"type": "text", "text": "What?"}, image])) == small.name
    assert text_of(gateway.chat(prompt=data)) == large.name


def test_an_overflow_moves_on_to_a_larger_window_only_if_asked_to(serve, upstream):
    small, smaller, large = upstream(TOO_LONG), upstream(), upstream()
    config = chain(small, smaller, large)
    for mock, window in ((small, 2000), (smaller, 1000), (large, 8000)):
        config["models"][mock.name]["context"] = window

    assert serve(config).chat().status_code == 400
    assert large.calls == []
    gateway = serve(config | {"retry": {"on_context_overflow": True}})
    assert text_of(gateway.chat()) == large.name
    assert text_of(gateway.chat(prompt="word " * 4000)) == large.name
    assert (len(small.calls), len(smaller.calls)) == (2, 0)


def test_a_pool_expands_where_it_stands(serve, upstream):
    mocks = first, spare, member, last = [upstream(error(401)) for _ in range(4)]
    members = [{"model": spare.name, "weight": 0}, member.name, first.name]
    chat = {"fallback": [first.name, "pool", last.name, member.name]}
    pools = {"pool": {"members": members}}

    serve(chain(*mocks, pools=pools, frontend_models={"chat": chat})).chat()

    assert sorted(mocks, key=lambda each: each.only_call.time) == [first, member, spare, last]


def test_round_robin_is_one_rotation_for_all_workers(serve, upstream):
    mocks = [upstream() for _ in range(3)]
    gateway = serve(replicas(*mocks, model={"policy": "round-robin"}))
    served = [text_of(gateway.chat()) for _ in range(21)]
    assert served == served[:3] * 7
    assert len(set(served)) == 3


def test_weighted_splits_conversations_and_keeps_each_in_place(serve, upstream):
    light, heavy = upstream(), upstream()
    backends = [light.name, {"provider": heavy.name, "weight": 3}]
    gateway = serve(replicas(light, heavy, model={"policy": "weighted", "backends": backends}))
    served = [text_of(gateway.chat(prompt=f"topic {n}")) for n in range(200)]
    assert 20 < served.count(light.name) < 80  # 50, give or take five deviations
    assert [text_of(gateway.chat(prompt=f"topic {n}")) for n in range(20)] == served[:20]


def test_cheapest_leads_with_the_lowest_known_price(serve, upstream):
    unpriced, dear, cheap = upstream(), upstream(), upstream(answer("cheap"), error(500))
    backends = [unpriced.name] + [
        {"provider": mock.name, "input_per_mtok": price, "output_per_mtok": price}
        for mock, price in ((dear, 2), (cheap, 1))
    ]
    model = {"policy": "cheapest", "backends": backends}
    gateway = serve(replicas(unpriced, dear, cheap, model=model))
    assert [text_of(gateway.chat()) for _ in range(2)] == ["cheap", dear.name]


def test_lowest_latency_measures_each_and_then_keeps_to_the_quicker(serve, upstream):
    slow, quick = upstream(script(1.5, answer("slow"))), upstream(answer("quick"))
    gateway = serve(replicas(slow, quick, model={"policy": "lowest-latency"}))
    assert Counter(text_of(gateway.chat()) for _ in range(8)) == {"slow": 1, "quick": 7}


def test_conversations_spread_out_and_stay_put_on_every_worker(serve, upstream):
    gateway = serve(replicas(upstream(), upstream()))

    def locations_of(topic):
        messages = [{"role": "system", "content": "Be brief. " * 800}]
        for turn in range(3):
            messages.append({"role": "user", "content": f"topic {topic}, turn {turn}"})
            yield text_of(gateway.chat(messages=messages))
            messages.append({"role": "assistant", "content": "Yes."})

    locations = [set(locations_of(topic)) for topic in range(24)]
    assert all(len(each) == 1 for each in locations)
    assert len(set.union(*locations)) == 2


def test_a_conversation_leaves_a_busy_backend_and_all_workers_follow(serve, upstream, gate):
    mocks = [upstream(), upstream()]
    gateway = serve(replicas(*mocks))
    gateway.chat()
    other, preferred = sorted(mocks, key=lambda each: len(each.calls))
    preferred.script(held(gate))
    for count in range(2, 5):
        gateway.begin()
        preferred.wait_for_calls(count)

    assert text_of(gateway.chat()) == other.name

    gate.set()
    gateway.wait_for(preferred.name, inflight=0)
    assert {text_of(gateway.chat()) for _ in range(ENOUGH_FOR_BOTH_WORKERS)} == {other.name}
