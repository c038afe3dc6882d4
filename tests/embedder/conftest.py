import asyncio
import contextlib

import pytest
import uvloop

from fastproxy.services.inference.embeddings import EmbedderClient
from fastproxy.state.datadir import DataDir
from tests.harness.gateway import Gateway
from tests.harness.upstream import Upstream
from tests.harness.waiting import WAIT_SECONDS, wait_until


class Embedder:
    """A gateway, and a blocking wrapper around the client of its embedder."""

    def __init__(self, gateway, runner):
        self.gateway = gateway
        self.client = EmbedderClient(DataDir(gateway.data_dir))
        self.run = runner.run
        self.version = 1

    @property
    def pid(self):
        return self.gateway.info["children"]["embedder"]

    def configure(self, config):
        self.gateway.reload(config)
        self.version += 1

    def scores(self, text, providers=None, timeout=WAIT_SECONDS):
        return self.run(self.client.class_scores(self.version, text, providers, timeout))

    def collisions(self):
        return self.run(self.client.collisions(self.version, WAIT_SECONDS))

    def find(self, text, partition=b"p", providers=None, timeout=WAIT_SECONDS):
        keys = self.run(self.client.find_similar(self.version, partition, text, providers, timeout))
        return [key.decode() for key in keys]

    def offer(self, text, partition=b"p", providers=None):
        """Remembers a text, with the text itself as its cache key."""
        key = text.encode(errors="replace")
        self.tell(self.client.remember, self.version, partition, text, providers, key)

    def remember(self, text, partition=b"p"):
        self.offer(text, partition)
        wait_until(lambda: text in self.find(text, partition), "the text to be remembered")

    def tell(self, method, *arguments):
        async def send():
            method(*arguments)
            await asyncio.sleep(0)

        self.run(send())


@contextlib.contextmanager
def running(folder, config, **options):
    gateway = Gateway(folder, config, workers=1, **options)
    try:
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            yield Embedder(gateway.wait_until_ready(), runner)
    finally:
        gateway.stop()
    gateway.check_log()


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    with running(tmp_path_factory.mktemp("embedder"), {"anonymous": True}) as embedder:
        yield embedder


@pytest.fixture
def serve(shared):
    """`serve(config)` gives the shared gateway that configuration, and an empty index."""

    def configure(config):
        shared.configure(config)
        shared.tell(shared.client.forget_all)
        return shared

    yield configure
    shared.gateway.check_log()


@pytest.fixture
def launch(tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield lambda config, **options: cleanup.enter_context(running(tmp_path, config, **options))


@pytest.fixture
def upstream():
    with contextlib.ExitStack() as cleanup:
        yield lambda *replies, **options: cleanup.enter_context(
            contextlib.closing(Upstream(*replies, **options))
        )
