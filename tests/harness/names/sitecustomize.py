"""A resolver for gateways under test: names that end in .test come from the file TEST_HOSTS."""

import json
import os
import socket
from pathlib import Path

_system = socket.getaddrinfo


def _getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
    if not str(host).endswith(".test") or flags & socket.AI_NUMERICHOST:
        return _system(host, port, family, type, proto, flags)
    addresses = json.loads(Path(os.environ["TEST_HOSTS"]).read_text()).get(host)
    if not addresses:
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    return [found for each in addresses for found in _system(each, port, family, type, proto)]


socket.getaddrinfo = _getaddrinfo
