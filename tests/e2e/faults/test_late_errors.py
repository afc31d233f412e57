"""A write that fails after its call has returned is reported to its writer, and to nobody else."""

import errno
import os
import threading

import pytest

from actors import EXCLUSIVE, OK, READ, RELEASE, UNLOCK, WRITE, opened


@pytest.fixture
def backing(world):
    return world.faultfs()


@pytest.fixture
def a(world, server, backing):
    return world.mount(server, "keys=inode", backing=backing)


def write_on_a_thread(fd):
    thread = threading.Thread(target=os.write, args=(fd, b"x"))
    thread.start()
    thread.join()


@pytest.mark.parametrize("strangers_file", ["other", "data"])
def test_a_strangers_unlock_leaves_the_error_for_the_writers(a, backing, strangers_file):
    (writer, lock), (stranger, theirs) = opened(a / "lock"), opened(a / strangers_file)
    data = writer.open(a / "data")
    failure = backing.fail("fsync", "data", errno.EDQUOT)
    for release in (UNLOCK, READ):
        assert (writer.flock(lock, EXCLUSIVE), writer.call(write_on_a_thread, data)) == (OK, OK)
        met = failure.met()
        assert (stranger.lock(theirs, WRITE), stranger.lock(theirs, release)) == (OK, OK)
        assert failure.met() > met
        assert writer.flock(lock, RELEASE) == "EDQUOT"
        assert (writer.flock(lock, EXCLUSIVE), writer.flock(lock, RELEASE)) == (OK, OK)
    assert (stranger.close(theirs), writer.close(data)) == (OK, "EDQUOT")
    a.wait_for_log("/data may not have reached the backing")


@pytest.mark.parametrize("call", ["fsync", "close", "close of the lock file"])
def test_a_child_that_closes_the_descriptor_leaves_the_error_for_the_writer(a, backing, call):
    writer, data = opened(a / "data")
    lock = writer.open(a / "lock")
    child = writer.fork()
    assert (writer.lock(lock, WRITE), writer.write(data, b"x")) == (OK, 1)
    failure = backing.fail("fsync", "data", errno.ENOSPC)
    assert (child.close(data), child.close(lock)) == (OK, OK)
    failure.lift()
    assert writer.call(call.split()[0], lock if "lock" in call else data) == "ENOSPC"
    assert (writer.lock(lock := writer.open(a / "lock"), WRITE), writer.lock(lock, UNLOCK)) == (OK, OK)


def test_stores_that_fail_when_a_delegation_goes_back_fail_the_writers_next_unlock(world, server, a, backing):
    (world.backing / "f").write_bytes(b"old")
    (writer, f), (stranger, g), (rival, h) = opened(a / "f"), opened(a / "f"), opened(world.mount(server) / "f")
    assert (writer.lock(f, WRITE), writer.lock(f, UNLOCK), writer.map(f, 3)) == (OK,) * 3
    backing.fail("write", "f", errno.ENOSPC)
    assert (writer.lock(f, WRITE), writer.store(b"new"), writer.lock(f, UNLOCK)) == (OK,) * 3
    assert (rival.lock(h, WRITE), rival.pread(h, 3, 0), rival.lock(h, UNLOCK)) == (OK, b"old", OK)
    assert (stranger.lock(g, WRITE), stranger.lock(g, UNLOCK)) == (OK, OK)
    assert (writer.lock(f, WRITE), writer.lock(f, UNLOCK)) == (OK, "ENOSPC")
