#!/usr/bin/python3
"""Times each recovery on real mounts, at default settings, and prints a Markdown table.
It needs LATCHFS_BUILD as the end-to-end tests do."""

from __future__ import annotations

import argparse
import fcntl
import functools
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path[1:1] = [str(Path(__file__).resolve().parents[1] / name) for name in ("e2e", "tools")]

from actors import BUSY, OK, WRITE, Actor, expect, opened  # noqa: E402
from harness import Mount, World, wait_until  # noqa: E402

RANGES_PER_FILE = 100


def take_locks(directory: Path, count: int) -> None:
    directory.mkdir()
    for first in range(0, count, RANGES_PER_FILE):
        fd = os.open(directory / str(first), os.O_RDWR | os.O_CREAT)
        for number in range(min(RANGES_PER_FILE, count - first)):
            fcntl.lockf(fd, fcntl.LOCK_EX, 1, 2 * number)


def holding(mount: Mount, count: int) -> Actor:
    actor = Actor()
    actor.begin(take_locks, mount / mount.path.name, count)
    expect(actor.result(600), OK)
    return actor


def until_answer(actor: Actor, answer: object, event: Callable[[], object]) -> float:
    """Seconds from `event` until the call that the actor has begun returns."""
    began = time.monotonic()
    event()
    expect(actor.result(), answer)
    return time.monotonic() - began


def restart(locks: int, option: str, world: World) -> float:
    server = world.server()
    holders, asker = [world.mount(server, option) for _ in range(2)], world.mount(server, option)
    for mount in holders:
        holding(mount, locks // 2)
    q, g = opened(asker / "new")
    server.kill()
    q.begin("lock", g, WRITE, wait=True)
    expect(q.blocked(), True)
    seconds = until_answer(q, OK, server.launch)
    for mount in holders:
        expect(q.lock(q.open(asker / mount.path.name / "0"), WRITE), BUSY)
        expect((mount.status()["locks"], mount.status()["counters"]["lost_locks"]), (locks // 2, 0))
    return seconds


def dead_mount(with_restart: bool, world: World) -> float:
    a, b = world.pair()
    holding(a, 1)
    q, g = opened(b / a.path.name / "0")
    q.begin("lock", g, WRITE, wait=True)
    expect(q.blocked(), True)
    if not with_restart:
        return until_answer(q, OK, a.kill)
    a.kill()
    return until_answer(q, OK, a.server.restart)


def absent_server(world: World) -> float:
    server = world.server()
    p, f = opened(world.mount(server) / "f")
    server.kill()
    return until_answer(p, "ENOLCK", functools.partial(p.begin, "lock", f, WRITE))


def end_of_partition(with_rival: bool, world: World) -> float:
    server = world.server()
    link = world.proxy(server)
    a, b = world.mount(link), world.mount(server)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    expect(p.lock(f, WRITE), OK)
    link.refuse()
    wait_until(lambda: "in doubt" in a.status().values())
    p.begin("write", f, b"x")
    if with_rival:
        expect(q.lock(g, WRITE, wait=True), OK)
    expect(p.blocked(), True)
    return until_answer(p, "EIO" if with_rival else 1, link.heal)


CASES: dict[str, Callable[[World], float]] = {
    "latchd starts, to the first grant; 2 locks held": functools.partial(restart, 2, "delegate"),
    "latchd starts, to the first grant; 100,000 locks held": functools.partial(restart, 100_000, "delegate"),
    "latchd starts, to the first grant; 100,000 locks held, `nodelegate`":
        functools.partial(restart, 100_000, "nodelegate"),
    "latchd restarts while a holder's host is dead, to the first grant": functools.partial(dead_mount, True),
    "A holder's mount dies, to the waiter's grant": functools.partial(dead_mount, False),
    "A non-blocking call with no server, to ENOLCK": absent_server,
    "A link returns, to the end of a waiting write; lock kept": functools.partial(end_of_partition, False),
    "A link returns, to EIO for a waiting write; lock lost": functools.partial(end_of_partition, True),
}


def measure(case: Callable[[World], float]) -> float:
    world = World()
    try:
        return case(world)
    finally:
        expect(world.close(), [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", default="", help="the cases whose title has this text")
    options = parser.parse_args()
    print("| From, to | Median, s | Worst, s |\n|---|---|---|")
    for title, case in CASES.items():
        if options.only in title:
            times = [measure(case) for _ in range(options.runs)]
            print(f"| {title} | {statistics.median(times):.3f} | {max(times):.3f} |", flush=True)


if __name__ == "__main__":
    main()
