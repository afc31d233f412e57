"""Ordinary work with no locks: latchfs over sshfs against sshfs alone, on links with a delay."""

from __future__ import annotations

import dataclasses
import functools
import os
import shutil
import time
from pathlib import Path

import project
from harness import Server, World
from harness.advice import options_to_add
from link import Link
from measure import PAUSE_SECONDS, Figures, medians, milliseconds, tmpfs
from report import Report, Table, number, ratio

NEAR_MS, FAR_MS = 1, 20
MODULES = 12
BLOCK_BYTES, LARGE_BLOCKS, LARGE_SECONDS = 1 << 20, 512, 1.0
GIT = ["env", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1",
       "git", "-c", "user.name=bench", "-c", "user.email=bench@localhost"]
STEPS = {"untar": "untar", "clone": "git clone", "status": "git status", "grep": "`grep -r`", "build": "make",
         "rm": "`rm -r`"}


@dataclasses.dataclass
class Side:
    path: Path  # where the work is done
    export: Path  # the same directory, as the file server sees it


def _sides(world: World, link: Link, server: Server) -> dict[str, Side]:
    bare_export, export = tmpfs(world), tmpfs(world)
    bare = link.sshfs(bare_export, "")
    advice = options_to_add(world, bare)
    mount = world.mount(server, backing=link.sshfs(export, advice))
    return {"bare": Side(bare, bare_export), "latchfs": Side(mount.path, export)}


def _make_origin(world: World) -> Path:
    """A directory with the project as tree.tar, and as the git repository `tree`."""
    origin = world.directory("origin")
    project.generate(origin / "tree", MODULES)
    world.run("tar", "-cf", origin / "tree.tar", "-C", origin, "tree", check=True)
    for command in (["init"], ["add", "."], ["commit", "-m", "Add the project"]):
        world.run(*GIT, "-C", origin / "tree", *command, check=True)
    return origin


def _small_files(world: World, origin: Path, side: Side) -> Figures:
    """The names are counted on the file server, which leaves the client's caches alone."""
    figures: Figures = {}
    work = side.path / f"round{len(os.listdir(side.export))}"
    tree, clone = work / "tree", work / "clone"

    def names(directory: Path) -> int:
        return project.count_names(side.export / directory.relative_to(side.path))

    def step(name: str, *command: object) -> None:
        time.sleep(PAUSE_SECONDS)
        figures[f"{name}_ms"] = milliseconds(world, *command)

    work.mkdir()
    step("untar", "tar", "-xf", origin / "tree.tar", "-C", work)
    step("clone", *GIT, "clone", "--quiet", f"file://{origin}/tree", clone)
    step("grep", "grep", "-r", "value", tree)
    figures["untar_names"] = figures["grep_names"] = figures["status_names"] = names(tree)
    figures["clone_names"] = names(clone)
    # git reads every file that is as new as its index, to the second, until it has written a later index.
    world.run(*GIT, "-C", clone, "status", check=True)
    step("status", *GIT, "-C", clone, "status")
    step("build", "make", "-C", tree)
    figures["build_names"] = figures["rm_names"] = names(tree)
    step("rm", "rm", "-r", tree)
    return figures


def _megabytes_per_s(path: Path, mode: str) -> float:
    """From open to close, for the whole file or as much as LARGE_SECONDS allow."""
    block, moved = bytearray(BLOCK_BYTES), 0
    began = time.perf_counter()
    with open(path, mode, buffering=0) as file:
        while moved < LARGE_BLOCKS * BLOCK_BYTES and time.perf_counter() - began < LARGE_SECONDS:
            count = file.write(block) if file.writable() else os.readv(file.fileno(), [block])
            assert count == BLOCK_BYTES
            moved += count
    return moved / 1e6 / (time.perf_counter() - began)


def _large_files(side: Side) -> Figures:
    """The file to read is made on the server, so no cache of the client has it."""
    name = f"large{time.monotonic_ns()}"
    (side.export / name).mkdir()
    with open(side.export / name / "old", "wb") as file:
        file.truncate(LARGE_BLOCKS * BLOCK_BYTES)
    figures = {"read": _megabytes_per_s(side.path / name / "old", "rb"),
               "write": _megabytes_per_s(side.path / name / "new", "wb")}
    shutil.rmtree(side.export / name)
    return figures


def _small_table(bare: Figures, ours: Figures, link: Link) -> Table:
    table = [["Workload", "Names", "sshfs, ms", "latchfs, ms", "Ratio", "Lower bound, ms"]]
    for step, title in STEPS.items():
        names, bare_ms, our_ms = bare[f"{step}_names"], bare[f"{step}_ms"], ours[f"{step}_ms"]
        table.append([title, f"{names:,.0f}", number(bare_ms), number(our_ms), ratio(our_ms, bare_ms),
                      number(bare_ms + names * link.round_trip_ms)])
    return table


def network(world: World, runs: int) -> Report:
    server, origin = world.server(), _make_origin(world)
    links = {wanted_ms: Link(world, wanted_ms) for wanted_ms in (NEAR_MS, FAR_MS)}
    sides = {wanted_ms: _sides(world, link, server) for wanted_ms, link in links.items()}

    bare, ours = medians(runs, {name: functools.partial(_small_files, world, origin, side)
                                for name, side in sides[NEAR_MS].items()}).values()
    small = _small_table(bare, ours, links[NEAR_MS])

    large = [["Large file", "sshfs, MB/s", "latchfs, MB/s", "Ratio"]]
    for wanted_ms in links:
        bare, ours = medians(runs, {name: functools.partial(_large_files, side)
                                    for name, side in sides[wanted_ms].items()}).values()
        large += [[f"{way}, {wanted_ms} ms link", number(bare[way]), number(ours[way]), ratio(ours[way], bare[way])]
                  for way in ("read", "write")]
    return Report(small, large, note=f"Measured round trips: {' and '.join(each.summary for each in links.values())}.")
