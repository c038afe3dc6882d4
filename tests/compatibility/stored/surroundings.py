"""The clock, the variables and the upstream of a gateway that writes or reads a fixture."""

import os
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from tests.harness.dialects import fresh, says
from tests.harness.gateway import REPOSITORY, Gateway
from tests.harness.replies import answer, error, respond
from tests.harness.upstream import Upstream

FIRST_DAY, SECOND_DAY, READING_DAY = (datetime(2080, 3, d, 12, tzinfo=UTC) for d in (10, 11, 14))
VARIABLES = {
    "KEY_BOB": "sk-test-bob-0123456789abcdef",
    "KEY_CLEO": "sk-test-cleo-0123456789abcdef",
    "PROVIDER_KEY_1": "test-provider-key-1",
    "PROVIDER_KEY_2": "test-provider-key-2",
}


def start_upstream():
    def reply(call):
        if call.path.endswith("/responses"):
            return says("ok", id=fresh("resp_"))(call)
        return (error(500) if call.json["model"] == "broken" else answer("ok"))(call)

    mock = Upstream(reply)
    mock.pages["/v1/models"] = respond({"data": []})
    return mock


def variables(mock, day, source=REPOSITORY):
    return VARIABLES | {
        "PYTHONPATH": f"{source}{os.pathsep}{Path(__file__).with_name('shifted')}",
        "CLOCK_SHIFT_SECONDS": str(int(day.timestamp() - time.time())),
        "MOCK_URL": mock.origin,
    }


@contextmanager
def serving(folder, env, *flags, config=None):
    """Runs a gateway on the data directory `folder`/data."""
    folder.mkdir(exist_ok=True)
    gateway = Gateway(folder, config, *flags, env=env, workers=1)
    try:
        yield gateway.wait_until_ready()
    finally:
        gateway.stop()
    assert "Traceback" not in gateway.log, gateway.log
