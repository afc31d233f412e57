"""The last release and the build under test, side by side on one volume, in every pairing."""

import itertools
import json
import os
import re

import pytest

from actors import BUSY, DEADLOCK, EXCLUSIVE, OK, READ, RELEASE, SHARED, UNLOCK, WRITE, Actor, Closes, opened
from harness import wait_until
from harness.cluster import Cluster
from harness.holders import Holders, Traffic
from harness.release import released, under_test

AGES = ("old", "new")
# The ages of the server, of mount a and of mount b. In each test a holds first, and b comes second.
PAIRINGS = [ages for ages in itertools.product(AGES, repeat=3) if len(set(ages)) > 1]
PATIENT = "timeout=60"  # a try outwaits any restart, however loaded the machine


@pytest.fixture(scope="session")
def versions():
    return {"old": released(), "new": under_test()}


class Site:
    def __init__(self, world, versions, ages):
        self.world = world
        server_version, *self.mount_versions = (versions[age] for age in ages)
        self.server = server_version.start(world.server(lease=600, start=False))

    def mounts(self, *options, a_through=None, backing=None):
        routes = a_through or self.server, self.server
        return [version.start(self.world.mount(route, *options, backing=backing, start=False))
                for version, route in zip(self.mount_versions, routes)]


@pytest.fixture(params=PAIRINGS, ids=lambda ages: "{}_server-{}_a-{}_b".format(*ages))
def site(request, world, versions):
    return Site(world, versions, request.param)


@pytest.fixture(params=[pytest.param("delegate", marks=pytest.mark.plain_only), "nodelegate"])
def option(request):
    return request.param


def assert_nothing_went_wrong(server, *mounts):
    """A party that is sent an op or an event that it does not know refuses the whole message."""
    assert server.metric('http_responses_total{code="4xx"}') == 0
    for mount in mounts:
        counters = mount.status()["counters"]
        assert (counters["failed_requests"], counters["lost_sessions"]) == (0, 0)


def test_locks_exclude_each_other(site, option):
    a, b = site.mounts(option)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert [p.lock(f, WRITE, 0, 10), p.lock(f, READ, 10, 10, ofd=True), p.flock(f, SHARED)] == [OK] * 3
    assert [q.lock(g, READ, 9, 1), q.lock(g, WRITE, 10, 1), q.flock(g, EXCLUSIVE)] == [BUSY] * 3
    assert [q.probe(g, WRITE, 0, 1), q.probe(g, WRITE, 19, 1)] == [(WRITE, 0, 10), (READ, 10, 10)]
    assert [q.lock(g, READ, 10, 10), q.lock(g, WRITE, 20, 1), q.flock(g, SHARED)] == [OK] * 3
    assert [p.lock(f, READ, 20, 1), p.flock(f, EXCLUSIVE)] == [BUSY] * 2
    assert_nothing_went_wrong(site.server, a, b)


def test_a_lock_stands_when_its_holders_child_exits(site, option):
    a, b = site.mounts(option)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert [p.flock(f, EXCLUSIVE), p.lock(f, WRITE, ofd=True)] == [OK, OK]
    p.fork().kill()
    assert [q.flock(g, SHARED), q.lock(g, READ), q.probe(g, READ)] == [BUSY, BUSY, (WRITE, 0, 0)]
    assert_nothing_went_wrong(site.server, a, b)


def test_a_try_after_the_last_close_succeeds(site, option):
    a, b = site.mounts(option)
    p, (q, g), closes = Actor(), opened(b / "f"), Closes()
    for _ in range(10):
        f = p.open(a / "f")
        assert [p.flock(f, EXCLUSIVE, wait=True), p.lock(f, WRITE, wait=True, ofd=True)] == [OK, OK]
        closes.begin()
        assert p.close(f) == OK
        assert [closes.then(lambda: q.flock(g, EXCLUSIVE)), closes.then(lambda: q.lock(g, WRITE))] == [OK, OK]
        assert [q.flock(g, RELEASE), q.lock(g, UNLOCK)] == [OK, OK]
    assert_nothing_went_wrong(site.server, a, b)


def test_a_try_does_not_overtake_an_unlock_on_a_slow_link(world, site):
    link = world.proxy(site.server)
    a, b = site.mounts("nodelegate", a_through=link)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    link.delay = 0.03
    assert [p.flock(f, EXCLUSIVE), p.flock(f, RELEASE), q.flock(g, EXCLUSIVE)] == [OK] * 3
    assert [p.lock(f, WRITE), p.lock(f, UNLOCK), q.probe(g, WRITE)] == [OK] * 3
    assert [p.lock(f, WRITE), p.lock(f, READ), q.lock(g, READ), q.lock(g, UNLOCK)] == [OK] * 4
    assert [p.close(f), q.lock(g, WRITE)] == [OK, OK]
    assert_nothing_went_wrong(site.server, a, b)


def test_a_wait_is_woken_interrupted_or_found_to_be_a_deadlock(site, option):
    a, b = site.mounts(option)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")

    def await_waiters(count):
        wait_until(lambda: site.server.metric("waiters") == count, f"{count} waiters")

    assert [p.lock(f, WRITE, 0, 1), q.lock(g, WRITE, 1, 1)] == [OK, OK]
    q.begin("lock", g, WRITE, 0, 1, wait=True)
    await_waiters(1)
    q.interrupt()
    assert q.result() == "EINTR"
    await_waiters(0)
    q.begin("lock", g, WRITE, 0, 1, wait=True)
    await_waiters(1)
    assert p.lock(f, WRITE, 1, 1, wait=True) == DEADLOCK
    assert [p.lock(f, UNLOCK), q.result(), p.lock(f, READ, 0, 1)] == [OK, OK, BUSY]
    assert_nothing_went_wrong(site.server, a, b)


def test_a_delegation_needs_no_server_and_is_recalled_with_its_locks(site):
    a, b = site.mounts()
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert [p.lock(f, WRITE), site.server.metric("delegations")] == [OK, 1]
    site.server.pause()
    assert [p.lock(f, UNLOCK, 10, 10), p.flock(f, EXCLUSIVE)] == [OK, OK]
    site.server.resume()
    assert [q.lock(g, WRITE, 10, 10), site.server.metric("recalls_total")] == [OK, 1]
    assert [q.probe(g, WRITE, 20, 1), q.flock(g, SHARED), p.lock(f, READ, 10, 1)] == [(WRITE, 20, 0), BUSY, BUSY]
    assert_nothing_went_wrong(site.server, a, b)


def test_the_next_holder_sees_the_last_ones_work_in_every_file(site, option):
    a, b = site.mounts(option)
    (a / "data").write_bytes(b"old")
    (a / "locked").write_bytes(b"old")
    (a / "removed").touch()
    (p, f), (q, g) = opened(a / "locked"), opened(b / "locked")
    data = q.open(b / "data")
    assert [q.lock(g, WRITE), q.pread(data, 9, 0), q.map(g, 3), q.load(3)] == [OK, b"old", OK, b"old"]
    assert [q.stat(b / "removed").st_size, q.stat(b / "created"), q.lock(g, UNLOCK)] == [0, "ENOENT", OK]

    assert [p.lock(f, WRITE), p.pwrite(p.open(a / "data"), b"longer", 0)] == [OK, 6]
    assert [p.map(f, 3), p.store(b"new"), p.unlink(a / "removed")] == [OK] * 3
    assert [p.close(p.open(a / "created")), p.lock(f, UNLOCK)] == [OK, OK]

    assert [q.lock(g, READ), q.pread(data, 9, 0), q.load(3)] == [OK, b"longer", b"new"]
    assert [q.stat(b / "removed"), q.stat(b / "created").st_size] == ["ENOENT", 0]
    assert_nothing_went_wrong(site.server, a, b)


def test_with_path_keys_a_lock_follows_a_rename_and_bars_the_other_hosts(site, option):
    a, b = site.mounts("keys=path", option)
    os.mkdir(a / "d")
    (p, f), q = opened(a / "d/f"), Actor()
    assert [p.lock(f, WRITE), p.rename(a / "d/f", a / "d/g"), p.rename(a / "d", a / "e")] == [OK] * 3
    g = q.open(b / "e/g")
    assert [q.lock(g, READ), q.rename(b / "e/g", b / "h"), q.rename(b / "e", b / "i")] == [BUSY, "EBUSY", "EBUSY"]
    assert [p.lock(f, UNLOCK), q.rename(b / "e/g", b / "h"), q.lock(g, WRITE)] == [OK] * 3
    assert p.lock(p.open(a / "h"), READ) == BUSY
    assert_nothing_went_wrong(site.server, a, b)


def caseless_mounts(site, *options):
    backing = site.world.faultfs()
    backing.command("ignore-case")
    return site.mounts("keys=path", *options, backing=backing)


@pytest.mark.parametrize("ages", [("new", "old", "new"), ("new", "new", "old")], ids="-".join)
def test_a_new_server_joins_the_spellings_of_old_and_new_mounts(world, versions, ages, option):
    site = Site(world, versions, ages)
    a, b = caseless_mounts(site, PATIENT, option)
    os.mkdir(a / "Dir")
    (p, f), (q, g) = opened(a / "Dir/Job.lock"), opened(b / "dir/job.lock")
    assert [p.flock(f, EXCLUSIVE), q.flock(g, SHARED), q.rename(b / "dir", b / "e")] == [OK, BUSY, "EBUSY"]
    assert site.server.stop() == 0
    site.server.start()
    assert [q.flock(g, SHARED), p.pwrite(f, b"work", 0), p.flock(f, RELEASE)] == [BUSY, 4, OK]
    assert [q.flock(g, EXCLUSIVE), q.pread(g, 9, 0), p.flock(f, SHARED)] == [OK, b"work", BUSY]
    assert [mount.status()["counters"]["lost_sessions"] for mount in (a, b)] == [0, 0]


@pytest.mark.plain_only
def test_under_an_old_server_programs_that_agree_on_a_spelling_exclude_each_other(world, versions):
    """Whichever spelling the new mount has met first."""
    site = Site(world, versions, ("old", "new", "old"))
    a, b = caseless_mounts(site)
    bystander, _ = opened(a / "JOB.LOCK")
    (p, f), (q, g) = opened(a / "Job.lock"), opened(b / "Job.lock")
    assert bystander.stat(a / "job.lock").st_size == 0
    assert [p.flock(f, EXCLUSIVE), q.flock(g, SHARED)] == [OK, BUSY]
    assert_nothing_went_wrong(site.server, a, b)


@pytest.mark.parametrize("ages", [("old", "new", "old"), ("new", "old", "new")], ids="-".join)
def test_the_server_changes_its_version_and_back_with_locks_held(world, versions, ages, option):
    site = Site(world, versions, (ages[0], *AGES))
    old, new = site.mounts(PATIENT, option)
    holders = [Holders(old, new, ["of_old"]), Holders(new, old, ["of_new"])]
    traffic = Traffic([old, new], ["counter"])
    (p, f), (q, g) = opened(old / "awaited"), opened(new / "awaited")
    assert p.flock(f, EXCLUSIVE) == OK

    for age in ages[1:]:
        q.begin("flock", g, EXCLUSIVE, wait=True)
        assert q.blocked(0)
        failed_before = new.status()["counters"]["failed_requests"]
        assert site.server.stop() == 0
        versions[age].start(site.server)
        for each in holders:
            each.check()
        # Until the new mount has met an old successor, it may repeat new ops that were meant for the last server.
        strays = site.server.metric('http_responses_total{code="4xx"}') if age == "old" else 0
        assert strays <= new.status()["counters"]["failed_requests"] - failed_before
        assert [q.blocked(0), p.flock(f, RELEASE), q.result(), p.flock(f, SHARED)] == [True, OK, OK, BUSY]
        assert site.server.metric('http_responses_total{code="4xx"}') == strays
        (p, f), (q, g) = (q, g), (p, f)

    traffic.finish()
    for each in holders:
        each.hand_over()
    assert [mount.status()["counters"]["lost_sessions"] for mount in (old, new)] == [0, 0]


@pytest.mark.plain_only
def test_a_cluster_is_upgraded_one_member_at_a_time(world, versions):
    cluster = Cluster(world, members=0, ttl=10)
    for _ in range(2):
        versions["old"].adopt(cluster.member()).launch()
    cluster.settle()
    old, new = (versions[age].start(world.mount(cluster.members, PATIENT, start=False)) for age in AGES)
    holders = [Holders(old, new, cluster.files().values()), Holders(new, old, cluster.files().values())]
    traffic = Traffic([old, new], [f"counter{number}" for number in range(8)])
    for member in cluster.members:
        assert member.stop() == 0
        versions["new"].adopt(member).launch()
        cluster.settle()
        for each in holders:
            each.check()
        Holders(new, old, cluster.files().values()).hand_over()
    traffic.finish()
    for each in holders:
        each.hand_over()


@pytest.mark.plain_only
def test_an_old_mount_has_metrics(world, versions):
    mount = versions["old"].start(world.mount(world.server(), start=False))
    text = world.latchctl("metrics", mount, check=True).stdout
    assert 'version="0.1.0"' in text and re.search(r"^latchfs_mount_healthy.* 1$", text, re.MULTILINE)


@pytest.mark.parametrize("server_age", AGES)
@pytest.mark.parametrize("latchctl_age", AGES)
def test_either_latchctl_manages_both_kinds_of_mount(world, versions, server_age, latchctl_age):
    def ask(*arguments):
        latchctl = versions[latchctl_age].program("latchctl")
        return json.loads(world.run(latchctl, "--json", *arguments, check=True).stdout)

    mounts = Site(world, versions, (server_age, *AGES)).mounts()
    sessions = [mount.status()["session"] for mount in mounts]
    for mount, session, name in zip(mounts, sessions, AGES):
        holder, fd = opened(mount / name)
        assert holder.lock(fd, WRITE) == OK
        status = ask("status", mount)
        assert (status["mount"]["session"], status["members"][0]["state"]) == (session, "granting")
        assert [(lock["state"], lock["pid"]) for lock in ask("locks", mount / name)["locks"]] == [("held", holder.pid)]
    assert sorted(row["session"] for row in ask("sessions", mounts[0])["sessions"]) == sorted(sessions)
    for mount, session in zip(mounts, sessions):
        assert [row["session"] for row in ask("evict", session, mount)["evicted"]] == [session]
        wait_until(lambda: mount.status()["counters"]["lost_locks"] == 1, "the mount to learn of its eviction")
