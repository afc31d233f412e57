"""The daemon can be ended while its backing hangs, and takes no program with it.

A thread whose request the backing has read cannot die, so the daemon's exit status shows only once that has answered.
"""

import signal
from pathlib import Path

import pytest

from actors import BUSY, OK, WRITE, Actor, opened
from harness import SLACK, wait_until

GIVE_UP = 5  # seconds without progress
GONE = {"ECONNABORTED", "ENOTCONN"}

backings = pytest.mark.parametrize("sshfs", [False, pytest.param(True, marks=pytest.mark.plain_only)],
                                   ids=["faultfs", "sshfs"])


def stall(backing, sshfs):
    """Writes are still accepted, but cannot be published. Returns what ends it."""
    if not sshfs:
        return backing.hang("!(write|getattr)").lift
    backing.sftp.pause()
    return backing.sftp.resume


def has_exited(daemon):
    return not daemon.running or Path(f"/proc/{daemon.pid}/stat").read_text().rpartition(") ")[2][0] == "Z"


@backings
def test_sigterm_gives_up_on_a_hung_backing_and_leaves_the_locks_to_the_lease(world, sshfs):
    server, backing = world.server(lease=600), world.sshfs() if sshfs else world.faultfs()
    a, b = world.mount(server, "nodelegate", "timeout=1", backing=backing), world.mount(server)
    (p, f), (q, g), lister = opened(a / "f"), opened(b / "f"), Actor()
    assert (p.lock(f, WRITE, wait=True), p.write(f, b"x")) == (OK, 1)
    heal = stall(backing, sshfs)
    assert p.write(f, b"unpublished") == 11
    lister.begin("listdir", a.path)
    assert lister.blocked(0.1)

    a.signal(signal.SIGTERM)
    wait_until(lambda: has_exited(a), "the daemon to exit", GIVE_UP + SLACK)
    assert lister.result(SLACK) in GONE
    assert (a.mounted, p.write(f, b"x"), q.lock(g, WRITE)) == (True, "ENOTCONN", BUSY)
    assert "stays mounted and dead" in a.log()
    heal()
    assert a.wait() > 0


@pytest.mark.plain_only
def test_sigterm_waits_for_a_backing_that_is_only_slow(world):
    server, backing = world.server(lease=600), world.faultfs()
    a, b = world.mount(server, "timeout=1", backing=backing), world.mount(server)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert p.lock(f, WRITE, wait=True) == OK
    assert {p.write(p.open(a / str(number)), b"x") for number in range(GIVE_UP + 2)} == {1}
    backing.delay("fsync", "*", 1)
    assert (a.stop(), q.lock(g, WRITE)) == (0, OK)


@backings
@pytest.mark.parametrize("in_the_backing", [False, True], ids=["idle", "busy"])
def test_after_sigkill_no_program_stays_hung(world, server, sshfs, in_the_backing):
    """The last thread to die closes the backing's files, and hangs there. Which one that is varies, so many die."""
    backing = world.sshfs() if sshfs else world.faultfs()
    mounts = [world.mount(server, backing=backing) for _ in range(6)]
    holder, held = opened(world.mount(server) / "lock")
    assert holder.lock(held, WRITE) == OK
    waiters = [opened(mount / "lock") for mount in mounts]
    writers = [opened(mount / str(number)) for number, mount in enumerate(mounts) if in_the_backing]
    for p, f in waiters:
        p.begin("lock", f, WRITE, wait=True)
    wait_until(lambda: server.metric("waiters") == len(waiters), "the waiters")
    backing.pause() if sshfs else backing.hang()
    for p, f in writers:
        p.begin("write", f, b"x")
    assert all(p.blocked(0.02) for p, _ in writers)
    for mount in mounts:
        mount.signal(signal.SIGKILL)
    assert {p.result(SLACK) for p, _ in waiters + writers} <= GONE
