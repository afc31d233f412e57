"""Judges the history of a chaos run.

A hold surely lasted from its grant until its last acknowledged write BEGAN, since the fence let that write through
afterwards. No other grant may fall in that time, whatever the faults.

Nor may another grant come before that write ENDED. The one excuse is a write that had passed the fence when its daemon
was stopped, and the history must show all of this: the write began before the daemon had stopped, it ended only after
the daemon was resumed, and the other grant came after the order to stop. A write that begins during a stop has no
excuse. SQLite's single writes are not in the history, so damage to the database has none either.

A write whose caller never learnt its fate may land or not, but only before the next holder's.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from history import COUNTERS, DATABASE, OK, UNANSWERED, Fault, Hold, Outcome, Write

# The daemon, the backing or the writer died with the write in hand. Any other error promises that nothing was written.
UNCERTAIN = {"ECONNABORTED", "ENOTCONN", UNANSWERED}
LONGEST_STANDSTILL = 120  # seconds; far more than any run of faults lasts


@dataclass
class Excuse:
    hold: Hold
    write: Write
    stop: Fault


@dataclass
class Verdict:
    violations: list[str] = field(default_factory=list)
    excuses: list[Excuse] = field(default_factory=list)
    excused_effects: list[str] = field(default_factory=list)  # what would be violations but for an excused write

    def late_writes(self, name: str, target: str) -> list[Excuse]:
        return [excuse for excuse in self.excuses if excuse.hold.name == name and excuse.write.target == target]

    def object_to(self, text: str, excused: bool = False) -> None:
        (self.excused_effects if excused else self.violations).append(text)


def stop_that_caught(hold: Hold, write: Write, rival: Hold, faults: list[Fault]) -> Fault | None:
    return next((fault for fault in faults if (fault.kind, fault.target) == ("stop", f"host{hold.host}")
                 and write.began < fault.began and fault.ended < write.ended and fault.ordered < rival.granted), None)


def check_exclusion(holds: list[Hold], faults: list[Fault], verdict: Verdict) -> None:
    """Only holds that went on to write are compared: a grant whose answer a stop delayed is fenced, and harmless."""
    last_steps = {(hold.host, hold.granted): hold for hold in holds if hold.acknowledged()}
    acting = [(hold, hold.acknowledged()[-1]) for hold in last_steps.values()]
    for (hold, write), (rival, _) in zip(acting, acting[1:]):
        if rival.granted <= write.began:
            verdict.object_to(f"two holders: {hold} and {rival}")
        elif rival.granted < write.ended and hold.name != DATABASE:  # a COMMIT unlocks before it returns
            if stop := stop_that_caught(hold, write, rival, faults):
                verdict.excuses.append(Excuse(hold, write, stop))
            else:
                verdict.object_to(f"a write outlasted its lock: {hold} and {rival}")


def check_counter(name: str, holds: list[Hold], final: str, verdict: Verdict) -> None:
    """Each holder must have read the last acknowledged write, or an uncertain one that followed it."""
    late = {excuse.hold.tag for excuse in verdict.late_writes(name, "counter")}
    expected, overtaken = {""}, set[str]()

    def judge(saw: str | None, reader: str) -> None:
        if saw not in expected:
            verdict.object_to(f"{name}: {reader} read {saw!r}, not {sorted(expected)}", saw in late | overtaken)

    for hold in holds:
        write = hold.write_to("counter")
        if write and write.result == OK:
            judge(hold.saw, hold.tag)
            expected, overtaken = {hold.tag}, expected if hold.tag in late else set()
        elif write and write.result in UNCERTAIN:
            expected.add(hold.tag)
    judge(final, "the final check")


def check_ledger(name: str, holds: list[Hold], ledger: list[str], verdict: Verdict) -> None:
    """It must have every acknowledged append and none that was refused, in the order of their grants."""
    results = {hold.tag: write.result for hold in holds if (write := hold.write_to("ledger"))}
    late = {excuse.hold.tag for excuse in verdict.late_writes(name, "ledger")}
    counts = collections.Counter(ledger)
    for tag, count in counts.items():
        if count > 1 or results.get(tag) not in {OK, *UNCERTAIN}:
            verdict.object_to(f"{name}: the ledger has {tag!r} {count} times; its write gave {results.get(tag)}")
    for tag, result in results.items():
        if result == OK and tag not in counts:
            verdict.object_to(f"{name}: the ledger lost {tag}")
    landed = {tag for tag in counts if results.get(tag) in {OK, *UNCERTAIN}}
    granted = [tag for tag in results if tag in landed]
    written = [tag for tag in counts if tag in landed]
    if written != granted:
        only_late_moved = [tag for tag in written if tag not in late] == [tag for tag in granted if tag not in late]
        found, due = next(pair for pair in zip(written, granted) if pair[0] != pair[1])
        verdict.object_to(f"{name}: the ledger is not in the order of the grants: {found} precedes {due}",
                          only_late_moved)


def check_database(holds: list[Hold], outcome: Outcome, verdict: Verdict) -> None:
    if outcome.integrity != OK:
        verdict.object_to(f"the database is damaged: {outcome.integrity}")
    if [value for value, _ in outcome.rows] != list(range(1, len(outcome.rows) + 1)):
        verdict.object_to("the database's counter skipped or repeated a value")
    results = {hold.tag: write.result for hold in holds if (write := hold.write_to("commit"))}
    stored = {tag for _, tag in outcome.rows}
    verdict.violations += [f"the database lost {tag}" for tag in results if results[tag] == OK and tag not in stored]
    verdict.violations += [f"the database has {tag}, which nobody committed" for tag in stored - results.keys()]


def standstills(times: dict[str, list[float]], faults: list[Fault]) -> Iterator[str]:
    """The long gaps in each subject's times, from the first fault to the last."""
    if not faults:
        return
    start, end = min(fault.ordered for fault in faults), max(fault.ended for fault in faults)
    for subject, moments in times.items():
        for before, after in itertools.pairwise(sorted([start, *moments, end])):
            if after - before > LONGEST_STANDSTILL:
                yield f"{subject} made no progress from {before:.1f} to {after:.1f}"


def check_progress(holds: list[Hold], faults: list[Fault], verdict: Verdict) -> None:
    """No lock and no host may go for long without an acknowledged write."""
    times: dict[str, list[float]] = collections.defaultdict(list)
    for hold in holds:
        for subject in (hold.name, f"host{hold.host}"):
            times[subject] += [write.ended for write in hold.acknowledged()]
    verdict.violations += standstills(times, faults)


def check(holds: list[Hold], faults: list[Fault], outcome: Outcome) -> Verdict:
    """The steps of a job must come in their order."""
    verdict = Verdict()
    check_progress(holds, faults, verdict)
    for name in [*COUNTERS, DATABASE]:
        ordered = sorted((hold for hold in holds if hold.name == name), key=lambda hold: hold.granted)
        check_exclusion(ordered, faults, verdict)
        if name == DATABASE:
            check_database(ordered, outcome, verdict)
        else:
            check_counter(name, ordered, outcome.counters.get(name, ""), verdict)
            check_ledger(name, ordered, outcome.ledgers.get(name, []), verdict)
    return verdict
