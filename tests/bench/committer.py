"""One SQLite connection for the section wal. It takes orders from its input, and answers each with a line.

    committer.py DATABASE

    write TIME    commit one row after another until then, on the monotonic clock; answers how many
    read TIME     read the last row again and again; answers how often
    checkpoint    move the log into the database; answers the seconds that it took
"""

from __future__ import annotations

import contextlib
import sqlite3
import sys
import time

STATEMENTS = {"write": "INSERT INTO t VALUES (randomblob(100))", "read": "SELECT x FROM t ORDER BY rowid DESC LIMIT 1"}


def repeat(database: sqlite3.Connection, statement: str, deadline: float) -> int:
    """One that ends too late does not count, since it may have waited for a rival to stop."""
    count = 0
    while True:
        database.execute(statement).fetchall()
        if time.monotonic() > deadline:
            return count
        count += 1


def checkpoint(database: sqlite3.Connection) -> float:
    began = time.monotonic()
    database.execute("PRAGMA wal_checkpoint").fetchall()
    return time.monotonic() - began


def main() -> None:
    with contextlib.closing(sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None)) as database:
        database.execute("PRAGMA synchronous = FULL")
        database.execute(STATEMENTS["read"]).fetchall()
        print("ready", flush=True)
        for order, *until in map(str.split, sys.stdin):
            print(repeat(database, STATEMENTS[order], float(until[0])) if until else checkpoint(database), flush=True)


if __name__ == "__main__":
    main()
