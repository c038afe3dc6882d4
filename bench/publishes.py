"""Publishes one configuration after another to a fastproxy at full load, and counts what broke."""

import asyncio
import contextlib
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
import uvloop
from rich.progress import track

from bench import chat, command, wrk
from bench.client import ChatClient
from bench.command import BenchError
from bench.contenders import KEY, fastproxy_command, fastproxy_config, launch_fastproxy, launch_mock
from bench.processes import REPOSITORY, Server, environment, serving
from bench.streams import Stream
from bench.workloads import check_answer

_CONNECTIONS = 64
_SECONDS_PER_PUBLISH = 30  # a bound, far above what one takes


@dataclass(frozen=True)
class Publisher:
    """Alternates two configurations that differ in an alias and in the upstream's model name."""

    gateway: Server
    upstream: str
    folder: Path
    env: dict[str, str]

    async def publish(self, number: int, client: ChatClient) -> None:
        edition = "odd" if number % 2 else "even"
        config = fastproxy_config(self.upstream)
        config["models"][chat.MODEL]["model"] += f"-{edition}"
        config["aliases"] = {edition: chat.MODEL}
        file = self.folder / "published.json"
        command.write_json(file, config)

        try:
            await asyncio.to_thread(self._run_command, file)
            # Only the new configuration knows this alias, so a publish that did nothing is caught.
            probe = client.post(chat.request_body(1024, model=edition), lambda _: None)
            status = await asyncio.wait_for(probe, _SECONDS_PER_PUBLISH)
        except subprocess.CalledProcessError as error:
            raise self.gateway.error(f"publish {number} failed: {error.output.strip()}") from None
        except (subprocess.TimeoutExpired, OSError) as error:
            raise self.gateway.error(f"publish {number} failed: {error!r}") from None
        if status != 200:
            raise self.gateway.error(f"after publish {number}, its new alias answered {status}")

    def _run_command(self, file: Path) -> None:
        subprocess.run(
            [*fastproxy_command("publish", self.folder), str(file)],
            cwd=REPOSITORY,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=_SECONDS_PER_PUBLISH,
            check=True,
        )


async def _publish_while_streaming(
    publisher: Publisher, publishes: int, stream_count: int
) -> Counter[str | None]:
    """Returns how the streams ended, with None for whole."""
    endings: Counter[str | None] = Counter()
    all_published = asyncio.Event()

    async def keep_streaming(client: ChatClient, seconds: float) -> None:
        while not all_published.is_set():
            stream = Stream(seconds)
            await stream.read(client)
            endings[stream.failure()] += 1

    with contextlib.closing(ChatClient(publisher.gateway.url, KEY)) as client:
        # Of different lengths, so that every publish meets streams at every stage.
        readers = [
            asyncio.create_task(keep_streaming(client, 1 + 3 * index / stream_count))
            for index in range(stream_count)
        ]
        numbers = track(
            range(1, publishes + 1),
            "publishing",
            console=command.remarks,
            transient=True,
            disable=not command.remarks.is_terminal,
        )
        for number in numbers:
            await publisher.publish(number, client)
        all_published.set()
        await asyncio.gather(*readers)
    return endings


def main(
    publishes: Annotated[int, typer.Option(min=1)] = 100,
    streams: Annotated[int, typer.Option(min=1, help="Paced streams kept open.")] = 50,
    workers: Annotated[int, typer.Option(min=1)] = 2,
) -> None:
    """Publish configurations under full load. Fails if a request fails or a stream is cut."""
    wrk.check_installed()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        mock = stack.enter_context(serving("mock", launch_mock(), folder))
        launch = launch_fastproxy(mock.url, folder, workers)
        gateway = stack.enter_context(serving("fastproxy", launch, folder))
        check_answer(gateway)

        publisher = Publisher(gateway, mock.url, folder, environment(launch.env))
        bound = (publishes + 1) * _SECONDS_PER_PUBLISH
        with wrk.running(gateway.url, KEY, chat.request_body(1024), _CONNECTIONS, bound) as load:
            endings = uvloop.run(_publish_while_streaming(publisher, publishes, streams))
            if load.has_ended:
                raise BenchError("wrk ended before the publishes did")
            result = load.stop()

        cut = {failure: count for failure, count in endings.items() if failure}
        command.results.print(
            f"{publishes} publishes in {result.seconds:.0f} s, on {workers} workers\n"
            f"{result.requests:,} requests, {sum(result.errors.values()):,} failed\n"
            f"{endings.total():,} streams, {sum(cut.values()):,} cut"
        )
        if result.errors or cut:
            raise gateway.error(f"failed requests: {result.errors}; cut streams: {cut}")


if __name__ == "__main__":
    command.run(main)
