"""What a chaos run records. Times are seconds on the one monotonic clock that all its namespaces share."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

OK = "ok"
UNANSWERED = "unanswered"  # the writer was killed in the call
LOCKED_COUNTERS = ["fcntl-0", "fcntl-1", "flock-0", "flock-1", "ofd-0", "ofd-1"]  # named after the lock on each
JOB_COUNTERS = ["job-0", "job-1"]  # written by name, by a child of the holder
COUNTERS = LOCKED_COUNTERS + JOB_COUNTERS
DATABASE = "database"
RECORD_BYTES = 32
STATUS_XATTR = "system.latchfs.status"


class Violation(Exception):
    """The product has done something that it must not, and the run cannot go on."""


@dataclass
class Write:
    target: str  # "counter", "ledger" or "commit"
    began: float
    ended: float
    result: str  # OK, UNANSWERED, an errno's name or SQLite's message


@dataclass
class Hold:
    """One granted lock, and what was done under it. A job has one for each step, all with the same `granted`."""

    host: int
    name: str  # of a counter, or DATABASE
    tag: str  # unique; each of its writes carries it
    granted: float
    saw: str | None = None  # the tag in the counter when it was read; "" in a new one
    writes: list[Write] = field(default_factory=list)

    def acknowledged(self) -> list[Write]:
        return [write for write in self.writes if write.result == OK]

    def write_to(self, target: str) -> Write | None:
        return next((write for write in self.writes if write.target == target), None)


@dataclass
class Fault:
    """It was surely in force from `began` to `ended`, and may have been from `ordered` on."""

    kind: str
    target: str
    ordered: float
    began: float
    ended: float


@dataclass
class Outcome:
    """What the backing holds at the end, read without latchfs."""

    counters: dict[str, str]
    ledgers: dict[str, list[str]]
    integrity: str
    rows: list[tuple[int, str]]


def mount_status(path: str | Path) -> dict[str, Any]:
    """Empty unless a live latchfs is mounted."""
    try:
        return dict(json.loads(os.getxattr(path, STATUS_XATTR)))
    except OSError:
        return {}


def record(tag: str) -> bytes:
    return f"{tag:<{RECORD_BYTES - 1}}\n".encode()


def save(file: TextIO, entry: Any) -> None:
    """The newline comes first, so that an entry that SIGKILL cuts short spoils no other."""
    file.write("\n" + json.dumps(dataclasses.asdict(entry)))
    file.flush()


def entries(path: Path, start: int = 0) -> Iterator[dict[str, Any]]:
    with open(path, "rb") as file:
        file.seek(start)
        file.readline()
        for line in file:
            with contextlib.suppress(json.JSONDecodeError):
                yield json.loads(line)


def load_holds_of(path: Path, start: int = 0) -> list[Hold]:
    """A hold is saved before each of its writes and at its end. The last entry counts."""
    latest = {entry["tag"]: entry for entry in entries(path, start)}
    return [Hold(writes=[Write(**write) for write in entry.pop("writes")], **entry) for entry in latest.values()]


def load_holds(directory: Path) -> list[Hold]:
    return [hold for path in directory.glob("worker-*.jsonl") for hold in load_holds_of(path)]


def load_faults(directory: Path) -> list[Fault]:
    return [Fault(**entry) for entry in entries(directory / "faults.jsonl")]
