"""The next holder sees the last one's work, on each kind of backing, with the kernel's caches on."""

import os
import re
import time
from pathlib import Path

import pytest

from actors import BUSY, EXCLUSIVE, OK, RELEASE, UNLOCK, WRITE, opened, soon
from harness import TOOLS, need, need_root

plain_only = pytest.mark.plain_only


def assert_passed(output, *counts):
    assert re.findall(r"^\d+ passed, .*", output, re.M) == [f"{count} passed, 0 failed" for count in counts], output


@pytest.mark.timeout(300)
@pytest.mark.parametrize("sshfs, option, prefixes, count", [
    pytest.param(False, "", [], 20, id="local"),
    pytest.param(True, "", ["held_", "habit_"], 18, id="sshfs"),
    pytest.param(False, "nodelegate,keys=path", ["held_", "habit_a"], 15, id="local-by-path", marks=plain_only),
])
def test_freshcheck_passes(world, sshfs, option, prefixes, count):
    result = world.run(TOOLS / "freshcheck", *world.pair(option, sshfs=sshfs), *prefixes, timeout=280)
    assert_passed(result.stdout + result.stderr, count)


@plain_only
def test_freshcheck_passes_on_sshfs_with_no_cache_of_names(world, server):
    """Release 0.1.0 asked for these options."""
    mounts = [world.mount(server, backing=world.sshfs("dir_cache=no,attr_timeout=0,entry_timeout=0")) for _ in "ab"]
    result = world.run(TOOLS / "freshcheck", *mounts, "held_size", "held_modes", "habit_a_new", "habit_names")
    assert_passed(result.stdout + result.stderr, 4)


@plain_only
@pytest.mark.timeout(300)
def test_lockcheck_passes_over_sshfs(world):
    """The programs are in test_programs.py."""
    result = world.run(TOOLS / "lockcheck", *world.pair(sshfs=True), "name_lock", "fresh_", timeout=280)
    assert_passed(result.stdout + result.stderr, 6)


@plain_only
def test_contents_are_fresh_over_sshfs_with_its_default_caches(world, server):
    a, b = (world.mount(server, backing=world.sshfs("")) for _ in range(2))
    result = world.run(TOOLS / "freshcheck", a, b, "held_size", "held_closed", "held_append_to_another")
    assert_passed(result.stdout + result.stderr, 3)


def test_an_open_by_a_rotated_name_reaches_the_new_file(world):
    a, b = world.pair("attr_timeout=30")
    (a / "log").write_text("old")
    assert (b / "log").read_text() == "old"
    (a / "log").rename(a / "log.1")
    (a / "log").write_text("new")
    assert [(b / name).read_text() for name in ("log.1", "log")] == ["old", "new"]


def test_a_rotation_of_several_files_fails_no_open(world):
    a, b = world.pair("attr_timeout=30")
    for name, text in ("log.1", "oldest"), ("log", "old"):
        (a / name).write_text(text)
        assert (b / name).read_text() == text
    (a / "log.1").rename(a / "log.2")
    (a / "log").rename(a / "log.1")
    (a / "log").write_text("new")
    assert [(b / name).read_text() for name in ("log.2", "log.1", "log")] == ["oldest", "old", "new"]


def test_a_truncate_by_a_rotated_name_spares_the_old_file(world):
    a, b = world.pair("attr_timeout=30")
    (a / "log").write_text("old")
    assert (b / "log").read_text() == "old"
    (a / "log").rename(a / "log.1")
    (a / "log").write_text("new")
    assert (b / "log.1").stat().st_size == 3
    os.truncate(b / "log", 0)
    assert [(world.backing / name).read_text() for name in ("log.1", "log")] == ["old", ""]


def messages_sent(mount):
    """The daemon's write calls: replies to the kernel, and orders to forget something."""
    return int(re.search(r"syscw: (\d+)", Path(f"/proc/{mount.pid}/io").read_text())[1])


@plain_only
def test_between_locks_the_kernel_answers_from_its_caches(world):
    mount = world.mount(None, "local")
    (mount / "f").write_bytes(bytes(1 << 16))
    with open(mount / "f", "rb", buffering=0) as file:
        before = messages_sent(mount)
        for _ in range(500):
            assert len(os.pread(file.fileno(), 4096, 0)) == os.fstat(file.fileno()).st_size // 16
        assert messages_sent(mount) - before < 100


@plain_only
def test_a_handoff_costs_no_more_with_many_files_cached_and_open(world, pair):
    sides = [opened(mount / "lock") for mount in pair]

    def cost_of_handoffs():
        for counted in (False, True):
            before = messages_sent(pair[0])
            for actor, fd in sides * (20 if counted else 2):
                assert (actor.flock(fd, EXCLUSIVE, wait=True), actor.flock(fd, RELEASE)) == (OK, OK)
        return messages_sent(pair[0]) - before

    alone = cost_of_handoffs()
    for number in range(1000):
        (world.backing / str(number)).write_text("data")
        assert (pair[0] / str(number)).read_text() == "data"
    fds = [os.open(pair[0] / str(number), os.O_RDWR | os.O_APPEND) for number in range(200)]
    assert {os.pread(fd, 9, 0) for fd in fds} == {b"data"}
    assert cost_of_handoffs() < alone + 200
    for fd in fds:
        os.close(fd)


@pytest.fixture
def small_disk(world):
    need_root()
    need("mount")
    world.run("mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", world.backing, check=True)


def fill(directory):
    with pytest.raises(OSError, match="No space"):
        (directory / "filler").write_bytes(bytes(1 << 20))


def test_a_mapped_page_that_the_disk_refuses_fails_the_unlock(world, small_disk):
    actor, fd = opened(world.mount(world.server(), "nodelegate") / "f")
    assert (actor.ftruncate(fd, 4096), actor.map(fd, 4096), actor.lock(fd, WRITE)) == (OK, OK, OK)
    fill(world.backing)
    assert (actor.store(b"lost"), actor.lock(fd, UNLOCK)) == (OK, "ENOSPC")


def test_a_write_that_the_server_refuses_fails_the_unlock_and_the_close(world, small_disk, server):
    mount = world.mount(server, backing=world.sshfs())
    actor, lock = opened(mount / "lock")
    data = actor.open(mount / "data")
    fill(world.backing)
    assert (actor.flock(lock, EXCLUSIVE), actor.write(data, b"lost")) == (OK, 4)
    assert (actor.flock(lock, RELEASE), actor.close(data) != OK) == ("EIO", True)


def test_a_hung_backing_keeps_the_lock_until_the_data_is_out(world):
    server, backings = world.server(lease=2), [world.sshfs(), world.sshfs()]
    a, b = (world.mount(server, backing=backing) for backing in backings)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert (p.lock(f, WRITE), p.pwrite(f, b"old", 0), q.lock(g, WRITE)) == (OK, 3, BUSY)
    backings[0].sftp.pause()
    assert p.pwrite(f, b"new", 0) == 3
    p.begin("lock", f, UNLOCK)
    time.sleep(3)
    assert (p.blocked(0), q.lock(g, WRITE)) == (True, BUSY)
    backings[0].sftp.resume()
    assert (p.result(), soon(lambda: q.lock(g, WRITE)), q.pread(g, 9, 0)) == (OK, OK, b"new")


@plain_only
def test_a_daemon_killed_during_a_refresh_leaves_a_mount_that_fails(world, server):
    """The refresh waits for a read, which the hung backing holds up until nobody is left to answer it."""
    need_root()
    (world.backing / "data").write_text("data")
    backing = world.sshfs()
    a, b = world.mount(server, backing=backing), world.mount(server, backing=world.sshfs())
    (reader, data), (p, f), (q, g) = opened(a / "data"), opened(a / "lock"), opened(b / "lock")
    assert (p.flock(f, RELEASE), reader.flock(data, RELEASE), q.flock(g, EXCLUSIVE), q.flock(g, RELEASE)) == (OK,) * 4
    reader.fstat(data)
    backing.sftp.pause()
    reader.begin("pread", data, 1, 0)
    assert reader.blocked()
    p.begin("flock", f, EXCLUSIVE, wait=True)
    assert p.blocked()
    a.kill_group()
    backing.sftp.resume()
    assert a.wait() == -9
    assert {p.result(), reader.result()} <= {"ECONNABORTED", "ENOTCONN", "EIO"}
