"""A host that has a file to itself locks it without the server, and no other host can tell."""

import os
import select
import time

import pytest

from actors import BUSY, EXCLUSIVE, OK, READ, RELEASE, SHARED, UNLOCK, WRITE, Actor, Calls, opened
from harness import wait_until


@pytest.fixture
def server(world):
    """No lease ends within a test, so a server may be paused."""
    return world.server(lease=600)


def cycle(fd, kind=WRITE, times=1):
    calls = Calls()
    for _ in range(times):
        calls.lock(fd, kind, wait=True)
        calls.lock(fd, UNLOCK)


def test_a_lone_host_needs_no_server(pair, server):
    (p, f), (q, g) = opened(pair[0] / "f"), opened(pair[0] / "f")
    assert [p.call(cycle, f), p.close(f), server.metric("delegations")] == [OK, OK, 1]
    server.pause()
    f = p.open(pair[0] / "f")  # the delegation has outlived a close
    assert [p.lock(f, WRITE), p.write(f, b"x"), q.lock(g, READ), q.probe(g, READ)] == [OK, 1, BUSY, (WRITE, 0, 0)]
    assert [p.flock(f, EXCLUSIVE), q.flock(g, SHARED)] == [OK, BUSY]
    q.begin("flock", g, SHARED, wait=True)
    assert [q.blocked(0.02), p.flock(f, RELEASE), q.result()] == [True, OK, OK]


def test_nodelegate_asks_for_every_lock(world, server):
    p, f = opened(world.mount(server, "nodelegate") / "f")
    assert p.call(cycle, f, times=20) == OK
    assert [server.metric("grants_total"), server.metric("delegation_grants_total")] == [20, 0]


def test_a_recall_hands_in_exactly_what_is_held(pair, server):
    (p, f), (q, g) = (opened(mount / "f") for mount in pair)
    assert [p.lock(f, WRITE), p.lock(f, UNLOCK, 10, 10), p.lock(f, READ, 30, 10), p.flock(f, SHARED)] == [OK] * 4
    assert [server.metric("grants_total"), q.lock(g, WRITE, 10, 10), server.metric("recalls_total")] == [1, OK, 1]
    assert [q.probe(g, WRITE, at, 1) for at in (0, 20, 30, 40)] == [
        (WRITE, 0, 10), (WRITE, 20, 10), (READ, 30, 10), (WRITE, 40, 0)]
    assert [q.flock(g, EXCLUSIVE), q.flock(g, SHARED), p.lock(f, READ, 10, 1)] == [BUSY, OK, BUSY]


def lock_every_other_byte(fd, count):
    for at in range(0, 2 * count, 2):
        Calls().lock(fd, WRITE, at, 1)


def test_a_recall_hands_in_more_locks_than_a_request_holds(pair):
    (p, f), (q, g) = (opened(mount / "f") for mount in pair)
    assert p.call(lock_every_other_byte, f, 3000) == OK
    assert [q.lock(g, WRITE, at, 1) for at in (5998, 5999, 3000, 3001, 0, 1)] == [BUSY, OK] * 3
    assert [p.close(f), q.lock(g, WRITE)] == [OK, OK]


def test_a_recall_publishes_mapped_pages(pair, server):
    (p, f), (q, g) = (opened(mount / "f") for mount in pair)
    assert [p.lock(f, WRITE), p.ftruncate(f, 4096), p.map(f, 4096), p.store(b"new"), p.lock(f, UNLOCK)] == [OK] * 5
    assert [server.metric("delegations"), q.lock(g, READ), q.pread(g, 3, 0)] == [1, OK, b"new"]


def test_a_try_waits_for_the_delegate_and_is_never_guessed(world, server):
    a, b = world.mount(server), world.mount(server, "timeout=1")
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert p.call(cycle, f) == OK
    a.pause()
    assert q.lock(g, WRITE) == "ENOLCK"
    a.resume()
    wait_until(lambda: server.metric("delegations") == 0, "the recall")
    assert [q.lock(g, WRITE), p.lock(f, READ)] == [OK, BUSY]


def test_readers_share_a_delegation_until_someone_writes(world, server):
    readers = [opened(world.mount(server) / "f") for _ in range(2)]
    writer, h = opened(world.mount(server) / "f")

    def both_have_one():
        assert [actor.call(cycle, fd, READ) for actor, fd in readers] == [OK, OK]
        return server.metric("delegations") == 2

    wait_until(both_have_one)
    server.pause()
    assert [actor.lock(fd, READ, 10 * i, 10) for i, (actor, fd) in enumerate(readers)] == [OK, OK]
    server.resume()
    assert [writer.lock(h, WRITE, at, 10) for at in (0, 10, 20)] == [BUSY, BUSY, OK]
    assert [actor.lock(fd, READ, 20, 1) for actor, fd in readers] == [BUSY, BUSY]


def test_a_shared_delegate_cannot_upgrade_alone(pair, server):
    (p, f), (q, g) = (opened(mount / "f") for mount in pair)
    wait_until(lambda: [p.call(cycle, f, READ), q.call(cycle, g, READ), server.metric("delegations")] == [OK, OK, 2])
    assert [p.lock(f, READ), q.lock(g, READ), p.lock(f, WRITE), q.lock(g, UNLOCK), p.lock(f, WRITE)] == [
        OK, OK, BUSY, OK, OK]


@pytest.mark.plain_only
def test_an_idle_delegation_goes_back(pair, server):
    (p, f), (q, g) = (opened(mount / "idle") for mount in pair)
    held = p.open(pair[0] / "held")
    assert [p.lock(held, WRITE), p.call(cycle, f), server.metric("delegations")] == [OK, OK, 2]
    wait_until(lambda: server.metric("delegations") < 2, "the delegation to go back")
    assert [q.lock(g, WRITE), server.metric("recalls_total")] == [OK, 0]
    assert q.lock(q.open(pair[1] / "held"), READ) == BUSY


def test_a_file_that_keeps_changing_hands_is_not_delegated_until_it_settles(pair, server):
    (p, f), (q, g) = (opened(mount / "f") for mount in pair)
    began = time.monotonic()
    for _ in range(100):
        assert [p.call(cycle, f), q.call(cycle, g)] == [OK, OK]
    lulls = (time.monotonic() - began) // 0.25  # a loaded machine may leave the file alone for long enough
    assert server.metric("recalls_total") <= 1 + lulls
    wait_until(lambda: p.call(cycle, f) == OK and server.metric("delegations") == 1, "a new delegation")


def keep_busy(path, stop):
    calls, fd = Calls(), os.open(path, os.O_RDWR)
    while not select.select([stop], [], [], 0)[0]:
        calls.lock(fd, WRITE, wait=True)
        calls.pwrite(fd, b"busy", 0)
        calls.lock(fd, UNLOCK)


def test_busy_processes_cannot_starve_another_host(pair, server):
    stop, stopper = os.pipe()
    (q, g), busy = opened(pair[1] / "f"), [Actor() for _ in range(3)]
    for actor in busy:
        actor.begin(keep_busy, pair[0] / "f", stop)
    wait_until(lambda: server.metric("delegation_grants_total"))
    for _ in range(20):
        assert [q.lock(g, WRITE, wait=True), q.pwrite(g, b"mine", 0), q.pread(g, 4, 0)] == [OK, 4, b"mine"]
        assert q.lock(g, UNLOCK) == OK
    os.write(stopper, b"x")
    assert [actor.result() for actor in busy] == [OK] * 3
    os.close(stop)
    os.close(stopper)
