"""Coherent files on NFS. Before Linux 6.16, as in the guest, a recall must also wait for write-backs under way."""

from harness.shared_memory import LITMUS, Database, assert_passes, litmus_command, walcheck_command
from harness.shares import LEASE, LONG, SECONDS, Share, slow

pytestmark = slow


def assert_the_tools_pass(world, mounts):
    if not LONG:
        assert_passes(world, litmus_command("add", mounts, 2, "po", workers=1), SECONDS)
        assert_passes(world, litmus_command("size", mounts, 0.5, workers=1), SECONDS)
        return
    for kind, noise in LITMUS.items():
        assert_passes(world, litmus_command(kind, mounts, 60, noise), SECONDS)
    for flags in [], ["--bench"]:
        assert_passes(world, walcheck_command(mounts, 120, *flags), SECONDS)


def test_mappings_are_coherent_and_commits_outlive_a_daemon(world):
    """One test, as each share and mount is slow to start."""
    share = Share(world, "nfs", "-o", "vers=3,nolock,lookupcache=positive")
    a, b = share.pair("write_delay=60", server=world.server(lease=LEASE if LONG else 6))
    assert_the_tools_pass(world, (a, b))

    # A commit is not synced, yet it must not be left among the gathered writes.
    writer, survivor = Database(a / "db").create(), Database(b / "db")
    survivor.insert(1)
    assert (writer.values(), writer.sql("PRAGMA synchronous = NORMAL")) == ([1], [])
    writer.insert(2, 3)
    a.kill()
    survivor.begin_sql("SELECT v FROM t")
    assert survivor.result(2 * LEASE) == [(1,), (2,), (3,)]
