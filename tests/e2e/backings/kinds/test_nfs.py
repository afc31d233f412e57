"""Linux's NFS client, against its own server."""

import pytest

from actors import Actor
from harness.shares import LEASE, LONG, Limits, Share, assert_checks_pass, doctor_finds, slow

pytestmark = slow

NFS3 = "vers=3,nolock,lookupcache=positive"
NFS4 = "vers=4.2,lookupcache=positive"
USER = 1000
CANNOT = ["removed-elsewhere", "lost-names", "clean-listings", "link-counts"]
V3, V4 = Limits(features=[*CANNOT, "fallocate"]), Limits(features=CANNOT)
SETUPS = {"v3-root_squash": (NFS3, V3, "root_squash"), "v4.2": (NFS4, V4, "no_root_squash")}
if LONG:
    SETUPS |= {"v3": (NFS3, V3, "no_root_squash"), "v4.2-root_squash": (NFS4, V4, "root_squash"),
               "v3-no-names": ("vers=3,nolock,lookupcache=none", V3, "no_root_squash")}


@pytest.mark.parametrize("options, limits, squash", SETUPS.values(), ids=SETUPS)
def test_the_checks_pass_on_nfs(world, options, limits, squash):
    """With root squashed they run as a user, in directories that the daemon itself may not enter."""
    mounts = Share(world, "nfs", "-o", options, "-e", squash).pair("allow_other")
    if squash == "no_root_squash":
        assert doctor_finds(world, *mounts) == {}
    user = {"user": USER, "group": USER, "extra_groups": []} if squash == "root_squash" else {}
    assert_checks_pass(world, mounts, limits, **user)


def test_btrfs_subvolumes_in_an_export_stay_apart(world):
    """nfsd gives them one device number, and their inode numbers repeat."""
    share = Share(world, "nfs", "-o", NFS3, "-t", "btrfs")
    for name in "one", "two":
        world.run("btrfs", "subvolume", "create", share.export / name, check=True)
        (share.export / name / "db").write_text(name)
    mount, actor = world.mount(world.server(lease=LEASE), backing=share.a), Actor()
    one, two = (actor.open(mount / name / "db") for name in ("one", "two"))
    assert (actor.pwrite(one, b"ONE", 0), actor.pread(two, 9, 0)) == (3, b"two")
    assert [(share.export / name / "db").read_text() for name in ("one", "two")] == ["ONE", "two"]


def test_version_3_with_cached_names_is_refused(world):
    Share(world, "nfs", "-o", "vers=3,nolock").assert_is_refused("lookupcache=positive")


def test_version_4_with_cached_names_gets_a_warning(world):
    mounts = Share(world, "nfs", "-o", "vers=4.2").pair()
    mounts[0].wait_for_log("lookupcache=positive")
    found = doctor_finds(world, *mounts)
    assert list(found) == ["options"] and found["options"].startswith("warning")
