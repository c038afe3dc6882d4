"""Draws a chart from the figures that `bench.fleet --trace PATH --json` saved."""

from pathlib import Path
from typing import Any

import orjson

from bench import command
from bench.bars import draw_bars
from bench.command import BenchError
from bench.contenders import COMMIT

_PANELS = {"first_token_mean": "Mean", "first_token_p99": "99th percentile"}
_LABELS = {"smg": "SMG, default", "smg-tuned": "SMG, tuned", "round-robin": "Round robin"}


def _label(name: str, outcome: dict[str, Any]) -> str:
    label = _LABELS.get(name, name.replace(COMMIT, "fastproxy at "))
    if outcome["nodes"] > 1:
        label += f", {outcome['nodes']} nodes"
    if failed := sum(outcome["failures"].values()):
        label += f" ({failed:,} failed)"
    return label


def draw(case: dict[str, Any]) -> str:
    outcomes = case["contenders"]
    panels = {
        heading: {name: outcome["figures"][figure] for name, outcome in outcomes.items()}
        for figure, heading in _PANELS.items()
    }
    names = sorted(outcomes, key=panels["Mean"].__getitem__)
    return draw_bars(
        f"Time to first token on {case['engines']} simulated engines (lower is better)",
        {name: _label(name, outcomes[name]) for name in names},
        panels,
        lambda seconds: f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s",
        f"Real gateways; {case['requests']:,} requests of a trace at {case['rate']:g}x its rate",
    )


def main(figures: Path, chart: Path) -> None:
    """Write CHART, an SVG file, from FIGURES."""
    try:
        [case] = orjson.loads(figures.read_bytes())["cases"]
        chart.write_text(draw(case))
    except OSError as error:
        raise BenchError(f"{error.filename}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise BenchError(f"{figures} must be from a run on a trace, with one fleet size") from None


if __name__ == "__main__":
    command.run(main)
