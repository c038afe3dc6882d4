"""The Redis of a released cluster of two, and one node's data directory, open whole."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.harness.client import refusal
from tests.harness.cluster import ENV, Redis, needs_redis
from tests.harness.commands import invoke
from tests.harness.gateway import run
from tests.harness.money import metric
from tests.harness.upstream import Upstream

from . import RELEASES, releases_with
from .stored import checks
from .stored.packing import load_redis, unpack_directory
from .stored.surroundings import READING_DAY, serving, variables


@pytest.fixture(params=releases_with("cluster"))
def stored(request):
    return RELEASES / request.param / "cluster"


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


@pytest.fixture
def env(mock):
    return variables(mock, READING_DAY) | ENV


@pytest.fixture
def redis(stored, tmp_path):
    server = Redis(tmp_path)
    try:
        load_redis(server.client, stored / "redis.jsonl")
        yield server
    finally:
        server.kill()


@pytest.fixture
def dead_redis():
    with closing(Upstream(down=True)) as port:
        yield f"redis://{port.authority}"


def check_all_that_is_shared(node, expected, mock):
    checks.check_history(node, expected)
    checks.check_drains(node, expected)
    checks.check_answers(node, expected["totals"])
    checks.check_spent_budget(node)
    checks.check_keys(node, expected)
    checks.check_stored_responses(node, expected, mock)


@needs_redis
def test_a_fresh_node_gets_everything_from_redis(redis, expected, env, mock, tmp_path):
    with serving(tmp_path, env, "--cluster", redis.url) as node:
        assert node.fleet()["cluster"]["state"] == "joined"
        check_all_that_is_shared(node, expected, mock)


@needs_redis
def test_an_old_node_rejoins_and_nothing_counts_twice(stored, redis, expected, env, mock, tmp_path):
    unpack_directory(stored / "data.tar.xz", tmp_path)
    with serving(tmp_path, env, "--cluster", redis.url) as node:
        status = node.fleet()["cluster"]
        assert (status["node"], status["state"]) == (expected["node"], "joined")
        checks.check_answers(node, expected["rows"])
        check_all_that_is_shared(node, expected, mock)
        node.admin.put("/admin/aliases/later", json="small").raise_for_status()


def test_a_nodes_backup_remembers_its_cluster(stored, dead_redis, expected, env, mock, tmp_path):
    (tmp_path / "old").mkdir()
    old = unpack_directory(stored / "data.tar.xz", tmp_path / "old")
    invoke("backup", tmp_path / "backup", "--data-dir", old)
    invoke("restore", tmp_path / "backup", "--data-dir", tmp_path / "data")
    with serving(tmp_path, env, "--cluster", dead_redis) as node:
        assert metric(node, "cluster_nodes") == 2
        check_all_that_is_shared(node, expected, mock)
    assert list(node.data_dir.glob("*-wal")) == []

    (node.data_dir / "store/data.mdb").unlink()
    assert "count twice" in invoke("accept-loss", "--data-dir", node.data_dir, status=1).stderr


def test_an_old_node_remembers_its_cluster_without_redis(
    stored, dead_redis, expected, env, mock, tmp_path
):
    unpack_directory(stored / "data.tar.xz", tmp_path)
    with serving(tmp_path, env, "--cluster", dead_redis) as node:
        assert metric(node, "cluster_nodes") == 2
        check_all_that_is_shared(node, expected, mock)


@needs_redis
def test_a_redis_of_a_newer_format_is_refused_and_left_as_it_is(redis, env, tmp_path):
    redis.client.hset("fastproxy:head", "format", 1000)
    before = redis.client.hgetall("fastproxy:head")
    flags = ("--cluster", redis.url, "--data-dir", tmp_path / "data", "--port", 0)
    assert "has format 1000" in run("serve", *flags, env=env, status=1).stderr
    assert redis.client.hgetall("fastproxy:head") == before


def test_cluster_totals_of_a_newer_format_are_refused(stored, dead_redis, env, tmp_path):
    file = unpack_directory(stored / "data.tar.xz", tmp_path) / "cluster-totals.sqlite"
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 1000")
    with serving(tmp_path, env, "--cluster", dead_redis) as node:
        assert "has format 1000" in refusal(node.admin.get("/api/stats/usage"), 503)
