"""Tries beside closes, and waits under a timer. A try is neither refused for a closed file nor slow for an open one."""

import ctypes
import signal

import pytest

from actors import BUSY, DEADLOCK, EXCLUSIVE, OK, READ, RELEASE, SHARED, UNLOCK, WRITE, Actor, Closes, opened
from harness import wait_until

# No keepalive falls due, and no lock passes on, within a test.
LONG_LEASE = 3600
# Longer than a try waits for a RELEASE that has not come, or for a mount that does not answer.
PAST_EVERY_GRACE = 0.6
# Longer than a try waits for a RELEASE alone.
SLOW_CALL = 0.15
# Children exit far more often than a try waits for a RELEASE, until the file `stop` appears.
JOB = "echo >> runs; for i in 1 2 3; do while ! test -e stop; do sleep 0.02; done & done; wait"

on_each_backing = pytest.mark.parametrize(
    "sshfs", [pytest.param(False, id="local"), pytest.param(True, id="sshfs", marks=pytest.mark.plain_only)])


def start_job(world, mount, folder):
    job = world.spawn("flock", "-n", mount / "job.lock", "sh", "-c", f"cd {folder}; {JOB}")
    wait_until((folder / "runs").exists, "the job to start")
    return job


def start_timer(seconds):
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)


def wait_for_flock(fd):
    """In one system call, which the kernel restarts."""
    if ctypes.CDLL(None, use_errno=True).flock(fd, EXCLUSIVE) < 0:
        raise OSError(ctypes.get_errno(), "flock")


def test_a_job_whose_children_exit_refuses_tries(world, hosts):
    folder = world.directory("job")
    job = start_job(world, hosts[0], folder)
    for host in hosts * 2:
        p, f = opened(host / "job.lock")
        assert [p.flock(f, EXCLUSIVE), p.flock(f, SHARED)] == [BUSY, BUSY]
    (folder / "stop").touch()
    assert job.wait() == 0


@on_each_backing
def test_a_cron_job_under_flock_n_runs_once(world, sshfs):
    a, b = world.pair(sshfs=sshfs)
    folder = world.directory("job")
    job = start_job(world, a, folder)
    for host in (b, a):
        second = world.run("flock", "-n", "-E", 42, host / "job.lock", "sh", "-c", f"echo >> {folder}/runs")
        assert second.returncode == 42
    (folder / "stop").touch()
    assert (job.wait(), (folder / "runs").read_text()) == (0, "\n")


@pytest.mark.parametrize("option", ["delegate", "nodelegate"])
def test_the_exit_of_a_child_costs_no_request(world, option):
    proxy = world.proxy(world.server(lease=LONG_LEASE))
    holder, f = opened(world.mount(proxy, option) / "f")
    assert [holder.flock(f, EXCLUSIVE), holder.lock(f, WRITE, ofd=True)] == [OK, OK]
    before = wait_until(lambda: proxy.is_quiet(0.2) and proxy.sent["up"], "the mount to fall silent")
    for _ in range(5):
        holder.fork().kill()
    assert wait_until(lambda: proxy.is_quiet(0.2) and proxy.sent["up"], "the mount to fall silent") == before


@pytest.mark.plain_only
@on_each_backing
@pytest.mark.parametrize("option", ["delegate", "nodelegate"])
def test_the_only_user_of_a_file_is_not_refused_beside_a_writer(world, option, sshfs):
    backing = world.faultfs()
    backing.delay("write" if sshfs else "@(flush|fsync)", "copy", SLOW_CALL)
    mount = world.mount(world.server(), option, backing=world.sshfs(directory=backing.path) if sshfs else backing)
    p, (writer, copy) = Actor(), opened(mount / "copy")
    for _ in range(4):
        f = p.open(mount / "job.lock")
        assert [p.flock(f, EXCLUSIVE), writer.write(copy, b"data"), p.close(f)] == [OK, 4, OK]


@pytest.mark.parametrize("option", ["delegate", "nodelegate"])
def test_a_try_waits_for_the_publish_of_a_closed_file(world, server, option):
    backing = world.faultfs()
    a, b = world.mount(server, option, backing=backing), world.mount(server, option)
    (p, f), (writer, other) = opened(a / "f"), opened(a / "other")
    triers = [opened(host / "f") for host in (a, b)]
    assert [p.flock(f, EXCLUSIVE), writer.write(other, b"data")] == [OK, 4]
    hang = backing.hang("@(flush|fsync)", "other")
    assert p.close(f) == OK
    hang.wait()
    for q, g in triers:
        q.begin("flock", g, SHARED)
    assert [triers[0][0].blocked(0), triers[1][0].blocked(PAST_EVERY_GRACE)] == [True, True]
    hang.lift()
    assert [q.result() for q, _ in triers] == [OK, OK]


@on_each_backing
def test_a_try_after_a_close_on_a_slow_link_is_not_refused(world, server, sshfs):
    proxy = world.proxy(server)
    far, near = (world.mount(each, backing=world.sshfs() if sshfs else None) for each in (proxy, server))
    proxy.delay = 0.06
    p, (q, g) = Actor(), opened(near / "f")
    # With an fcntl lock, the close itself takes a round trip.
    for has_fcntl_lock in (False, True):
        f = p.open(far / "f")
        assert [p.flock(f, EXCLUSIVE, wait=True), q.flock(g, EXCLUSIVE)] == [OK, BUSY]
        assert [p.lock(f, WRITE if has_fcntl_lock else UNLOCK), p.close(f)] == [OK, OK]
        assert [q.flock(g, EXCLUSIVE), q.flock(g, RELEASE)] == [OK, OK]


@pytest.mark.parametrize("release", ["unlock", "downgrade", "close"])
def test_a_release_of_a_contended_lock_returns_unacknowledged_and_no_try_is_refused(world, release):
    server = world.server(lease=LONG_LEASE)
    proxy = world.proxy(server)
    proxy.delay = 0.001
    (p, f), (q, g) = (opened(world.mount(each, "nodelegate", "timeout=600") / "f") for each in (proxy, server))
    assert [q.lock(g, WRITE), q.lock(g, UNLOCK), p.lock(f, WRITE)] == [OK] * 3
    proxy.cut()
    assert (p.close(f) if release == "close" else p.lock(f, UNLOCK if release == "unlock" else READ)) == OK
    q.begin("lock", g, READ)
    assert q.blocked(PAST_EVERY_GRACE)
    proxy.heal()
    assert q.result() == OK


def test_a_paused_holder_still_holds(world):
    a, b = world.pair("nodelegate", server=world.server(lease=LONG_LEASE))
    (p, f), (q, g), closes = opened(a / "f"), opened(b / "f"), Closes()
    assert p.flock(f, EXCLUSIVE) == OK
    a.pause()
    assert [q.flock(g, EXCLUSIVE) for _ in range(3)] == [BUSY] * 3
    a.resume()
    assert p.lock(f, WRITE) == OK
    closes.begin()
    assert [p.close(f), closes.then(lambda: q.flock(g, EXCLUSIVE))] == [OK, OK]


@pytest.mark.parametrize("option", ["delegate", "nodelegate"])
def test_a_restarted_wait_keeps_its_place(world, server, option):
    a, b = world.pair(option, server=server)
    (holder, f), (first, g), (second, h) = opened(a / "f"), opened(b / "f"), opened(a / "f")
    assert [holder.flock(f, EXCLUSIVE), first.call(start_timer, 0)] == [OK, OK]

    def await_queue(waiters, cancelled):
        wait_until(lambda: server.metric("timeouts_total") == cancelled and server.metric("waiters") == waiters,
                   f"{waiters} waiters after {cancelled} signals")

    first.begin(wait_for_flock, g)
    await_queue(1, 0)
    # Ages are kept to within a message's delay.
    assert first.blocked(0.2)
    second.begin("flock", h, EXCLUSIVE, wait=True)
    await_queue(2, 0)
    for signals in (1, 2):
        first.signal(signal.SIGALRM)
        await_queue(2, signals)
    assert [holder.flock(f, RELEASE), first.result(5), second.blocked(0)] == [OK, OK, True]


def test_a_deadlock_of_waiters_under_timers_is_found(hosts):
    (p, f), (q, g) = opened(hosts[0] / "f"), opened(hosts[1] / "f")
    assert [p.lock(f, WRITE, 0, 1), q.lock(g, WRITE, 1, 1)] == [OK, OK]
    assert [p.call(start_timer, 0.02), q.call(start_timer, 0.03)] == [OK, OK]
    p.begin("lock", f, WRITE, 1, 1, wait=True)
    q.begin("lock", g, WRITE, 0, 1, wait=True)
    victim, other = wait_until(lambda: (not p.blocked(0) and (p, q)) or (not q.blocked(0) and (q, p)), "a victim")
    assert victim.result() == DEADLOCK
    victim.kill()
    assert other.result() == OK


def test_maxwait_counts_from_the_first_call_of_a_waiter_under_a_timer(world):
    a, b = world.pair("maxwait=0.3")
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert [p.flock(f, EXCLUSIVE), q.call(start_timer, 0.02)] == [OK, OK]
    assert q.call(wait_for_flock, g) == "ENOLCK"
