"""Draws results as an SVG: a panel of bars for each row, with whiskers for the spread."""

import statistics
from html import escape

from benchmarks.report import EARLIER, SIDECAR, Row, number

_COLUMNS = 2
_PANEL_WIDTH, _LABEL_WIDTH, _BAR_WIDTH = 480, 235, 170
_HEADING, _LINE, _GAP, _MARGIN = 44, 20, 16, 20
_INK, _MUTED, _OURS, _EARLIER, _THEIRS = "#1f2328", "#59636e", "#0969da", "#9ecbff", "#afb8c1"


def draw(rows: list[Row], captions: list[str]) -> str:
    shapes, top = [], _MARGIN
    for first in range(0, len(rows), _COLUMNS):
        band = rows[first : first + _COLUMNS]
        for index, row in enumerate(band):
            shapes += _panel(row, _MARGIN + index * _PANEL_WIDTH, top)
        top += _HEADING + _LINE * max(len(row.samples) for row in band) + _GAP
    for caption in captions:
        shapes.append(_text(_MARGIN, top + 6, caption, _MUTED))
        top += _LINE
    width, height = _COLUMNS * _PANEL_WIDTH + 2 * _MARGIN, top
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img"',
            f'  viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" font-size="12">',
            f"<title>{escape(captions[0])}</title>",
            # Its own background keeps it legible on a dark page.
            f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(row: Row, left: int, top: int) -> list[str]:
    shapes = [
        _text(left, top + 12, row.title, _INK, 'font-size="14" font-weight="bold"'),
        _text(left, top + 30, row.unit, _MUTED),
    ]
    axis = left + _LABEL_WIDTH
    largest = max(max(values) for values in row.samples.values())

    def length(value: float) -> float:
        return max(1, _BAR_WIDTH * value / largest) if largest > 0 else 1

    for index, (name, values) in enumerate(row.samples.items()):
        y, median = top + _HEADING + index * _LINE, statistics.median(values)
        colour = _colour(name)
        low, high = axis + length(min(values)), axis + length(max(values))
        shapes += [
            _text(left, y + 9, name, _INK),
            f'<rect x="{axis}" y="{y - 2}" width="{length(median):.1f}" height="14" fill="{colour}"/>',
            f'<path d="M{low:.1f} {y + 5}H{high:.1f}" stroke="{_INK}"/>',
            _text(round(high) + 6, y + 9, number(median), _INK),
        ]
    return shapes


def _colour(name: str) -> str:
    if name.startswith(EARLIER):
        return _EARLIER
    return _OURS if name.startswith(SIDECAR) else _THEIRS


def _text(x: int, y: int, content: str, colour: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" fill="{colour}"{style and " "}{style}>{escape(content)}</text>'
