"""The fixtures that start gateways, upstreams and Redis."""

import contextlib
import signal
import ssl
import threading
from types import SimpleNamespace

import pytest
import trustme

from .cluster import Cluster
from .commands import invoke_on
from .gateway import FROM_NOTHING, Gateway, replace_file
from .hooks import gateway_with_hooks, publish
from .money import as_, priced, unused_name
from .upstream import Upstream
from .waiting import wait_until


@pytest.fixture
def upstream():
    """`upstream(*replies, **provider_fields)` starts a mock."""
    with contextlib.ExitStack() as cleanup:
        yield lambda *replies, **options: cleanup.enter_context(
            contextlib.closing(Upstream(*replies, **options))
        )


@pytest.fixture
def gate():
    """An event for replies to wait on. However the test ends, it is set."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def launch(tmp_path_factory):
    """`launch(config, *flags, env=...)` starts a gateway for this test alone."""
    with contextlib.ExitStack() as cleanup:

        def start(config=None, *flags, **options):
            gateway = Gateway(tmp_path_factory.mktemp("gateway"), config, *flags, **options)
            cleanup.callback(gateway.check_log)
            cleanup.callback(gateway.stop)
            return gateway.wait_until_ready()

        yield start


@pytest.fixture(scope="session")
def shared_gateway(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("shared"), {"anonymous": True}, env=FROM_NOTHING)
    try:
        yield gateway.wait_until_ready()
    finally:
        gateway.stop()
    gateway.check_log()


@pytest.fixture
def serve(shared_gateway):
    """`serve(config)` gives a running gateway that configuration, which is quicker than `launch`.

    Tests take turns with this gateway. One that needs flags, variables, stored keys or
    untouched counters, or that harms processes, should launch its own.
    """

    def configure(config):
        if config.get("anonymous"):
            shared_gateway.reload(config)
        else:
            invoke_on(shared_gateway, "publish", replace_file(shared_gateway.config_file, config))
        return shared_gateway

    yield configure
    shared_gateway.hang_up()
    shared_gateway.check_log()


@pytest.fixture(scope="session")
def four_workers(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("four"), {"anonymous": True}, workers=4)
    try:
        yield gateway.wait_until_ready()
    finally:
        gateway.stop()
    gateway.check_log()


@pytest.fixture
def charge(four_workers, tmp_path):
    """`charge(prices, **fields)` gives the shared four workers those prices and a new principal.

    It returns the gateway and the principal's name. `others`, `sections`: see `money.priced`.
    """

    def configure(prices, others=None, sections=None, **fields):
        name = unused_name()
        principals = {name: fields, **(others or {})}
        config = priced(tmp_path, prices, principals, **(sections or {}))
        replace_file(four_workers.config_file, config)
        four_workers.process.send_signal(signal.SIGHUP)

        def all_serve_it():
            # At first it is anonymous, and would take any key.
            statuses = (
                four_workers.get("/v1/models", headers=as_(n)).status_code for n in (name, "-")
            )
            is_known = list(statuses) == [200, 401]
            versions = {each["snapshot_version"] for each in four_workers.fleet()["workers"]}
            return is_known and len(versions) == 1

        wait_until(all_serve_it, "the new configuration")
        return four_workers, name

    yield configure
    four_workers.hang_up()
    four_workers.check_log()


@pytest.fixture(scope="session")
def hooked_gateway(tmp_path_factory):
    gateway = gateway_with_hooks(tmp_path_factory.mktemp("hooked"))
    try:
        yield gateway.wait_until_ready()
    finally:
        gateway.stop()
    gateway.check_log()


@pytest.fixture
def notes(tmp_path):
    """The file in which the hooks of `acme_hooks` write what they saw."""
    return tmp_path / "notes.jsonl"


@pytest.fixture
def with_hooks(hooked_gateway, notes):
    """`with_hooks(config, *hooks)` is as `serve`, with one worker and `acme_hooks` installed."""

    def configure(config, *hooks):
        hooks = [{"use": each} if isinstance(each, str) else dict(each) for each in hooks]
        for hook in hooks:
            hook.setdefault("timeout_ms", 60_000)
            if hook["use"] in ("acme_guard", "puppet"):
                hook["with"] = {"notes": str(notes), **hook.get("with", {})}
        publish(hooked_gateway, config | {"hooks": hooks})
        return hooked_gateway

    yield configure
    hooked_gateway.hang_up()
    hooked_gateway.check_log()


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    """A private authority, and its certificate for 127.0.0.1 as files and as TLS contexts."""
    folder = tmp_path_factory.mktemp("pki")
    ca_file, cert_file, key_file = (str(folder / f"{name}.pem") for name in ("ca", "cert", "key"))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(cert_file)
    certificate.private_key_pem.write_to_path(key_file)

    def server(name="127.0.0.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        return context

    return SimpleNamespace(
        ca_file=ca_file,
        cert_file=cert_file,
        key_file=key_file,
        server=server,
        client=lambda: ssl.create_default_context(cafile=ca_file),
    )


@pytest.fixture
def cluster(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory)) as started:
        yield started
