"""A read that the backing answers after the lock has gone may have the next holder's data, and so is refused."""

import pytest

from actors import OK, READ, WRITE, opened
from harness import wait_until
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


def assert_refused_to_the_lost_holder_alone(world, name, write):
    """The holder loses its lock on "f". Then `write` puts b"new" into the file `name` from the other host."""
    hosts = Rivals(world)
    (holder, locked), (bystander, theirs) = opened(hosts.a / "f"), opened(hosts.a / name)
    other = holder.open(hosts.a / name)
    assert holder.lock(locked, READ) == OK
    hosts.lose()
    write(hosts)
    wait_until(lambda: holder.fstat(other).st_size == 3, "the file to grow")
    assert (holder.pread(other, 3, 0), bystander.pread(theirs, 3, 0)) == ("EIO", b"new")


def test_a_lost_holder_cannot_read_through_another_descriptor(world):
    """Only the first of a process's SQLite connections takes the lock that they all rely on."""
    def write(hosts):
        assert (hosts.rival.pwrite(hosts.fd, b"new", 0), hosts.rival.close(hosts.fd)) == (3, OK)

    assert_refused_to_the_lost_holder_alone(world, "f", write)


def test_a_reader_that_has_lost_its_locks_gets_no_more_of_the_log(world):
    """SQLite reads the log under a lock on the index. Once that is lost, others may put new frames in old places."""
    assert_refused_to_the_lost_holder_alone(world, "db-wal", lambda hosts: (hosts.b / "db-wal").write_bytes(b"new"))
