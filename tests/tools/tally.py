"""Sum up a run of scripts/test: tally.py RESULTS

RESULTS/checks has a line "NAME STATUS SECONDS" for each check. One with a JUnit report, RESULTS/NAME.xml, counts as
the tests in it, and any other as one test.
"""

from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcomes(report: Path) -> dict[str, str]:
    """By test. pytest lists a test twice if its teardown fails too."""
    found: dict[str, str] = {}
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        name, tags = f"{case.get('classname')}::{case.get('name')}", {child.tag for child in case}
        if found.get(name) != "failed":
            found[name] = "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
    return found


def summary(counts: Counter[str]) -> str:
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    return f"{counts['passed']} passed, {counts['failed']} failed{skipped}"


def main(results: Path) -> int:
    total: Counter[str] = Counter()
    print("== summary")
    for name, status, seconds in map(str.split, (results / "checks").read_text().splitlines()):
        tests = outcomes(results / f"{name}.xml")
        counts = Counter(tests.values())
        if status != "0":
            counts["failed"] = max(counts["failed"], 1)
        elif not tests:
            counts["passed"] = 1
        print(f"{name:9}{seconds:>4} s  {summary(counts)}")
        for test in sorted(test for test, outcome in tests.items() if outcome == "failed"):
            print(f"{'':17}FAILED {test}")
        total += counts
    print(summary(total))
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
