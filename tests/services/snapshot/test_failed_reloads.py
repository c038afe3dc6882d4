"""A snapshot that can't be compiled for now is tried again, and holds up no revocation or drain."""

import contextlib
import errno
import os
import resource
import signal
from pathlib import Path

import pytest

from fastproxy.services.admin.keys import revoke_key
from fastproxy.services.snapshot.secrets import SecretReader
from fastproxy.state.store import Store
from tests.harness.client import bearer, chat_body, text_of
from tests.harness.configs import callers, chain
from tests.harness.gateway import replace_file
from tests.harness.money import as_
from tests.harness.waiting import wait_until


@contextlib.contextmanager
def out_of_descriptors(*pids):
    before = resource.prlimit(pids[0], resource.RLIMIT_NOFILE)
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, before[1]))
    try:
        yield
    finally:
        for pid in pids:
            resource.prlimit(pid, resource.RLIMIT_NOFILE, before)


def ask(client, headers):
    return client.post("/v1/chat/completions", json=chat_body(), headers=headers)


def mint(gateway, principal):
    return gateway.admin.post("/admin/keys", json={"principal": principal}).json()


def send_for_reload(gateway, config):
    replace_file(gateway.config_file, config)
    gateway.process.send_signal(signal.SIGHUP)


def test_every_process_tries_again_and_keys_and_drains_do_not_wait(launch, upstream, tmp_path):
    (tmp_path / "secret").write_text("sk-new")
    a, b, new = upstream(), upstream(), upstream(api_key_file=str(tmp_path / "secret"))
    access = callers(tmp_path, ann={}, bob={}, cat={})
    gateway = launch(chain(a, b, **access), "--log-format", "json", workers=1)
    minted, children = mint(gateway, "ann"), gateway.info["children"]
    doomed = [bearer(minted["key"]), as_("bob"), as_("cat")]

    with gateway.client() as client, Store(gateway.data_dir / "store") as store:
        # Connections are made now, and the keys get into the worker's memory.
        gateway.admin.post(f"/admin/providers/{a.name}/drain").raise_for_status()
        assert text_of(ask(client, as_("ann"))) == b.name
        gateway.admin.delete(f"/admin/providers/{a.name}/drain").raise_for_status()
        assert [text_of(ask(client, headers)) for headers in doomed] == [a.name] * 3

        with out_of_descriptors(children["worker-0"], children["control"], children["scraper"]):
            del access["principals"]["bob"]
            send_for_reload(gateway, chain(new, **access))
            # Asking keeps the connection open, and no new one could be accepted.
            wait_until(
                lambda: ask(client, as_("ann")) and gateway.log.count("will try again") == 3,
                "three failures",
            )
            replace_file(tmp_path / "cat", "sk-another-0123456789abcdef0123")
            with store.writing() as txn:
                revoke_key(txn, minted["id"])
                txn.set_drained({a.name})

            # With no body, since a refusal that leaves one unread may close the connection.
            wait_until(
                lambda: {client.get("/v1/models", headers=h).status_code for h in doomed} == {401},
                "401s",
            )
            wait_until(lambda: text_of(ask(client, as_("ann"))) == b.name, "the drain")

        wait_until(lambda: gateway.log.count("after all") == 3, "all three to catch up")
        assert text_of(ask(client, as_("ann"))) == new.name
    gateway.wait_for(new.name, usable=True)
    assert gateway.info["children"] == children


def test_a_compile_that_hangs_holds_up_no_revocation(launch, upstream, tmp_path):
    secret = tmp_path / "secret"
    os.mkfifo(secret)
    a, access = upstream(), callers(tmp_path, ann={})
    gateway = launch(chain(a, **access), workers=1)
    minted = mint(gateway, "ann")
    assert text_of(gateway.chat(headers=bearer(minted["key"]))) == a.name

    with secret.open("r+b", buffering=0), Store(gateway.data_dir / "store") as store:
        send_for_reload(gateway, chain(upstream(api_key_file=str(secret)), **access))
        descriptors = Path(f"/proc/{gateway.info['children']['worker-0']}/fd")
        wait_until(lambda: secret in map(Path.resolve, descriptors.iterdir()), "the read to begin")
        with store.writing() as txn:
            revoke_key(txn, minted["id"])
        wait_until(lambda: gateway.chat(headers=bearer(minted["key"])).status_code == 401, "a 401")
        assert text_of(gateway.chat(headers=as_("ann"))) == a.name


@pytest.fixture
def failing_open(monkeypatch):
    def fail_with(number):
        def fail(*args, **options):
            raise OSError(number, os.strerror(number))

        monkeypatch.setattr(Path, "open", fail)

    return fail_with


@pytest.mark.parametrize("number", [errno.EMFILE, errno.ENFILE, errno.ENOMEM])
def test_a_shortage_does_not_disable_a_provider(failing_open, number):
    reader = SecretReader()
    failing_open(number)
    with pytest.raises(OSError, match=os.strerror(number)):
        reader.read_file(__file__, "providers.a")
    assert reader.problems == []


def test_an_unreadable_file_is_read_again_though_it_has_not_changed(failing_open, monkeypatch):
    reader = SecretReader()
    failing_open(errno.EIO)
    assert reader.read_file(__file__, "providers.a") is None
    assert not reader.files_changed()
    monkeypatch.undo()
    assert reader.files_changed()
