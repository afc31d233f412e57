"""Linux's NFS client, against its own server."""

import os

import pytest

from actors import OK, UNLOCK, WRITE, Actor
from harness.shares import LEASE, Limits, Share, assert_checks_pass, doctor_finds, slow

pytestmark = slow

NFS3 = "vers=3,nolock,lookupcache=none"
NFS4 = "vers=4.2,lookupcache=none"
USER = 1000
CANNOT = ["removed-elsewhere", "clean-listings", "link-counts"]


@pytest.mark.parametrize("squash", ["no_root_squash", "root_squash"])
@pytest.mark.parametrize("options, limits", [
    pytest.param(NFS3, Limits(features=[*CANNOT, "fallocate"]), id="v3"),
    pytest.param(NFS4, Limits(features=CANNOT), id="v4.2"),
])
def test_the_checks_pass_on_nfs(world, options, limits, squash):
    """With root squashed they run as a user, in directories that the daemon itself may not enter."""
    mounts = Share(world, "nfs", "-o", options, "-e", squash).pair("allow_other")
    if squash == "no_root_squash":
        assert doctor_finds(world, *mounts) == {}
    user = {"user": USER, "group": USER, "extra_groups": []} if squash == "root_squash" else {}
    assert_checks_pass(world, mounts, limits, **user)


def become(uid):
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)


def test_a_log_in_a_private_directory_has_its_size_with_root_squashed(world):
    mounts = Share(world, "nfs", "-o", NFS3, "-e", "root_squash").pair("allow_other")
    actors = [Actor(), Actor()]
    assert [actor.call(become, USER) for actor in actors] == [OK, OK]
    assert actors[0].mkdir(mounts[0] / "home", 0o700) == OK
    holders = [(actor, actor.open(mount / "home/log", os.O_RDWR | os.O_CREAT | os.O_APPEND))
               for actor, mount in zip(actors, mounts)]
    for turn, (actor, fd) in enumerate(2 * holders, 1):
        assert (actor.lock(fd, WRITE, wait=True), actor.write(fd, bytes(100))) == (OK, 100)
        assert (actor.lseek(fd, 0, os.SEEK_CUR), actor.lock(fd, UNLOCK)) == (100 * turn, OK)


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
    Share(world, "nfs", "-o", "vers=3,nolock").assert_is_refused("lookupcache=none")


def test_version_4_with_cached_names_gets_a_warning(world):
    mounts = Share(world, "nfs", "-o", "vers=4.2").pair()
    mounts[0].wait_for_log("lookupcache=none")
    found = doctor_finds(world, *mounts)
    assert list(found) == ["options"] and found["options"].startswith("warning")
