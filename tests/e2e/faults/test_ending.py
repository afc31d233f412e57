"""However a daemon ends, a program that held a lock does not write on beside the next holder."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from actors import BUSY, EXCLUSIVE, OK, RELEASE, WRITE, Actor, opened, soon
from harness import SLACK, force_unmount, need_root, program, wait_until

LONG_LEASE = 3600
DEAD = "stays mounted and dead"
STAYING = "ends when the programs do"


@pytest.fixture
def server(world):
    return world.server(lease=LONG_LEASE)


def holding(path):
    actor, fd = opened(path)
    assert actor.flock(fd, EXCLUSIVE) == OK
    return actor, fd


def detach(world, mount):
    world.run("fusermount3", "-uz", mount, check=True)


def watchdog_of(mount):
    [child] = [pid for path in Path(f"/proc/{mount.pid}/task").glob("*/children") for pid in path.read_text().split()]
    return int(child)


@pytest.mark.parametrize("covers", [False, True], ids=["beside", "covering"])
def test_sigterm_leaves_a_holders_mount_dead(world, server, covers):
    b = world.mount(server)
    below = world.faultfs()
    a = world.mount(server, backing=below, at=below.path if covers else None)
    (p, _), (q, g) = holding(a / "lock"), opened(b / "lock")
    assert (a.stop(), q.flock(g, EXCLUSIVE)) == (0, OK)
    assert (a.mounted, p.open(a / "data"), Actor().open(a / "lock")) == (True, "ENOTCONN", "ENOTCONN")
    assert DEAD in a.log() and "error" not in a.log()

    again = world.run(program("latchfs"), below, a.path, "-o", f"server={server.address}")
    assert again.returncode == 32 and "have lost their locks" in again.stderr
    p.kill()
    world.run("fusermount3", "-u", a, check=True)
    assert not a.mounted


def test_sigterm_leaves_the_mount_dead_for_a_holder_that_has_lost_its_lock(world):
    a, b = world.pair("nodelegate", server=world.server(lease=1))
    (p, _), (q, g) = holding(a / "lock"), opened(b / "lock")
    a.pause()
    assert q.flock(g, EXCLUSIVE, wait=True) == OK
    a.resume()
    a.wait_for_log("lost the lock")
    assert (a.stop(), a.mounted, p.open(a / "data")) == (0, True, "ENOTCONN")


def test_sigterm_unmounts_once_the_locks_are_given_up(world, server):
    a = world.mount(server)
    p, f = holding(a / "lock")
    assert p.flock(f, RELEASE) == OK
    assert (a.stop(), a.mounted, DEAD in a.log()) == (0, False, False)


@pytest.mark.parametrize("how", ["closes", "exits"])
def test_a_detached_mount_serves_its_holders_after_sigterm(world, server, how):
    a, b = world.pair(server=server)
    (p, f), (q, g), (bystander, _) = holding(a / "lock"), opened(b / "lock"), opened(a / "other")
    detach(world, a)
    a.signal(signal.SIGTERM)
    a.wait_for_log(STAYING)
    assert (q.flock(g, EXCLUSIVE), p.write(f, b"more"), p.lock(f, WRITE)) == (BUSY, 4, OK)
    p.close(f) if how == "closes" else p.kill()
    assert (a.wait(), q.flock(g, EXCLUSIVE), q.pread(g, 9, 0), bystander.ended()) == (0, OK, b"more", False)


@pytest.mark.parametrize("how", ["closes", "exits"])
def test_a_mount_that_is_aborted_and_detached_keeps_its_holders_locks(world, server, how):
    need_root()
    a, b = world.pair(server=server)
    (p, f), (q, g) = holding(a / "lock"), opened(b / "lock")
    bystanders = [opened(a / "other")] if how == "exits" else []
    force_unmount(a)
    a.wait_for_log(STAYING)
    a.signal(signal.SIGTERM)
    time.sleep(0.3)
    assert (a.running, q.flock(g, EXCLUSIVE), p.write(f, b"x")) == (True, BUSY, "ENOTCONN")
    p.close(f) if how == "closes" else p.kill()
    assert (a.wait(), q.flock(g, EXCLUSIVE)) == (0, OK)
    assert not any(actor.ended() for actor, _ in bystanders)


@pytest.mark.parametrize("hangs", [False, pytest.param(True, marks=pytest.mark.plain_only)], ids=["clean", "giving_up"])
def test_an_old_daemon_leaves_its_successor_mounted(world, server, hangs):
    backing = world.faultfs()
    old = world.mount(server, "timeout=1", backing=backing)
    p, f = opened(old / "f")
    detach(world, old)
    new = world.mount(server, at=old.path)
    if hangs:
        fault = backing.hang("write")
        p.begin("write", f, b"x")
        fault.wait()
    old.signal(signal.SIGTERM)
    if hangs:
        assert p.result() in ("ECONNABORTED", "ENOTCONN")
        fault.lift()
    assert old.wait() == (32 if hangs else 0)
    assert (new.mounted, os.listdir(new)) == (True, ["f"])


def test_an_aborted_and_detached_mount_keeps_the_lock_of_an_orphan(world, server):
    need_root()
    a, b = world.pair(server=server)
    (parent, _), (q, g) = holding(a / "lock"), opened(b / "lock")
    orphan = parent.fork()
    parent.kill()
    force_unmount(a)
    a.wait_for_log(STAYING)
    assert q.flock(g, EXCLUSIVE) == BUSY
    orphan.kill()
    assert (a.wait(), q.flock(g, EXCLUSIVE)) == (0, OK)


def test_onlost_kill_spares_a_program_whose_last_close_ends_the_mount(world, server):
    for _ in range(10):
        a = world.mount(server, "onlost=kill")
        p, f = holding(a / "f")
        detach(world, a)
        assert (p.close(f), a.wait(), p.ended(0.02)) == (OK, 0, False)


@pytest.mark.plain_only
@pytest.mark.parametrize("has_holder", [False, True])
def test_sigterm_ends_a_mount_that_lies_on_its_hung_backing(world, server, has_holder):
    backing = world.faultfs()
    (backing / "dir").mkdir()
    a = world.mount(server, "timeout=1", backing=backing / "dir", at=backing / "dir")
    p, f = opened(a / "f")
    assert not has_holder or p.flock(f, EXCLUSIVE) == OK
    fault = backing.hang()
    a.signal(signal.SIGTERM)
    a.wait_for_log("does not answer, so the mount ends")
    wait_until(lambda: p.write(f, b"x") == "ENOTCONN", "the mount to die")
    fault.lift()
    assert a.wait() == 32


def test_the_programs_may_lie_below_the_mount_point(world, server):
    for name in ("latchfs", "latchwatch"):
        shutil.copy(program(name), world.backing)
    daemon = world.spawn(world.backing / "latchfs", world.backing, world.backing, "-f", "-o",
                         f"server={server.address},onlost=kill")
    daemon.wait_for_log("mounted ")
    assert daemon.stop() == 0


def test_a_lazy_unmount_logs_no_error(world, server):
    for _ in range(10):  # the last RELEASE races the end of the connection
        a = world.mount(server)
        p, f = holding(a / "f")
        assert p.pwrite(f, b"x", 0) == 1
        detach(world, a)
        p.kill()
        assert a.wait() == 0
        assert "error" not in a.log() and "warning" not in a.log()


@pytest.mark.parametrize("end", ["sigterm", "sigkill", "force", "detach_then_sigterm"])
def test_onlost_kill_ends_the_holders_however_the_daemon_ends(world, end):
    need_root()
    server = world.server(lease=2)
    a, b = world.mount(server, "onlost=kill"), world.mount(server)
    (p, _), (former, held), (bystander, _) = holding(a / "lock"), holding(a / "given up"), opened(a / "other")
    child = p.fork()
    q, g = opened(b / "lock")
    assert (former.flock(held, RELEASE), q.flock(g, EXCLUSIVE)) == (OK, BUSY)
    time.sleep(0.5)  # a release reaches the watchdog's list a moment late
    if end == "detach_then_sigterm":
        detach(world, a)
    if end == "force":
        force_unmount(a)
    else:
        a.signal(signal.SIGKILL if end == "sigkill" else signal.SIGTERM)
    assert q.flock(g, EXCLUSIVE, wait=True) == OK
    assert [p.ended(SLACK), child.ended(SLACK), former.ended(), bystander.ended()] == [True, True, False, False]
    a.wait_for_log("killed 2 processes")


@pytest.mark.parametrize("first", ["detached", "in doubt"])
def test_onlost_kill_ends_the_holders_of_a_detached_mount_that_is_cut_off(world, first):
    server = world.server(lease=2)
    a = world.mount(server, "onlost=kill")
    p, _ = holding(a / "lock")
    if first == "detached":
        detach(world, a)
    server.pause()
    if first == "in doubt":
        wait_until(lambda: a.status()["state"] == "in doubt")
        assert not p.ended(0.3)
        detach(world, a)
    assert p.ended(2 + SLACK)
    a.wait_for_log("detached and in doubt")


def test_a_crash_is_logged_with_the_repair(world, server):
    a = world.mount(server)
    a.signal(signal.SIGKILL)
    a.wait_for_log(f"run `umount '{a}'` and mount it again")
    assert f"(pid {a.pid}) has crashed or was killed" in a.log()


def test_the_watchdog_is_not_taken_for_the_daemon_and_ignores_signals(world, server):
    a = world.mount(server)
    watchdog = watchdog_of(a)
    wait_until(lambda: "signalfd" in str([os.readlink(fd) for fd in Path(f"/proc/{watchdog}/fd").iterdir()]))
    assert Path(f"/proc/{watchdog}/comm").read_text() == "latchwatch\n"
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        os.kill(watchdog, number)
    time.sleep(0.2)
    assert (os.listdir(a), a.stop(), "crashed" in a.log(), "watchdog" in a.log()) == ([], 0, False, False)


def test_without_its_watchdog_a_mount_warns_and_onlost_kill_is_refused(world, server):
    alone, point = shutil.copy(program("latchfs"), world.root), world.directory("point")
    refused = world.run(alone, world.backing, point, "-f", "-o", f"server={server.address},onlost=kill")
    assert refused.returncode == 32 and "cannot start latchwatch" in refused.stderr
    daemon = world.spawn(alone, world.backing, point, "-f", "-o", f"server={server.address}")
    daemon.wait_for_log("mounted ")
    assert soon(lambda: os.listdir(point)) == [] and "cannot start latchwatch" in daemon.whole_log()


def test_root_asks_to_be_spared_by_the_oom_killer(world, server):
    """A container may refuse, so the daemon must get whatever a shell gets."""
    need_root()
    allowed = world.run("sh", "-c", "echo -1000 > /proc/self/oom_score_adj; cat /proc/self/oom_score_adj").stdout
    a = world.mount(server, "loglevel=debug")
    assert {Path(f"/proc/{pid}/oom_score_adj").read_text() for pid in (a.pid, watchdog_of(a))} == {allowed}
    assert ("the OOM killer may choose" in a.whole_log()) == (allowed != "-1000\n")
