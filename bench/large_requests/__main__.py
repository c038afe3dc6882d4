"""Sends each case to a gateway with one worker, and times /healthz beside it."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from bench import command
from bench.command import BenchError
from bench.contenders import KEY, launch_fastproxy_with
from bench.large_requests.cases import CASES, CHAT, SHORT_ANSWERS, Case, configs
from bench.processes import ProcessTree, Server, serving

MOST_WAIT_MS = 250
_PROBE_PAUSE_SECONDS = 0.002
_PATIENCE_SECONDS = 60
_PIECE = 2**20


class _Upstream(ThreadingHTTPServer):
    answer: bytes | None = None
    status = 200


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: _Upstream

    def do_GET(self) -> None:
        self._respond(200, b"vllm:num_requests_running 0\nvllm:num_requests_waiting 0\n")

    def do_POST(self) -> None:
        left = int(self.headers["content-length"])
        while left and (piece := self.rfile.read(min(left, _PIECE))):
            left -= len(piece)
        short = SHORT_ANSWERS.get(self.path, SHORT_ANSWERS[CHAT])
        self._respond(self.server.status, self.server.answer or short)

    def _respond(self, status: int, body: bytes) -> None:
        self.send_response(status)
        is_stream = body.startswith(b"data:")
        self.send_header("content-type", "text/event-stream" if is_stream else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextlib.contextmanager
def _upstream() -> Iterator[_Upstream]:
    with _Upstream(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@dataclass(frozen=True)
class Result:
    gateway: str
    case: str
    megabytes: float
    status: int
    seconds: float
    longest_wait_ms: float


def _connect(gateway: Server) -> contextlib.closing[HTTPConnection]:
    address = gateway.url.removeprefix("http://")
    return contextlib.closing(HTTPConnection(address, timeout=_PATIENCE_SECONDS))


def _longest_wait(gateway: Server, is_over: threading.Event) -> float:
    longest = 0.0
    with _connect(gateway) as connection:
        while not is_over.wait(_PROBE_PAUSE_SECONDS):
            began = time.monotonic()
            connection.request("GET", "/healthz")
            connection.getresponse().read()
            longest = max(longest, time.monotonic() - began)
    return longest


def _send(case: Case, body: bytes, gateway: Server) -> None:
    with _connect(gateway) as connection:
        headers = {"authorization": f"Bearer {KEY}", **dict(case.headers)}
        connection.request("POST", case.path, body, headers)
        response, end = connection.getresponse(), b""
        while piece := response.read(_PIECE):
            end = (end + piece[-300:])[-300:]
    if response.status != case.status or (case.status == 200 and b'"error":{' in end):
        raise gateway.error(f"{case.name}: answered {response.status}, ending {end!r}")


def _measure(case: Case, gateway: Server, upstream: _Upstream) -> Result:
    body, is_over = case.request(), threading.Event()
    upstream.answer = case.answer() if case.answer else None
    upstream.status = case.upstream_status
    with ThreadPoolExecutor(1) as prober:
        wait, began = prober.submit(_longest_wait, gateway, is_over), time.monotonic()
        try:
            _send(case, body, gateway)
            seconds = time.monotonic() - began
            ProcessTree(gateway.pid).wait_until_quiet()  # Freeing it all counts too.
        finally:
            is_over.set()
    megabytes = len(upstream.answer or body) / 1e6
    return Result(case.gateway, case.name, megabytes, case.status, seconds, wait.result() * 1000)


def _run(cases: list[Case]) -> list[Result]:
    results = []
    with _upstream() as upstream:
        for name, config in configs(f"http://127.0.0.1:{upstream.server_port}").items():
            if not (own := [case for case in cases if case.gateway == name]):
                continue
            command.remarks.print(f"{name}: {len(own)} cases")
            with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
                launch = launch_fastproxy_with(config, Path(scratch))
                with serving("fastproxy", launch, Path(scratch)) as gateway:
                    results += [_measure(case, gateway, upstream) for case in own]
    return results


def _table(results: list[Result]) -> Table:
    table = Table("gateway", "case", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in ("MB", "status", "took, s", "longest wait, ms"):
        table.add_column(heading, justify="right")
    for each in results:
        figures = (
            f"{each.megabytes:.1f} {each.status} {each.seconds:.2f} {each.longest_wait_ms:.0f}"
        )
        table.add_row(each.gateway, each.case, *figures.split())
    return table


def main(
    only: Annotated[str, typer.Option(help="Only cases whose gateway or name has this.")] = "",
    json: Annotated[Path | None, typer.Option(help="Save the results.")] = None,
) -> None:
    """Time /healthz beside the worst requests and answers. Fails if it waits over 250 ms."""
    command.check_writable(json)
    cases = [case for case in CASES if only in f"{case.gateway} {case.name}"]
    if not cases:
        raise BenchError(f"no case has {only!r} in its name")
    results = _run(cases)
    command.results.print(_table(results))
    command.write_json(json, [asdict(result) for result in results])
    if late := [result for result in results if result.longest_wait_ms > MOST_WAIT_MS]:
        raise BenchError(f"{len(late)} of {len(results)} cases took over {MOST_WAIT_MS} ms")


if __name__ == "__main__":
    command.run(main)
