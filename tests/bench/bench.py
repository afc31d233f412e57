"""Measure latchfs, and print the tables of docs/performance.md. It takes about 15 minutes."""

from __future__ import annotations

import argparse
import datetime
import functools
import os
import platform
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pytest

import cache_sections
import cluster_section
import lock_sections
from data_section import data
from harness import SOURCE, World
from measure import stage
from network_section import network
from report import Report, place
from requests_section import requests
from server_section import server
from wal_section import wal

PAGE, CHART = SOURCE / "docs/performance.md", SOURCE / "docs/performance.svg"
SECTIONS: dict[str, Callable[[World, int], Report]] = {
    "network": network,
    "requests": requests,
    "delay": lock_sections.delay,
    "locks": lock_sections.locks,
    "keys": lock_sections.keys,
    "queue": lock_sections.queue,
    "idle": lock_sections.idle,
    "wal": wal,
    "data": data,
    "refresh": cache_sections.refresh,
    "memory": cache_sections.memory,
    "server": server,
    "failover": cluster_section.failover,
    "owners": cluster_section.owners,
}
OTHER_PAGES = dict.fromkeys(("failover", "owners"), SOURCE / "docs/cluster.md")
SINGLE_RUN = {"requests", "memory", "owners"}
BUSY_LOAD, SETTLE_SECONDS = 0.5, 10


class MachineBusy(Exception):
    pass


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; all by default")
    parser.add_argument("--runs", type=int, default=3, help="rounds to take the median of (3)")
    parser.add_argument("--files", type=int, default=1_000_000, help="files for the section memory (1000000)")
    parser.add_argument("--no-peers", action="store_true", help="leave out MooseFS, GlusterFS and ceph-fuse")
    parser.add_argument("--write", action="store_true", help="put the results into docs/; needs an idle machine")
    arguments = parser.parse_args()
    arguments.sections = arguments.sections or list(SECTIONS)
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    if arguments.runs < 1 or arguments.files < 1:
        parser.error("--runs and --files must be 1 or more")
    if "locks" in arguments.sections and not arguments.no_peers:
        if os.geteuid() != 0 or not all(map(shutil.which, lock_sections.PEER_PROGRAMS)):
            parser.error("the peers need root and `scripts/setup peers`, whose packages enable services at boot; "
                         "--no-peers does without them")
    return arguments


def others_running() -> float:
    """The mean number of other tasks that want a core, over a second."""
    counts = []
    for _ in range(20):
        time.sleep(0.05)
        counts.append(int(Path("/proc/loadavg").read_text().split()[3].split("/")[0]) - 1)
    return sum(counts) / len(counts)


def check_idle(writing: bool) -> None:
    """The kernel may still be clearing up after a section, so a run that writes waits a little."""
    for _ in range(SETTLE_SECONDS if writing else 1):
        if (load := others_running()) <= BUSY_LOAD:
            return
    reason = f"the machine is busy: on average {load:.1f} other tasks want a core, which distorts the figures"
    if writing:
        raise MachineBusy(reason)
    print(f"scripts/bench: {reason}", file=sys.stderr)


def caption(name: str, runs: int, note: str) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = ".".join(platform.release().split(".")[:2])
    rounds = "one run" if name in SINGLE_RUN else f"`--runs {runs}`"
    setting = f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, Linux {kernel}"
    text = f"{note} {setting}, {datetime.date.today()}, {rounds}."
    return f"\n<sub>{text.strip()}</sub>\n"


def run_section(name: str, arguments: argparse.Namespace) -> None:
    section = SECTIONS[name]
    if name == "locks":
        section = functools.partial(lock_sections.locks, peers=not arguments.no_peers)
    if name == "memory":
        section = functools.partial(cache_sections.memory, files=arguments.files)
    os.sync()
    check_idle(arguments.write)
    with stage() as world:
        report = section(world, arguments.runs)
    text = report.markdown() + caption(name, arguments.runs, report.note)
    print(f"\n## {name}\n\n{text}", flush=True)
    if arguments.write:
        check_idle(writing=True)
        page = OTHER_PAGES.get(name, PAGE)
        page.write_text(place(page.read_text(), name, text))
    if report.chart:
        chart = CHART if arguments.write else Path(os.environ["LATCHFS_BUILD"], CHART.name)
        chart.write_text(report.chart)
        print(f"The chart is {chart}", file=sys.stderr)


def main() -> int:
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    began, failed = time.monotonic(), []
    for count, name in enumerate(arguments.sections, 1):
        print(f"[{time.monotonic() - began:.0f} s] {name} ({count} of {len(arguments.sections)})", file=sys.stderr)
        try:
            run_section(name, arguments)
        except (AssertionError, OSError, subprocess.SubprocessError, pytest.skip.Exception) as error:
            print(f"scripts/bench: {name} failed: {error}", file=sys.stderr)
            failed.append(name)
        except MachineBusy as error:
            left = " ".join([*failed, *arguments.sections[count - 1:]])
            print(f"scripts/bench: {error}. Not written: {left}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            return 130
    print(f"[{time.monotonic() - began:.0f} s]", f"failed: {', '.join(failed)}" if failed else "done", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
