"""Granian's worker, run inside this process on a socket that the supervisor keeps open."""

import asyncio
import signal
import socket
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from granian._granian import CallbackScheduler, SocketHolder
from granian.constants import Interfaces, Loops, RuntimeModes, SSLProtocols
from granian.http import HTTP1Settings, HTTP2Settings
from granian.log import LogLevels
from granian.server import mp

from fastproxy.gateway.server.clients import most_connections
from fastproxy.gateway.server.heap import keep_trimming
from fastproxy.gateway.server.intake import Handler, Intake
from fastproxy.state import heartbeat

BACKLOG = 4096
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_MAX_HTTP2_HEADER_BYTES = HTTP1Settings.max_buffer_size

MakeApp = Callable[[], Coroutine[None, None, Any]]


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path


class _InThisProcess(mp.MPServer):
    """Granian's server, without forking. Only this file and `Intake` use Granian's internals."""

    listener: socket.socket

    def _serve(self, spawn_target: Any, target_loader: Any) -> None:
        holder: Any = SocketHolder
        self._shd, self._sso = holder(self.listener.detach(), False, BACKLOG), None
        self._spawn_worker(0, spawn_target, target_loader).inner.run()


def _use_intake(intake: Intake) -> None:
    def scheduler_for(loop: Any, cb: Any, impl_asyncio: Any = True) -> Any:
        kind: Any = CallbackScheduler
        scheduler = kind(loop, cb, None, None, None)
        scheduler._schedule_fn = intake.receive
        return scheduler

    mp._new_cbscheduler = scheduler_for


def serve_handler(
    make_handler: Callable[[], Coroutine[None, None, Handler]],
    listener: socket.socket,
    tls: Tls | None = None,
) -> None:
    """Serves until SIGTERM, and then until the open requests have ended."""

    async def make_app() -> Any:
        intake = Intake(asyncio.get_running_loop(), await make_handler())
        _use_intake(intake)
        return intake.receive  # Granian asks for a callable, which it then never calls.

    _serve(make_app, listener, tls, Interfaces.RSGI)


def serve_asgi(make_app: MakeApp, listener: socket.socket, tls: Tls | None) -> Any:
    """As `serve_handler`, for an ASGI app, which it returns."""
    return _serve(make_app, listener, tls, Interfaces.ASGINL)


def _serve(
    make_app: MakeApp, listener: socket.socket, tls: Tls | None, interface: Interfaces
) -> Any:
    app = None

    # Block the stop signals while Granian starts, as its handlers would swallow them.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)

    def take_signals() -> None:
        # A terminal sends SIGINT to every process, and only the supervisor knows whether there is
        # a drain delay to sit out first.
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)

    def load() -> Any:
        nonlocal app
        loop = asyncio.get_event_loop()
        loop.call_soon(heartbeat.keep_beating)
        with heartbeat.excused():
            app = loop.run_until_complete(make_app())
        loop.call_soon(take_signals)
        loop.call_soon(keep_trimming)
        return app

    server = _InThisProcess(
        "fastproxy",
        interface=interface,
        loop=Loops.uvloop,
        # One thread either way, but this scheduler is not woken again while it is already awake:
        # a tenth less CPU a request.
        runtime_mode=RuntimeModes.mt,
        websockets=False,
        backpressure=most_connections(),  # Further ones wait to be accepted.
        http2_settings=HTTP2Settings(max_headers_size=_MAX_HTTP2_HEADER_BYTES),
        log_level=LogLevels.error,
        ssl_cert=tls.certificate if tls else None,
        ssl_key=tls.key if tls else None,
        ssl_protocol_min=SSLProtocols.tls12,
    )
    server.listener = listener
    server.serve(target_loader=load, wrap_loader=False)
    return app
