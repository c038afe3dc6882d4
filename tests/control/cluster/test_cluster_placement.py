"""Nodes hear of each other's placements in the background."""

from tests.harness.client import chat_body, text_of
from tests.harness.cluster import needs_redis
from tests.harness.configs import replicas
from tests.harness.fleets import document
from tests.harness.replies import answer, error, hang
from tests.harness.waiting import wait_until

pytestmark = needs_redis


def placement(node, prompt="Hi"):
    return node.dry_run(request=chat_body(prompt=prompt))["placement"]["chat"]


def shares_a_prefix(one, other, seeds):
    """A report that is sent before the other node listens is lost, so each try has a new text."""
    prompt = document(next(seeds))
    holder = text_of(one.chat(prompt=prompt))
    for _ in range(10):
        leader = placement(other, prompt)[0]
        if leader["cached_tokens"]:
            assert leader["provider"] == text_of(other.chat(prompt=f"{prompt} Why?")) == holder
            return True
    return False


def test_prefixes_and_waiting_tokens_travel_and_a_dead_nodes_are_dropped(cluster, upstream):
    mocks = [upstream(local=True) for _ in range(4)]
    one, other = cluster.form(replicas(*mocks), count=2)
    seeds = iter(range(10_000))
    wait_until(lambda: shares_a_prefix(one, other, seeds), "a prefix to travel")

    for each in mocks:
        each.script(hang)
    one.begin(prompt=document("long", 40_000), stream=True)

    def counted():
        found = placement(other)
        return [sum(each[field] for each in found) for field in ("waiting_tokens", "load")]

    wait_until(lambda: counted() == [10_000, 1], "the other node's request")
    one.process.kill()
    wait_until(lambda: counted() == [0, 0], "its reports to expire")


def test_requests_are_placed_without_redis_and_shared_again_after_it(cluster, upstream):
    mocks = [upstream(local=True) for _ in range(4)]
    one, other = cluster.form(replicas(*mocks), count=2)
    cluster.redis.kill()
    assert len({text_of(one.chat(prompt=f"{document('alone')} {n}")) for n in range(20)}) == 1
    cluster.redis.start()
    seeds = iter(range(10_000))
    wait_until(lambda: shares_a_prefix(one, other, seeds), "a prefix to travel")


def test_other_nodes_requests_stop_counting_under_another_policy(cluster, upstream):
    mocks = [upstream(hang, local=True) for _ in range(2)]
    one, other = cluster.form(replicas(*mocks), count=2)

    def load():
        return sum(other.state_of(each.name)["load"] for each in mocks)

    one.begin(stream=True)
    wait_until(load, "the other node's request")
    one.publish(replicas(*mocks, model={"policy": "least-loaded"}))
    one.hang_up()
    wait_until(lambda: not load(), "its load to go")


def test_a_conversation_at_a_hosted_provider_stays_there_on_every_node(cluster, upstream):
    mocks = [upstream() for _ in range(2)]
    one, other = cluster.form(replicas(*mocks), count=2)
    seeds = iter(range(10_000))

    def leader(turns):
        return other.dry_run(request=chat_body(messages=turns))["backends"]["chat"][0]

    def follows():
        turns = [{"role": role, "content": str(next(seeds))} for role in ("user", "assistant")]
        [drawn] = [each for each in mocks if each.name == leader(turns)]
        drawn.script(error(429), answer(drawn.name))
        served = text_of(one.chat(messages=turns[:1]))
        assert served != drawn.name
        return any(leader(turns) == served for _ in range(10))

    wait_until(follows, "a choice to travel")
