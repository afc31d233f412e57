"""What the log says of lock calls, slow calls and locks on directories."""

import os
import time

import pytest

from actors import BUSY, EXCLUSIVE, OK, UNLOCK, WRITE, Actor, opened
from harness import wait_until

SLOW_SECONDS = 5


def test_the_debug_level_shows_each_lock_call(world, server):
    chatty, quiet = world.mount(server, "loglevel=debug"), world.mount(server)
    (p, f), (q, g) = opened(chatty / "f"), opened(quiet / "f")
    assert [q.flock(g, EXCLUSIVE), p.flock(f, EXCLUSIVE)] == [OK, BUSY]
    assert [p.lock(f, WRITE, 3, 2), p.lock(f, UNLOCK)] == [OK, OK]
    log = chatty.whole_log()
    assert f"flock try for a write lock 0-EOF on /f by pid {p.pid}: EAGAIN" in log
    assert f"fcntl try for a write lock 3-4 on /f by pid {p.pid}: ok" in log
    assert f"fcntl unlock 0-EOF on /f by pid {p.pid}: ok" in log
    assert "on /f" not in quiet.whole_log()


@pytest.mark.plain_only
def test_slow_calls_are_logged_and_counted(world, server):
    backing = world.faultfs()
    mount = world.mount(server, "keys=inode", backing=backing)
    (p, f), (waiter, w), maker = opened(mount / "f"), opened(mount / "f"), Actor()
    (mount / "d").mkdir()
    assert p.flock(f, EXCLUSIVE) == OK
    waiter.begin("flock", w, EXCLUSIVE, wait=True)
    hang = backing.hang("mkdir")
    maker.begin("mkdir", mount / "d/new")
    hang.wait()
    assert waiter.blocked(0.1)
    time.sleep(SLOW_SECONDS + 0.1)
    hang.lift()
    assert (maker.result(), p.close(f), waiter.result()) == (OK, OK, OK)
    mount.wait_for_log(f"slow call: mkdir by pid {maker.pid}")
    mount.wait_for_log(f"slow call: flock wait for a write lock 0-EOF on /f by pid {waiter.pid}: ok")
    assert mount.status()["counters"]["slow_calls"] == 2


def test_a_lock_on_a_directory_is_logged_once_and_counted_each_time(pair):
    mount, other = pair
    (mount / "jobs").mkdir()
    (idle, i), (local, e) = opened(other / "jobs", os.O_RDONLY), opened(mount.backing / "jobs", os.O_RDONLY)
    assert local.flock(e, EXCLUSIVE) == OK
    for count in 1, 2:
        p, f = opened(mount / "jobs", os.O_RDONLY)
        assert p.flock(f, EXCLUSIVE) == OK
        wait_until(lambda: mount.status()["counters"]["directory_locks"] == count, "the count")
        assert p.close(f) == OK
    [line] = [line for line in mount.whole_log().splitlines() if "the directory /jobs" in line]
    assert "on this host alone" in line and "lock a file" in line
    assert (other.status()["counters"]["directory_locks"], idle.close(i)) == (0, OK)
