"""SQLite in WAL mode against a rollback journal, and what the token costs a host that is alone.

Both modes run the same one-row transactions with SQLite's defaults: `synchronous=FULL`, so that they are as durable,
and its own busy handler. The time of a last checkpoint is charged to WAL mode, which would otherwise leave work undone.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import select
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from harness import SSHFS_OPTIONS, Mount, World
from link import Link
from measure import STEP_SECONDS, Figures, medians, tmpfs
from report import Report, Row, number, ratio

SECONDS = 1.5
LINK_MS = 1
LOCAL, SSHFS = "local", "sshfs"
ALONE, WRITERS, READER = "one host", "two writing hosts", "a writer and a reader host"
ROLES = {ALONE: ["write"], WRITERS: ["write", "write"], READER: ["write", "read"]}
WAL, JOURNAL, NO_TOKEN = "wal", "delete", "no token"

Results = dict[str, Figures]


class Committer:
    def __init__(self, world: World, database: Path) -> None:
        self.process = world.spawn(sys.executable, Path(__file__).with_name("committer.py"), database,
                                   stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        child = self.process.child
        assert child and child.stdin and child.stdout
        self.orders, self.answers = child.stdin, child.stdout
        self.answer()

    def order(self, text: str) -> None:
        self.orders.write(f"{text}\n".encode())

    def answer(self) -> bytes:
        line = self.answers.readline() if select.select([self.answers], [], [], STEP_SECONDS)[0] else b""
        assert line, f"SQLite failed or hangs: {self.process.log()[-500:]}"
        return line

    def close(self) -> None:
        self.orders.close()
        self.answers.close()
        assert self.process.wait() == 0, self.process.log()


def _counters(mounts: Sequence[Mount]) -> collections.Counter[str]:
    return sum((collections.Counter(mount.status()["counters"]) for mount in mounts), collections.Counter[str]())


def _run(world: World, export: Path, mounts: Sequence[Mount], roles: list[str], mode: str) -> Figures:
    """Each run has a new database, made and checked on the file server."""
    name = f"db{time.monotonic_ns()}"
    with contextlib.closing(sqlite3.connect(export / name)) as database:
        database.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE t(x)")
    mounts = mounts[:len(roles)]
    users = [Committer(world, mount / name) for mount in mounts]
    before, deadline = _counters(mounts), time.monotonic() + SECONDS
    for user, role in zip(users, roles):
        user.order(f"{role} {deadline}")
    counts = [int(user.answer()) for user in users]
    spent = _counters(mounts) - before
    users[0].order("checkpoint")
    seconds = SECONDS + float(users[0].answer())
    for user in users:
        user.close()

    commits = [count for count, role in zip(counts, roles) if role == "write"]
    with contextlib.closing(sqlite3.connect(export / name)) as database:
        (rows, integrity), *_ = database.execute("SELECT (SELECT count(*) FROM t), * FROM pragma_integrity_check")
    made = sum(commits) + len(commits)  # each writer's last came too late to count
    assert (rows, integrity) == (made, "ok"), f"{made} commits left {rows} rows; integrity_check says {integrity}"
    return {"commits_per_s": sum(commits) / seconds, "reads_per_s": (sum(counts) - sum(commits)) / SECONDS,
            "least_share": min(commits) / max(1, sum(commits)), "requests": spent["requests"] / made,
            "token_moves": spent["token_grants"] / made}


def _contenders(world: World, backing: str, link: Link) -> dict[str, Callable[[], Figures]]:
    """Over sshfs, the lock server is as far away as the files."""
    export, server = tmpfs(world), world.server()
    address = f"127.0.0.1:{link.to(server.port)}" if backing == SSHFS else server

    def mount(*options: str) -> Mount:
        return world.mount(address, *options, backing=link.sshfs(export, SSHFS_OPTIONS) if backing == SSHFS else export)

    run, pair = functools.partial(_run, world, export), [mount(), mount()]
    return {f"{backing}, {ALONE}, {NO_TOKEN}": functools.partial(run, [mount("coherent=")], ROLES[ALONE], WAL),
            **{f"{backing}, {workload}, {mode}": functools.partial(run, pair, roles, mode)
               for workload, roles in ROLES.items() for mode in (WAL, JOURNAL)}}


def _mode_rows(results: Results, backing: str, workload: str) -> list[Row]:
    title = f"{backing}, {workload}"
    ours, base = results[f"{title}, {WAL}"], results[f"{title}, {JOURNAL}"]

    def compared(unit: str, figure: str) -> Row:
        return [f"{title}: {unit}", number(ours[figure]), number(base[figure]),
                ratio(ours[figure], base[figure]) if base[figure] else ""]

    rows = [compared("commits per s", "commits_per_s")]
    if workload == WRITERS:
        rows.append([f"{title}: the slower one's share", *(f"{each['least_share']:.0%}" for each in (ours, base)), ""])
    if workload == READER:
        rows.append(compared("reads per s", "reads_per_s"))
    return rows


def _token_rows(results: Results, backing: str) -> list[Row]:
    on, off = (results[f"{backing}, {ALONE}, {mode}"] for mode in (WAL, NO_TOKEN))
    return [[f"{backing}: commits per s", number(on["commits_per_s"]), number(off["commits_per_s"]),
             ratio(on["commits_per_s"], off["commits_per_s"])],
            [f"{backing}: requests to latchd per commit", f"{on['requests']:.3f}", f"{off['requests']:.3f}", ""]]


def wal(world: World, runs: int) -> Report:
    link = Link(world, LINK_MS)
    results = medians(runs, _contenders(world, LOCAL, link) | _contenders(world, SSHFS, link))
    modes = [["Workload", "WAL", "Rollback journal", "Ratio"]]
    token = [["One host in WAL mode", "With the memory token", "`coherent=`", "Ratio"]]
    for backing in LOCAL, SSHFS:
        modes += [row for workload in ROLES for row in _mode_rows(results, backing, workload)]
        token += _token_rows(results, backing)
    return Report(modes, token, note=f"SQLite {sqlite3.sqlite_version}, `synchronous=FULL`. "
                                     f"Measured round trip to sshfs's server and latchd: {link.summary}.")
