"""Draws the README's chart from the figures that `bench.compare --json` saved."""

from html import escape
from pathlib import Path
from typing import Any

import orjson

from bench import command
from bench.command import BenchError

_PANELS = {"1k": "1 KB requests", "64k": "64 KB requests"}
_LABELS = {
    "fastproxy-python": "fastproxy, not compiled",
    "vllm-router": "vllm-router, round robin",
    "vllm-router-cache-aware": "vllm-router, cache_aware",
    "litellm": "LiteLLM",
}
_LABEL_WIDTH, _PANEL_WIDTH, _BAR_WIDTH, _ROW, _TOP = 190, 300, 235, 26, 66


def _text(x: float, y: float, words: str, extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {extra}>{escape(words)}</text>'


def draw(workloads: dict[str, Any]) -> str:
    rates = {
        panel: {name: 1e6 / row["cpu_us"] for name, row in workloads[panel]["figures"].items()}
        for panel in _PANELS
    }
    names = sorted(rates["1k"], key=rates["1k"].__getitem__, reverse=True)
    width, height = _LABEL_WIDTH + len(_PANELS) * _PANEL_WIDTH, _TOP + len(names) * _ROW + 10
    bold = 'font-weight="600"'
    shapes = [
        f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',
        _text(16, 26, "Requests per CPU-second (higher is better)", f'{bold} font-size="15"'),
    ]
    for row, name in enumerate(names):
        label = _LABELS.get(name, name)
        shapes.append(_text(_LABEL_WIDTH - 10, _TOP + row * _ROW + 14, label, 'text-anchor="end"'))
    for column, (panel, title) in enumerate(_PANELS.items()):
        left = _LABEL_WIDTH + column * _PANEL_WIDTH
        shapes.append(_text(left, _TOP - 10, title, bold))
        for row, name in enumerate(names):
            top, rate = _TOP + row * _ROW, rates[panel][name]
            length = max(rate / max(rates[panel].values()) * _BAR_WIDTH, 1)
            colour = "#3b5bdb" if name.startswith("fastproxy") else "#adb5bd"
            shapes += [
                f'<rect x="{left}" y="{top}" width="{length:.1f}" height="19" fill="{colour}"/>',
                _text(left + length + 6, top + 14, f"{rate:,.0f}"),
            ]
    style = 'font-family="system-ui, sans-serif" font-size="13" fill="#1c2330"'
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
    return "\n".join([f"<svg {frame} {style}>", *shapes, "</svg>\n"])


def main(figures: Path, chart: Path) -> None:
    """Write CHART, an SVG file, from FIGURES."""
    try:
        chart.write_text(draw(orjson.loads(figures.read_bytes())["workloads"]))
    except OSError as error:
        raise BenchError(f"{error.filename}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        raise BenchError(f"{figures} must be from a comparison with 1k and 64k") from None


if __name__ == "__main__":
    command.run(main)
