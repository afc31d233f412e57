"""EDEADLK for a cycle of fcntl waiters, and for nothing else."""

import os
import random
import time

import pytest

from actors import DEADLOCK, EXCLUSIVE, OK, READ, UNLOCK, WRITE, Actor, Calls, opened
from harness.hosts import also_troubled

PROBED = 0.5  # seconds in which a wait has been searched for a cycle more than once


def hold_one_each(hosts):
    """Actor i holds file i. Returns (actor, its file, the next actor's file) for each."""
    ring = []
    for i, host in enumerate(hosts):
        actor, own = opened(host / str(i))
        ring.append((actor, own, actor.open(host / str((i + 1) % len(hosts)))))
        assert [actor.lock(own, WRITE), actor.flock(own, EXCLUSIVE)] == [OK, OK]
    return ring


def close_the_cycle(hosts):
    """As on Linux, the last to wait is told, keeps what it held, and is the only one told."""
    *others, (last, own, wanted) = hold_one_each(hosts)
    for actor, _, fd in others:
        actor.begin("lock", fd, WRITE, wait=True)
        assert actor.blocked(0.1)
    assert last.lock(wanted, WRITE, wait=True) == DEADLOCK
    assert all(actor.blocked(0.1) for actor, _, _ in others)
    assert last.lock(own, UNLOCK) == OK
    for actor, fd, _ in reversed(others):
        assert [actor.result(), actor.lock(fd, UNLOCK)] == [OK, OK]


@also_troubled
def test_a_cycle_over_two_files(hosts):
    close_the_cycle(hosts)


def test_a_long_cycle_over_three_hosts(world, server):
    a, b, c = (world.mount(server, option) for option in ("delegate", "nodelegate", "wait=poll"))
    close_the_cycle([a, a, b, c, a, b])


def test_a_cycle_within_one_host_under_delegations(pair):
    close_the_cycle([pair[0], pair[0]])


@also_troubled
def test_two_readers_that_both_upgrade(hosts):
    (p, f), (q, g) = (opened(host / "f") for host in hosts)
    assert [p.lock(f, READ, 0, 10), q.lock(g, READ, 5, 10)] == [OK, OK]
    p.begin("lock", f, WRITE, 0, 10, wait=True)
    assert p.blocked(0.1)
    assert [q.lock(g, WRITE, 5, 10, wait=True), q.lock(g, UNLOCK), p.result()] == [DEADLOCK, OK, OK]


@also_troubled
def test_a_chain_is_no_cycle(hosts):
    *waiters, (head, own, _) = hold_one_each(hosts * 2)
    for actor, _, fd in waiters:
        actor.begin("lock", fd, WRITE, wait=True)
    assert all(actor.blocked(0) for actor, _, _ in waiters) and waiters[-1][0].blocked(PROBED)
    assert head.lock(own, UNLOCK) == OK
    for actor, fd, _ in reversed(waiters):
        assert [actor.result(), actor.lock(fd, UNLOCK)] == [OK, OK]


def test_an_abandoned_wait_or_a_flock_closes_no_cycle(hosts):
    (p, p_own, p_wanted), (q, _, q_wanted) = hold_one_each(hosts)
    p.begin("lock", p_wanted, WRITE, wait=True)
    assert p.blocked(0.15)
    p.interrupt()
    assert p.result() == "EINTR"
    q.begin("lock", q_wanted, WRITE, wait=True)
    p.begin("flock", p_wanted, EXCLUSIVE, wait=True)
    assert q.blocked(PROBED) and p.blocked(0)
    p.interrupt()
    assert [p.result(), p.lock(p_own, UNLOCK), q.result()] == ["EINTR", OK, OK]


def lock_in_order(directory, seed):
    """Holds are long enough for the waits behind them to be searched."""
    calls, chance = Calls(), random.Random(seed)
    files = [os.open(directory / str(i), os.O_RDWR | os.O_CREAT) for i in range(3)]
    for _ in range(15):
        chosen = sorted(chance.sample(files, 2))
        for fd in chosen:
            calls.lock(fd, WRITE, wait=True)
        time.sleep(chance.choice([0, 0, 0, 0.001, 0.001, 0.01, 0.12]))
        for fd in chosen:
            calls.lock(fd, UNLOCK)


@pytest.mark.parametrize("hosts", ["delegate", pytest.param("wait=poll", marks=pytest.mark.plain_only)], indirect=True)
def test_a_busy_queue_is_no_cycle(hosts):
    actors = [Actor() for _ in range(6)]
    for seed, actor in enumerate(actors):
        actor.begin(lock_in_order, hosts[seed % 2], seed)
    assert [actor.result() for actor in actors] == [OK] * 6
