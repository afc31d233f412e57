"""A host whose backing hangs cannot refresh. It keeps no lock that its caller has not been given."""

import errno
import os
import signal

import pytest

from actors import BUSY, EXCLUSIVE, OK, READ, RELEASE, UNLOCK, WRITE, opened
from harness import SLACK, wait_until
from harness.rivals import LEASE_TO_PUBLISH_IN, Rivals

plain_only = pytest.mark.plain_only
PAGE, FAR = 4096, 900_000  # no read-ahead reaches that far

stalls = pytest.mark.parametrize("stall", ["one read", "every call", "sshfs"])


def hang_a_read(backing, mount, name):
    """The kernel keeps the page locked, so that file's pages cannot be dropped. Returns the hang."""
    reader, fd = opened(mount / name, os.O_RDONLY)
    hang = backing.hang("read", name)
    reader.begin("pread", fd, 1, FAR)
    hang.wait()
    return hang


class Scene:
    """`p` has the file "f" open on host `a`, whose backing will hang. `q` has it open on the healthy host `b`."""

    def __init__(self, world, stall, *options):
        (world.backing / "big").write_bytes(bytes(2 * FAR))
        self.kind, self.server = stall, world.server(lease=600)  # no lock passes on by its lease
        self.backing = world.sshfs() if stall == "sshfs" else world.faultfs()
        self.a = world.mount(self.server, *options, "" if stall == "sshfs" else "keys=inode", backing=self.backing)
        self.b = world.mount(self.server, "nodelegate")
        (self.p, self.f), (self.q, self.g) = opened(self.a / "f"), opened(self.b / "f")

    @property
    def actors(self):
        return self.p, self.f, self.q, self.g

    def stall(self):
        if self.kind == "sshfs":
            self.backing.sftp.pause()
            self.heal = self.backing.sftp.resume
        elif self.kind == "one read":
            self.heal = hang_a_read(self.backing, self.a, "big").lift
        else:
            self.heal = self.backing.hang().lift

    def make_the_next_grant_stale(self):
        assert (self.q.lock(self.g, WRITE, 1000, 1), self.q.lock(self.g, UNLOCK)) == (OK, OK)

    def locks_in_the_way(self):
        """What `q` finds at each of the first 50 bytes."""
        return {self.q.probe(self.g, WRITE, at, 1) for at in range(50)} - {OK}


@stalls
@pytest.mark.parametrize("family", ["fcntl", "flock"])
def test_a_try_that_cannot_refresh_fails_within_timeout_and_leaves_no_lock(world, stall, family):
    scene = Scene(world, stall, "timeout=0.5")
    p, f, q, g = scene.actors
    call, exclusive, release = ("lock", WRITE, UNLOCK) if family == "fcntl" else ("flock", EXCLUSIVE, RELEASE)
    scene.make_the_next_grant_stale()
    scene.stall()
    p.begin(call, f, exclusive)
    assert p.result(0.5 + SLACK) == "ENOLCK"
    assert (q.call(call, g, exclusive, wait=True), p.call(call, f, release), q.call(call, g, release)) == (OK, OK, OK)
    scene.heal()
    assert (p.call(call, f, exclusive, wait=True), q.call(call, g, exclusive)) == (OK, BUSY)


@stalls
@pytest.mark.parametrize("option", ["wait=wake", pytest.param("wait=poll", marks=plain_only)])
def test_a_waiter_gives_its_grant_back_and_gets_the_lock_once_the_backing_answers(world, stall, option):
    (world.backing / "f").write_bytes(b"old")
    scene = Scene(world, stall, "timeout=0.5", option)
    p, f, q, g = scene.actors
    assert (q.lock(g, WRITE), p.pread(f, 3, 0)) == (OK, b"old")
    p.begin("lock", f, WRITE, wait=True)
    wait_until(lambda: scene.server.metric("waiters"), "the waiter to reach the server")
    scene.stall()
    grants = scene.server.metric("grants_total")
    assert q.lock(g, UNLOCK) == OK
    wait_until(lambda: scene.server.metric("grants_total") > grants, "the grant")
    q.begin("lock", g, WRITE, wait=True)
    assert (q.result(0.5 + SLACK), q.lock(g, UNLOCK)) == (OK, OK)

    # It does not ask again while it cannot refresh, so it is in nobody's way.
    assert (p.blocked(0.2), q.lock(g, WRITE), q.pwrite(g, b"new", 0)) == (True, OK, 3)
    scene.heal()
    assert (p.blocked(0.1), q.lock(g, UNLOCK), p.result()) == (True, OK, OK)
    assert (p.pread(f, 3, 0), q.lock(g, READ)) == (b"new", BUSY)


def test_maxwait_ends_a_wait_for_the_backing(world):
    scene = Scene(world, "one read", "timeout=0.2", "maxwait=0.6")
    p, f, q, g = scene.actors
    scene.make_the_next_grant_stale()
    scene.stall()
    p.begin("lock", f, WRITE, wait=True)
    assert (p.result(0.6 + SLACK), q.lock(g, WRITE, wait=True)) == ("ENOLCK", OK)


HELD = {(READ, 0, 10), (WRITE, 20, 10)}
WANTED = {"an upgrade": (WRITE, 0, 10), "over parts": (WRITE, 5, 20), "over all": (WRITE, 0, 0),
          "a downgrade and more": (READ, 15, 25)}


@pytest.mark.parametrize("ofd", [False, pytest.param(True, marks=plain_only)], ids=["posix", "ofd"])
@pytest.mark.parametrize("trouble", ["hangs", "fails"])
@pytest.mark.parametrize("wanted", WANTED)
def test_an_owner_whose_grant_goes_back_keeps_exactly_what_it_held(world, wanted, trouble, ofd):
    scene = Scene(world, "one read", "timeout=0.3")
    p, f, _, _ = scene.actors
    assert [p.lock(f, *lock, wait=True, ofd=ofd) for lock in HELD] == [OK, OK]
    scene.make_the_next_grant_stale()
    if trouble == "hangs":
        scene.stall()
    else:
        scene.backing.fail("getattr", "f", errno.EIO)
    assert p.lock(f, *WANTED[wanted], ofd=ofd) == ("ENOLCK" if trouble == "hangs" else "EIO")
    assert scene.locks_in_the_way() == HELD
    assert (p.lock(f, UNLOCK, ofd=ofd), scene.locks_in_the_way()) == (OK, set())


@pytest.mark.parametrize("wait", [False, True], ids=["try", "waiter"])
def test_a_failed_refresh_leaves_no_lock(world, wait):
    scene = Scene(world, "every call")
    p, f, q, g = scene.actors
    scene.make_the_next_grant_stale()
    failure = scene.backing.fail("getattr", "f", errno.EIO)
    assert (p.lock(f, WRITE, wait=wait), p.flock(f, EXCLUSIVE, wait=wait)) == ("EIO", "EIO")
    assert (q.lock(g, WRITE), q.flock(g, EXCLUSIVE), q.write(g, b"new"), q.close(g)) == (OK, OK, 3, OK)
    failure.lift()
    assert (p.lock(f, WRITE, wait=wait), p.pread(f, 9, 0)) == (OK, b"new")


@stalls
@pytest.mark.parametrize("wait, ending", [(False, "kill"), (True, "kill"), (True, "interrupt")],
                         ids=["try killed", "waiter killed", "waiter interrupted"])
def test_a_signal_ends_a_call_whose_refresh_hangs(world, stall, wait, ending):
    scene = Scene(world, stall, "timeout=600")
    p, f, q, g = scene.actors
    scene.make_the_next_grant_stale()
    scene.stall()
    grants = scene.server.metric("grants_total")
    p.begin("lock", f, WRITE, wait=wait)
    wait_until(lambda: scene.server.metric("grants_total") > grants, "the grant")
    assert p.blocked(0.1)
    if ending == "kill":
        p.signal(signal.SIGKILL)
        assert p.ended(SLACK)
    else:
        p.interrupt()
        assert p.result(SLACK) == "EINTR"
    assert q.lock(g, WRITE, wait=True) == OK


def test_a_waiter_that_has_given_its_grant_back_can_be_killed(world):
    scene = Scene(world, "one read", "timeout=0.2")
    p, f, q, g = scene.actors
    scene.make_the_next_grant_stale()
    scene.stall()
    grants = scene.server.metric("grants_total")
    p.begin("lock", f, WRITE, wait=True)
    wait_until(lambda: scene.server.metric("grants_total") > grants, "the grant")
    assert (q.lock(g, WRITE, wait=True), q.lock(g, UNLOCK)) == (OK, OK)
    p.signal(signal.SIGKILL)
    assert p.ended(SLACK)
    scene.heal()
    r, h = opened(scene.a / "f")
    assert r.lock(h, WRITE, wait=True) == OK


@stalls
@pytest.mark.parametrize("option", ["delegate", "nodelegate"])
def test_the_refresh_stays_owed(world, stall, option):
    """A mapping shows the kernel's pages as they are: a load asks the daemon nothing."""
    (world.backing / "data").write_bytes(b"old".ljust(PAGE))
    scene = Scene(world, stall, "timeout=0.3", option)
    p, f, q, g = scene.actors
    assert (p.map(p.open(scene.a / "data"), PAGE), p.load(3)) == (OK, b"old")
    assert (q.lock(g, WRITE), q.pwrite(q.open(scene.b / "data"), b"new", 0), q.lock(g, UNLOCK)) == (OK, 3, OK)
    scene.stall()
    # The server says only once that the grant is stale. It delegates when the file has stopped changing hands.
    assert [p.lock(f, WRITE) for _ in range(2)] == ["ENOLCK"] * 2
    assert scene.server.metric("delegation_grants_total") == (option == "delegate")
    assert (p.lock(f, WRITE), p.flock(f, EXCLUSIVE)) == ("ENOLCK", "ENOLCK")
    scene.heal()
    assert (p.lock(f, WRITE, wait=True), p.load(3)) == (OK, b"new")


def test_a_slow_backing_fails_no_try_that_has_the_time(world):
    scene = Scene(world, "every call", "timeout=20")
    p, f, q, g = scene.actors
    assert (q.lock(g, WRITE), q.write(g, b"new"), q.lock(g, UNLOCK)) == (OK, 3, OK)
    delay = scene.backing.delay("getattr", "f", 0.2)
    assert (p.lock(f, WRITE), q.lock(g, READ), delay.met() > 0) == (OK, BUSY, True)
    delay.lift()
    assert p.pread(f, 9, 0) == b"new"


def test_a_release_waits_for_its_own_hung_write(world):
    """However long: the lock must not pass on before its data."""
    scene = Scene(world, "every call", "timeout=0.2", "nodelegate")
    p, f, q, g = scene.actors
    assert (p.lock(f, WRITE, wait=True), p.ftruncate(f, PAGE), p.map(f, PAGE), p.store(b"new")) == (OK,) * 4
    hang = scene.backing.hang("write", "f")
    p.begin("lock", f, UNLOCK)
    hang.wait()
    q.begin("lock", g, WRITE, wait=True)
    assert q.blocked(0.6) and p.blocked(0)
    hang.lift()
    assert (p.result(), q.result(), q.pread(g, 3, 0)) == (OK, OK, b"new")


def store_in_three_files(mount):
    """Whichever way round the mount takes its files, a slow one comes before "f". Returns the holders."""
    holders = [opened(mount / name) for name in ("slow1", "f", "slow2")]
    assert [(p.ftruncate(f, 2 * FAR), p.lock(f, WRITE, wait=True)) for p, f in holders] == [(OK, OK)] * 3
    assert [(p.map(f, PAGE), p.store(b"new")) for p, f in holders] == [(OK, OK)] * 3
    return holders


def hang_the_slow_files(backing, mount, call):
    """A hung read keeps a file's pages from being dropped, and a hung write from being written back."""
    if call == "write":
        backing.hang("write", "slow?")
    else:
        for name in ("slow1", "slow2"):
            hang_a_read(backing, mount, name)


@pytest.mark.parametrize("call", ["read", "write"])
def test_a_hung_file_does_not_hold_up_the_recall_of_another(world, server, call):
    backing = world.faultfs()
    a, b = world.mount(server, "keys=inode", backing=backing), world.mount(server)
    assert ({p.lock(f, UNLOCK) for p, f in store_in_three_files(a)}, server.metric("delegations")) == ({OK}, 3)
    hang_the_slow_files(backing, a, call)
    for name in ("slow1", "slow2"):
        waiter, fd = opened(b / name)
        waiter.begin("lock", fd, WRITE, wait=True)
    wait_until(lambda: a.status()["counters"]["recalls"] == 2, "the recalls of the slow files")
    q, g = opened(b / "f")
    assert (q.lock(g, WRITE), q.pread(g, 3, 0)) == (OK, b"new")


@pytest.mark.parametrize("call", [pytest.param("read", marks=plain_only), "write"])
def test_a_hung_file_does_not_hold_up_the_publish_on_doubt_of_another(world, call):
    backing = world.faultfs()
    hosts = Rivals(world, "keys=inode", lease=LEASE_TO_PUBLISH_IN, backing=backing)
    store_in_three_files(hosts.a)
    hang_the_slow_files(backing, hosts.a, call)
    hosts.link.refuse()
    hosts.take()
    assert hosts.rival.pread(hosts.fd, 3, 0) == b"new"


@pytest.mark.parametrize("call", ["read", "write"])
def test_a_hung_file_does_not_hold_up_onlost_kill(world, call):
    backing = world.faultfs()
    hosts = Rivals(world, "keys=inode", "onlost=kill", backing=backing)
    _, (p, _), _ = store_in_three_files(hosts.a)
    hang_the_slow_files(backing, hosts.a, call)
    hosts.lose()
    assert p.ended(SLACK)
