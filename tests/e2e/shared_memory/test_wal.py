"""SQLite in WAL mode, from several hosts, loses no acknowledged commit."""

import time

import pytest

from actors import OK
from harness import SLACK, wait_until
from harness.rivals import Rivals
from harness.shared_memory import Database, counter

LEASE = 2
COMMITS = list(range(20))


def connected(*mounts):
    """A connection on each. While one is open, nobody rebuilds the index just for being the first."""
    databases = [Database(mount / "db") for mount in mounts]
    databases[0].create()
    assert all(database.values() == [] for database in databases)
    return databases


def assert_goes_on(survivor, values):
    assert survivor.values() == values
    survivor.insert(99)
    assert survivor.values() == [*values, 99] and survivor.is_intact()


def test_a_reader_keeps_its_snapshot_while_another_host_commits(pair):
    writer, reader = connected(*pair)
    writer.insert(1)
    assert (reader.sql("BEGIN"), reader.values()) == ([], [1])
    writer.insert(2)
    assert (reader.values(), reader.sql("COMMIT"), reader.values()) == ([1], [], [1, 2])
    assert (writer.sql("BEGIN IMMEDIATE"), reader.sql("BEGIN IMMEDIATE")) == ([], "database is locked")
    assert (writer.sql("COMMIT"), reader.sql("PRAGMA wal_checkpoint(TRUNCATE)")) == ([], [(0, 0, 0)])
    reader.insert(3)
    assert writer.values() == [1, 2, 3]


@pytest.mark.parametrize("option, sshfs", [("delegate", False), ("nodelegate", False),
                                           pytest.param("delegate", True, marks=pytest.mark.plain_only)])
def test_commits_outlive_a_daemon_that_dies_with_the_token(world, option, sshfs):
    a, b = world.pair(option, server=world.server(lease=LEASE), sshfs=sshfs)
    writer, survivor = connected(a, b)
    writer.insert(*COMMITS)
    assert a.status()["tokens"] == 1
    a.kill()
    began = time.monotonic()
    assert survivor.values() == COMMITS
    assert time.monotonic() - began < LEASE + SLACK
    assert_goes_on(survivor, COMMITS)


@pytest.mark.parametrize("restart", ["before", "after"])
def test_commits_outlive_the_daemon_and_a_restart_of_the_server(world, restart):
    server = world.server(lease=LEASE)
    a, b = world.pair("timeout=60", server=server)
    writer, survivor = connected(a, b)
    writer.insert(*COMMITS[:10])
    if restart == "before":
        server.restart()
    writer.insert(*COMMITS[10:])
    a.kill()
    if restart == "after":
        server.restart()
    assert_goes_on(survivor, COMMITS)


def test_commits_outlive_a_daemon_that_dies_with_a_delegation(world):
    """The server has heard of none of its locks."""
    server = world.server(lease=LEASE)
    a, b = world.pair("timeout=60", server=server)
    [writer] = connected(a)
    writer.insert(*COMMITS)
    assert server.metric("delegations") > 0
    a.kill()
    assert_goes_on(Database(b / "db"), COMMITS)


def test_a_snapshot_outlives_a_daemon_that_dies_in_a_transaction(world):
    server = world.server(lease=LEASE)
    a, b = world.pair(server=server)
    writer, reader, survivor = connected(a, b, b)
    writer.insert(*COMMITS[:10])
    assert (reader.sql("BEGIN"), reader.values()) == ([], COMMITS[:10])
    writer.insert(*COMMITS[10:])
    assert (writer.sql("BEGIN"), writer.sql("DELETE FROM t")) == ([], [])
    a.kill()
    assert_goes_on(survivor, COMMITS)
    assert (reader.values(), reader.sql("COMMIT"), reader.values()) == (COMMITS[:10], [], [*COMMITS, 99])


@pytest.mark.parametrize("fault", ["cut", "pause"])
def test_a_host_that_comes_back_cannot_commit_until_it_connects_again(world, fault):
    hosts = Rivals(world, lease=LEASE)
    writer, survivor = connected(hosts.a, hosts.b)
    writer.insert(*COMMITS)
    hosts.link.refuse() if fault == "cut" else hosts.a.pause()
    assert_goes_on(survivor, COMMITS)
    hosts.link.heal() if fault == "cut" else hosts.a.resume()
    wait_until(lambda: counter(hosts.a, "lost_sessions"), "the loss to be known")
    assert writer.sql("INSERT INTO t VALUES (-1)") in ("SIGBUS", "disk I/O error")
    writer.kill()

    again = Database(hosts.a / "db")
    wait_until(lambda: again.open(hosts.a / "db-shm") != "EIO", "the fence to lift")
    again.insert(100)
    assert (survivor.values(), survivor.is_intact(), again.disconnect()) == ([*COMMITS, 99, 100], True, OK)


def test_commits_outlive_sigterm(world):
    a, b = world.pair(server=world.server(lease=600))
    writer, survivor = connected(a, b)
    writer.insert(*COMMITS)
    assert a.stop() == 0
    assert_goes_on(survivor, COMMITS)


def test_sigterm_after_a_writer_has_left_a_reader_behind(world):
    a, b = world.pair(server=world.server(lease=600))
    survivor, _, writer = connected(b, a, a)
    writer.insert(*COMMITS)
    assert (writer.disconnect(), a.stop()) == (OK, 0)
    assert_goes_on(survivor, COMMITS)


@pytest.mark.parametrize("flags", ["-f", "-fl"])
def test_commits_outlive_a_forced_unmount(world, flags):
    """The kernel drops the index's dirty pages, and the daemon lives to give the token back."""
    a, b = world.pair(server=world.server(lease=600))
    writer, survivor = connected(a, b)
    writer.insert(*COMMITS)
    world.run("umount", "--no-canonicalize", flags, a)
    writer.kill()
    assert_goes_on(survivor, COMMITS)
