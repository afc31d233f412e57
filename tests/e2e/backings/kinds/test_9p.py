"""Linux's 9p client, against QEMU's server."""

import os

from actors import EXCLUSIVE, OK, RELEASE, opened
from harness.shares import Limits, Share, assert_checks_pass, doctor_finds, slow

pytestmark = slow

LIMITS = Limits(checks=["name_hard_link", "name_reused", "habit_plain", "habit_lock_check", "inode_"],
                features=["links", "link-counts", "identity", "remove-open", "rename-open", "moved-locks", "fallocate"])


def test_the_checks_pass_on_9p(world):
    mounts = Share(world, "9p", "-o", "cache=none").pair()
    assert_checks_pass(world, mounts, LIMITS)


def test_its_cache_of_pages_is_passed(world):
    assert doctor_finds(world, *Share(world, "9p", "-o", "cache=mmap").pair()) == {}


def test_its_cache_of_names_and_sizes_is_refused(world):
    Share(world, "9p", "-o", "cache=loose").assert_is_refused("cache=none")


def test_a_removed_file_that_is_open_keeps_its_true_size(world):
    a, b = Share(world, "9p", "-o", "cache=none").pair()
    (p, f), (q, g) = opened(a / "lock"), opened(b / "lock")
    written, read = p.open(a / "f"), q.open(b / "f", os.O_RDONLY)
    assert (p.flock(f, EXCLUSIVE), p.pwrite(written, bytes(5000), 0)) == (OK, 5000)
    assert (p.unlink(a / "f"), p.flock(f, RELEASE), q.flock(g, EXCLUSIVE)) == (OK, OK, OK)
    assert (q.fstat(read).st_size, len(q.pread(read, 9999, 0))) == (5000, 5000)
