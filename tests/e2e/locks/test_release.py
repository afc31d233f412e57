"""What closing and unmounting release, and what they cost."""

import signal

import pytest

from actors import BUSY, EXCLUSIVE, OK, READ, RELEASE, SHARED, UNLOCK, WRITE, Actor, opened
from harness import wait_until
from harness.hosts import also_troubled

# No keepalive falls due, and no lock passes on, within a test.
LONG_LEASE = 3600


def bytes_sent_once_quiet(proxy):
    return wait_until(lambda: proxy.is_quiet(0.2) and proxy.sent["up"], "the mount to fall silent")


@pytest.mark.parametrize("option", ["delegate", "nodelegate"])
def test_closing_a_file_with_no_lock_sends_no_request(world, option):
    proxy = world.proxy(world.server(lease=LONG_LEASE))
    mount = world.mount(proxy, option)
    (holder, held), (p, f) = opened(mount / "held"), opened(mount / "once")
    assert [holder.lock(held, WRITE), holder.flock(held, EXCLUSIVE)] == [OK, OK]
    assert [p.lock(f, WRITE), p.lock(f, UNLOCK), p.flock(f, SHARED), p.flock(f, RELEASE)] == [OK] * 4
    before = bytes_sent_once_quiet(proxy)
    assert p.close(f) == OK
    for name in ["held", "once", "never"] * 10:
        fd = p.open(mount / name)
        assert [p.write(fd, b"data"), p.close(fd)] == [4, OK]
    assert bytes_sent_once_quiet(proxy) == before


@pytest.mark.parametrize("option", ["delegate", "nodelegate"])
@pytest.mark.parametrize("end", ["unmount", "sigterm", "force"])
def test_the_end_of_a_mount_releases_everything(world, option, end):
    a, b = world.pair(option, server=world.server(lease=LONG_LEASE))
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert [p.lock(f, WRITE), p.flock(f, EXCLUSIVE), p.write(f, b"last words")] == [OK, OK, 10]
    if end == "unmount":
        p.kill()
        a.unmount()
    elif end == "sigterm":
        a.signal(signal.SIGTERM)
    else:
        assert world.run("umount", "--force", a).returncode != 0  # it is busy, and is left dead
    assert a.wait() == 0
    assert [q.lock(g, WRITE), q.flock(g, EXCLUSIVE), q.pread(g, 99, 0)] == [OK, OK, b"last words"]


def test_the_end_of_a_mount_ends_its_waits(world):
    a, b = world.pair(server=world.server(lease=LONG_LEASE))
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert p.lock(f, WRITE) == OK
    q.begin("lock", g, WRITE, wait=True)
    assert q.blocked(0.1)
    assert b.stop() == 0
    assert [q.result(), p.lock(f, UNLOCK), p.lock(f, WRITE)] == ["ENOLCK", OK, OK]


def test_a_lazy_unmount_keeps_locks_until_the_last_close(world, pair):
    a, b = pair
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert p.flock(f, EXCLUSIVE) == OK
    world.run("fusermount3", "-uz", a, check=True)
    assert [q.flock(g, SHARED), p.close(f), a.wait(), q.flock(g, SHARED)] == [BUSY, OK, 0, OK]


@also_troubled
def test_close_then_try_is_never_refused(hosts):
    p, (q, g) = Actor(), opened(hosts[1] / "f")
    for turn in range(50):
        f = p.open(hosts[0] / "f")
        assert [p.flock(f, EXCLUSIVE), p.lock(f, WRITE, ofd=True)] == [OK, OK]
        assert p.close(f) == OK
        tries = [lambda: q.probe(g, READ), lambda: q.flock(g, EXCLUSIVE), lambda: q.lock(g, WRITE)]
        assert [each() for each in tries[turn % 3:] + tries[:turn % 3]] == [OK] * 3
        assert [q.flock(g, RELEASE), q.lock(g, UNLOCK)] == [OK, OK]


@also_troubled
def test_exit_then_try_is_never_refused(hosts):
    parent, (q, g) = Actor(), opened(hosts[1] / "f")
    for _ in range(10):
        p = parent.fork()
        f = p.open(hosts[0] / "f")
        assert [p.flock(f, EXCLUSIVE), p.lock(f, WRITE, 0, 1), p.lock(f, WRITE, 1, 1, ofd=True)] == [OK] * 3
        p.kill()
        assert [q.flock(g, EXCLUSIVE), q.probe(g, WRITE)] == [OK, OK]
        assert q.flock(g, RELEASE) == OK
