"""A mount that its server refuses or does not answer: what each of them says, and how often the mount asks."""

import time

from actors import BUSY, EXCLUSIVE, OK, opened

from harness import wait_until


def lock_error(mount):
    return mount.status()["lock_error"] or ""


def lose_state(world, server, *flags, lease):
    server.kill()
    successor = world.server(*flags, lease=lease, port=server.port, start=False)
    successor.launch()
    return successor


def test_lost_state_is_logged_once_and_counted_and_the_mount_backs_off(world):
    server = world.server(lease=4)
    a = world.mount(server)
    service = a.status()["service"]
    blank = lose_state(world, server, lease=4)
    wait_until(lambda: "another lock service" in lock_error(a))
    began = time.monotonic()
    wait_until(lambda: blank.metric("foreign_requests_total") >= 12)
    assert time.monotonic() - began > 1.5
    metrics = blank.metrics()
    assert metrics["latchd_refusals_total"] == metrics["latchd_foreign_requests_total"]
    assert blank.log().count(f"--adopt {service}") == 1


def test_a_holder_that_was_refused_keeps_its_lock_if_the_state_is_adopted_in_time(world):
    server = world.server(lease=6)
    a, b = world.pair(server=server)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert p.flock(f, EXCLUSIVE) == OK
    blank = lose_state(world, server, lease=6)
    wait_until(lambda: blank.ready() and blank.metric("foreign_requests_total") >= 12)
    adopter = lose_state(world, blank, "--adopt", a.status()["service"], lease=6)
    wait_until(lambda: "hand in their locks" in lock_error(a))
    wait_until(adopter.ready)
    assert (q.flock(g, EXCLUSIVE), p.pwrite(f, b"x", 0), lock_error(a)) == (BUSY, 1, "")


def test_a_mount_that_holds_nothing_notices_a_silent_server(world):
    server = world.server(lease=1)
    a = world.mount(server)
    wait_until(lambda: not lock_error(a))
    server.pause()
    wait_until(lambda: server.address in lock_error(a))
    server.resume()
    wait_until(lambda: not lock_error(a))
