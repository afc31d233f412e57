"""The WAL database of a chaos run, and what is recorded of its users.

Each commit moves money between two accounts and adds the next row to a ledger. So the final ledger says what every
snapshot must have shown.
"""

from __future__ import annotations

import contextlib
import math
import sqlite3
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from history import OK, UNANSWERED, entries

NAME = "bank"
ACCOUNTS = 100
PADDING = "randomblob(400)"  # spreads the accounts over a dozen pages
COMMIT, SNAPSHOT, CHECKPOINT, FAILURE = "commit", "snapshot", "checkpoint", "failure"

# Before 3.51.3, a checkpoint that starts while a writer resets the log can lose pages, on a local disk too.
CHECKPOINTS_MAY_RACE = sqlite3.sqlite_version_info >= (3, 51, 3)


@dataclass
class Step:
    """A commit is timed from COMMIT, a snapshot from BEGIN, and a failure from the opening of its connection."""

    host: int
    kind: str
    tag: str  # unique
    began: float
    ended: float = math.inf
    result: str = UNANSWERED  # or OK, or the error
    number: int = 0  # of the ledger's row that a commit adds, or of the last that a snapshot has
    saw: str = ""  # a snapshot's fingerprint
    kept_session: bool = False  # a failure's mount had one session throughout, and nothing fenced

    @property
    def succeeded(self) -> bool:
        return self.result == OK


class Transfer(NamedTuple):
    number: int
    tag: str
    source: int
    target: int
    amount: int


@dataclass
class Books:
    """What the database holds at the end, read without latchfs."""

    integrity: str
    ledger: list[Transfer]
    balances: list[int]


def fingerprint(last_tag: str, balances: Sequence[int]) -> str:
    return f"{last_tag}/{zlib.crc32(repr(list(balances)).encode()):08x}"


def create(directory: Path) -> None:
    with contextlib.closing(sqlite3.connect(directory / NAME)) as database:
        database.executescript("PRAGMA journal_mode = WAL;"
                               "CREATE TABLE account(id INTEGER PRIMARY KEY, balance, padding);"
                               "CREATE TABLE head(number); INSERT INTO head VALUES (0);"
                               "CREATE TABLE ledger(number INTEGER PRIMARY KEY, tag, source, target, amount)")
        database.executemany(f"INSERT INTO account VALUES (?, 0, {PADDING})", [[each] for each in range(ACCOUNTS)])
        database.commit()


def read_books(directory: Path) -> Books:
    try:
        with contextlib.closing(sqlite3.connect(directory / NAME)) as database:
            return Books(database.execute("PRAGMA integrity_check").fetchone()[0],
                         [Transfer(*row) for row in database.execute("SELECT * FROM ledger ORDER BY number")],
                         [balance for balance, in database.execute("SELECT balance FROM account ORDER BY id")])
    except sqlite3.Error as error:
        return Books(str(error), [], [])


def load_steps_of(path: Path, start: int = 0) -> list[Step]:
    """A commit is saved before and after. The last entry counts."""
    return list({entry["tag"]: Step(**entry) for entry in entries(path, start)}.values())


def load_steps(directory: Path) -> list[Step]:
    return [step for path in directory.glob("wal-*.jsonl") for step in load_steps_of(path)]
