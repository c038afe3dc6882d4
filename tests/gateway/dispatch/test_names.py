"""A provider's name with several addresses, or one that moves."""

import socket
from contextlib import ExitStack

import pytest

from tests.harness.client import text_of
from tests.harness.configs import chain
from tests.harness.fleets import Hosts, on_one_port
from tests.harness.waiting import wait_until


def named(mock, **fields):
    config = chain(mock)
    url = f"http://api.test:{mock.address[1]}/v1"
    config["providers"][mock.name] = {"base_url": url, **fields}
    return config


@pytest.mark.parametrize("connect_ms", [5000, 200])
def test_a_silent_address_gives_way_to_the_next(launch, upstream, tmp_path, connect_ms):
    silent, second = on_one_port(upstream, 2, down=True)
    second.listen()
    hosts = Hosts(tmp_path)
    hosts.point("api.test", silent, second)
    with ExitStack() as stack:
        silent.fall_silent(stack)
        with pytest.raises(TimeoutError):
            socket.create_connection(silent.address, timeout=0.2)
        gateway = launch(named(second, timeouts={"connect_ms": connect_ms}), env=hosts.env)
        assert text_of(gateway.chat()) == second.name


def test_busy_connections_follow_a_name_that_moves(launch, upstream, tmp_path):
    old, new = on_one_port(upstream, 2)
    hosts = Hosts(tmp_path)
    hosts.point("api.test", old)
    gateway = launch(named(old), env=hosts.env, workers=1)
    assert text_of(gateway.chat()) == old.name
    hosts.point("api.test", new)
    wait_until(lambda: text_of(gateway.chat()) == new.name, "the new address", interval=0.1)
    assert all(call.reused for call in old.calls[1:])
