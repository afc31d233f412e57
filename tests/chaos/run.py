#!/usr/bin/python3
"""Four hosts in network namespaces count, run jobs and use SQLite, with a rollback journal and in WAL mode, while
links are cut, daemons are stopped and killed, and mounts are ended and made again. Then a checker reads the history. It
needs root, and LATCHFS_BUILD as the end-to-end tests do. LD_LIBRARY_PATH can name a newer libsqlite3."""

from __future__ import annotations

import argparse
import collections
import contextlib
import os
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

sys.path[1:1] = [str(Path(__file__).resolve().parents[1] / name) for name in ("e2e", "tools")]

import wal_bank  # noqa: E402
from checker import Verdict, check  # noqa: E402
from faults import Saboteur  # noqa: E402
from harness import World  # noqa: E402
from history import COUNTERS, DATABASE, JOB_COUNTERS, OK, Outcome, Violation, load_faults, load_holds  # noqa: E402
from isolation import enter_own_mount_namespace  # noqa: E402
from site_under_test import Plan, Site  # noqa: E402
from wal_checker import check_wal, succeeded  # noqa: E402

OLD_SQLITE = """\
WARNING: SQLite before 3.51.3 can damage a WAL database by itself, when a checkpoint races with a writer.
WARNING: So this run makes only PASSIVE checkpoints, with writers kept out. Use a newer SQLite for the full test."""


def make_files(backing: Path) -> None:
    for name in COUNTERS:
        for suffix in ("", ".ledger", ".lock"):
            (backing / f"{name}{suffix}").touch()
    with contextlib.closing(sqlite3.connect(backing / DATABASE)) as database:
        database.executescript("CREATE TABLE counter(value); INSERT INTO counter VALUES (0);"
                               "CREATE TABLE log(value, tag)")
    wal_bank.create(backing)


def read_outcome(backing: Path) -> Outcome:
    counters = {name: (backing / name).read_text().strip().partition(" ")[2] for name in COUNTERS}
    ledgers = {name: (backing / f"{name}.ledger").read_text().split() for name in COUNTERS}
    try:
        with contextlib.closing(sqlite3.connect(backing / DATABASE)) as database:
            integrity = database.execute("PRAGMA integrity_check").fetchone()[0]
            rows = database.execute("SELECT * FROM log ORDER BY rowid").fetchall()
            return Outcome(counters, ledgers, integrity, rows)
    except sqlite3.Error as error:
        return Outcome(counters, ledgers, str(error), [])


def report_wal(steps: list[wal_bank.Step], saboteur: Saboteur) -> None:
    print(f"WAL, with SQLite {sqlite3.sqlite_version}{'' if wal_bank.CHECKPOINTS_MAY_RACE else ' (see the WARNING)'}:")
    for kind in wal_bank.COMMIT, wal_bank.SNAPSHOT, wal_bank.CHECKPOINT:
        hosts = collections.Counter(step.host for step in succeeded(steps, kind))
        print(f"  {kind}s: {hosts.total()}; by host: {dict(sorted(hosts.items()))}")
    failures = collections.Counter(step.result for step in steps if step.kind == wal_bank.FAILURE)
    print(f"  daemons killed with the token: {saboteur.kills_with_token}")
    print(f"  connections that failed: {dict(failures.most_common())}")


def report(history: Path, verdict: Verdict, site: Site, saboteur: Saboteur) -> None:
    holds = load_holds(history)
    results = collections.Counter(write.result for hold in holds for write in hold.writes)
    commits = sum(write.result == OK for hold in holds if hold.name == DATABASE for write in hold.writes)
    grants = {(hold.host, hold.name, hold.granted) for hold in holds}
    jobs = sum(name in JOB_COUNTERS for _, name, _ in grants)
    faults = collections.Counter(f"{fault.target.rstrip('0123456789')}: {fault.kind}" for fault in load_faults(history))
    print(f"holds: {len(grants)}; jobs: {jobs}; SQLite commits: {commits}; writes by result: {dict(results)}")
    print(f"faults: {faults.total()}", *(f"{count:4} {kind}" for kind, count in sorted(faults.items())), sep="\n  ")
    print(f"mounts refused for a dead mount's users: {sum(client.refusals for client in site.clients)}")
    print(f"processes killed by onlost=kill: {sum(client.holders_killed() for client in site.clients)}")
    print(f"losses logged: {site.losses()}; in faults that ran alone: {dict(+saboteur.losses_when_alone)}")
    print(f"writes that had passed the fence when their daemon was stopped: {len(verdict.excuses)}")
    for line in [*verdict.excuses, *verdict.excused_effects]:
        print(f"  excused: {line}")
    print(f"violations: {len(verdict.violations)}", *verdict.violations[:20], sep="\n  ")


def run(world: World, options: argparse.Namespace, history: Path) -> list[str]:
    make_files(world.backing)
    site = Site(world, history, Plan(options.seed, options.lease, options.cluster, options.sshfs, options.release,
                                     token=not options.no_token))
    saboteur = Saboteur(site, options.seed, history / "faults.jsonl", options.fault)
    deadline, fatal = time.monotonic() + options.seconds, []
    try:
        while time.monotonic() < deadline:
            saboteur.strike()
            site.check_daemons()
        site.finish()
    except Violation as violation:
        fatal = [str(violation)]
        site.halt()
    for path in world.backing.glob(f"{wal_bank.NAME}*"):
        shutil.copy(path, history)  # reading the database changes its files
    faults, steps = load_faults(history), wal_bank.load_steps(history)
    verdict = check(load_holds(history), faults, read_outcome(world.backing))
    verdict.violations[:0] = fatal
    verdict.violations += check_wal(steps, faults, wal_bank.read_books(world.backing))
    report_wal(steps, saboteur)
    report(history, verdict, site, saboteur)
    return verdict.violations


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", default=os.urandom(4).hex(), help="fixes the faults, but not their timing")
    parser.add_argument("--lease", type=float, default=1)
    parser.add_argument("--cluster", action="store_true", help="three latchd and three etcd")
    parser.add_argument("--sshfs", action="store_true", help="each host has its own sshfs mount, and so path keys")
    parser.add_argument("--fault", action="append", default=[], metavar="KIND", help="only this kind; may be repeated")
    parser.add_argument("--release", action="store_true", help="mount with the last release, to see the run fail")
    parser.add_argument("--no-token", action="store_true", help="mount with coherent=,onehost=, to see the run fail")
    options = parser.parse_args()
    print(f"seed: {options.seed}; SQLite {sqlite3.sqlite_version}", flush=True)
    if not wal_bank.CHECKPOINTS_MAY_RACE:
        print(OLD_SQLITE, flush=True)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it tears down
    enter_own_mount_namespace()
    world, problems = World(), ["the run did not finish"]
    os.environ.update(world.sanitizer_environment())
    evidence = Path(tempfile.mkdtemp(prefix="latchfs-chaos."))
    try:
        problems = run(world, options, evidence)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # nothing else would end its daemons
        shutil.copytree(world.logs, evidence / "logs")
        if teardown := world.close():
            print(*teardown, sep="\n")
        if problems or teardown:
            print(f"FAILED; the history and the logs are in {evidence}")
        else:
            shutil.rmtree(evidence)
    return 1 if problems or teardown else 0


if __name__ == "__main__":
    sys.exit(main())
