"""latchd alone on its core, under loadgen on another."""

from __future__ import annotations

import functools

from harness import World, program
from measure import CORES, Figures, figures_of, medians
from report import Report, Row, at_most, number, verdict


def _load(world: World, load: str) -> Figures:
    """On a new server, so that its peak memory belongs to this load."""
    latchd = world.server()
    loadgen = ["taskset", "-c", CORES[0], program("tests/bench/loadgen")]
    figures = figures_of(world, *loadgen, latchd.port, latchd.pid, load)
    latchd.kill()
    return figures


def _million(figures: Figures, shape: str) -> list[Row]:
    memory, tenth, million = figures["million_mb"], figures["tenth_cost_us"], figures["million_cost_us"]
    return [
        [f"a million {shape}: peak memory, MB", number(memory), "400 or less", verdict(memory <= 400)],
        [f"100,000 and a million {shape}: CPU per request, µs", f"{number(tenth)} and {number(million)}",
         "1.5× or less", at_most(million / tenth, 1.5)],
    ]


def server(world: World, runs: int) -> Report:
    loads = ("rate", "files", "ranges", "sessions", "queue")
    rate, files, ranges, sessions, queue = medians(
        runs, {load: functools.partial(_load, world, load) for load in loads}).values()
    few, many = queue["queue_100_cost_us"], queue["queue_1000_cost_us"]
    return Report([
        ["Figure", "latchd", "Target", "Result"],
        ["lock requests, per s", number(rate["requests_per_s"]), "30,000 or more",
         verdict(rate["requests_per_s"] >= 30_000)],
        ["CPU per request, µs", number(rate["requests_cost_us"]), "", ""],
        *_million(files, "locked files"),
        *_million(ranges, "ranges of one file"),
        ["idle sessions served", number(sessions["sessions_served"]), "1,000",
         verdict(sessions["sessions_served"] >= 1000)],
        ["with those sessions: CPU, % of a core", number(sessions["sessions_idle_percent"]), "", ""],
        ["with those sessions: peak memory, MB", number(sessions["sessions_mb"]), "", ""],
        ["with those sessions: lock requests, per s", number(sessions["sessions_per_s"]), "", ""],
        ["100 and 1,000 waiters: CPU per handoff, µs", f"{number(few)} and {number(many)}", "the same, within 1.2×",
         at_most(many / few, 1.2)],
    ])
