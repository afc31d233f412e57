"""Coherent files on NFS. Before Linux 6.16, as in the guest, a recall must also wait for write-backs under way."""

from harness.shared_memory import Database, assert_passes, litmus_command, walcheck_command
from harness.shares import LONG, SECONDS, Share, slow

pytestmark = slow

NFS3 = "vers=3,nolock,lookupcache=positive"


def test_mappings_and_wal_are_coherent_on_nfs(world):
    """One test, as each share and mount is slow to start."""
    mounts = Share(world, "nfs", "-o", NFS3).pair()
    seconds = 60 if LONG else 2
    kinds = {"add": "pgok", "file": "", "size": ""} | ({"mp": "spgok", "sb": "spgok"} if LONG else {})
    for kind, noise in kinds.items():
        assert_passes(world, litmus_command(kind, mounts, seconds if noise else seconds / 2, noise), SECONDS)
    assert_passes(world, walcheck_command(mounts, seconds, "--roles", "wwrc" if LONG else "wr,wc"), SECONDS)


def test_commits_outlive_a_daemon_that_gathers_writes(world):
    """A commit is not synced, yet it must be on the server before it returns."""
    share = Share(world, "nfs", "-o", NFS3)
    a, b = share.pair("write_delay=60", server=world.server(lease=5))
    writer, survivor = Database(a / "db").create(), Database(b / "db")
    assert (survivor.values(), writer.sql("PRAGMA synchronous = NORMAL")) == ([], [])
    writer.insert(1, 2, 3)
    a.kill()
    assert survivor.values() == [1, 2, 3]
