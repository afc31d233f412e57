"""A mount notices what becomes of its backing and its marker, and takes up a backing that is mounted again."""

import errno
import os
import shutil

import pytest

from actors import BUSY, EXCLUSIVE, OK, UNLOCK, WRITE, Actor, opened
from harness import SSHFS_OPTIONS, force_unmount, wait_until


def health(mount):
    status = mount.status()
    return status["backing_state"], status["marker"]


def read(path):
    try:
        return path.read_bytes()
    except OSError as error:
        return errno.errorcode[error.errno]


def kill_and_unmount(world, backing, mount):
    """A plain unmount, which fails for as long as latchfs holds on."""
    backing.kill()
    assert read(mount / "dir/absent") == "ENOTCONN"
    mount.wait_for_log(f"the backing {backing} has failed")
    wait_until(lambda: world.run("fusermount3", "-u", backing).returncode == 0, "the dead backing to be let go")


def test_a_marker_that_goes_is_logged_without_being_asked_for(world, server):
    mount = world.mount(server)
    os.unlink(world.backing / ".latchfs")
    mount.wait_for_log(".latchfs is gone")


@pytest.mark.parametrize("sshfs", [False, True], ids=["local", "sshfs"])
@pytest.mark.parametrize("below", ["", "dir"], ids=["root", "subdirectory"])
def test_the_status_follows_the_marker(world, server, sshfs, below):
    backing = world.sshfs("").path if sshfs else world.backing
    world.mount(server, backing=backing).stop()
    (world.backing / "dir").mkdir()
    mount, marker = world.mount(server, backing=backing / below), world.backing / ".latchfs"
    own = marker.read_text()
    assert health(mount) == ("ok", "ok")
    marker.unlink()
    assert health(mount) == ("ok", "gone")
    marker.write_text(own.replace(mount.status()["volume"], "0" * 32))
    assert health(mount) == ("ok", "changed")
    with marker.open("r+") as file:  # a check could see it empty, and this sshfs would keep that size
        file.write(own)
    assert health(mount) == ("ok", "ok")


def test_the_status_answers_while_the_backing_hangs_or_fails(world, server):
    backing = world.faultfs()
    mount = world.mount(server, backing=backing)
    hang = backing.hang("!(release*)")  # the kernel sends that of an earlier check late, and it would be counted
    assert [health(mount) for _ in range(3)] == [("hung", "unknown")] * 3
    assert hang.met() == 1
    hang.lift()
    wait_until(lambda: health(mount) == ("ok", "ok"))
    failure = backing.fail("*", "*", errno.EIO)
    assert (health(mount), mount.status()["backing_error"]) == (("failed", "unknown"), os.strerror(errno.EIO))
    failure.lift()
    assert (health(mount), mount.status()["backing_error"]) == (("ok", "ok"), None)
    assert mount.whole_log().count("answers again") == 2


@pytest.mark.parametrize("keys", ["inode", "path"])
def test_a_backing_that_is_mounted_again_is_taken_up(world, server, keys):
    backing = world.faultfs() if keys == "inode" else world.sshfs()
    a, b = world.mount(server, f"keys={keys}", backing=backing), world.mount(server)
    (a / "dir").mkdir()
    (a / "dir/f").write_bytes(b"old")
    number = (a / "dir/f").stat().st_ino
    kill_and_unmount(world, backing, a)
    assert (health(a), read(a / "dir/f")) == (("failed", "unknown"), "ENOTCONN")
    world.faultfs()  # it takes the device number that the backing had
    (b / "dir/f").write_bytes(b"newer")
    backing.start()
    a.wait_for_log("is in use again")

    (p, f), (q, g) = opened(a / "dir/f"), opened(b / "dir/f")
    assert (p.lock(f, WRITE), q.lock(g, WRITE), p.pread(f, 9, 0)) == (OK, BUSY, b"newer")
    assert (health(a), (a / "dir/f").stat().st_ino) == (("ok", "ok"), number)


@pytest.mark.parametrize("keys", ["inode", "path"])
def test_descriptors_from_before_hold_up_nothing(world, server, keys):
    backing = world.faultfs() if keys == "inode" else world.sshfs()
    a, b = world.mount(server, f"keys={keys}", backing=backing), world.mount(server)
    (old, kept), (q, g) = opened(a / "f"), opened(b / "f")
    assert (old.flock(kept, EXCLUSIVE), old.write(kept, b"unpublished")) == (OK, 11)
    wait_until(lambda: read(world.backing / "f") == b"unpublished")
    backing.kill()
    force_unmount(backing)
    backing.start()
    a.wait_for_log("is in use again")

    p, f = opened(a / "f")
    assert (q.flock(g, EXCLUSIVE), old.write(kept, b"x")) == (BUSY, "ENOTCONN")
    assert (p.lock(f, WRITE, wait=True), p.lock(f, UNLOCK)) == (OK, OK)
    assert (old.lock(kept, UNLOCK), old.lock(kept, UNLOCK)) == ("EIO", OK)  # once, for the write that may be lost
    assert (p.lock(f, WRITE, wait=True), p.pwrite(f, b"re", 0), p.close(f)) == (OK, 2, OK)
    assert (q.lock(g, WRITE, wait=True), q.pread(g, 4, 0), (a / "f").stat().st_size) == (OK, b"repu", 11)
    old.close(kept)
    assert q.flock(g, EXCLUSIVE, wait=True) == OK


@pytest.mark.parametrize("what", ["another volume", "caching", "a local copy", "other numbers"])
def test_anything_else_at_the_backings_path_is_refused(world, server, what):
    backing = world.faultfs() if what == "other numbers" else world.sshfs()
    a = world.mount(server, "keys=inode" if what == "other numbers" else "", backing=backing)
    (a / "dir").mkdir()
    (a / "f").write_bytes(b"x")
    kill_and_unmount(world, backing, a)
    marker = world.backing / ".latchfs"
    if what == "another volume":
        marker.write_text(marker.read_text().replace(a.status()["volume"], "0" * 32))
    elif what == "caching":
        backing.argv = [word.replace(SSHFS_OPTIONS, "dir_cache=yes") for word in backing.argv]
    elif what == "other numbers":
        os.replace(shutil.copy(marker, world.root), marker)
    if what == "a local copy":
        shutil.copytree(world.backing, backing.path, dirs_exist_ok=True)
    else:
        backing.start()
    a.wait_for_log(f"not using what is now at {backing}")
    assert (health(a), Actor().open(a / "f")) == (("failed", "unknown"), "ENOTCONN")
    assert a.whole_log().count("not using") == 1


def test_a_link_in_place_of_a_removed_subdirectory_is_refused(world, server):
    """Its files would have other keys here than on other hosts."""
    world.mount(server, "keys=path").stop()
    directory, other = world.directory("backing/dir"), world.directory("backing/other")
    a = world.mount(server, backing=directory)
    directory.rmdir()
    directory.symlink_to(other)
    assert health(a) == ("failed", "unknown")
    a.wait_for_log("a symbolic link leads to it")


def test_a_covering_mount_says_that_it_must_be_unmounted(world, server):
    backing = world.faultfs()
    a = world.mount(server, backing=backing, at=backing.path)
    assert health(a) == ("ok", "ok")
    backing.kill()
    assert health(a) == ("failed", "unknown")
    a.wait_for_log("unmount latchfs first")
