"""One application of a chaos run. It records every hold, and on SIGTERM finishes the one that it is in.

    worker.py counters|sqlite HOST NAME SEED DIRECTORY HISTORY
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import itertools
import os
import random
import signal
import sqlite3
import struct
import sys
import time
from collections.abc import Callable, Iterator

from history import COUNTERS, DATABASE, OK, RECORD_BYTES, Hold, Write, record, save

_libc = ctypes.CDLL(None, use_errno=True)  # Python's own wrappers would repeat a call after EINTR


def set_lock(name: str, fd: int, locked: bool, wait: bool) -> int:
    """Returns 0 or an errno."""
    if name.startswith("flock"):
        result = _libc.flock(fd, (fcntl.LOCK_EX if locked else fcntl.LOCK_UN) | (0 if wait else fcntl.LOCK_NB))
    else:
        ofd = name.startswith("ofd")
        commands = (fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW) if ofd else (fcntl.F_SETLK, fcntl.F_SETLKW)
        whole = struct.pack("hhqqi4x", fcntl.F_WRLCK if locked else fcntl.F_UNLCK, os.SEEK_SET, 0, 0, 0)
        result = _libc.fcntl(fd, commands[wait], whole)
    return ctypes.get_errno() if result else 0


class Worker:
    def __init__(self, host: int, name: str, seed: str, directory: str, history: str) -> None:
        self.host, self.directory, self.random = host, directory, random.Random(seed)
        self.tags = (f"{name}.{number}" for number in itertools.count())
        self.history = open(history, "x")
        self.stopping = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stopping", True))
        signal.signal(signal.SIGALRM, lambda *_: None)

    def run(self, burst: Callable[[], None]) -> None:
        """Bursts with rests between them let a key be fought over, fall quiet, be delegated and be recalled."""
        while not self.stopping:
            with contextlib.suppress(OSError, sqlite3.Error):
                burst()
            time.sleep(self.random.uniform(0.02, 0.4))

    def rounds(self) -> Iterator[None]:
        for _ in range(self.random.randint(1, 30)):
            if not self.stopping:
                yield
                self.dawdle()

    def dawdle(self) -> None:
        """Faults should find locks held."""
        time.sleep(self.random.choice([0, 0.002, 0.01, 0.08]))

    @contextlib.contextmanager
    def holding(self, name: str) -> Iterator[Hold]:
        hold = Hold(self.host, name, next(self.tags), time.monotonic())
        try:
            yield hold
        finally:
            save(self.history, hold)

    def write(self, hold: Hold, target: str, action: Callable[[], object]) -> None:
        self.dawdle()
        began, result = time.monotonic(), OK
        try:
            action()
        except (OSError, sqlite3.Error) as error:
            result = errno.errorcode[error.errno] if isinstance(error, OSError) else str(error)
            raise
        finally:
            hold.writes.append(Write(target, began, time.monotonic(), result))

    def acquire(self, name: str, fd: int) -> bool:
        """By a try, a wait, or a wait that a signal may end."""
        style = self.random.choice(["try", "wait", "wait", "impatient"])
        if style == "impatient":
            signal.setitimer(signal.ITIMER_REAL, self.random.uniform(0.0002, 0.03))
        error = set_lock(name, fd, True, wait=style != "try")
        signal.setitimer(signal.ITIMER_REAL, 0)
        if error not in (0, errno.EAGAIN, errno.EINTR):
            raise OSError(error, "lock")
        return not error

    def increment(self, name: str, counter: int, ledger: int) -> None:
        with self.holding(name) as hold:
            value, _, hold.saw = os.pread(counter, RECORD_BYTES, 0).decode().strip().partition(" ")
            self.write(hold, "counter", lambda: os.pwrite(counter, record(f"{int(value or 0) + 1} {hold.tag}"), 0))
            self.write(hold, "ledger", lambda: os.write(ledger, record(hold.tag)))

    def counters(self) -> None:
        """A flock guards other files than its own, and the others guard the counter itself too."""
        name = self.random.choice(COUNTERS)
        with contextlib.ExitStack() as files:
            def opened(suffix: str, flags: int = 0) -> int:
                fd = os.open(f"{self.directory}/{name}{suffix}", os.O_RDWR | flags)
                files.callback(os.close, fd)
                return fd

            counter, ledger = opened(""), opened(".ledger", os.O_APPEND)
            guard = opened(".lock") if name.startswith("flock") else counter
            for _ in self.rounds():
                if self.acquire(name, guard):
                    self.increment(name, counter, ledger)
                    if self.random.random() < 0.05 or set_lock(name, guard, False, wait=False):
                        return  # close releases it

    def sqlite(self) -> None:
        address = f"file:{self.directory}/{DATABASE}?mode=rw"
        with contextlib.closing(sqlite3.connect(address, uri=True, timeout=1, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = OFF")  # the backing's machine never crashes
            for _ in self.rounds():
                database.execute("BEGIN IMMEDIATE")
                with self.holding(DATABASE) as hold:
                    database.execute("UPDATE counter SET value = value + 1")
                    database.execute("INSERT INTO log SELECT value, ? FROM counter", [hold.tag])
                    self.write(hold, "commit", lambda: database.execute("COMMIT"))


if __name__ == "__main__":
    worker = Worker(int(sys.argv[2]), *sys.argv[3:])
    print("ready", flush=True)
    worker.run({"counters": worker.counters, "sqlite": worker.sqlite}[sys.argv[1]])
