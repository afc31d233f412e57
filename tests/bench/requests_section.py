"""Requests to the file server, on each bare backing and through latchfs, as tests/bench/roundtrips counts them."""

from __future__ import annotations

import json
import os
from pathlib import Path

from harness import World
from harness.counted import KINDS
from harness.workloads import WORKLOADS
from measure import CORES, STEP_SECONDS, progress
from report import Report, ratio


def _cell(bare: dict[str, int], ours: dict[str, int]) -> str:
    bare_total, our_total = sum(bare.values()), sum(ours.values())
    return f"{bare_total:,} → {our_total:,} ({ratio(our_total, bare_total)})"


def requests(world: World, runs: int) -> Report:
    """These are counts, so one run will do, and it may have every core."""
    os.sched_setaffinity(0, CORES)
    results = {}
    for kinds in (["sshfs"], ["nfs3", "nfs4"]):  # only NFS needs the slow guest
        progress(f"counting on {' and '.join(kinds)}")
        counted = world.run(Path(__file__).with_name("roundtrips"), "--json", *kinds, check=True, timeout=STEP_SECONDS)
        results.update(json.loads(counted.stdout))
    rows = [["Requests, bare → through latchfs", *KINDS.values()]]
    for index, workload in enumerate(WORKLOADS):
        rows.append([workload.title, *(_cell(results[kind]["bare"][index], results[kind]["latchfs"][index])
                                       for kind in KINDS)])
    added = [f"`{results[kind]['advice']}` on {title}" for kind, title in KINDS.items() if results[kind]["advice"]]
    return Report(rows, note=f"Options added under latchfs: {'; '.join(added) or 'none'}.")
