"""Small bar charts in one SVG, each on a linear scale from zero."""

from __future__ import annotations

import dataclasses
from html import escape

from report import number

COLUMNS, WIDTH, LABEL_WIDTH, BAR_WIDTH, LINE, MARGIN = 2, 450, 90, 200, 21, 16


@dataclasses.dataclass
class Panel:
    title: str
    bars: dict[str, float]
    notes: dict[str, str]


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(text)}</text>'


def _colour(name: str) -> str:
    return "#0b63c5" if name == "latchfs" else "#8bb8ea" if name == "nodelegate" else "#a5abb3"


def _draw_panel(panel: Panel, x: int, y: int) -> list[str]:
    parts = [_text(x, y + LINE / 2, panel.title, ' font-weight="bold"')]
    longest = max(panel.bars.values()) or 1
    left = x + LABEL_WIDTH
    for line, (name, value) in enumerate(panel.bars.items(), 1):
        top, length = y + line * LINE, BAR_WIDTH * value / longest
        parts += [
            _text(left - 8, top + 12, name, ' text-anchor="end"'),
            f'<rect x="{left}" y="{top}" width="{length:.1f}" height="15" fill="{_colour(name)}"/>',
            _text(left + length + 6, top + 12, number(value) + panel.notes.get(name, "")),
        ]
    return parts


def draw(title: str, panels: list[Panel]) -> str:
    panel_height = (max(len(panel.bars) for panel in panels) + 2) * LINE
    width, height = COLUMNS * WIDTH + 2 * MARGIN, -(-len(panels) // COLUMNS) * panel_height + MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' font-family="sans-serif" font-size="13" fill="#1f2328" role="img">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for index, panel in enumerate(panels):
        parts += _draw_panel(panel, MARGIN + index % COLUMNS * WIDTH, MARGIN + index // COLUMNS * panel_height)
    return "\n".join([*parts, "</svg>\n"])
