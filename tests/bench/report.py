"""Results as Markdown, and their place in docs/performance.md."""

from __future__ import annotations

import re

Row = list[str]
Table = list[Row]  # the first row is the heading


class Report:
    """`note` goes into the caption, and `chart` is an SVG."""

    def __init__(self, *tables: Table, note: str = "", chart: str = "") -> None:
        self.tables, self.note, self.chart = tables, note, chart

    def markdown(self) -> str:
        return "\n".join(map(_markdown, self.tables))


def _markdown(table: Table) -> str:
    heading, *rows = table
    rule = ["---", *["---:"] * (len(heading) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, rule, *rows])


def number(value: float) -> str:
    """At least three significant digits, and none that a run cannot resolve."""
    return f"{value:,.0f}" if value >= 100 or value == 0 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def ratio(value: float, base: float) -> str:
    return f"{value / base:.2f}×"


def speedup(figure: str, ours: float, theirs: float) -> float:
    """Above 1 if ours is the better. A figure that is not a rate is a time."""
    return ours / theirs if figure.endswith("_per_s") else theirs / ours


def place(page: str, section: str, text: str) -> str:
    """Replace what stands between the section's two marks."""
    marks = re.compile(rf"(<!-- bench {section} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, count = marks.subn(lambda found: found[1] + text + found[2], page)
    if count != 1:
        raise AssertionError(f"the page needs one pair of marks for {section}, and has {count}")
    return page
