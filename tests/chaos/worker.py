"""One application of a chaos run. It records every hold, and on SIGTERM finishes the one that it is in.

    worker.py counters|jobs|sqlite HOST NAME SEED DIRECTORY HISTORY

Each burst of work is a process of its own, since latchfs may kill a holder, or wait for it to exit. It prints "killed"
for each one that was.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import itertools
import math
import os
import random
import signal
import sqlite3
import struct
import sys
import time
import traceback
from collections.abc import Callable, Iterator

from history import (DATABASE, JOB_COUNTERS, LOCKED_COUNTERS, OK, RECORD_BYTES, STATUS_XATTR, UNANSWERED, Hold, Write,
                     record, save)

APPEND = os.O_WRONLY | os.O_APPEND
PR_SET_CHILD_SUBREAPER = 36

_libc = ctypes.CDLL(None, use_errno=True)  # Python's own wrappers would repeat a call after EINTR


def set_lock(name: str, fd: int, locked: bool, wait: bool) -> int:
    """Returns 0 or an errno."""
    if name.startswith(("flock", "job")):
        result = _libc.flock(fd, (fcntl.LOCK_EX if locked else fcntl.LOCK_UN) | (0 if wait else fcntl.LOCK_NB))
    else:
        ofd = name.startswith("ofd")
        commands = (fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW) if ofd else (fcntl.F_SETLK, fcntl.F_SETLKW)
        whole = struct.pack("hhqqi4x", fcntl.F_WRLCK if locked else fcntl.F_UNLCK, os.SEEK_SET, 0, 0, 0)
        result = _libc.fcntl(fd, commands[wait], whole)
    return ctypes.get_errno() if result else 0


def fork(work: Callable[[], None]) -> int:
    """Returns the child's pid. It ends quietly at an error from the file system."""
    if child := os.fork():
        return child
    try:
        with contextlib.suppress(OSError, sqlite3.Error):
            work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def await_children() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            status = os.waitstatus_to_exitcode(os.wait()[1])
            assert status in (0, -signal.SIGKILL), f"a child ended with {status}"
            if status:
                print("killed", flush=True)


class Worker:
    def __init__(self, host: int, name: str, seed: str, directory: str, history: str) -> None:
        self.host, self.name, self.seed, self.directory = host, name, seed, directory
        self.history = open(history, "a")
        self.stopping = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stopping", True))
        signal.signal(signal.SIGALRM, lambda *_: None)

    def run(self, burst: Callable[[], None], longest_rest: float) -> None:
        """Bursts with rests between them let a key be fought over, fall quiet, be delegated and be recalled."""
        if _libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
            raise OSError(ctypes.get_errno(), "prctl")
        for number in itertools.count():
            if self.stopping:
                return
            self.random = random.Random(f"{self.seed}.{number}")
            self.tags = (f"{self.name}.{number}.{step}" for step in itertools.count())
            self.run_burst(burst)
            time.sleep(self.random.uniform(0.02, longest_rest))

    def run_burst(self, burst: Callable[[], None]) -> None:
        fork(burst)
        await_children()

    def open_on_latchfs(self, name: str, flags: int = os.O_RDWR) -> int:
        """While nothing is mounted on a backing, its path leads past latchfs. The xattr is missing there."""
        fd = os.open(f"{self.directory}/{name}", flags)
        os.getxattr(fd, STATUS_XATTR)
        return fd

    @contextlib.contextmanager
    def open_by_name(self, name: str, flags: int) -> Iterator[int]:
        """Wherever the path leads by now."""
        fd = os.open(f"{self.directory}/{name}", flags)
        try:
            yield fd
        finally:
            os.close(fd)

    def rounds(self) -> Iterator[None]:
        for _ in range(self.random.randint(1, 30)):
            if not self.stopping:
                yield
                self.dawdle()

    def dawdle(self) -> None:
        """Faults should find locks held."""
        time.sleep(self.random.choice([0, 0.002, 0.01, 0.08]))

    @contextlib.contextmanager
    def holding(self, name: str, granted: float) -> Iterator[Hold]:
        hold = Hold(self.host, name, next(self.tags), granted)
        try:
            yield hold
        finally:
            save(self.history, hold)

    def write(self, hold: Hold, target: str, action: Callable[[], object]) -> None:
        self.dawdle()
        write = Write(target, time.monotonic(), math.inf, UNANSWERED)
        hold.writes.append(write)
        save(self.history, hold)
        write.began = time.monotonic()
        try:
            action()
            write.result = OK
        except (OSError, sqlite3.Error) as error:
            write.result = errno.errorcode[error.errno] if isinstance(error, OSError) else str(error)
            raise
        finally:
            write.ended = time.monotonic()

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

    def increment(self, hold: Hold, counter: int) -> None:
        value, _, hold.saw = os.pread(counter, RECORD_BYTES, 0).decode().strip().partition(" ")
        self.write(hold, "counter", lambda: os.pwrite(counter, record(f"{int(value or 0) + 1} {hold.tag}"), 0))

    def append(self, hold: Hold, ledger: int) -> None:
        self.write(hold, "ledger", lambda: os.write(ledger, record(hold.tag)))

    def counters(self) -> None:
        """A flock guards other files than its own, and the others guard the counter itself too."""
        name = self.random.choice(LOCKED_COUNTERS)
        counter, ledger = self.open_on_latchfs(name), self.open_on_latchfs(f"{name}.ledger", os.O_RDWR | os.O_APPEND)
        guard = self.open_on_latchfs(f"{name}.lock") if name.startswith("flock") else counter
        if len({os.fstat(fd).st_dev for fd in (counter, ledger, guard)}) > 1:
            return  # the mount was replaced between the opens
        for _ in self.rounds():
            if self.acquire(name, guard):
                with self.holding(name, time.monotonic()) as hold:
                    self.increment(hold, counter)
                    self.append(hold, ledger)
                if self.random.random() < 0.05 or set_lock(name, guard, False, wait=False):
                    return  # the exit releases it

    def job(self) -> None:
        """As `flock FILE COMMAND`: the command inherits the locked descriptor, and never uses it."""
        name = self.random.choice(JOB_COUNTERS)
        if self.acquire(name, self.open_on_latchfs(f"{name}.lock")):
            granted = time.monotonic()
            fork(lambda: self.command(name, granted))
            await_children()

    def command(self, name: str, granted: float) -> None:
        """Like a shell script, it carries on after an error. Some run for longer than a lease."""
        deadline = granted + self.random.choice([0, 0, 0, 0, 0.3, 0.3, 1, 3])
        while True:
            with self.holding(name, granted) as hold:
                with contextlib.suppress(OSError), self.open_by_name(name, os.O_RDWR) as counter:
                    self.increment(hold, counter)
                with contextlib.suppress(OSError), self.open_by_name(f"{name}.ledger", APPEND) as ledger:
                    self.append(hold, ledger)
            if self.stopping or time.monotonic() > deadline:
                return
            time.sleep(0.02)

    def sqlite(self) -> None:
        """SQLite finds its journal by name, so a transaction begins only while that leads to the database's mount."""
        device = os.fstat(self.open_on_latchfs(".", os.O_RDONLY)).st_dev
        address = f"file:{self.directory}/{DATABASE}?mode=rw"
        with contextlib.closing(sqlite3.connect(address, uri=True, timeout=1, isolation_level=None)) as database:
            if os.stat(self.directory).st_dev != device:
                return
            database.execute("PRAGMA synchronous = OFF")  # the backing's machine never crashes
            for _ in self.rounds():
                database.execute("BEGIN IMMEDIATE")
                granted = time.monotonic()
                if os.stat(self.directory).st_dev != device:
                    return
                with self.holding(DATABASE, granted) as hold:
                    database.execute("UPDATE counter SET value = value + 1")
                    database.execute("INSERT INTO log SELECT value, ? FROM counter", [hold.tag])
                    self.write(hold, "commit", lambda: database.execute("COMMIT"))


if __name__ == "__main__":
    worker = Worker(int(sys.argv[2]), *sys.argv[3:])
    print("ready", flush=True)
    workloads = {"counters": (worker.counters, 0.4), "jobs": (worker.job, 0.1), "sqlite": (worker.sqlite, 0.4)}
    worker.run(*workloads[sys.argv[1]])
