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
from link import Link
from measure import STEP_SECONDS, Figures, lockbench, medians, progress
from report import Report, Row, number, ratio, speedup

FLOOR = "bare FUSE"
PEERS = {"MooseFS": "moosefs", "GlusterFS": "glusterfs", "ceph-fuse": "cephfs"}
PEER_PROGRAMS = ["mfsmaster", "mfschunkserver", "mfsmount", "glusterd", "ceph-mon", "ceph-osd", "ceph-mds", "ceph-fuse"]
WORKLOADS = ["solo", "lockfile", "turns", "handoff", "counter", "sqlite"]
TITLES = {
    "solo_us": "solo, µs",
    "lockfile_us": "lockfile, µs",
    "turns_us": "turns, µs",
    "handoff_p50_us": "handoff p50, µs",
    "counter_per_s": "counter, per s",
    "sqlite_write_per_s": "SQLite writes, per s",
    "sqlite_read_per_s": "SQLite reads, per s",
}
DELAYED = {
    "solo_us": "solo: a lock and an unlock",
    "turns_us": "turns: a lock and an unlock",
    "handoff_p50_us": "handoff",
    "counter_per_s": "counter: an increment",
    "sqlite_write_per_s": "SQLite: a write",
    "sqlite_read_per_s": "SQLite: a read",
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
    rivals = ["MooseFS"] if figure == "counter_per_s" else list(PEERS)
    ratios = [speedup(figure, results["latchfs"][figure], results[name][figure]) for name in rivals if name in results]
    return [TITLES[figure], *_cells(results, figure), f"{min(ratios):.2f}×" if ratios else ""]


def _panel(results: dict[str, Figures], figure: str) -> chart.Panel:
    losers = [name for name, each in results.items() if figure == "counter_per_s" and each.get("counter_lost")]
    return chart.Panel(f"{TITLES[figure]} ({'more' if figure.endswith('_per_s') else 'less'} is better)",
                       {name: each[figure] for name, each in results.items() if figure in each},
                       dict.fromkeys(losers, " (loses updates)"))


def _lock_report(results: dict[str, Figures]) -> Report:
    rows = [
        ["Workload", *results, "Speed against the fastest other"],
        *(_against_peers(results, figure) for figure in TITLES),
        [f"solo, relative to {FLOOR}",
         *(ratio(each["solo_us"], results[FLOOR]["solo_us"]) for each in results.values()), ""],
        ["handoff p90, µs", *_cells(results, "handoff_p90_us"), ""],
        ["counter fairness", *_cells(results, "counter_fairness"), ""],
        ["counter, updates lost", *(f"{each['counter_lost']:,.0f}" if "counter_lost" in each else ""
                                    for each in results.values()), ""],
    ]
    panels = [_panel(results, figure) for figure in TITLES]
    return Report(rows, chart=chart.draw("Lock workloads on latchfs and on other file systems", panels))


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
    return Report([["Workload", "No key", "With a key", "Ratio"],
                   ["turns, µs", number(plain), number(sealed), ratio(sealed, plain)]])


def _microseconds(figures: Figures, figure: str) -> float:
    return 1e6 / figures[figure] if figure.endswith("_per_s") else figures[figure]


def delay(world: World, runs: int) -> Report:
    """Round trips are found from the difference between two links, in which CPU time cancels out."""
    links = {f"{wanted_ms} ms link": Link(world, wanted_ms) for wanted_ms in (1, 10)}
    contenders = {}
    for name, link in links.items():
        mounts = _volume(world, name.replace(" ", "-"), f"127.0.0.1:{link.to(world.server().port)}")
        contenders[name] = lockbench(world, mounts, "solo", "turns", "handoff", "counter", "sqlite")
    near, far = medians(runs, contenders).values()
    assert not near["counter_lost"] and not far["counter_lost"], "the counter lost updates"
    near_link, far_link = links.values()
    added_us = (far_link.round_trip_ms - near_link.round_trip_ms) * 1000
    rows = [["Workload", *(f"{name}, µs" for name in links), "Round trips"]]
    for figure, title in DELAYED.items():
        near_us, far_us = _microseconds(near, figure), _microseconds(far, figure)
        rows.append([title, number(near_us), number(far_us), f"{max(0, far_us - near_us) / added_us:.2f}"])
    return Report(rows, note=f"Measured round trips: {near_link.summary} and {far_link.summary}.")


def queue(world: World, runs: int) -> Report:
    figures = medians(2 * runs + 1, {"latchfs": lockbench(world, world.pair(), "queue")})["latchfs"]
    few, many = figures["queue_100_us"], figures["queue_1000_us"]
    return Report([["Workload", "100 waiters", "1,000 waiters", "Ratio"],
                   ["handoff, µs", number(few), number(many), ratio(many, few)]])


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
    return Report([["Idle mount", "10 locks", "10,000 locks", "Ratio"],
                   ["bytes per s", number(few), number(many), ratio(many, few)]])
