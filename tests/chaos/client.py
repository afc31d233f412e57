"""One host of a chaos run: its backing, its mount and its applications."""

from __future__ import annotations

import contextlib
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import SSHFS_OPTIONS, Faultfs, Host, Mount, Process, Sshfs, World, wait_until
from harness.mounts import mount_table
from harness.release import Version
from history import Violation, mount_status
from isolation import mount
from wal_bank import CHECKPOINT, COMMIT, SNAPSHOT, load_steps_of

WORKLOADS = {"worker": ["counters", "counters", "jobs", "sqlite"], "wal": [COMMIT, SNAPSHOT, CHECKPOINT]}
PROGRAMS = {"worker": Path(__file__).with_name("worker.py"), "wal": Path(__file__).with_name("wal_worker.py")}
PATIENCE = 120
REFUSED = 32


@dataclass
class Role:
    options: str
    covers_backing: bool = False

    @property
    def kills_holders(self) -> bool:
        return "onlost=kill" in self.options


class Client:
    def __init__(self, world: World, number: int, host: Host, role: Role, servers: list[str], version: Version,
                 sshfs: bool) -> None:
        self.world, self.number, self.host, self.role = world, number, host, role
        self.servers, self.version, self.name = servers, version, f"host{number}"
        self.options = ["timeout=2", role.options, "" if sshfs else "keys=inode"]
        self.daemons: list[Mount] = []  # every latchfs that it has run, oldest first
        self.workers: list[Process] = []
        self.histories: dict[str, Path] = {}  # by workload
        self.refusals = 0
        self.below: Sshfs | Faultfs | None = None
        if sshfs:
            # Where sshfs gets killed, it must not have acknowledged writes that its server has yet to see.
            self.below = world.sshfs(SSHFS_OPTIONS if role.covers_backing else f"{SSHFS_OPTIONS},sshfs_sync")
        elif not role.covers_backing:
            self.below = world.faultfs()
        self.backing = self.below.path if self.below else world.directory(f"{self.name}.backing")
        if not self.below:
            mount("--bind", world.backing, self.backing)
        self.path = self.backing if role.covers_backing else world.directory(self.name)
        if not role.covers_backing:
            mount("-t", "tmpfs", "-o", "ro", "bare", self.path)  # the bare mount point must be unusable

    @property
    def daemon(self) -> Mount:
        return self.daemons[-1]

    def has_mount(self) -> bool:
        """Whether a latchfs, live or dead, is on top at the mount point."""
        return [kind for path, kind in mount_table() if path == self.path][-1] == "fuse.latchfs"

    def status(self) -> dict[str, Any]:
        return mount_status(self.path)

    def is_settled(self) -> bool:
        """It has its lease, and no program there lives on after a loss."""
        status = self.status()
        return status.get("state") == "live" and not status["fenced"]

    def try_to_mount(self) -> bool:
        """Runs latchfs once, and clears nothing out of its way."""
        daemon = self.version.adopt(self.world.mount(self.servers, *self.options, backing=self.backing, at=self.path,
                                                     host=self.host, start=False))
        self.daemons.append(daemon)
        Process.launch(daemon)  # Mount.launch would force a dead mount off
        wait_until(lambda: not daemon.running or f" on {self.path}: volume " in daemon.log(),
                   f"latchfs to start on {self.name}", PATIENCE)
        if daemon.running:
            return True
        if daemon.returncode != REFUSED:
            raise Violation(f"latchfs on {self.name} ended with {daemon.returncode}:\n{daemon.log()[-2000:]}")
        self.refusals += "is a dead mount" in daemon.log()
        return False

    def mount(self) -> None:
        """It is refused while old holders live, or while no server is ready, as may be so just after a fault."""
        deadline = time.monotonic() + PATIENCE
        while not self.try_to_mount():
            if time.monotonic() > deadline:
                raise Violation(f"{self.name} cannot mount again: {self.daemon.log()[-2000:]}")
            time.sleep(0.3)

    def umount(self, *flags: str) -> None:
        """It may fail as busy."""
        if self.has_mount():
            result = self.world.run("umount", "--no-canonicalize", "--no-mtab", *flags, self.path)
            assert result.returncode == 0 or "busy" in result.stderr, result.stderr

    def await_exit(self, daemon: Mount) -> None:
        wait_until(lambda: not daemon.running, f"{daemon.log_path.stem} on {self.name} to exit", PATIENCE)
        if daemon.returncode not in (0, -signal.SIGKILL):
            raise Violation(f"latchfs on {self.name} ended with {daemon.returncode}:\n{daemon.log()[-2000:]}")

    @contextlib.contextmanager
    def writes_held_up(self, patience: float) -> Iterator[None]:
        """Stalls the backing, where that can be done, and gives a write `patience` seconds to get into the stall."""
        with contextlib.ExitStack() as stall:
            deadline = time.monotonic() + patience
            if isinstance(self.below, Faultfs):
                hang = self.below.hang("write")
                stall.callback(hang.lift)
                while not hang.met() and time.monotonic() < deadline:
                    time.sleep(0.005)
            elif self.below:
                self.below.sftp.pause()
                stall.callback(self.below.sftp.resume)
                time.sleep(patience / 4)
            yield

    def kill_backing(self) -> None:
        """The file server's end goes too, with whatever it had yet to read."""
        assert self.below and not self.role.covers_backing
        sftp = self.below.sftp if isinstance(self.below, Sshfs) else None
        if sftp:
            sftp.pause()
        self.below.kill()
        if sftp:
            sftp.kill()

    def mount_backing(self) -> None:
        assert self.below
        self.below.start()

    def start_workers(self, family: str, seed: str, history: Path) -> None:
        for workload in WORKLOADS[family]:
            name = f"h{self.number}w{len(self.workers)}"
            self.histories[workload] = history / f"{family}-{name}.jsonl"
            self.workers.append(self.world.spawn(sys.executable, PROGRAMS[family], workload, self.number, name,
                                                 f"{seed}.{name}", self.path, self.histories[workload]))

    def await_token(self, patience: float, after_commit: bool) -> str | None:
        """Returns the mount's session the moment that it has a token. Just after a commit, only this host may know
        that the log has grown."""
        deadline, history = time.monotonic() + patience, self.histories.get(COMMIT)
        seen = history.stat().st_size if history else 0
        while history and time.monotonic() < deadline:
            time.sleep(0.0003)
            start, seen = seen, history.stat().st_size
            has_committed = seen > start and any(step.succeeded for step in load_steps_of(history, start))
            if (has_committed or not after_commit) and (status := self.status()).get("tokens"):
                return str(status["session"])
        return None

    def holders_killed(self) -> int:
        return sum(worker.log().count("killed") for worker in self.workers)
