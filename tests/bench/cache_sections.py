"""What the files that a mount has cached cost: in time at a handoff, and in memory."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import re
import statistics
import time
from pathlib import Path

from harness import Mount, Server, World
from measure import PAUSE_SECONDS, STEP_SECONDS, Figures, medians, progress, tmpfs
from report import Report, number, ratio

CACHED_AND_OPEN = [(0, 0), (10_000, 0), (100_000, 0), (0, 100), (0, 1000)]
TURNS = 2000
FILES_PER_DIRECTORY = 1000


def _turn_us(fd: int) -> float:
    began = time.perf_counter()
    fcntl.flock(fd, fcntl.LOCK_EX)
    os.pwrite(fd, os.pread(fd, 8, 0), 0)
    fcntl.flock(fd, fcntl.LOCK_UN)
    return (time.perf_counter() - began) * 1e6


def _open_and_read(path: Path) -> int:
    fd = os.open(path, os.O_RDWR)
    os.read(fd, 8)
    return fd


def _turns(world: World, server: Server, backing: Path, cached: int, kept_open: int) -> Figures:
    """On new mounts, which have nothing cached from another row. Only the first mount's turns are timed."""
    a, b = (world.mount(server, backing=backing) for _ in range(2))
    with contextlib.ExitStack() as closing:
        locks = [os.open(mount / "lock", os.O_RDWR) for mount in (b, a)]
        for name in range(cached):
            os.close(_open_and_read(a / str(name)))
        for fd in [*locks, *(_open_and_read(a / str(name)) for name in range(kept_open))]:
            closing.callback(os.close, fd)
        times = [_turn_us(locks[turn % 2]) for turn in range(TURNS)][1::2]
    for mount in a, b:
        mount.unmount()
    return {"turn_us": statistics.median(times), "first_ms": times[0] / 1000}


def refresh(world: World, runs: int) -> Report:
    server, backing = world.server(), tmpfs(world)
    for name in ["lock", *map(str, range(max(cached for cached, _ in CACHED_AND_OPEN)))]:
        (backing / name).write_bytes(bytes(8))
    results = medians(runs, {f"{cached:,} and {kept_open:,}":
                             functools.partial(_turns, world, server, backing, cached, kept_open)
                             for cached, kept_open in CACHED_AND_OPEN})
    base_us = results["0 and 0"]["turn_us"]
    return Report([["Files cached and open", "Median turn, µs", "Ratio", "First turn, ms"],
                   *([files, number(each["turn_us"]), ratio(each["turn_us"], base_us), number(each["first_ms"])]
                     for files, each in results.items())])


def _megabytes(mount: Mount, field: str) -> str:
    found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{mount.pid}/status").read_text())
    assert found
    return number(int(found[1]) * 1024 / 1e6)


def memory(world: World, runs: int, files: int = 1_000_000) -> Report:
    """Memory hardly varies, so one run will do."""
    backing = tmpfs(world)
    progress(f"making {files:,} files")
    for first in range(0, files, FILES_PER_DIRECTORY):
        os.mkdir(directory := backing / str(first))
        for name in range(min(FILES_PER_DIRECTORY, files - first)):
            os.mknod(f"{directory}/file{name}")
    mount = world.mount(world.server(), backing=backing)
    before = _megabytes(mount, "VmRSS")
    progress("running find")
    found = world.run("find", mount, "-type", "f", "-size", "0", "-printf", ".", check=True, timeout=STEP_SECONDS)
    assert len(found.stdout) == files, f"find saw {len(found.stdout)} of {files} files"
    time.sleep(PAUSE_SECONDS)
    return Report([["The daemon's memory, MB", "Before", "Peak", "After"],
                   [f"`find` over {files:,} files", before, _megabytes(mount, "VmHWM"), _megabytes(mount, "VmRSS")]])
