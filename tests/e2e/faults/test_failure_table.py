"""Each row of the table in docs/failures.md: what applications see, what latchctl status says, and which alerts fire.

A scenario causes the fault and asserts what applications see. The rest is compared with the table's own cells.
Prometheus's rules get real scrapes of the servers, but each scrape stands for one minute.
"""

import contextlib
import errno
import json
import os
import re
import signal
import time
from pathlib import Path

import pytest

from actors import BUSY, OK, UNLOCK, WRITE, Actor, opened
from harness import SOURCE, cannot_run, free_port, need, need_root, wait_until
from harness.cluster import Cluster

pytestmark = pytest.mark.plain_only

LEASE = 2
LOG_QUEUE_LINES = 256
QUICK = "timeout=0.5"
SCENARIOS = {}


def read_table():
    """Each row's cells by their column's title, under the words of its first cell."""
    text = (SOURCE / "docs/failures.md").read_text()
    lines = re.search(r"^\| Fault \|.*?\n\n", text, re.MULTILINE | re.DOTALL)[0].strip().splitlines()
    titles, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return {re.sub(r"\[(.*?)\]\(.*?\)", r"\1", cells[0]): dict(zip(titles, cells, strict=True)) for cells in rows}


TABLE = read_table()


def row(fault):
    return lambda scenario: SCENARIOS.setdefault(fault, scenario)


class Operator:
    """Runs latchctl status, and scrapes the servers as Prometheus does."""

    def __init__(self, world):
        self.world, self.servers, self.scrapes, self.verdicts = world, [], [], []

    def watch(self, *servers):
        """Call it before the fault."""
        self.servers = servers
        self.scrape()

    def scrape(self, minutes=3):
        for _ in range(minutes):
            samples = {}
            for server in self.servers:
                try:
                    metrics = server.metrics() | {"up": 1}
                except ConnectionError:
                    metrics = {"up": 0}
                samples |= {self.series(name, server): value for name, value in metrics.items()}
            self.scrapes.append(samples)

    @staticmethod
    def series(name, server):
        name, _, labels = name.rstrip("}").partition("{")
        return f'{name}{{job="latchd",instance="{server.address}",{labels}}}'

    def ask(self, *arguments):
        result = self.world.latchctl("status", *arguments)
        return result.returncode, result.stdout.splitlines()[0]

    def status(self, *arguments):
        self.verdicts.append(self.ask(*arguments))

    def status_once_healthy(self, mount):
        wait_until(lambda: self.ask(mount)[0] == 0, "the mount to recover")
        self.status(mount)

    def check_verdicts(self, cell):
        documented = re.findall(r"(\d) `(.+?)`", cell)
        assert documented and len(documented) == len(self.verdicts), self.verdicts
        for (status, words), (got, line) in zip(documented, self.verdicts):
            assert got == int(status) and words in line, line

    def check_alerts(self, cell):
        """Exactly those have fired at some time."""
        assert self.scrapes
        series = [{"series": name, "values": " ".join(str(scrape.get(name, "stale")) for scrape in self.scrapes)}
                  for name in set().union(*self.scrapes)]
        fired = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in re.findall(r"Latchd\w+", cell)]
        query = {"expr": 'group by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1d]))',
                 "eval_time": f"{len(self.scrapes) - 1}m", "exp_samples": fired}
        test = {"interval": "1m", "input_series": series, "promql_expr_test": [query]}
        path = self.world.root / "alerts.yml"
        path.write_text(json.dumps({"rule_files": [str(SOURCE / "packaging/latchd.rules.yml")], "tests": [test]}))
        self.world.run("promtool", "test", "rules", path, check=True)


class Site:
    """Two hosts. A process on `a` holds a lock, and a rival on `b` has the file open."""

    def __init__(self, world, operator, server=None, route=None, backing=None, env=None):
        self.server = server or world.server(lease=LEASE)
        self.a = world.mount(route or self.server, QUICK, backing=backing, env=env)
        self.b = world.mount(self.server, QUICK)
        (self.holder, self.held), (self.rival, self.wanted) = opened(self.a / "f"), opened(self.b / "f")
        assert self.holder.lock(self.held, WRITE, wait=True) == OK
        wait_until(lambda: self.try_lock() == BUSY, "the rival to be refused")
        operator.watch(self.server)

    def try_lock(self):
        return self.rival.lock(self.wanted, WRITE)

    def wait_for_lock(self):
        return self.rival.lock(self.wanted, WRITE, wait=True)

    def write(self):
        return self.holder.pwrite(self.held, b"data", 0)

    def check_lock_stands(self):
        wait_until(lambda: self.try_lock() != "ENOLCK", "an answer")
        assert (self.try_lock(), self.write()) == (BUSY, 4)

    def await_doubt(self):
        wait_until(lambda: self.a.status()["state"] == "in doubt", "doubt")


@row("latchd crashes or restarts")
def restart(world, operator):
    site = Site(world, operator)
    site.server.kill()
    operator.status(site.a)
    site.server.start()
    site.check_lock_stands()
    operator.status_once_healthy(site.a)


@row("latchd is away")
def away(world, operator):
    site = Site(world, operator)
    site.server.kill()
    assert site.try_lock() == "ENOLCK"
    site.await_doubt()
    site.holder.begin("pwrite", site.held, b"data", 0)
    assert site.holder.blocked()
    operator.status(site.a)
    operator.scrape()
    operator.watch()
    site.server.start()
    assert site.holder.result() == 4
    site.check_lock_stands()


@row("A host boots while latchd is away")
def boot(world, operator):
    server = world.server(lease=LEASE)
    assert world.mount(server).unmount() == 0
    operator.watch(server)
    server.kill()
    mount = world.mount(server, QUICK, "connect=background")
    job, f = opened(mount / "f")
    assert job.lock(f, WRITE) == "ENOLCK"
    job.begin("lock", f, WRITE, wait=True)
    assert job.blocked()
    operator.status(mount)
    operator.scrape()
    operator.watch()
    server.start()
    assert job.result() == OK


@row("latchd restarts while a host is down")
def restart_without_a_host(world, operator):
    site = Site(world, operator, server=world.server(lease=4))
    site.a.pause()
    site.server.kill()
    site.server.launch()
    wait_until(lambda: site.server.log().count("is listening") == 2, "the restart")
    operator.status(site.b)
    assert site.try_lock() == "ENOLCK"
    assert site.wait_for_lock() == OK
    site.a.resume()
    assert site.write() == "EIO"


@row("A host or its latchfs dies")
def crash(world, operator):
    site = Site(world, operator, server=world.server(lease=4))
    site.a.kill()
    assert (site.write(), site.try_lock()) == ("ENOTCONN", BUSY)
    operator.status(site.a)
    assert site.wait_for_lock() == OK


@row("latchfs gets SIGTERM under holders")
def stop(world, operator):
    site = Site(world, operator)
    site.a.stop()
    assert (site.write(), site.holder.open(site.a / "g"), site.wait_for_lock()) == ("ENOTCONN", "ENOTCONN", OK)
    operator.status(site.a)


@row("A mount is detached under holders")
def detach(world, operator):
    site = Site(world, operator)
    world.run("fusermount3", "-uz", site.a, check=True)
    site.a.signal(signal.SIGTERM)
    site.rival.begin("lock", site.wanted, WRITE, wait=True)
    assert site.rival.blocked(1) and site.write() == 4
    operator.status(site.a)
    site.holder.kill()
    assert site.rival.result() == OK


@row("A host is cut off, suspended or paused")
def cut_off(world, operator):
    server = world.server(lease=LEASE)
    link = world.proxy(server)
    site = Site(world, operator, server=server, route=link)
    link.cut()
    assert site.wait_for_lock() == OK
    operator.status("--timeout", 0.5, site.a)
    link.heal()
    assert site.write() == "EIO"
    operator.status_once_healthy(site.a)


@row("A live holder never lets go")
def stuck_holder(world, operator):
    site = Site(world, operator)
    site.rival.begin("lock", site.wanted, WRITE, wait=True)
    wait_until(lambda: site.server.metric("waiters") == 1, "the call to queue")
    operator.scrape(minutes=22)
    operator.status(site.b)
    assert site.rival.blocked()
    site.holder.kill()
    assert site.rival.result() == OK


@row("The state directory is full or unwritable")
def full_state_directory(world, operator):
    need_root()
    disk = world.directory("disk")
    world.run("mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk, check=True)
    site = Site(world, operator, server=world.server(lease=LEASE, state_dir=disk))
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(2**17))
    assert "latchfs" in world.refusal(site.server, QUICK)
    site.check_lock_stands()
    operator.status(site.a)
    operator.scrape()
    (disk / "filler").unlink()


@row("The state is lost or damaged")
def lost_state(world, operator):
    site = Site(world, operator)
    site.server.kill()
    site.server.state_dir.rename(world.root / "lost")
    site.server.state_dir.mkdir()
    site.server.start()
    assert site.try_lock() == "ENOLCK"
    operator.status(site.b)
    for _ in range(2):
        count = site.server.metric("foreign_requests_total")
        wait_until(lambda: site.server.metric("foreign_requests_total") > count, "a mount to try again")
        operator.scrape(minutes=1)
    operator.status("--server", site.server.address)


@row("A member has a wrong `--advertise`")
def wrong_address(world, operator):
    cluster = Cluster(world, members=1, lease=LEASE, ttl=10)
    site = Site(world, operator, server=cluster.members[0])
    stray = cluster.member("--advertise", f"127.0.0.1:{free_port()}")
    stray.launch()
    stray.wait_for_log("--advertise")
    operator.watch(site.server, stray)
    operator.status("--server", stray.address)
    assert (stray.metric("slots"), site.server.metric("slots")) == (0, 64)
    site.check_lock_stands()


@row("The marker is removed or replaced")
def lost_marker(world, operator):
    site = Site(world, operator)
    (world.backing / ".latchfs").unlink()
    operator.status(site.a)
    assert "marker" in world.refusal(site.server)
    site.check_lock_stands()
    world.latchctl("init", "--restore", world.backing, server=site.server, check=True)
    operator.status(site.a)


@row("The backing is full or fails")
def full_backing(world, operator):
    backing = world.faultfs()
    site = Site(world, operator, backing=backing)
    holder, held = site.holder, site.held
    assert (holder.ftruncate(held, 4096), holder.map(held, 4096), holder.store(b"data")) == (OK,) * 3
    backing.fail("write", "f", errno.ENOSPC)
    assert (holder.lock(held, UNLOCK), site.wait_for_lock()) == ("ENOSPC", OK)
    site.a.wait_for_log("/f may not have reached the backing")
    operator.status(site.a)


@row("The backing dies")
def dead_backing(world, operator):
    backing = world.sshfs()
    site = Site(world, operator, backing=backing)
    backing.kill()
    assert Actor().listdir(site.a.path) == "ENOTCONN"
    operator.status(site.a)
    backing.start()
    operator.status_once_healthy(site.a)
    job, g = opened(site.a / "g")
    assert (job.lock(g, WRITE), job.pwrite(g, b"data", 0)) == (OK, 4)


@row("The backing hangs")
def hung_backing(world, operator):
    backing = world.faultfs()
    site = Site(world, operator, backing=backing)
    hang = backing.hang()
    site.holder.begin("pwrite", site.held, b"data", 0)
    operator.status(site.a)
    assert site.holder.blocked()
    assert (site.try_lock(), site.rival.lock(site.rival.open(site.b / "g"), WRITE)) == (BUSY, OK)
    operator.scrape()
    hang.lift()
    assert site.holder.result() == 4


@row("The log's reader stops")
def blocked_log(world, operator):
    with contextlib.ExitStack() as cleanup:
        reading, writing = os.pipe2(os.O_NONBLOCK)
        cleanup.callback(os.close, reading)
        cleanup.callback(os.close, writing)
        site = Site(world, operator, server=world.server("--log-level", "debug", lease=LEASE, stderr=writing))
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(writing, b"\n")
        for _ in range(LOG_QUEUE_LINES):  # two kinds of line, as each has a rate limit
            site.server.request("/absent")
            site.server.signal(signal.SIGHUP)
        site.check_lock_stands()
        operator.status(site.a)


@row("A clock is stepped")
def stepped_clock(world, operator):
    """libfaketime steps the daemons' time of day alone, as the machine's own clock is not the test's to set."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if not library:
        cannot_run("libfaketime is missing; run scripts/setup")

    def step(name, offset):
        (world.root / "next").write_text(offset)
        return (world.root / "next").rename(world.root / name)

    def environment(name):
        return os.environ | {"LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": str(step(name, "+0")),
                             "FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1", "NO_FAKE_STAT": "1"}

    site = Site(world, operator, server=world.server(lease=LEASE, env=environment("server's clock")),
                env=environment("host's clock"))
    step("server's clock", "+2d")
    step("host's clock", "-2d")
    for daemon in site.server, site.a:
        assert str(library) in Path(f"/proc/{daemon.pid}/maps").read_text()
        assert abs(int(world.run("date", "+%s", **daemon.popen).stdout) - time.time()) > 86400
    site.rival.begin("lock", site.wanted, WRITE, wait=True)
    assert site.rival.blocked(1.5 * LEASE) and site.write() == 4
    operator.status(site.a)


def test_every_row_has_a_scenario():
    assert sorted(SCENARIOS) == sorted(TABLE)


@pytest.mark.parametrize("fault", SCENARIOS, ids=[scenario.__name__ for scenario in SCENARIOS.values()])
def test_the_row_is_true(world, fault):
    need("promtool")
    operator = Operator(world)
    SCENARIOS[fault](world, operator)
    operator.scrape()
    operator.check_verdicts(TABLE[fault]["`latchctl status`"])
    operator.check_alerts(TABLE[fault]["Alerts"])
