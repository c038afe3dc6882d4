"""SMG, the Shepherd Model Gateway: starting it, and asking which engines it has found."""

from collections.abc import Sequence

import httpx

from bench import install
from bench.processes import Launch, Server, free_port

TUNED = ("--load-monitor-interval", "1")
SETTINGS: dict[str, Sequence[str]] = {"smg": (), "smg-tuned": TUNED}


def launch_over(upstreams: list[str], options: Sequence[str] = ()) -> Launch:
    port = free_port()
    argv = [
        *(str(install.program("smg")), "launch", "--host", "127.0.0.1", "--port", str(port)),
        *("--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())),
        *("--worker-urls", *upstreams, "--worker-startup-check-interval", "1"),
        # Over HTTP it routes on text, but it would still look for a tokenizer on the internet.
        *("--disable-tokenizer-autoload", "--log-level", "warn", *options),
    ]
    return Launch(argv, port, "/health", {"HF_HUB_OFFLINE": "1"})


def engines_seen(server: Server) -> int:
    """It is ready with its first engine, and adds the others in the background."""
    workers = httpx.get(f"{server.url}/workers", trust_env=False).json()["workers"]
    return sum(worker["is_healthy"] for worker in workers)
