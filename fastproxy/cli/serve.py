"""`fastproxy serve`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from fastproxy.cli.options import DataDirOption, HooksOption, option
from fastproxy.errors import OperatorError
from fastproxy.services.telemetry.logs import start_logging


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def serve(
    config: Annotated[Path | None, option("--config", "Publish and serve this file.", "-c")] = None,
    backend: Annotated[
        list[str] | None,
        option("--backend", "Serve what this engine lists. Repeatable.", metavar="URL"),
    ] = None,
    demo: Annotated[bool, option("--demo", "Run built-in engines and sample traffic.")] = False,
    data_dir: DataDirOption = None,
    hooks: HooksOption = None,
    workers: Annotated[
        int | None, option("--workers", "Worker processes.", min=1, max=256, show_default="CPUs")
    ] = None,
    host: Annotated[str, option("--host", "The address for clients.")] = "127.0.0.1",
    port: Annotated[int, option("--port", "0 takes any free port.", min=0, max=65535)] = 4000,
    admin_host: Annotated[str, option("--admin-host", "The address for operators.")] = "127.0.0.1",
    admin_port: Annotated[
        int, option("--admin-port", "0 takes any free port.", min=0, max=65535)
    ] = 4001,
    engine_scrape_interval: Annotated[
        float,
        option(
            "--engine-scrape-interval",
            "Seconds between readings of an engine's load.",
            min=0.01,
            max=86400,
        ),
    ] = 2,
    health_interval: Annotated[
        float, option("--health-interval", "Seconds between health probes.", min=0.01, max=86400)
    ] = 5,
    drain_delay: Annotated[
        float, option("--drain-delay", "Seconds to keep accepting after SIGTERM.", min=0, max=86400)
    ] = 0,
    drain_seconds: Annotated[
        float, option("--drain-seconds", "Seconds that open requests then get.", min=0, max=86400)
    ] = 30,
    tls_cert: Annotated[Path | None, option("--tls-cert", "A PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, option("--tls-key", "Its PEM key.")] = None,
    cluster: Annotated[
        str | None, option("--cluster", "Act as one with the others on this Redis.", metavar="URL")
    ] = None,
    log_format: Annotated[
        LogFormat, option("--log-format", "For the log on standard error.")
    ] = LogFormat.TEXT,
    access_log: Annotated[
        bool, option("--access-log", "Print each request's row as a line of JSON.")
    ] = False,
) -> None:
    """Run the gateway."""
    # Imported late: the other commands start sooner, and workers inherit only what is in use.
    from fastproxy.hooks.registry import SERVED
    from fastproxy.scraper.monitor import Intervals
    from fastproxy.supervisor import host as machine
    from fastproxy.supervisor import serve as gateway
    from fastproxy.supervisor import sources
    from fastproxy.supervisor.cluster import ClusterNode

    start_logging(as_json=log_format is LogFormat.JSON)
    if sum(map(bool, (config, backend, demo))) > 1:
        raise OperatorError("choose one of -c, --backend and --demo")
    if cluster and (backend or demo):
        raise OperatorError("--cluster serves a published configuration, not --backend or --demo")
    if backend and not machine.is_loopback(host):
        raise OperatorError(
            "--backend checks no keys, so --host must be a loopback address; use -c"
        )
    settings = gateway.Settings(
        data_dir=data_dir,
        workers=workers or machine.usable_cpus(),
        host=host,
        port=port,
        admin_host=admin_host,
        admin_port=admin_port,
        intervals=Intervals(engine_scrape_interval, health_interval),
        tls=machine.checked_tls(tls_cert, tls_key),
        access_log=access_log,
        drain_delay=drain_delay,
        drain_seconds=drain_seconds,
    )
    SERVED.load(hooks or ())
    source = sources.StoredSnapshot()
    if cluster:
        source = ClusterNode(cluster, config)
    elif config:
        source = sources.ConfigFile(config)
    elif backend:
        from fastproxy.supervisor.backends import ListedBackends

        source = ListedBackends(backend)
    elif demo:
        from fastproxy.supervisor.demo import Demo

        source = Demo()
    gateway.serve(settings, source)
