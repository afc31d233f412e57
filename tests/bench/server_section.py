"""latchd alone on its core, under loadgen on another."""

from __future__ import annotations

import functools

from harness import World, program
from measure import ON_OTHER_CORE, Figures, figures_of, medians
from report import Report, Row, number, ratio


def _load(world: World, load: str) -> Figures:
    """On a new server, so that its peak memory belongs to this load."""
    latchd = world.server()
    loadgen = [*ON_OTHER_CORE, program("tests/bench/loadgen")]
    figures = figures_of(world, *loadgen, latchd.port, latchd.pid, load)
    latchd.kill()
    return figures


def _million(figures: Figures, shape: str) -> list[Row]:
    memory, tenth, million = figures["million_mb"], figures["tenth_cost_us"], figures["million_cost_us"]
    return [
        [f"a million {shape}: peak memory, MB", number(memory), ""],
        [f"100,000 and a million {shape}: CPU per request, µs", f"{number(tenth)} and {number(million)}",
         ratio(million, tenth)],
    ]


def server(world: World, runs: int) -> Report:
    """The loads that take long to set up run once."""
    def under(rounds: int, *loads: str) -> list[Figures]:
        return list(medians(rounds, {load: functools.partial(_load, world, load) for load in loads}).values())

    rate, queue = under(runs, "rate", "queue")
    files, ranges, sessions = under(1, "files", "ranges", "sessions")
    few, many = queue["queue_100_cost_us"], queue["queue_1000_cost_us"]
    return Report([
        ["Figure", "latchd", "Ratio"],
        ["lock requests, per s", number(rate["requests_per_s"]), ""],
        ["CPU per request, µs", number(rate["requests_cost_us"]), ""],
        ["100 and 1,000 waiters: CPU per handoff, µs", f"{number(few)} and {number(many)}", ratio(many, few)],
        *_million(files, "locked files"),
        *_million(ranges, "ranges of one file"),
        ["idle sessions served", number(sessions["sessions_served"]), ""],
        ["with those sessions: CPU, % of a core", number(sessions["sessions_idle_percent"]), ""],
        ["with those sessions: peak memory, MB", number(sessions["sessions_mb"]), ""],
        ["with those sessions: lock requests, per s", number(sessions["sessions_per_s"]), ""],
    ])
