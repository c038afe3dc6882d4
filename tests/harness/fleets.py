"""Engines behind one name or one file, and what the gateway makes of them."""

import json
import os
import random
from pathlib import Path

from .gateway import REPOSITORY, replace_file
from .waiting import wait_until


class Hosts:
    """Names for a gateway that is launched with `env`."""

    def __init__(self, folder):
        self._file = folder / "hosts.json"
        paths = os.pathsep.join([str(REPOSITORY), str(Path(__file__).with_name("names"))])
        self.env = {"TEST_HOSTS": str(self._file), "PYTHONPATH": paths}
        self.point("unused.test")

    def point(self, name, *mocks):
        replace_file(self._file, json.dumps({name: [each.address[0] for each in mocks]}))


def on_one_port(upstream, count, *replies, **options):
    """Mocks on 127.0.0.2 and up. Nothing else in the tests binds those, so the port is free."""
    first = upstream(*replies, host="127.0.0.2", **options)
    hosts = (f"127.0.0.{number}" for number in range(3, count + 2))
    return [first, *(upstream(*replies, host=h, port=first.address[1], **options) for h in hosts)]


def discovering(name, base_url, discover, model=None, **fields):
    """One provider with `discover`, behind the model `chat`."""
    provider = {"base_url": base_url, "discover": {"interval_seconds": 0.05} | discover, **fields}
    chat = {"backends": [name], **(model or {})}
    return {"anonymous": True, "providers": {name: provider}, "models": {"chat": chat}}


def list_in(file, *mocks):
    replace_file(file, "".join(f"{each.authority}\n" for each in mocks))


def endpoints_of(gateway, name, state="serving"):
    endpoints = gateway.state_of(name)["endpoints"]
    return {each["address"]: each for each in endpoints if each["state"] == state}


def wait_for_endpoints(gateway, name, *mocks):
    wanted = {each.authority for each in mocks}
    wait_until(lambda: endpoints_of(gateway, name).keys() == wanted, f"the endpoints {wanted}")


def document(seed, size=6000):
    return random.Random(seed).randbytes(size // 2).hex()
