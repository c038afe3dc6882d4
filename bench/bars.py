"""A bar chart in SVG: a row for each contender, in panels side by side."""

from collections.abc import Callable, Mapping
from html import escape

_LABEL_WIDTH, _PANEL_WIDTH, _BAR_WIDTH, _ROW, _TOP = 190, 300, 235, 26, 66


def _text(x: float, y: float, words: str, extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {extra}>{escape(words)}</text>'


def draw_bars(
    title: str,
    labels: Mapping[str, str],
    panels: Mapping[str, Mapping[str, float]],
    written: Callable[[float], str],
    footnote: str = "",
) -> str:
    """`labels` has the rows in order, by contender. Each panel has a scale of its own."""
    width, bottom = _LABEL_WIDTH + len(panels) * _PANEL_WIDTH, _TOP + len(labels) * _ROW
    height = bottom + (30 if footnote else 10)
    bold = 'font-weight="600"'
    shapes = [
        f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',
        _text(16, 26, title, f'{bold} font-size="15"'),
    ]
    for row, label in enumerate(labels.values()):
        shapes.append(_text(_LABEL_WIDTH - 10, _TOP + row * _ROW + 14, label, 'text-anchor="end"'))
    for column, (heading, values) in enumerate(panels.items()):
        left = _LABEL_WIDTH + column * _PANEL_WIDTH
        shapes.append(_text(left, _TOP - 10, heading, bold))
        for row, name in enumerate(labels):
            top = _TOP + row * _ROW
            length = max(values[name] / max(values.values()) * _BAR_WIDTH, 1)
            colour = "#3b5bdb" if name.startswith("fastproxy") else "#adb5bd"
            shapes += [
                f'<rect x="{left}" y="{top}" width="{length:.1f}" height="19" fill="{colour}"/>',
                _text(left + length + 6, top + 14, written(values[name])),
            ]
    if footnote:
        shapes.append(_text(16, bottom + 16, footnote, 'font-size="12" fill="#5c6470"'))
    style = 'font-family="system-ui, sans-serif" font-size="13" fill="#1c2330"'
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
    return "\n".join([f"<svg {frame} {style}>", *shapes, "</svg>\n"])
