"""Reads, writes and names with no locks, against two other FUSE passthroughs."""

from __future__ import annotations

import functools
import json
import os
import time
from pathlib import Path

from harness import World, is_mounted, wait_until
from measure import STEP_SECONDS, Figures, medians
from report import Report, at_least, number, speedup

RIVALS = ["bindfs", "mergerfs"]
TREE = Path("/usr/include")
TITLES = {
    "write_per_s": "sequential write, MB/s",
    "read_per_s": "sequential read, MB/s",
    "randwrite_per_s": "4 KiB random writes, per s",
    "randread_per_s": "4 KiB random reads, per s",
    "untar_ms": "untar, ms",
    "find_ms": "find, ms",
    "rm_ms": "rm, ms",
}


def _fio(world: World, file: Path, pattern: str) -> float:
    random = pattern.startswith("rand")
    output = world.run("fio", "--name=bench", f"--filename={file}", f"--rw={pattern}", "--size=256m",
                       *(["--bs=4k", "--runtime=1"] if random else ["--bs=1m"]), "--ioengine=psync", "--fallocate=none",
                       "--invalidate=1", "--output-format=json", check=True, timeout=STEP_SECONDS).stdout
    result = json.loads(output)["jobs"][0][pattern.removeprefix("rand")]
    return float(result["iops"] if random else result["bw_bytes"] / 1e6)


def _milliseconds(world: World, *command: object) -> float:
    """bash reads the clock, since waiting for a process with a time-out polls."""
    script = 'began=${EPOCHREALTIME/[.,]}; "$@" >/dev/null && echo $((${EPOCHREALTIME/[.,]} - began))'
    return int(world.run("bash", "-c", script, "bash", *command, check=True, timeout=STEP_SECONDS).stdout) / 1000


def _workloads(world: World, mount: Path, archive: Path) -> Figures:
    file, tree = mount / "file", mount / TREE.name
    figures = {f"{pattern}_per_s": _fio(world, file, pattern) for pattern in ("write", "read", "randwrite", "randread")}
    file.unlink()
    figures["untar_ms"] = _milliseconds(world, "tar", "-xf", archive, "-C", mount)
    time.sleep(1.1)  # what untar left in the kernel's caches of names and attributes has lapsed
    figures["find_ms"] = _milliseconds(world, "find", tree, "-size", "+1")
    figures["rm_ms"] = _milliseconds(world, "rm", "-r", tree)
    return figures


def _rival(world: World, name: str) -> Path:
    path = world.directory(name)
    world.spawn(name, "-f", world.directory(f"{name}.backing"), path, service=True)
    wait_until(lambda: is_mounted(path), f"{name} to mount")
    return path


def data(world: World, runs: int) -> Report:
    archive = world.root / "tree.tar"
    world.run("tar", "-cf", archive, "-C", TREE.parent, TREE.name, check=True)
    entries = sum(len(directories) + len(files) for _, directories, files in os.walk(TREE))
    mounts = {"latchfs": world.mount(world.server()).path, **{name: _rival(world, name) for name in RIVALS}}
    results = medians(runs, {name: functools.partial(_workloads, world, at, archive) for name, at in mounts.items()})
    rows = [["Workload", *results, "Target", "Result"]]
    for figure, title in TITLES.items():
        ratio = min(speedup(figure, results["latchfs"][figure], results[name][figure]) for name in RIVALS)
        rows.append([title.replace("untar", f"untar of {entries:,} names"),
                     *(number(each[figure]) for each in results.values()), "1× the better", at_least(ratio, 1)])
    return Report(rows)
