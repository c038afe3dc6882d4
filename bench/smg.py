"""SMG, the Shepherd Model Gateway: starting it, and asking which engines it has found."""

from collections.abc import Sequence

import httpx

from bench import install
from bench.processes import Launch, Server, free_port

TUNED = (
    *("--load-monitor-interval", "1", "--cache-threshold", "0.2"),
    *("--max-tree-size", "1000000000", "--worker-warmup-secs", "0"),
    "--disable-worker-overload-protection",
)
"""The best that was found on Mooncake's conversation trace. Fresh loads matter most."""
TUNED_NAME = "smg-tuned"
SETTINGS: dict[str, Sequence[str]] = {"smg": (), TUNED_NAME: TUNED}

_DEFAULT_SECONDS = {
    "--load-monitor-interval": 10,
    "--eviction-interval-secs": 60,
    "--worker-warmup-secs": 60,
}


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


def simulation_options(options: Sequence[str], speed: float) -> list[str]:
    """What to add to `options`, so that the simulation itself does it no harm."""
    # A simulated stream is silent between its first token and its end, as a hung engine's is.
    added = ["--worker-wedge-secs", "3600"]
    # Its default timers, in simulated seconds. Otherwise its loads would be minutes old.
    for option, seconds in _DEFAULT_SECONDS.items():
        if option not in options:
            added += option, str(max(round(seconds / speed), 1))
    return added


def engines_seen(server: Server) -> int:
    """It is ready with its first engine, and adds the others in the background."""
    workers = httpx.get(f"{server.url}/workers", trust_env=False).json()["workers"]
    return sum(worker["is_healthy"] for worker in workers)
