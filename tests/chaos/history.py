"""What a chaos run records. Times are seconds on the one monotonic clock that all its namespaces share."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

OK = "ok"
COUNTERS = ["fcntl-0", "fcntl-1", "flock-0", "flock-1", "ofd-0", "ofd-1"]  # named after the lock that guards each
DATABASE = "database"
RECORD_BYTES = 32


@dataclass
class Write:
    target: str  # "counter", "ledger" or "commit"
    began: float
    ended: float
    result: str  # OK, an errno's name or SQLite's message


@dataclass
class Hold:
    """One granted lock, and what was done under it."""

    host: int
    name: str  # of a counter, or DATABASE
    tag: str  # unique; each of its writes carries it
    granted: float
    saw: str | None = None  # the tag in the counter when it was read; "" in a new one
    writes: list[Write] = field(default_factory=list)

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


def record(tag: str) -> bytes:
    return f"{tag:<{RECORD_BYTES - 1}}\n".encode()


def save(file: TextIO, entry: Hold | Fault) -> None:
    print(json.dumps(dataclasses.asdict(entry)), file=file, flush=True)


def _entries(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def load_holds(directory: Path) -> list[Hold]:
    return [Hold(writes=[Write(**write) for write in entry.pop("writes")], **entry)
            for path in directory.glob("worker-*.jsonl") for entry in _entries(path)]


def load_faults(directory: Path) -> list[Fault]:
    return [Fault(**entry) for entry in _entries(directory / "faults.jsonl")]
