"""A real Redis, and gateways on it."""

import socket
import subprocess

import pytest
import redis

from tests import needs

from .gateway import Gateway
from .waiting import WAIT_SECONDS, in_parallel, wait_until

SERVERS = ("redis-server", "valkey-server")
ENV = {"FASTPROXY_ADMIN_TOKEN": "the-same-on-every-node"}
PASSWORD = "redis-password-0123456789"

needs_redis = pytest.mark.needs(*SERVERS)


class Redis:
    """A Redis server. Its contents survive `kill` only if `save` came first."""

    def __init__(self, folder, *flags):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/2"
        self.client = redis.Redis.from_url(self.url)
        server = needs.program(*SERVERS)
        self._argv = [server, "--bind", "127.0.0.1", "--port", str(self.port), "--dir", folder]
        self._argv += ["--save", "", "--requirepass", PASSWORD, *flags]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._argv, stdout=subprocess.DEVNULL)
        wait_until(self._answers, "Redis to start")

    def _answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, folders):
        self._folders = folders
        self.redis = Redis(folders.mktemp("redis"))
        self.nodes = []
        self._started = []

    def start(self, config=None, workers=1, url=None, **options):
        flags = ("--cluster", url or self.redis.url)
        folder = self._folders.mktemp("node")
        node = Gateway(folder, config, *flags, env=ENV, workers=workers, **options)
        self._started.append(node)
        return node

    def form(self, config, count=3):
        """Starts nodes at the same moment, so that any of them may seed the cluster."""
        started = [self.start(config, workers=1 if number else 2) for number in range(count)]
        self.nodes = [node.wait_until_ready() for node in started]
        self.wait_for("joined")
        return self.nodes

    def wait_for(self, state):
        def is_seen(node):
            fleet = node.fleet()
            sees_all = state == "unreachable" or len(fleet["nodes"]) == len(self.nodes)
            return fleet["cluster"]["state"] == state and sees_all

        wait_until(lambda: all(map(is_seen, self.nodes)), f"every node to be {state}")

    def restart(self, index):
        self.nodes[index].process.terminate()
        self.nodes[index].process.wait(WAIT_SECONDS)
        self.nodes[index].stop()
        self.nodes[index] = self.start(data_dir=self.nodes[index].data_dir).wait_until_ready()
        return self.nodes[index]

    def close(self):
        in_parallel(Gateway.stop, self._started)
        self.redis.kill()
        for node in self._started:
            node.check_log()
            assert node.files_holding(PASSWORD) == []
