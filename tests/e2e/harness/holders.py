"""Applications that must not notice what happens to the servers."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from actors import BUSY, OK, UNLOCK, WRITE, Actor

from .basics import wait_until
from .daemons import Mount


class Holders:
    """A process on `mount` holds a write lock on each file, and a rival on another mount has them open."""

    def __init__(self, mount: Mount, other: Mount, names: Iterable[str]) -> None:
        self.holder, self.rival = Actor(), Actor()
        self.files = [(self.holder.open(mount / name), self.rival.open(other / name)) for name in names]
        assert self.files
        for held, _ in self.files:
            assert self.holder.lock(held, WRITE, wait=True) == OK

    def check(self) -> None:
        """Each lock still keeps the rival out, and its holder may still write."""
        for held, wanted in self.files:
            assert self.rival.lock(wanted, WRITE) == BUSY
            assert self.holder.pwrite(held, b"held", 0) == 4

    def hand_over(self) -> None:
        self.check()
        for held, wanted in self.files:
            assert self.holder.lock(held, UNLOCK) == OK
            assert self.rival.lock(wanted, WRITE) == OK
            assert self.rival.pread(wanted, 4, 0) == b"held"


def count_until(stop: Path, paths: list[Path]) -> tuple[int, float]:
    """Add one to each file's counter in turn. Returns the rounds made, and the longest that one increment took."""
    descriptors = [os.open(path, os.O_RDWR | os.O_CREAT) for path in paths]
    rounds, longest = 0, 0.0
    while not stop.exists():
        for fd in descriptors:
            began = time.monotonic()
            fcntl.lockf(fd, fcntl.LOCK_EX)
            os.pwrite(fd, b"%12d" % (int(os.pread(fd, 12, 0) or 0) + 1), 0)
            fcntl.lockf(fd, fcntl.LOCK_UN)
            longest = max(longest, time.monotonic() - began)
        rounds += 1
        time.sleep(0.01)
    return rounds, longest


class Traffic:
    """A process on each mount increments the same new counters, under locks."""

    def __init__(self, mounts: Sequence[Mount], names: Sequence[str]) -> None:
        self.counters = [mounts[0].backing / name for name in names]
        self.stop = mounts[0].backing.with_name(f"{names[0]}.stop")
        self.actors = [Actor() for _ in mounts]
        for actor, mount in zip(self.actors, mounts):
            actor.begin(count_until, self.stop, [mount / name for name in names])
        wait_until(lambda: self.counters[-1].exists() and self.counters[-1].read_bytes(), "the first round")

    def finish(self) -> float:
        """Checks that no call failed and no increment was lost. Returns the longest increment, in seconds."""
        self.stop.touch()
        results = [actor.result() for actor in self.actors]
        assert all(isinstance(result, tuple) for result in results), results
        total = sum(rounds for rounds, _ in results)
        assert [int(path.read_bytes()) for path in self.counters] == [total] * len(self.counters)
        return float(max(longest for _, longest in results))
