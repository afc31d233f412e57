"""Linux's SMB client, against Samba."""

import os
import time

import pytest

from actors import EXCLUSIVE, OK, RELEASE, UNLOCK, WRITE, opened
from harness import wait_until
from harness.shares import Limits, Share, assert_checks_pass, doctor_finds, slow

pytestmark = slow

OPTIONS = "nobrl,cache=none,nolease,nohandlecache"
LIMITS = Limits(checks=["name_", "held_modes", "habit_lock_check", "habit_a_replaced_file_stays",
                        "habit_a_replaced_file_of", "inode_"],
                features=["links", "link-counts", "identity", "remove-open", "rename-open", "moved-locks", "fallocate"])


@pytest.fixture
def share(world):
    return Share(world, "cifs", "-o", OPTIONS)


def test_the_checks_pass_on_cifs(world):
    mounts = Share(world, "cifs", "-o", f"{OPTIONS},mfsymlinks").pair()
    assert doctor_finds(world, *mounts) == {}
    assert_checks_pass(world, mounts, LIMITS)


def test_its_default_caches_are_refused_and_found_by_trial(world):
    mounts = Share(world, "cifs", "-o", "nobrl").assert_is_refused("cache=none,nolease,nohandlecache")
    assert doctor_finds(world, *mounts)["shrink"].startswith("failed")


def test_the_doctor_finds_two_spellings_that_share_no_lock(world, share):
    assert doctor_finds(world, share.a) == {}
    assert "two spellings of one name got the same lock" in doctor_finds(world, share.a, share.b)["case"]


def test_an_append_lands_at_the_end_with_no_lock(share):
    a, b = share.pair()
    logs = [opened(mount / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) for mount in (a, b)]
    for turn, (actor, fd) in enumerate(3 * logs):
        assert actor.write(fd, b"%d" % turn) == 1
    assert (share.export / "log").read_bytes() == b"012345"


def test_an_append_after_a_truncate_leaves_no_hole_even_with_the_default_cache(world):
    share = Share(world, "cifs", "-o", "nobrl")
    a, b = share.pair("unsafe_backing")
    (p, f), (q, g) = opened(a / "f"), opened(b / "f", os.O_WRONLY | os.O_APPEND)
    assert (q.lock(g, WRITE), q.write(g, bytes(1000)), q.lock(g, UNLOCK)) == (OK, 1000, OK)
    assert (p.lock(f, WRITE, wait=True), p.ftruncate(f, 37), p.lock(f, UNLOCK)) == (OK, OK, OK)
    assert (q.lock(g, WRITE, wait=True), q.write(g, b"new"), q.lock(g, UNLOCK)) == (OK, 3, OK)
    assert (share.export / "f").read_bytes() == bytes(37) + b"new"


def test_data_is_found_in_a_file_with_several_holes(share):
    a, _ = share.pair()
    p, f = opened(a / "f")
    step = 1 << 20
    assert p.ftruncate(f, 4 * step) == OK  # the client marks a file as sparse when it is extended so
    assert [p.pwrite(f, b"x", offset) for offset in (0, step, 2 * step)] == [1, 1, 1]
    assert (p.lseek(f, 0, os.SEEK_DATA), p.lseek(f, 4 * step, os.SEEK_DATA)) == (0, "ENXIO")


def test_a_name_that_was_missing_a_moment_ago_is_found(share):
    """The client would remember for a second, so one of the rounds must be quicker than that."""
    _, b = share.pair()

    def quick_round():
        name, began = str(time.time_ns()), time.monotonic()
        assert not (b / name).exists()
        (share.export / name).touch()
        assert (b / name).exists()
        return time.monotonic() - began < 0.9

    wait_until(quick_round)


def test_a_removed_file_that_is_open_has_no_name(share):
    a, b = share.pair()
    (a / "f").write_text("old")
    (p, f), (q, g) = opened(a / "lock"), opened(b / "lock")
    old = q.open(b / "f")
    assert (p.flock(f, EXCLUSIVE), p.unlink(a / "f"), p.flock(f, RELEASE)) == (OK, OK, OK)
    assert (q.flock(g, EXCLUSIVE), q.stat(b / "f"), q.open(b / "f")) == (OK, "ENOENT", "ENOENT")
    assert (q.pread(old, 9, 0), q.close(old)) == (b"old", OK)
    wait_until(lambda: not (share.export / "f").exists())
    assert q.pread(q.open(b / "f"), 9, 0) == b""


def test_two_files_of_the_server_that_differ_in_case_can_be_read(share):
    a, _ = share.pair()
    (share.export / "makefile").write_text("one")
    (share.export / "Makefile").write_text("another")
    assert (a / "makefile").read_text() == "one"


def test_a_file_that_is_open_does_not_pass_for_its_successor(share):
    a, b = share.pair()
    (a / "f").write_text("old")
    (a / "next").write_text("new")
    (p, f), (q, g) = opened(a / "lock"), opened(b / "lock")
    old = q.open(b / "f", os.O_RDONLY)
    assert (p.flock(f, EXCLUSIVE), p.rename(a / "next", a / "f"), p.flock(f, RELEASE)) == (OK, OK, OK)
    assert (q.flock(g, EXCLUSIVE), q.open(b / "f", os.O_RDONLY)) == (OK, "EBUSY")
    assert (q.pread(old, 9, 0), q.close(old)) == (b"old", OK)
    assert q.pread(q.open(b / "f", os.O_RDONLY), 9, 0) == b"new"
