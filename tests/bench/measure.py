"""Running workloads in rounds, on one core, with progress shown."""

from __future__ import annotations

import contextlib
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import World, need_root, program

Figures = dict[str, float]
Place = os.PathLike[str]

CORES = sorted(os.sched_getaffinity(0))
ON_OTHER_CORE = ["taskset", "-c", str(CORES[0])]
STEP_SECONDS = 300
PAUSE_SECONDS = 1.1  # by default, latchfs and sshfs let the kernel cache names and attributes for a second


@contextlib.contextmanager
def stage() -> Iterator[World]:
    """Whatever is started inside is pinned to the last core, and is gone afterwards."""
    os.sched_setaffinity(0, CORES[-1:])
    world = World()
    try:
        yield world
    finally:
        problems = world.close()
    if problems:
        raise AssertionError("\n".join(problems))


def progress(text: str) -> None:
    print(f"  {text}", file=sys.stderr, flush=True)


def figures_of(world: World, *command: object) -> Figures:
    output = world.run(*command, check=True, timeout=STEP_SECONDS).stdout
    return {name: float(value) for name, value in map(str.split, output.splitlines())}


def milliseconds(world: World, *command: object) -> float:
    """bash reads the clock, since waiting for a process with a time-out polls."""
    script = 'began=${EPOCHREALTIME/[.,]}; "$@" >/dev/null && echo $((${EPOCHREALTIME/[.,]} - began))'
    return int(world.run("bash", "-c", script, "bash", *command, check=True, timeout=STEP_SECONDS).stdout) / 1000


def tmpfs(world: World) -> Path:
    """A new directory that no disk slows down."""
    need_root()
    path = Path(tempfile.mkdtemp(prefix="tmpfs.", dir=world.root))
    world.run("mount", "-t", "tmpfs", "-o", "nr_inodes=0,mode=755", "tmpfs", path, check=True)
    return path


def lockbench(world: World, mounts: tuple[Place, Place], *workloads: str) -> Callable[[], Figures]:
    return lambda: figures_of(world, program("tests/bench/lockbench"), *map(Path, mounts), *workloads)


def medians(runs: int, contenders: dict[str, Callable[[], Figures]]) -> dict[str, Figures]:
    """Each round runs every contender, so that a change in the machine's speed falls on all of them.

    A count of lost updates is summed instead, as a median could hide one.
    """
    samples: dict[str, list[Figures]] = {name: [] for name in contenders}
    for number in range(1, runs + 1):
        for name, run in contenders.items():
            samples[name].append(figures := run())
            progress(f"{number}/{runs} {name}: " + " ".join(f"{key}={value:g}" for key, value in figures.items()))
    return {name: {key: _summary(key, [each[key] for each in rounds]) for key in rounds[0]}
            for name, rounds in samples.items()}


def _summary(key: str, values: list[float]) -> float:
    return sum(values) if key.endswith("_lost") else statistics.median(values)
