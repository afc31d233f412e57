"""virtiofs, with a virtiofsd for each of the two mounts."""

import fcntl
import os

from harness.shares import Limits, Share, assert_checks_pass, doctor_finds, slow

pytestmark = slow

LIMITS = Limits(checks=["name_hard_link", "name_reused", "habit_plain", "inode_"],
                features=["links", "link-counts", "identity", "renamed-elsewhere", "moved-locks"])


def test_the_checks_pass_on_virtiofs(world):
    mounts = Share(world, "virtiofs", "-o", "cache=none").pair()
    assert doctor_finds(world, *mounts) == {}
    assert_checks_pass(world, mounts, LIMITS)


def test_its_default_cache_is_refused(world):
    Share(world, "virtiofs", "-o", "cache=auto").assert_is_refused("on the hypervisor")


def test_a_counter_replaced_under_a_lock_is_exact_despite_cached_names(world):
    """cache=always keeps them for a day, where the default's second could lapse by itself."""
    mounts = Share(world, "virtiofs", "-o", "cache=always").pair("unsafe_backing")
    (mounts[0] / "count").write_text("0")
    for turn, mount in enumerate(3 * mounts):
        with open(mount / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            assert (mount / "count").read_text() == str(turn)
            (mount / "next").write_text(str(turn + 1))
            os.rename(mount / "next", mount / "count")


def test_the_doctor_finds_a_replaced_file_that_is_read_with_no_lock(world):
    share = Share(world, "virtiofs", "-o", "cache=always")
    assert doctor_finds(world, share.a, share.b)["replace"].startswith("failed")
