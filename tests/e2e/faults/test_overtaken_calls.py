"""Lock calls and releases that something else on their mount overtakes: other threads, a rename or a stop."""

import ctypes
import errno
import mmap
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from actors import BUSY, EXCLUSIVE, OK, READ, SHARED, UNLOCK, WRITE, Actor, Calls, opened
from harness import wait_until

PAGE = 4096
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_void_p


def begin_read_lock_on_a_thread(fd):
    global waiter
    waiter = ThreadPoolExecutor(1).submit(Calls().lock, fd, READ, 0, 100, wait=True)


def end_read_lock():
    waiter.result()


def overtake_a_wait_for_a_read_lock(world, server):
    """Once `q` unlocks, the wait of `p` is a downgrade of a range that it has written."""
    backing = world.faultfs()
    (p, f), (q, g) = opened(world.mount(server, "keys=inode", backing=backing) / "f"), opened(world.mount(server) / "f")
    assert (q.lock(g, WRITE, 50, 10, wait=True), p.call(begin_read_lock_on_a_thread, f)) == (OK, OK)
    wait_until(lambda: server.metric("waiters"), "the waiter to reach the server")
    assert (p.lock(f, WRITE, 0, 10, wait=True), p.write(f, b"new")) == (OK, 3)
    return backing, p, q, g


def test_a_wait_that_has_become_a_downgrade_publishes_first(world, server):
    backing, p, q, g = overtake_a_wait_for_a_read_lock(world, server)
    hang = backing.hang("fsync", "f")
    p.begin(end_read_lock)
    assert (q.lock(g, UNLOCK), p.blocked(), q.lock(g, READ, 0, 10)) == (OK, True, BUSY)
    hang.lift()
    assert (p.result(), q.lock(g, READ, 0, 10), q.pread(g, 3, 0)) == (OK, OK, b"new")


def test_a_wait_that_has_become_a_downgrade_and_cannot_publish_keeps_its_write_lock(world, server):
    backing, p, q, g = overtake_a_wait_for_a_read_lock(world, server)
    backing.fail("fsync", "f", errno.ENOSPC)
    assert (q.lock(g, UNLOCK), p.call(end_read_lock), q.lock(g, READ, 0, 10)) == (OK, "ENOSPC", BUSY)


def append_until(path, stop):
    fd = os.open(path, os.O_WRONLY | os.O_APPEND)
    while not stop.exists():
        os.write(fd, bytes(10))


@pytest.mark.plain_only
def test_appends_that_keep_changing_the_size_fail_no_grant(world, server):
    a, b = world.pair("nodelegate", "timeout=20", server=server)
    (p, f), (q, g), stop = opened(a / "f"), opened(b / "f"), world.directory("flags") / "stop"
    appenders = [(Actor(), mount) for mount in (a, a, b)]
    for appender, mount in appenders:
        appender.begin(append_until, mount / "f", stop)
    results = {actor.lock(fd, kind) for _ in range(30) for actor, fd in ((q, g), (p, f)) for kind in (WRITE, UNLOCK)}
    stop.touch()
    assert (results, {appender.result() for appender, _ in appenders}) == ({OK}, {OK})


def test_a_mount_that_is_stopping_grants_nothing(world, server):
    backing = world.faultfs()
    mount = world.mount(server, "keys=inode", "timeout=20", backing=backing)
    (p, f), (q, g) = opened(mount / "f"), opened(mount / "g")
    assert (q.lock(g, WRITE), q.lock(g, UNLOCK)) == (OK, OK)
    assert (p.lock(f, WRITE), p.ftruncate(f, PAGE), p.map(f, PAGE), p.store(b"new")) == (OK,) * 4
    hang = backing.hang("write", "f")
    mount.signal(signal.SIGTERM)
    hang.wait()
    assert q.lock(g, WRITE) == "ENOLCK"
    hang.lift()
    assert mount.wait() == 0


def leave_only_a_mapping(fd):
    """Its end sends RELEASE with no FLUSH, which would wait for the rename."""
    global address
    address = libc.mmap(None, ctypes.c_size_t(PAGE), mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(0))
    os.close(fd)


def unmap():
    assert libc.munmap(ctypes.c_void_p(address), ctypes.c_size_t(PAGE)) == 0


def test_a_try_is_not_refused_by_a_lock_whose_release_waits_for_a_rename(world, server):
    world.directory("backing/z")
    world.directory("backing/a")
    backing = world.faultfs()
    a, b, c = (world.mount(server, "keys=path", "timeout=20", "nodelegate", backing=at) for at in (None, None, backing))
    (p, f), (q, g), blocker, renamer = opened(a / "z/job.lock"), opened(b / "z/job.lock"), Actor(), Actor()
    assert (p.flock(f, EXCLUSIVE), p.call(leave_only_a_mapping, f), q.flock(g, EXCLUSIVE)) == (OK, OK, BUSY)
    hang = backing.hang("rename")
    blocker.begin("rename", c / "a", c / "b")
    hang.wait()
    renamer.begin("rename", a / "z", a / "a")
    wait_until(lambda: server.metric("waiters"), "the rename to wait for its guard")
    assert p.call(unmap) == OK
    time.sleep(0.3)  # no FLUSH announces this RELEASE, so the mount knows of it only once it has read it
    q.begin("flock", g, EXCLUSIVE)
    assert q.blocked()
    hang.lift()
    assert (blocker.result(), q.result()) == (OK, OK)


@pytest.mark.plain_only
def test_a_try_that_upgrades_has_one_timeout_for_all_its_steps(world, server):
    """The publish takes over half of it, and the refresh would end within another whole one."""
    backing = world.faultfs()
    mount = world.mount(server, "keys=inode", "timeout=1.5", "nodelegate", backing=backing)
    (p, f), (writer, w), (q, g) = opened(mount / "f"), opened(mount / "big"), opened(world.mount(server) / "f")
    assert (p.flock(f, SHARED, wait=True), q.lock(g, WRITE), q.lock(g, UNLOCK)) == (OK, OK, OK)
    assert writer.write(w, b"x") == 1
    publish, refresh = backing.hang("fsync", "big"), backing.hang("getattr", "f")
    p.begin("flock", f, EXCLUSIVE)
    assert p.blocked(1)
    publish.lift()
    p.blocked(1)
    refresh.lift()
    assert p.result() == "ENOLCK"
