"""sshfs keeps its cache of names, and latchfs its directories. Neither may show."""

import os
import shutil

import pytest

from actors import EXCLUSIVE, OK, Actor, opened
from harness import need_root
from harness.world import SSHFS_OPTIONS


@pytest.fixture
def mount(world):
    """Its timers are long, so that nothing comes right by itself."""
    need_root()
    backing = world.sshfs(f"{SSHFS_OPTIONS},entry_timeout=600,allow_other")
    return world.mount(None, "local", "allow_other", "attr_timeout=600", backing=backing)


def test_a_name_that_was_removed_elsewhere_can_be_made_again(world, mount):
    for flags in (0, os.O_EXCL, 0):
        os.close(os.open(mount / "f", os.O_WRONLY | os.O_CREAT | flags))
        os.unlink(world.backing / "f")
    for _ in range(2):
        os.mkdir(mount / "d")
        os.rmdir(world.backing / "d")


@pytest.mark.parametrize("flags", [os.O_RDONLY, os.O_RDWR])
def test_a_file_that_has_become_a_directory_is_opened_as_one(world, mount, flags):
    (mount / "name").write_text("file")
    os.unlink(world.backing / "name")
    os.mkdir(world.backing / "name")
    with pytest.raises(IsADirectoryError):
        os.read(os.open(mount / "name", flags), 9)
    assert os.listdir(mount / "name") == []


def test_a_directory_that_was_replaced_elsewhere_is_used_at_once(world, mount):
    (mount / "d").mkdir()
    (mount / "d/old").touch()
    shutil.rmtree(world.backing / "d")
    with pytest.raises(FileNotFoundError):
        (mount / "d/lost").touch()
    (world.backing / "d").mkdir()
    (world.backing / "d/new").write_text("new")
    assert (os.listdir(mount / "d"), (mount / "d/new").read_text()) == (["new"], "new")


def test_a_file_that_has_become_a_link_is_not_opened_under_its_old_name(world, mount):
    for name in "f", "target":
        (mount / name).touch()
    os.unlink(world.backing / "f")
    os.symlink("target", world.backing / "f")
    assert Actor().open(mount / "f", os.O_RDONLY | os.O_NOFOLLOW) == "ELOOP"


def test_no_lock_is_taken_through_a_directory_that_has_become_a_link(world, mount):
    for name in "d", "e":
        (mount / name).mkdir()
    holder, held = opened(mount / "e/f")
    os.rmdir(world.backing / "d")
    os.symlink("e", world.backing / "d")
    rival, fd = opened(mount / "d/f")
    assert (holder.flock(held, EXCLUSIVE), rival.flock(fd, EXCLUSIVE)) == (OK, "ENOLCK")
    assert rival.flock(rival.open(mount / "d/f"), EXCLUSIVE) == "EAGAIN"


def test_a_directory_shows_this_hosts_changes_at_once(mount):
    (mount / "d").mkdir()
    os.utime(mount / "d", (1000, 1000))
    assert os.stat(mount / "d").st_mtime == 1000
    for name in "ab":
        (mount / "d" / name).touch()
    assert os.stat(mount / "d").st_mtime > 1000


def test_a_mode_that_is_taken_away_keeps_a_user_out_at_once(world, mount):
    (mount / "d").mkdir()
    os.chmod(mount / "d", 0o777)
    world.run("mkdir", mount / "d/a", user=60001, check=True)
    os.chmod(mount / "d", 0o755)
    (mount / "d/b").touch()
    assert "Permission denied" in world.run("rm", "-f", mount / "d/b", user=60001).stderr
