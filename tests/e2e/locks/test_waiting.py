"""Whom a release wakes, and what waiters cost."""

import os
import time

import pytest

from actors import BUSY, EXCLUSIVE, OK, READ, RELEASE, SHARED, UNLOCK, WRITE, opened
from harness import need, sanitizer, wait_until

# With no poll for a minute, only a wake-up can end a wait in time.
NO_POLLS = "backoff_min=60000,backoff_max=60000"
ABSENT = 1.1  # seconds of silence after which a mount's waiters are passed over


@pytest.fixture(params=["delegate", "nodelegate"])
def mounts(request, world, server):
    return [world.mount(server, request.param, NO_POLLS) for _ in range(3)]


def holding(mount, *arguments):
    actor, fd = opened(mount / "f")
    assert actor.lock(fd, *arguments) == OK
    return actor, fd


def queued(mount, *arguments):
    """A waiter that has reached the server."""
    actor, fd = opened(mount / "f")
    before = mount.server.metric("waiters")
    actor.begin("lock", fd, *arguments, wait=True)
    wait_until(lambda: mount.server.metric("waiters") > before, "the waiter to reach the server")
    return actor, fd


def woken(waiters):
    """Which of them have their lock, a moment after a release."""
    return [not actor.blocked(0.02) and actor.result() == OK for actor, _ in waiters]


def test_writers_are_served_oldest_first_across_hosts(mounts):
    a, b, c = mounts
    line = [holding(a, WRITE), *(queued(mount, WRITE) for mount in (b, a, a, c, b, c, a))]
    for (holder, fd), (successor, _) in zip(line, line[1:]):
        assert [holder.lock(fd, UNLOCK), holder.lock(fd, WRITE), successor.result()] == [OK, BUSY, OK]


def test_a_waiter_keeps_its_place_through_polls(world, server):
    a, b = world.mount(server, NO_POLLS), world.mount(server, "backoff_min=1,backoff_max=1")
    (p, f), (q, g), (r, _) = holding(a, WRITE), queued(b, WRITE), queued(a, WRITE)
    assert q.blocked(0.2)
    assert [p.lock(f, UNLOCK), q.result(), q.lock(g, UNLOCK), r.result()] == [OK] * 4


def test_a_waiter_keeps_its_place_through_a_recall(world, server):
    a, b = world.pair(NO_POLLS, server=server)
    (p, f), (q, g), (r, h) = holding(a, WRITE), opened(a / "f"), opened(b / "f")
    q.begin("flock", g, EXCLUSIVE)
    assert [q.result(), server.metric("delegations")] == [OK, 1]
    p.begin("flock", f, EXCLUSIVE, wait=True)
    wait_until(lambda: a.status()["waiters"], "the first waiter")
    assert p.blocked(0.5)  # a call that is sent again looks younger by that message's delay
    r.begin("flock", h, EXCLUSIVE, wait=True)
    wait_until(lambda: server.metric("waiters") == 2, "both waiters to reach the server")
    assert [q.flock(g, RELEASE), p.result(), p.flock(f, RELEASE), r.result()] == [OK] * 4


def test_readers_wake_together(mounts):
    a, b, c = mounts
    p, f = holding(a, WRITE)
    first, writer, *others = queued(b, READ), queued(c, WRITE), queued(a, READ), queued(c, READ), queued(b, READ)
    assert p.lock(f, READ) == OK  # a downgrade is a release too
    assert [actor.result() for actor, _ in (first, *others)] == [OK] * 4
    for actor, fd in (first, *others, (p, f)):
        assert [woken([writer]), actor.lock(fd, UNLOCK)] == [[False], OK]
    assert writer[0].result() == OK


def test_a_release_wakes_only_whom_it_unblocks(mounts):
    a, b, c = mounts
    p, f = holding(a, WRITE, 0, 30)
    wide, low, high = queued(b, WRITE, 0, 30), queued(c, WRITE, 0, 10), queued(b, WRITE, 20, 10)
    assert [p.lock(f, UNLOCK, 20, 10), high[0].result(), woken([wide, low])] == [OK, OK, [False, False]]
    assert [p.lock(f, UNLOCK), low[0].result(), woken([wide])] == [OK, OK, [False]]
    assert [low[0].close(low[1]), high[0].close(high[1]), wide[0].result()] == [OK] * 3


def test_a_waiter_refuses_and_delays_nobody(mounts):
    a, b, c = mounts
    holding(a, READ, 0, 10)
    queued(b, WRITE)
    q, g = opened(c / "f")
    assert [q.probe(g, READ), q.lock(g, READ, 0, 10, wait=True), q.lock(g, WRITE, 10, 10)] == [OK] * 3


def test_dead_waiters_hold_up_nobody(world):
    """The lease is longer than the test, so none of them is cleared by its expiry."""
    server = world.server(lease=3600)
    a, b, c = (world.mount(server, NO_POLLS) for _ in range(3))
    p, f = holding(a, WRITE)
    (killed, _), (interrupted, _), _, (last, _) = (queued(mount, WRITE) for mount in (b, b, c, b))
    killed.kill()
    interrupted.interrupt()
    assert interrupted.result() == "EINTR"
    c.kill()
    time.sleep(ABSENT)
    assert [p.lock(f, UNLOCK), last.result()] == [OK, OK]


def test_a_paused_hosts_waiter_is_passed_over_and_served_on_its_return(world):
    server = world.server(lease=3600)
    a, b = world.pair(NO_POLLS, server=server)
    (p, f), (q, _), (r, h) = holding(a, WRITE), queued(b, WRITE), queued(a, WRITE)
    b.pause()
    time.sleep(ABSENT)
    assert [p.lock(f, UNLOCK), r.result(), r.lock(h, UNLOCK)] == [OK] * 3
    b.resume()
    assert q.result() == OK


def test_a_poller_asks_again_and_backs_off(world, server):
    a, b = world.pair("wait=poll", "backoff_min=20,backoff_max=60000", server=server)
    p, f = holding(a, WRITE)
    q, _ = queued(b, WRITE)
    before = server.metric("operations_total")
    wait_until(lambda: server.metric("operations_total") >= before + 2, "two polls")
    assert q.blocked(0.5)
    assert server.metric("operations_total") < before + 20
    assert [p.lock(f, UNLOCK), q.result()] == [OK, OK]


@pytest.mark.parametrize("option", ["wait=wake", pytest.param("wait=poll", marks=pytest.mark.plain_only)])
def test_a_thousand_blocked_processes_leave_the_mount_responsive(world, server, option):
    need("flock")
    count = 200 if sanitizer() else 1000
    a, b = world.pair(option, server=server)
    (p, f), (q, g), (r, h) = opened(a / "f"), opened(a / "other"), opened(b / "other")
    assert p.flock(f, EXCLUSIVE) == OK
    crowd = world.spawn("sh", "-c", f"for i in $(seq {count}); do (flock -s 9 && echo got) 9<f & done; wait", cwd=b)
    wait_until(lambda: b.status()["waiters"] == count, "them all to block", timeout=90)
    assert [r.flock(h, EXCLUSIVE), r.write(h, b"alive"), q.flock(g, SHARED), r.flock(h, RELEASE)] == [OK, 5, BUSY, OK]
    assert len(os.listdir(f"/proc/{b.pid}/task")) < 100 and server.metric("connections") < 10
    assert [crowd.log(), p.flock(f, RELEASE), crowd.wait(90), crowd.log()] == ["", OK, 0, "got\n" * count]
