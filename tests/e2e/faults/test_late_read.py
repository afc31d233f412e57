"""A read that the backing answers after the lock has gone may have the next holder's data, and so is refused."""

import pytest

from actors import OK, READ, WRITE, opened
from harness.rivals import Rivals


@pytest.fixture
def backing(world):
    return world.faultfs()


@pytest.fixture
def hosts(world, backing):
    return Rivals(world, backing=backing, other_backing=world.faultfs())


def begin_slow_read(hosts, backing, name):
    (hosts.b / name).write_bytes(b"old")
    reader, fd = opened(hosts.a / name)
    assert reader.lock(fd, READ, wait=True) == OK
    hang = backing.hang("read", name)
    reader.begin("pread", fd, 3, 0)
    hang.wait()
    return reader, hang


@pytest.mark.parametrize("name", ["f", "f-shm"])
def test_it_fails_if_the_lock_was_lost_meanwhile(hosts, backing, name):
    reader, hang = begin_slow_read(hosts, backing, name)
    hosts.link.refuse()
    rival, fd = opened(hosts.b / name)
    assert (rival.lock(fd, WRITE, wait=True), rival.pwrite(fd, b"new", 0), rival.close(fd)) == (OK, 3, OK)
    hang.lift()
    assert reader.blocked()
    hosts.link.heal()
    assert reader.result() == "EIO"


@pytest.mark.parametrize("name", ["f", "f-shm"])
def test_it_succeeds_if_the_lock_was_only_in_doubt(hosts, backing, name):
    reader, hang = begin_slow_read(hosts, backing, name)
    hosts.doubt()
    hang.lift()
    assert reader.blocked()
    hosts.link.heal()
    assert reader.result() == b"old"
