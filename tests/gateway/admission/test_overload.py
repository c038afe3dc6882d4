"""A worker that has too little CPU."""

import contextlib
import os
import signal
import threading

from tests.control.test_metrics import Page
from tests.harness.client import bearer, chat_request
from tests.harness.configs import callers, chain, key_of
from tests.harness.waiting import wait_until

BURST = 150


@contextlib.contextmanager
def starved(pid):
    """The process runs for a twentieth of the time, as it would under a tight CPU quota."""
    done = threading.Event()

    def throttle():
        while not done.wait(0.01):
            os.kill(pid, signal.SIGSTOP)
            done.wait(0.19)
            os.kill(pid, signal.SIGCONT)

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def burst(gateway, *senders):
    """The start of each answer. The name is unknown, so that the upstream has nothing to do."""
    senders = senders or [{"origin": "https://app.example"}] * BURST
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(gateway.connect()) for _ in senders]
        for sock, headers in zip(sockets, senders, strict=True):
            sock.sendall(chat_request(headers, model="unknown"))
        return [sock.recv(4096) for sock in sockets]


def test_the_excess_is_refused_and_counted_until_the_worker_catches_up(launch, upstream):
    gateway = launch(chain(upstream(), cors={"origins": ["*"]}), workers=1)
    answers = []

    def refused():
        return [each for each in answers if each.startswith(b"HTTP/1.1 503")]

    with starved(gateway.info["children"]["worker-0"]):
        wait_until(lambda: answers.extend(burst(gateway)) or refused(), "a refusal")
        assert gateway.get("/healthz").status_code == 200

    for header in (b"retry-after: 1\r\n", b"x-request-id: ", b"access-control-allow-origin: "):
        assert all(header in each for each in refused())
    assert {each[9:12] for each in answers} == {b"404", b"503"}
    wait_until(lambda: Page(gateway)("shed_total") == len(refused()), "the count")
    wait_until(lambda: {each[9:12] for each in burst(gateway)} == {b"404"}, "the end of refusals")
    assert gateway.chat().status_code == 200


def test_one_callers_excess_does_not_get_another_refused(launch, upstream, tmp_path):
    gateway = launch(chain(upstream(), **callers(tmp_path, flood={}, calm={})), workers=1)
    flood, calm = bearer(key_of("flood")), bearer(key_of("calm"))
    assert gateway.chat(headers=calm).is_success
    overloaded = []

    def is_overloaded():
        *others, last = burst(gateway, *[flood] * BURST, calm)
        assert last[9:12] == b"404"
        overloaded.append(b"503" in {each[9:12] for each in others})
        return sum(overloaded) >= 3

    with starved(gateway.info["children"]["worker-0"]):
        wait_until(is_overloaded, "refusals")
