"""Locks through mounts: against other file systems, with a key, over a slow link, in a queue, and idle."""

from __future__ import annotations

import contextlib
import fcntl
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import chart
from harness import Mount, World, is_mounted, program, wait_until
from measure import STEP_SECONDS, Figures, lockbench, medians, progress
from report import Report, Row, at_least, at_most, number, speedup, verdict

FLOOR = "FUSE floor"
PEERS = {"MooseFS": "moosefs", "GlusterFS": "glusterfs", "ceph-fuse": "cephfs"}
PEER_PROGRAMS = ["mfsmaster", "mfschunkserver", "mfsmount", "glusterd", "ceph-mon", "ceph-osd", "ceph-mds", "ceph-fuse"]
WORKLOADS = ["solo", "lockfile", "turns", "handoff", "counter", "sqlite"]

# Each figure's title, and how many times better than the best peer it should be.
TARGETS = {
    "solo_us": ("solo, µs", 5),
    "lockfile_us": ("lockfile, µs", 4),
    "turns_us": ("turns, µs", 1),
    "handoff_p50_us": ("handoff p50, µs", 1.25),
    "counter_per_s": ("counter, per s", 3),
    "sqlite_write_per_s": ("SQLite writes, per s", 5),
    "sqlite_read_per_s": ("SQLite reads, per s", 5),
}


@contextlib.contextmanager
def _peer(world: World, name: str) -> Iterator[tuple[Path, Path]]:
    script, directory = Path(__file__).with_name("peer"), world.directory(name)
    progress(f"starting {name}")
    try:
        world.run(script, "up", name, directory, check=True, timeout=STEP_SECONDS)
        mounts = directory / "a", directory / "b"
        lockbench(world, mounts, "counter")()  # a new MooseFS stalls its first shared writes for seconds
        yield mounts
    finally:
        subprocess.run([script, "down", name, directory], timeout=STEP_SECONDS, start_new_session=True, check=False)


def _floor(world: World) -> tuple[Path, Path]:
    path = world.directory("floor")
    world.spawn(program("tests/bench/floorfs"), path, service=True)
    wait_until(lambda: is_mounted(path), "floorfs to mount")
    return path, path


def _volume(world: World, name: str, server: object, *options: str) -> tuple[Mount, Mount]:
    a, b = (world.mount(server, *options, backing=world.directory(name)) for _ in range(2))
    return a, b


def _cells(results: dict[str, Figures], figure: str) -> Row:
    return [number(each[figure]) if figure in each else "" for each in results.values()]


def _against_peers(results: dict[str, Figures], figure: str) -> Row:
    """The other peers lose about half of the counter's updates, so their speed there means nothing."""
    title, wanted = TARGETS[figure]
    rivals, target = (["MooseFS"], "MooseFS") if figure == "counter_per_s" else (list(PEERS), "the best peer")
    ratios = [speedup(figure, results["latchfs"][figure], results[name][figure]) for name in rivals if name in results]
    return [title, *_cells(results, figure), f"{wanted}× {target}", at_least(min(ratios), wanted) if ratios else ""]


def _panel(results: dict[str, Figures], figure: str) -> chart.Panel:
    losers = [name for name, each in results.items() if figure == "counter_per_s" and each.get("counter_lost")]
    return chart.Panel(f"{TARGETS[figure][0]} ({'more' if figure.endswith('_per_s') else 'less'} is better)",
                       {name: each[figure] for name, each in results.items() if figure in each},
                       dict.fromkeys(losers, " (loses updates)"))


def _lock_report(results: dict[str, Figures]) -> Report:
    ours = results["latchfs"]
    rows = [["Workload", *results, "Target", "Result"], *(_against_peers(results, figure) for figure in TARGETS)]
    over_floor = [each["solo_us"] / results[FLOOR]["solo_us"] for each in results.values()]
    rows += [
        ["solo, times the floor", *map(number, over_floor), "1.5 or less", verdict(over_floor[0] <= 1.5)],
        ["handoff p90, µs", *_cells(results, "handoff_p90_us"), "", ""],
        ["counter fairness", *_cells(results, "counter_fairness"), "0.8 or more",
         verdict(ours["counter_fairness"] >= 0.8)],
        ["counter, updates lost", *(f"{each['counter_lost']:,.0f}" if "counter_lost" in each else ""
                                    for each in results.values()), "none",
         verdict(not ours["counter_lost"] and not results["nodelegate"]["counter_lost"])],
    ]
    panels = [_panel(results, figure) for figure in TARGETS]
    return Report(rows, chart.draw("Lock workloads on latchfs and on other file systems", panels))


def locks(world: World, runs: int, peers: bool = True) -> Report:
    server = world.server()
    contenders = {
        "latchfs": lockbench(world, _volume(world, "default", server), *WORKLOADS),
        "nodelegate": lockbench(world, _volume(world, "nodelegate", server, "nodelegate"), *WORKLOADS),
        FLOOR: lockbench(world, _floor(world), "solo", "lockfile"),
    }
    with contextlib.ExitStack() as running:
        for title, name in PEERS.items() if peers else ():
            contenders[title] = lockbench(world, running.enter_context(_peer(world, name)), *WORKLOADS)
        results = medians(runs, contenders)
    return _lock_report(results)


def keys(world: World, runs: int) -> Report:
    key = world.key()
    results = medians(2 * runs + 1, {
        "no key": lockbench(world, _volume(world, "open", world.server()), "turns"),
        "key": lockbench(world, _volume(world, "sealed", world.server("--key-file", key), f"keyfile={key}"), "turns"),
    })
    plain, sealed = (each["turns_us"] for each in results.values())
    return Report([["Workload", "No key", "With a key", "Target", "Result"],
                   ["turns, µs", number(plain), number(sealed), "under 1.1× the time", at_most(sealed / plain, 1.1)]])


def delay(world: World, runs: int) -> Report:
    link = world.proxy(world.server())
    link.delay = 0.001
    results = medians(runs, {
        "loopback": lockbench(world, _volume(world, "near", world.server()), "solo", "turns", "sqlite"),
        "delayed": lockbench(world, _volume(world, "far", link), "solo", "turns", "sqlite"),
    })
    near, far = results.values()
    rows = [[TARGETS[figure][0], number(near[figure]), number(far[figure]), "0.9× the speed",
             at_least(speedup(figure, far[figure], near[figure]), 0.9)]
            for figure in ("solo_us", "sqlite_write_per_s", "sqlite_read_per_s")]
    return Report([["Workload", "Loopback", "1 ms each way", "Target", "Result"], *rows,
                   ["turns, µs", number(near["turns_us"]), number(far["turns_us"]), "", ""]])


def queue(world: World, runs: int) -> Report:
    figures = medians(2 * runs + 1, {"latchfs": lockbench(world, world.pair(), "queue")})["latchfs"]
    few, many = figures["queue_100_us"], figures["queue_1000_us"]
    return Report([["Workload", "100 waiters", "1,000 waiters", "Target", "Result"],
                   ["handoff, µs", number(few), number(many), "the same, within 1.2×", at_most(many / few, 1.2)]])


def idle(world: World, runs: int) -> Report:
    """One long sample, taken once idle delegations have gone back."""
    settle_seconds, seconds = 8, 2 * runs
    server = world.server(lease=2)
    links = {count: world.proxy(server) for count in (10, 10_000)}
    with contextlib.ExitStack() as held:
        for count, link in links.items():
            mount = world.mount(link, backing=world.directory(f"holding{count}"))
            for name in range(count // 10):
                file = held.enter_context(open(mount / str(name), "wb"))
                for start in range(10):
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 2 * start)
        progress(f"watching two idle mounts for {settle_seconds + seconds} s")
        time.sleep(settle_seconds)
        before = [sum(link.sent.values()) for link in links.values()]
        time.sleep(seconds)
        few, many = ((sum(link.sent.values()) - sent) / seconds for link, sent in zip(links.values(), before))
    return Report([["Idle mount", "10 locks", "10,000 locks", "Target", "Result"],
                   ["bytes per s", number(few), number(many), "the same, within 1.2×", at_most(many / few, 1.2)]])
