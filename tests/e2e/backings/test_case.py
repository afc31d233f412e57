"""A backing on which names ignore case: one that has inode numbers, as CIFS does, and sshfs to such a server."""

import os
import time

import pytest

from actors import BUSY, DEADLOCK, EXCLUSIVE, OK, READ, RELEASE, SHARED, UNLOCK, WRITE, opened
from harness import wait_until


@pytest.fixture(params=["direct", "sshfs"])
def backing(request, world):
    """Each call gives one host's view."""
    def view():
        faultfs = world.faultfs()
        faultfs.command("ignore-case")
        return world.sshfs(directory=faultfs.path) if request.param == "sshfs" else faultfs
    return view


@pytest.fixture
def a(world, server, backing):
    return world.mount(server, "keys=path", backing=backing())


@pytest.fixture(params=["one_host", "two_hosts"])
def b(request, world, server, backing, a):
    return a if request.param == "one_host" else world.mount(server, "keys=path", backing=backing())


def test_two_spellings_share_their_locks(server, a, b):
    os.mkdir(a / "Dir")
    (p, f), (q, g) = opened(a / "Dir/Job.lock"), opened(b / "dir/job.LOCK")
    assert [p.flock(f, EXCLUSIVE), p.lock(f, WRITE, 0, 1)] == [OK, OK]
    assert [q.flock(g, SHARED), q.probe(g, READ), q.lock(g, WRITE, 1, 1)] == [BUSY, (WRITE, 0, 1), OK]
    assert [q.rename(b / "dir/job.LOCK", b / "moved"), q.rename(b / "dir", b / "moved")] == ["EBUSY"] * 2
    q.begin("lock", g, WRITE, 0, 1, wait=True)
    wait_until(lambda: server.metric("waiters") == 1, "the waiter")
    assert [p.lock(f, WRITE, 1, 1, wait=True), p.lock(f, UNLOCK), q.result()] == [DEADLOCK, OK, OK]


def test_the_next_holder_sees_the_locked_file_under_its_own_spelling(a, b):
    holders = [opened(a / "Counter"), opened(b / "counter")]
    contents = b""
    for turn, (actor, fd) in enumerate(3 * holders):
        assert [actor.flock(fd, EXCLUSIVE), actor.pread(fd, 9, 0)] == [OK, contents]
        contents = b"%d" % turn * (1 + turn // 2)
        assert [actor.pwrite(fd, contents, 0), actor.flock(fd, RELEASE)] == [len(contents), OK]


@pytest.mark.parametrize("backing", ["sshfs"], indirect=True)
def test_a_notice_reaches_another_spelling_when_the_attributes_say_nothing(world, server, backing, a):
    b = world.mount(server, "keys=path", backing=backing())
    size, long_ago = 1 << 20, (1e9, 1e9)
    (world.backing / "Data").write_bytes(bytes(size))
    os.utime(world.backing / "Data", long_ago)
    (p, f), (q, g) = opened(a / "lock"), opened(b / "lock")
    writer, reader = p.open(a / "Data"), q.open(b / "data", os.O_RDONLY)
    assert [q.flock(g, EXCLUSIVE), q.pread(reader, size, 0) == bytes(size), q.flock(g, RELEASE)] == [OK, True, OK]
    assert [p.flock(f, EXCLUSIVE), p.pwrite(writer, b"new", 0), p.close(writer)] == [OK, 3, OK]
    os.utime(a / "Data", long_ago)
    assert [p.flock(f, RELEASE), q.flock(g, EXCLUSIVE), q.pread(reader, 3, 0)] == [OK, OK, b"new"]


def test_a_rename_changes_only_the_case_and_the_lock_stays(world, a, b):
    p, f = opened(a / "job")
    assert [p.pwrite(f, b"work", 0), p.flock(f, EXCLUSIVE), p.rename(a / "job", a / "Job")] == [4, OK, OK]
    assert sorted(os.listdir(world.backing)) == [".latchfs", "Job"]
    q, g = opened(b / "JOB")
    assert [q.flock(g, SHARED), p.pwrite(f, b"more", 4), p.flock(f, RELEASE)] == [BUSY, 4, OK]
    assert [q.flock(g, SHARED), q.pread(g, 9, 0)] == [OK, b"workmore"]


def test_the_next_holder_sees_other_files_under_their_own_spellings(a, b):
    os.mkdir(a / "Dir")
    (a / "Dir/Data").write_bytes(b"old")
    (a / "Dir/Gone").touch()
    (p, f), (q, g) = opened(a / "lock"), opened(b / "lock")
    writer, reader = p.open(a / "Dir/Data"), q.open(b / "dir/data")
    assert [q.flock(g, EXCLUSIVE), q.map(reader, 3), q.load(3), q.flock(g, RELEASE)] == [OK, OK, b"old", OK]
    assert [p.flock(f, EXCLUSIVE), p.pwrite(writer, b"newer", 0), p.flock(f, RELEASE)] == [OK, 5, OK]
    assert [q.flock(g, EXCLUSIVE), q.load(3), q.pread(reader, 9, 0)] == [OK, b"new", b"newer"]
    assert [q.stat(b / "dir/gone").st_size, q.flock(g, RELEASE)] == [0, OK]
    assert [p.flock(f, EXCLUSIVE), p.unlink(a / "Dir/Gone"), p.flock(f, RELEASE)] == [OK] * 3
    assert [q.flock(g, EXCLUSIVE), q.stat(b / "dir/gone")] == [OK, "ENOENT"]


def test_a_directory_that_another_host_replaces_is_lost_under_every_spelling(world, server, backing, a):
    b = world.mount(server, "keys=path", backing=backing())
    os.mkdir(a / "Work")
    (p, f), (q, g) = opened(a / "lock"), opened(b / "lock")
    directory = q.open(b / "work", os.O_PATH)
    time.sleep(0.05)  # a notice spares what was found in the same moment
    assert [p.flock(f, EXCLUSIVE), p.rename(a / "Work", a / "old"), p.mkdir(a / "Work")] == [OK] * 3
    assert [p.close(p.open(a / "Work/new")), p.flock(f, RELEASE), q.flock(g, EXCLUSIVE)] == [OK] * 3
    assert q.unlink("new", dir_fd=directory) in ("ESTALE", "ENOENT")
    assert os.listdir(world.backing / "Work") == ["new"]


@pytest.mark.parametrize("backing", ["sshfs"], indirect=True)
def test_sshfs_may_not_replace_an_open_file_by_itself(world, a):
    (p, f), (q, g) = opened(a / "job"), opened(a / "Job")
    assert [p.pwrite(f, b"work", 0), p.rename(a / "job", a / "Job")] == [4, "EBUSY"]
    assert [q.close(g), p.rename(a / "job", a / "Job"), p.close(f)] == [OK] * 3
    assert (world.backing / "Job").read_bytes() == b"work"


@pytest.mark.parametrize("backing", ["sshfs"], indirect=True)
def test_nor_by_another_spelling_of_its_directory(world, a):
    os.mkdir(a / "dir")
    p, f = opened(a / "DIR/job")
    assert [p.pwrite(f, b"work", 0), p.rename(a / "dir/job", a / "DIR/job"), p.close(f)] == [4, "EBUSY", OK]
    assert (world.backing / "dir/job").read_bytes() == b"work"


def test_with_no_server_spellings_share_their_locks_too(world, backing):
    a = world.mount(None, "local", "keys=path", backing=backing())
    (p, f), (q, g) = opened(a / "job"), opened(a / "JOB")
    assert [p.flock(f, EXCLUSIVE), p.rename(a / "job", a / "Job"), q.flock(g, SHARED)] == [OK, OK, BUSY]
    assert [p.pwrite(f, b"work", 0), p.flock(f, RELEASE)] == [4, OK]
    assert [q.flock(g, SHARED), q.pread(g, 9, 0), p.flock(f, EXCLUSIVE)] == [OK, b"work", BUSY]


def test_onehost_covers_every_spelling(world, server, backing):
    a, b = (world.mount(server, "keys=path", "onehost=*.mdb", backing=backing()) for _ in range(2))
    (p, f), (q, g) = opened(a / "LOCK.MDB"), opened(b / "LOCK.MDB")
    assert [p.lock(f, READ), q.lock(g, READ)] == [OK, BUSY]


def test_the_marker_is_hidden_under_any_spelling(world, a):
    marker = (world.backing / ".latchfs").read_bytes()
    p, _ = opened(a / "f")
    for name in ".LATCHFS", ".Latchfs.draft", ".latchf\N{LATIN SMALL LETTER LONG S}":
        assert [p.stat(a / name), p.unlink(a / name)] == ["ENOENT"] * 2
        assert [p.open(a / name), p.rename(a / "f", a / name)] == ["EPERM"] * 2
    (a / ".LATCHFSX").touch()
    assert sorted(os.listdir(a)) == [".LATCHFSX", "f"]
    assert (world.backing / ".latchfs").read_bytes() == marker


def test_where_case_counts_two_spellings_are_two_files(world):
    a, b = world.pair("keys=path")
    (p, f), (q, g) = opened(a / ".LATCHFS"), opened(b / ".LatchFS")
    assert [p.flock(f, EXCLUSIVE), q.flock(g, EXCLUSIVE)] == [OK, OK]
