"""One user of a chaos run's WAL database. Each burst of work has a connection of its own.

    wal_worker.py commit|snapshot|checkpoint HOST NAME SEED DIRECTORY HISTORY
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import random
import resource
import select
import signal
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from history import OK, mount_status, save
from wal_bank import ACCOUNTS, CHECKPOINT, CHECKPOINTS_MAY_RACE, COMMIT, FAILURE, NAME, PADDING, SNAPSHOT, Step
from wal_bank import fingerprint
from worker import Worker, fork

# In each cycle all hosts leave, so that the -wal and -shm files are removed. Then one has the new ones to itself.
CYCLE_SECONDS, NOBODY_UNTIL, ONE_HOST_UNTIL = 15, 0.5, 1.5
HOSTS = 4
WATCH_SECONDS = 0.75
RESTART = signal.SIGUSR1


def name_of(error: OSError | sqlite3.Error) -> str:
    if isinstance(error, OSError):
        return errno.errorcode[error.errno]
    return getattr(error, "sqlite_errorname", str(error))


def is_busy(error: OSError | sqlite3.Error) -> bool:
    return name_of(error).startswith("SQLITE_BUSY")


class Teller:
    """One connection, whose every step is recorded."""

    def __init__(self, directory: str, host: int, tags: Iterator[str], history: TextIO, chance: random.Random) -> None:
        self.directory, self.host, self.tags, self.history, self.random = directory, host, tags, history, chance
        self.database = self.connect()

    def connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(f"file:{os.path.join(self.directory, NAME)}?mode=rw", uri=True, timeout=0.5,
                                   isolation_level=None)
        database.executescript(f"PRAGMA synchronous = {self.random.choice(['OFF', 'NORMAL'])};"
                               f"PRAGMA wal_autocheckpoint = {100 if CHECKPOINTS_MAY_RACE else 0};"
                               "PRAGMA cache_size = 5; PRAGMA temp_store = MEMORY")
        return database

    def dawdle(self) -> None:
        time.sleep(self.random.choice([0, 0, 0.002, 0.02]))

    def step(self, kind: str) -> Step:
        return Step(self.host, kind, next(self.tags), time.monotonic())

    def succeed(self, step: Step) -> None:
        step.ended, step.result = time.monotonic(), OK
        save(self.history, step)

    def transfer(self, tag: str) -> int:
        """Leaves the transaction open. Some outgrow the cache, which puts uncommitted frames into the log."""
        run = self.database.execute
        run(self.random.choice(["BEGIN IMMEDIATE"] * 4 + ["BEGIN"]))
        number = int(run("SELECT number + 1 FROM head").fetchall()[0][0])
        (source, target), amount = self.random.sample(range(ACCOUNTS), 2), self.random.randint(1, 1000)
        run("UPDATE account SET balance = balance - ? WHERE id = ?", [amount, source])
        if self.random.random() < 0.1:
            run(f"UPDATE account SET padding = {PADDING}")
        self.dawdle()
        run("UPDATE account SET balance = balance + ? WHERE id = ?", [amount, target])
        run("INSERT INTO ledger VALUES (?, ?, ?, ?, ?)", [number, tag, source, target, amount])
        run("UPDATE head SET number = ?", [number])
        return number

    def commit(self) -> None:
        step = self.step(COMMIT)
        step.number = self.transfer(step.tag)
        step.began = time.monotonic()
        save(self.history, step)
        self.database.execute("COMMIT")
        self.succeed(step)

    def snapshot(self) -> None:
        """It reads in parts, with time between them for commits and checkpoints."""
        step, run = self.step(SNAPSHOT), self.database.execute
        run("BEGIN")
        [(step.number,)] = run("SELECT number FROM head")
        balances = []
        for half in "<", ">=":
            self.dawdle()
            balances += run(f"SELECT balance FROM account WHERE id {half} ? ORDER BY id", [ACCOUNTS // 2]).fetchall()
        last = run("SELECT tag FROM ledger ORDER BY number DESC LIMIT 1").fetchall()
        run("COMMIT")
        step.saw = fingerprint(last[0][0] if last else "", [balance for balance, in balances])
        self.succeed(step)

    def checkpoint(self) -> None:
        """With an old SQLite, a second connection keeps writers out, as any mode may fall back to PASSIVE."""
        time.sleep(self.random.uniform(0, 0.1))
        step, mode = self.step(CHECKPOINT), "PASSIVE"
        with contextlib.ExitStack() as guard:
            if CHECKPOINTS_MAY_RACE:
                mode = self.random.choice(["PASSIVE", "PASSIVE", "FULL", "RESTART", "TRUNCATE"])
            else:
                guard.enter_context(contextlib.closing(self.connect())).execute("BEGIN IMMEDIATE")
            [(busy, _, _)] = self.database.execute(f"PRAGMA wal_checkpoint({mode})")
        if not busy:
            self.succeed(step)


class WalWorker(Worker):
    def is_welcome(self) -> bool:
        cycle, phase = divmod(time.monotonic(), CYCLE_SECONDS)
        return phase > (NOBODY_UNTIL if cycle % HOSTS == self.host else ONE_HOST_UNTIL)

    def sound_session(self) -> str | None:
        status = mount_status(self.directory)
        return str(status["session"]) if status.get("state") == "live" and not status["fenced"] else None

    def supervise(self, child: int, pipe: int) -> int:
        """Returns its exit code. SQLite retries a lock that fails for 10 s, and so would keep a dead mount or a fenced
        file in use. An operator would end such a program, and so does this."""
        strikes = 0
        while not select.select([pipe], [], [], WATCH_SECONDS)[0]:
            status = mount_status(self.directory)
            strikes = strikes + 1 if not status or status["fenced"] else 0
            if strikes == 2:
                os.kill(child, RESTART)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def run_burst(self, burst: Callable[[], None]) -> None:
        """Records how it failed, if it did. That is done here, as the error may be a SIGBUS."""
        if not self.is_welcome():
            return
        failure, session = Step(self.host, FAILURE, next(self.tags), time.monotonic()), self.sound_session()
        source, sink = os.pipe()

        def work() -> None:
            try:
                burst()
            except (OSError, sqlite3.Error) as error:
                if not is_busy(error):
                    os.write(sink, name_of(error).encode())

        child = fork(work)
        os.close(sink)
        status = self.supervise(child, source)
        with open(source) as pipe:
            failure.result = pipe.read()
        assert status in (0, -signal.SIGKILL, -signal.SIGBUS, -RESTART), f"a child ended with {status}"
        if status:
            failure.result = "restarted" if status == -RESTART else signal.Signals(-status).name
        if status == -signal.SIGKILL:
            print("killed", flush=True)
        if failure.result:
            failure.ended, failure.kept_session = time.monotonic(), bool(session) and session == self.sound_session()
            save(self.history, failure)

    def use_database(self, kind: str) -> None:
        """SQLite opens and removes its other files by name. With the mount as the root, no name leads past latchfs."""
        os.fchdir(self.open_on_latchfs(".", os.O_RDONLY))
        os.chroot(".")
        tags = (f"{tag}.{kind}" for tag in self.tags)
        teller = Teller("/", self.host, tags, self.history, self.random)
        act = {COMMIT: teller.commit, SNAPSHOT: teller.snapshot, CHECKPOINT: teller.checkpoint}[kind]
        for _ in itertools.takewhile(lambda _: self.is_welcome(), self.rounds()):
            try:
                act()
            except sqlite3.Error as error:
                if not is_busy(error):
                    raise
                teller.database.rollback()
        if kind == COMMIT and self.random.random() < 0.2:
            teller.transfer("abandoned")
            if self.random.random() < 0.5:
                os._exit(0)  # as in a crash
        teller.database.close()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    worker = WalWorker(int(sys.argv[2]), *sys.argv[3:])
    print("ready", flush=True)
    worker.run(lambda: worker.use_database(sys.argv[1]), 0.4)
