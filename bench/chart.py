"""Draws the README's chart from the figures that `bench.compare --json` saved."""

from pathlib import Path
from typing import Any

import orjson

from bench import command
from bench.bars import draw_bars
from bench.command import BenchError

_PANELS = {"1k": "1 KB requests", "64k": "64 KB requests", "agent": "An agent's turn"}
_LABELS = {
    "fastproxy-python": "fastproxy, not compiled",
    "vllm-router": "vllm-router, round robin",
    "vllm-router-cache-aware": "vllm-router, cache_aware",
    "smg": "SMG, default",
    "litellm": "LiteLLM",
}


def draw(workloads: dict[str, Any]) -> str:
    rates = {
        title: {name: 1e6 / row["cpu_us"] for name, row in workloads[panel]["figures"].items()}
        for panel, title in _PANELS.items()
    }
    small = rates[_PANELS["1k"]]
    names = sorted(small, key=small.__getitem__, reverse=True)
    labels = {name: _LABELS.get(name, name) for name in names}
    return draw_bars("Requests per CPU-second (higher is better)", labels, rates, "{:,.0f}".format)


def main(figures: Path, chart: Path) -> None:
    """Write CHART, an SVG file, from FIGURES."""
    try:
        chart.write_text(draw(orjson.loads(figures.read_bytes())["workloads"]))
    except OSError as error:
        raise BenchError(f"{error.filename}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        raise BenchError(f"{figures} must be from a comparison with 1k, 64k and agent") from None


if __name__ == "__main__":
    command.run(main)
