"""Leases and the store's copy against a real Redis, without the processes around them."""

import contextlib
import socket
import struct
import time
from functools import partial
from types import SimpleNamespace

import pytest

from fastproxy.config.schema import Config
from fastproxy.control.cluster.leasing import Leasing
from fastproxy.errors import OperatorError, Refusal
from fastproxy.gateway.admission.leases import AwaitsLease, beyond_lease
from fastproxy.services.admin.publishing import Origin, publish
from fastproxy.services.budgets.payers import Payers
from fastproxy.services.cluster import replica as replica_module
from fastproxy.services.cluster.node import NodeSettings, restore_cluster_state, save_cluster_state
from fastproxy.services.cluster.replica import Replica
from fastproxy.state.board import Board
from fastproxy.state.cluster.client import RedisClient, Unreachable
from fastproxy.state.datadir import DataDir
from fastproxy.state.store import KeyRecord, Store
from tests.harness.cluster import PASSWORD, Redis, needs_redis
from tests.harness.waiting import in_parallel, wait_until

pytestmark = needs_redis

CENT = 10**7
APP = {"budget": {"daily_max_usd": 1}, "limits": {"requests_per_minute": 100}}
CONFIG = Config.model_validate({"principals": {"app": APP}})
SEED = partial(publish, config=CONFIG, origin=Origin("file", "test"))


@pytest.fixture
def redis(tmp_path):
    server = Redis(tmp_path)
    yield server
    server.kill()


class Node:
    """One node of three. Money is in cents."""

    def __init__(self, redis, tmp_path, name, spent=0):
        self.folder = DataDir(tmp_path / name)
        self.folder.create()
        self.board = Board.create(tmp_path / name / "test-board", 1)
        restore_cluster_state(self.folder, self.board)
        self.board.membership.nodes[0] = 3
        payers = Payers(CONFIG, 1, self.board)
        (self.cap,), (self.rate,) = payers["app"].caps, payers["app"].request_rates
        self.day, month = payers.calendar.periods(time.time())
        self.cap.account.restore(self.day, month, spent * CENT)
        self.leasing = Leasing(
            RedisClient(redis.url), NodeSettings(redis.url, name, name, None), self.board
        )
        self.leasing.follow(SimpleNamespace(payers=payers))

    def renew(self):
        self.leasing.report_all()
        self.leasing.step()
        return self

    def hold(self, cents):
        self.cap.account.committed[0] += cents * CENT
        self.cap.lease.touched[0] = 1

    def spend(self, cents):
        self.hold(cents)
        self.cap.account.spent[0] += cents * CENT

    def ask(self, cents, call=None):
        call = call or SimpleNamespace(lease_wait=None)
        self.allowance()
        with pytest.raises(AwaitsLease):
            beyond_lease(call, self.cap.lease, cents * CENT, cents * CENT, "it")
        return call

    def allowance(self):
        return self.cap.lease.allowance(self.cap.nanos, self.day) // CENT

    def total(self):
        return self.cap.spent((self.day, 0)) / CENT

    def save(self):
        save_cluster_state(self.folder, 3, self.leasing.known_spend())


@pytest.fixture
def node(redis, tmp_path):
    return partial(Node, redis, tmp_path)


def test_a_waiting_request_asks_once_for_each_renewal(node):
    a = node("a").renew()
    call = a.ask(10)
    for _ in range(20):
        a.ask(10, call)
    assert a.renew().allowance() == 10


def test_a_lease_that_is_used_up_is_reported_at_once(node):
    a = node("a").renew()
    a.ask(100)
    a.renew().spend(100)
    a.leasing.step()
    assert node("b").renew().total() == 100


def test_a_later_wait_of_the_same_request_begins_afresh(node):
    a = node("a").renew()
    call = a.ask(10)
    call.lease_wait.began -= 30
    assert beyond_lease(call, a.cap.lease, 1, 1, "it").status == 429
    call.lease_wait.last_look -= 30
    a.ask(10, call)


def test_large_requests_do_not_split_the_room_so_that_none_fits(node):
    a, b, c = node("a", spent=50), node("b"), node("c")
    for each, held in ((b, 0), (c, -20)):
        a.hold(held or 20)
        a.leasing.give_back()
        a.renew()
        each.ask(40)
        each.renew()
    assert (b.allowance(), c.allowance()) == (0, 40)


def test_spare_room_is_given_up_for_a_request_that_needs_it(node):
    busy, large = node("busy").renew(), node("large").renew()
    for _ in range(2):
        busy.spend(3)
        busy.renew()
        large.ask(92)
        large.renew()
    assert large.allowance() == 92


def test_the_count_of_a_silent_node_runs_out_as_its_own_would(node, redis):
    gone, now = node("gone"), int(time.monotonic())
    gone.rate.window.count(now)
    for age in (50, 30, 0):
        gone.rate.window.add(now - age, 20)
    gone.renew()
    (key,), other = redis.client.keys("*per_minute"), node("other")
    field = redis.client.hget(key, "gone")
    claim, used, ends = struct.unpack_from("ddd", field)
    for seconds, room in ((0, 40), (7, 40), (14, 60), (35, 80), (62, 100)):
        aged = struct.pack("ddd", claim, used, ends - seconds * 1000) + field[24:]
        redis.client.hset(key, "gone", aged)
        assert other.renew().rate.room() == room


def test_unused_limits_take_no_room_and_a_day_is_soon_forgotten(node, redis):
    a = node("a").renew()
    assert redis.client.keys("*limit*") == []
    a.spend(1)
    a.renew()
    (key,) = redis.client.keys("*limit*")
    assert 86_400 < redis.client.ttl(key) <= 2 * 86_400


@pytest.mark.parametrize("fault", ["emptied", "old dump"])
def test_spend_that_redis_lost_counts_once(node, redis, fault):
    nodes = a, b, _ = node("a", 5), node("b", 5), node("gone", 5)
    for each in nodes:
        each.renew()
    redis.client.save()
    for each in nodes:
        each.spend(10)
    for each in nodes * 2:
        each.renew()
    if fault == "emptied":
        redis.client.flushall()
    else:
        redis.kill()
        redis.start()
    assert [each.renew().total() for each in (a, node("new"), b, a)] == [45] * 4
    b.spend(5)
    assert [each.renew().total() for each in (b, a)] == [50] * 2


def test_a_node_killed_before_redis_was_emptied_counts_once(node, redis):
    a, b = node("a", 10).renew(), node("b")
    a.save()
    a.spend(10)
    a.renew()
    b.renew()
    redis.client.flushall()
    b.renew()
    assert node("a", 20).renew().total() == b.renew().total() == 20


def test_the_only_spender_keeps_its_share_when_it_starts_without_redis(node):
    node("a", 40).renew().save()
    again = node("a", 40)
    again.board.membership.reachable_until[0] = 0
    assert again.allowance() == 40 + 60 // 3


@pytest.fixture
def replica(redis, tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda n: Replica(RedisClient(redis.url), n, stack.enter_context(Store(tmp_path / n)))


def test_nodes_that_start_together_seed_one_cluster(replica):
    nodes = [replica(name) for name in "abcdef"]
    assert set(in_parallel(lambda each: each.catch_up(SEED), nodes)) == {"joined"}
    assert len({each.position() for each in nodes}) == 1


def test_an_old_dump_takes_no_writes_and_gives_no_new_node_a_revoked_key(replica, redis):
    def key(revoked):
        return lambda txn: txn.put_key(b"k", KeyRecord("id", "app", 1.0, revoked=revoked))

    first, stale, new = replica("first"), replica("stale"), replica("new")
    first.catch_up(SEED)
    first.write(key(None))
    stale.catch_up()
    redis.client.save()
    first.write(key(2.0))
    redis.kill()
    redis.start()
    assert [each.catch_up() for each in (first, stale, new)] == ["lost"] * 3
    assert not new.position().lineage
    with pytest.raises(Refusal, match="--force"):
        stale.write(SEED)

    stale.write(SEED, restores=True)
    assert [each.catch_up() for each in (first, stale, new)] == ["joined"] * 3
    assert [each.write(lambda txn: txn.key(b"k").revoked) for each in (stale, new)] == [2.0] * 2


def test_a_node_that_waited_for_redis_lets_the_older_ones_speak_first(replica, redis, monkeypatch):
    monkeypatch.setattr(replica_module, "_OTHERS_RETURN_SECONDS", 1)
    new = replica("new")
    redis.kill()
    with pytest.raises(Unreachable):
        new.catch_up(SEED)
    redis.start()
    assert (new.catch_up(SEED), redis.client.keys()) == ("joining", [])
    wait_until(lambda: new.catch_up(SEED) == "joined", "the node to seed the cluster after all")


def test_a_read_only_redis_is_connected_to_anew(redis):
    client = RedisClient(redis.url)
    write, before = client.script("redis.call('SET', 'a', 1)"), client.redis.client_id()
    with socket.create_server(("127.0.0.1", 0)) as silent_primary:
        redis.client.replicaof(*silent_primary.getsockname())
        with pytest.raises(Unreachable, match=r"(?i)read.?only"):
            write()
        assert client.redis.client_id() != before


@pytest.mark.parametrize("address", ["{}@127.0.0.1/db", "1/{}@127.0.0.1", "1#{}@x", "{}@x?nope=1"])
def test_a_mistyped_address_is_refused_without_its_password(address):
    with pytest.raises(OperatorError, match="--cluster") as caught:
        RedisClient("redis://:" + address.format(PASSWORD))
    assert PASSWORD not in str(caught.value)
