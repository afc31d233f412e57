"""Reads, writes and names with no locks, against two other FUSE passthroughs."""

from __future__ import annotations

import functools
import json
import time
from pathlib import Path

import project
from harness import World, is_mounted, wait_until
from measure import PAUSE_SECONDS, STEP_SECONDS, Figures, medians, milliseconds, tmpfs
from report import Report, number, speedup

RIVALS = ["bindfs", "mergerfs"]
MODULES = 400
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


def _workloads(world: World, mount: Path, archive: Path) -> Figures:
    file, tree = mount / "file", mount / "tree"
    figures = {f"{pattern}_per_s": _fio(world, file, pattern) for pattern in ("write", "read", "randwrite", "randread")}
    file.unlink()
    figures["untar_ms"] = milliseconds(world, "tar", "-xf", archive, "-C", mount)
    time.sleep(PAUSE_SECONDS)
    figures["find_ms"] = milliseconds(world, "find", tree, "-size", "+1")
    figures["rm_ms"] = milliseconds(world, "rm", "-r", tree)
    return figures


def _rival(world: World, name: str) -> Path:
    path = world.directory(name)
    world.spawn(name, "-f", tmpfs(world), path, service=True)
    wait_until(lambda: is_mounted(path), f"{name} to mount")
    return path


def data(world: World, runs: int) -> Report:
    archive = world.root / "tree.tar"
    project.generate(world.root / "tree", MODULES)
    world.run("tar", "-cf", archive, "-C", world.root, "tree", check=True)
    entries = project.count_names(world.root / "tree")
    ours = world.mount(world.server(), backing=tmpfs(world))
    mounts = {"latchfs": ours.path, **{name: _rival(world, name) for name in RIVALS}}
    results = medians(runs, {name: functools.partial(_workloads, world, at, archive) for name, at in mounts.items()})
    rows = [["Workload", *results, "Speed against the better"]]
    for figure, title in TITLES.items():
        ratio = min(speedup(figure, results["latchfs"][figure], results[name][figure]) for name in RIVALS)
        rows.append([title.replace("untar", f"untar of {entries:,} names"),
                     *(number(each[figure]) for each in results.values()), f"{ratio:.2f}×"])
    return Report(rows)
