"""Judges the history of a chaos run.

A hold surely lasted from its grant until its last acknowledged write BEGAN, since the fence let that write through
afterwards. No other grant may fall in that time, whatever the faults.

Nor may another grant come before that write ENDED. The one excuse is a write that had passed the fence when its daemon
was stopped, and the history must show all of this: the write began before the daemon had stopped, it ended only after
the daemon was resumed, and the other grant came after the order to stop. A write that begins during a stop has no
excuse. SQLite's single writes are not in the history, so damage to the database has none either.
"""

from __future__ import annotations

import collections
from dataclasses import dataclass, field

from history import COUNTERS, DATABASE, OK, Fault, Hold, Outcome, Write

# The daemon died with the write in hand. Any other error promises that nothing was written.
UNCERTAIN = {"ECONNABORTED", "ENOTCONN"}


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
    acting = [(hold, acknowledged[-1]) for hold in holds
              if (acknowledged := [write for write in hold.writes if write.result == OK])]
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
    """It must list the acknowledged appends in the order of their grants, and no append that was refused."""
    results = {hold.tag: write.result for hold in holds if (write := hold.write_to("ledger"))}
    late = {excuse.hold.tag for excuse in verdict.late_writes(name, "ledger")}
    counts = collections.Counter(ledger)
    for tag, count in counts.items():
        if count > 1 or results.get(tag) not in {OK, *UNCERTAIN}:
            verdict.object_to(f"{name}: the ledger has {tag!r} {count} times; its write gave {results.get(tag)}")
    for tag, result in results.items():
        if result == OK and tag not in counts:
            verdict.object_to(f"{name}: the ledger lost {tag}")
    granted = [tag for tag, result in results.items() if result == OK and tag in counts]
    written = [tag for tag in counts if results.get(tag) == OK]
    if written != granted:
        only_late_moved = [tag for tag in written if tag not in late] == [tag for tag in granted if tag not in late]
        verdict.object_to(f"{name}: the ledger is not in the order of the grants", only_late_moved)


def check_database(holds: list[Hold], outcome: Outcome, verdict: Verdict) -> None:
    if outcome.integrity != OK:
        verdict.object_to(f"the database is damaged: {outcome.integrity}")
    if [value for value, _ in outcome.rows] != list(range(1, len(outcome.rows) + 1)):
        verdict.object_to("the database's counter skipped or repeated a value")
    results = {hold.tag: write.result for hold in holds if (write := hold.write_to("commit"))}
    stored = {tag for _, tag in outcome.rows}
    verdict.violations += [f"the database lost {tag}" for tag in results if results[tag] == OK and tag not in stored]
    verdict.violations += [f"the database has {tag}, which nobody committed" for tag in stored - results.keys()]


def check(holds: list[Hold], faults: list[Fault], outcome: Outcome) -> Verdict:
    verdict = Verdict()
    for name in [*COUNTERS, DATABASE]:
        ordered = sorted((hold for hold in holds if hold.name == name), key=lambda hold: hold.granted)
        check_exclusion(ordered, faults, verdict)
        if name == DATABASE:
            check_database(ordered, outcome, verdict)
        else:
            check_counter(name, ordered, outcome.counters.get(name, ""), verdict)
            check_ledger(name, ordered, outcome.ledgers.get(name, []), verdict)
    return verdict
