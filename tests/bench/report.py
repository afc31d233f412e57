"""Results as Markdown, and their place in docs/performance.md."""

from __future__ import annotations

import dataclasses
import re

Row = list[str]


@dataclasses.dataclass
class Report:
    rows: list[Row]  # the first is the heading
    chart: str = ""

    def markdown(self) -> str:
        rule = ["---", *["---:"] * (len(self.rows[0]) - 3), "---", "---"]
        return "".join(f"| {' | '.join(row)} |\n" for row in [self.rows[0], rule, *self.rows[1:]])


def number(value: float) -> str:
    """At least three significant digits, and none that a run cannot resolve."""
    return f"{value:,.0f}" if value >= 100 or value == 0 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def verdict(met: bool, found: str = "") -> str:
    return ("met" if met else "**missed**") + (f": {found}" if found else "")


def speedup(figure: str, ours: float, theirs: float) -> float:
    """Above 1 if ours is the better. A figure that is not a rate is a time."""
    return ours / theirs if figure.endswith("_per_s") else theirs / ours


def at_least(ratio: float, wanted: float) -> str:
    return verdict(ratio >= wanted, f"{ratio:.2f}×")


def at_most(ratio: float, wanted: float) -> str:
    return verdict(ratio <= wanted, f"{ratio:.2f}×")


def place(page: str, section: str, text: str) -> str:
    """Replace what stands between the section's two marks."""
    marks = re.compile(rf"(<!-- bench {section} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, count = marks.subn(lambda found: found[1] + text + found[2], page)
    if count != 1:
        raise AssertionError(f"the page needs one pair of marks for {section}, and has {count}")
    return page
