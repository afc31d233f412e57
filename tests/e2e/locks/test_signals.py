"""A wait that ends early: by a signal, a close or maxwait. None may leave a lock behind."""

import ctypes
import errno
import fcntl
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from actors import BUSY, EXCLUSIVE, FLOCK, OK, READ, RELEASE, SHARED, UNLOCK, WRITE, Actor, Calls, opened, soon
from harness import need, threads_asleep_in, wait_until

libc = ctypes.CDLL(None, use_errno=True)


def catch_quietly(restart):
    signal.signal(signal.SIGUSR1, lambda *_: None)
    signal.siginterrupt(signal.SIGUSR1, not restart)


def wait_once(fd, use_flock=False):
    """The system call's own result, which Python would retry on EINTR."""
    whole_file = FLOCK.pack(WRITE, os.SEEK_SET, 0, 0, 0)
    status = libc.flock(fd, EXCLUSIVE) if use_flock else libc.fcntl(fd, fcntl.F_SETLKW, whole_file)
    return OK if status == 0 else errno.errorcode.get(ctypes.get_errno(), ctypes.get_errno())


def contenders(hosts, restart=False):
    (p, f), (q, g) = (opened(host / "f") for host in hosts)
    assert [p.lock(f, WRITE), p.flock(f, EXCLUSIVE), q.call(catch_quietly, restart)] == [OK] * 3
    return p, f, q, g


def test_a_signal_ends_a_wait_and_spares_other_locks(hosts):
    p, f, q, g = contenders(hosts)
    assert [p.lock(f, UNLOCK, 0, 10), q.lock(g, READ, 0, 10)] == [OK, OK]
    for use_flock in (False, True):
        q.begin(wait_once, g, use_flock)
        assert q.blocked(0.05)
        q.interrupt()
        assert q.result() == "EINTR"
    assert [p.lock(f, UNLOCK), p.flock(f, RELEASE)] == [OK, OK]
    assert q.blocked(0.05)  # time for a forgotten waiter to take the lock
    assert [p.probe(f, WRITE), p.probe(f, READ), p.flock(f, EXCLUSIVE)] == [(READ, 0, 10), OK, OK]


def test_a_wait_goes_on_after_a_restarting_signal_or_a_stop(hosts):
    p, f, q, g = contenders(hosts, restart=True)
    q.begin(wait_once, g)
    assert q.blocked(0.05)
    q.interrupt()
    assert q.blocked(0.05)
    q.signal(signal.SIGSTOP)
    wait_until(lambda: q.state() == "T", "the stop")
    assert [p.lock(f, UNLOCK), p.lock(f, WRITE)] == [OK, OK]  # it takes nothing while it is stopped
    q.signal(signal.SIGCONT)
    assert q.blocked(0.05)
    assert [p.lock(f, UNLOCK), q.result(), p.lock(f, READ)] == [OK, OK, BUSY]


def test_a_signal_that_races_a_grant_tells_the_truth(hosts):
    p, f, q, g = contenders(hosts)
    pauses = random.Random(1)
    for _ in range(60):
        q.begin(wait_once, g)
        assert q.blocked(0)
        p.begin("lock", f, UNLOCK)
        time.sleep(pauses.choice([0, 0.0001, 0.0003, 0.001]))
        q.interrupt()
        assert p.result() == OK
        result = q.result()
        if result == "EINTR":
            assert p.probe(f, WRITE) == OK
        else:
            assert [result, p.probe(f, WRITE)] == [OK, (WRITE, 0, 0)]
        assert [q.lock(g, UNLOCK), p.lock(f, WRITE)] == [OK, OK]


def test_a_kill_that_races_a_grant_leaves_nothing(hosts):
    parent, (p, f) = Actor(), opened(hosts[0] / "f")
    for turn in range(12):
        assert [p.lock(f, WRITE), soon(lambda: p.flock(f, EXCLUSIVE))] == [OK, OK]
        q = parent.fork()
        q.begin(wait_once, q.open(hosts[1] / "f"), turn % 2)
        assert q.blocked(0)
        p.begin("flock", f, RELEASE) if turn % 2 else p.begin("lock", f, UNLOCK)
        q.kill()
        assert [q.ended(), p.result()] == [True, OK]


def close_under_a_wait(fd):
    global waiting
    waiting = ThreadPoolExecutor().submit(Calls().lock, fd, WRITE, wait=True)
    wait_until(lambda: threads_asleep_in(os.getpid(), fd, fcntl.F_SETLKW), "the thread to wait")
    os.close(fd)


def outcome_of_the_wait():
    return waiting.result()


def test_a_grant_after_another_thread_closed_the_file_is_given_back(hosts):
    p, f, q, g = contenders(hosts)
    assert [q.call(close_under_a_wait, g), p.lock(f, UNLOCK), q.call(outcome_of_the_wait)] == [OK, OK, "EBADF"]
    assert soon(lambda: p.lock(f, WRITE)) == OK


def test_flock_1_times_out(world, pair):
    need("flock")
    p, f, _, _ = contenders(pair)
    for patience in (["--nonblock"], ["--timeout", "0.1"]):
        assert world.run("flock", *patience, "--conflict-exit-code", 42, pair[1] / "f", "true").returncode == 42
    assert [p.flock(f, RELEASE), world.run("flock", "--nonblock", pair[1] / "f", "true").returncode] == [OK, 0]


@pytest.mark.parametrize("option", ["wait=wake", "wait=poll"])
@pytest.mark.parametrize("holder", [0, 1], ids=["remote", "local"])
def test_maxwait_ends_a_wait(world, option, holder):
    mounts = world.pair(option, "maxwait=0.3")
    p, f, q, g = contenders([mounts[holder], mounts[1]])
    for use_flock in (False, True):
        began = time.monotonic()
        assert q.call(wait_once, g, use_flock) == "ENOLCK"
        assert time.monotonic() - began > 0.29
    assert [p.lock(f, UNLOCK), p.flock(f, RELEASE), p.lock(f, READ), p.flock(f, SHARED)] == [OK] * 4
    assert [q.lock(g, READ, wait=True), q.flock(g, SHARED, wait=True)] == [OK, OK]
