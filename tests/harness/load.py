"""Clients that keep a gateway busy."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

from .client import chat_body
from .money import as_
from .replies import DONE
from .waiting import wait_until

MOST_REQUESTS_A_CLIENT = 1000


@contextlib.contextmanager
def under_load(gateway, people, clients=8):
    """Gives a growing list of the ids of answers, plain and streamed, that arrived in full."""
    received, enough = [], threading.Event()

    def keep_calling(number):
        body = chat_body(stream=number % 2 == 0)
        # Naming the project must not count against it, before a restart or after.
        headers = as_(list(people)[number % len(people)]) | {"x-fastproxy-project": "docs"}
        for _ in range(MOST_REQUESTS_A_CLIENT):
            if enough.is_set():
                return
            arrived = b""
            with (
                contextlib.suppress(httpx.TransportError),
                gateway.http.stream(
                    "POST", "/v1/chat/completions", json=body, headers=headers
                ) as reply,
            ):
                assert reply.status_code == 200
                for part in reply.iter_bytes():
                    arrived += part
                    if DONE in arrived:  # Where an SDK stops reading.
                        break
                received.append(reply.headers["x-request-id"])

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(keep_calling, number) for number in range(clients)]
        try:
            yield received
        finally:
            enough.set()
    for each in running:
        each.result()


def wait_for_more(received, count=40):
    goal = len(received) + count
    wait_until(lambda: len(received) >= goal, "more answers")
