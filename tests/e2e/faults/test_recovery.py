"""Restarts, absent servers and dead mounts."""

import os
import shutil
import time

import pytest

from actors import BUSY, EXCLUSIVE, OK, READ, RELEASE, UNLOCK, WRITE, opened, soon
from harness import need_root, wait_until

either_way = pytest.mark.parametrize("option", ["delegate", "nodelegate"])


def decided(attempt):
    """ENOLCK only says that the server was not back yet."""
    return wait_until(lambda: (result := attempt()) != "ENOLCK" and result)


def reconnected(mount, epoch):
    wait_until(lambda: (status := mount.status())["epoch"] > epoch and status["state"] == "live", "a new epoch")


@either_way
def test_every_lock_survives_two_crashes_in_a_row(world, server, option):
    a, b = world.pair(option, server=server)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert [p.lock(f, WRITE, 0, 10), p.lock(f, READ, 20, 10, ofd=True), p.flock(f, EXCLUSIVE)] == [OK] * 3
    a.pause()  # so that the first recovery cannot end
    for _ in range(2):
        server.kill()
        server.launch()
        q.begin("lock", g, WRITE, 0, 10, wait=True)
        assert q.blocked()
        q.interrupt()
        assert q.result() == "EINTR"
    a.resume()
    assert decided(lambda: q.probe(g, WRITE, 0, 15)) == (WRITE, 0, 10)
    assert (q.probe(g, WRITE, 15, 100), q.flock(g, EXCLUSIVE), q.lock(g, WRITE, 10, 10)) == ((READ, 20, 10), BUSY, OK)
    assert p.write(f, b"still mine") == 10
    assert a.status()["counters"]["lost_locks"] == 0


def test_a_restart_keeps_an_upgrade_and_does_not_revive_a_release(world, server):
    a, b = world.pair("nodelegate", "timeout=0.3", server=server)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    for kind, start in [(READ, 0), (WRITE, 0), (WRITE, 5)]:
        assert p.lock(f, kind, start, 1, wait=True) == OK
    server.kill()
    assert p.lock(f, UNLOCK, 5, 1) == OK
    server.start()
    assert decided(lambda: q.lock(g, READ, 0, 1)) == BUSY
    assert q.lock(g, WRITE, 5, 1, wait=True) == OK


def test_a_restart_with_a_shorter_lease_waits_out_the_longer(world):
    server = world.server(lease=30)
    link = world.proxy(server)
    (p, f), (q, g) = opened(world.mount(link) / "f"), opened(world.mount(server) / "f")
    assert p.lock(f, WRITE) == OK
    link.refuse()
    server.kill()
    server.argv[server.argv.index("--lease") + 1] = "0.5"
    server.launch()
    q.begin("lock", g, WRITE, wait=True)
    assert q.blocked(1.5)
    link.heal()
    assert (p.write(f, b"x"), p.close(f), q.result()) == (1, OK, OK)


def test_a_host_that_lost_a_lock_cannot_reclaim_it_after_a_restart(world):
    server = world.server(lease=1)
    link = world.proxy(server)
    a, b = world.mount(link), world.mount(server)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert p.lock(f, WRITE) == OK
    link.refuse()
    assert q.lock(g, WRITE, wait=True) == OK
    b.pause()  # the loser is the first to reach the new server
    server.kill()
    link.heal()
    server.launch()
    assert p.write(f, b"stale") == "EIO"
    b.resume()
    assert (world.backing / "f").read_bytes() == b""


def test_with_no_server_a_try_fails_a_wait_goes_on_and_the_rest_works(world, server):
    a, b = world.pair("nodelegate", "timeout=0.3", server=server)
    (p, f), (q, g), (r, h) = opened(a / "held"), opened(a / "free"), opened(b / "held")
    assert decided(lambda: p.lock(f, WRITE)) == OK
    server.kill()
    assert [q.lock(g, WRITE), q.flock(g, EXCLUSIVE), q.probe(g, WRITE)] == ["ENOLCK"] * 3
    assert (q.write(g, b"data"), q.pread(g, 4, 0), q.mkdir(a / "d")) == (4, b"data", OK)
    r.begin("lock", h, WRITE, wait=True)
    assert p.close(f) == OK
    assert r.blocked()
    server.start()
    assert r.result() == OK


def test_maxwait_ends_a_wait_for_an_absent_server(world, server):
    p, f = opened(world.mount(server, "maxwait=0.3", "timeout=0.3") / "f")
    server.kill()
    assert p.flock(f, EXCLUSIVE, wait=True) == "ENOLCK"


@either_way
def test_a_mount_that_dies_after_its_first_grant_passes_it_on_after_a_lease(world, option):
    server = world.server(lease=1)
    a, b = world.pair(option, server=server)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    asked = time.monotonic()
    assert p.flock(f, EXCLUSIVE) == OK
    a.kill()
    assert q.flock(g, EXCLUSIVE, wait=True) == OK
    assert time.monotonic() - asked >= 1
    assert p.write(f, b"x") == "ENOTCONN"


@pytest.mark.parametrize("outage", ["link", "server paused", "server down", "mount paused"])
def test_an_outage_with_no_competitor_loses_nothing(world, outage):
    server = world.server(lease=1)
    link = world.proxy(server)
    a = world.mount(link)
    p, f = opened(a / "f")
    assert p.lock(f, WRITE) == OK
    begin, end = {"link": (link.cut, link.heal), "server paused": (server.pause, server.resume),
                  "server down": (server.kill, server.start), "mount paused": (a.pause, a.resume)}[outage]
    begin()
    time.sleep(1.1)
    p.begin("write", f, b"kept")
    assert p.blocked(0.1)
    end()
    assert (p.result(), p.lock(f, UNLOCK)) == (4, OK)
    assert a.status()["counters"]["lost_locks"] == 0


@pytest.mark.parametrize("ending", ["timeout", "signal"])
def test_a_grant_whose_reply_was_lost_does_not_stick(world, server, ending):
    link = world.proxy(server)
    a, b = world.mount(link, "nodelegate", "timeout=0.5"), world.mount(server, "nodelegate")
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert (decided(lambda: p.lock(f, WRITE)), p.lock(f, UNLOCK)) == (OK, OK)
    link.cut("down")
    p.begin("lock", f, WRITE, wait=ending == "signal")
    wait_until(lambda: q.probe(g, WRITE) != OK, "the server to grant it")
    if ending == "signal":
        p.interrupt()
    assert p.result() == {"timeout": "ENOLCK", "signal": "EINTR"}[ending]
    link.reset()
    link.heal()
    assert soon(lambda: q.lock(g, WRITE)) == OK


def test_a_failed_unlock_is_retried(world, server):
    link = world.proxy(server)
    a, b = world.mount(link, "nodelegate", "timeout=0.3"), world.mount(server)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert p.flock(f, EXCLUSIVE, wait=True) == OK
    link.refuse()
    assert (p.flock(f, RELEASE), q.flock(g, EXCLUSIVE)) == (OK, BUSY)
    link.heal()
    assert soon(lambda: q.flock(g, EXCLUSIVE)) == OK
    assert a.status()["counters"]["lost_sessions"] == 0


def test_a_grant_that_comes_too_late_is_not_used(world):
    server = world.server(lease=1)
    link = world.proxy(server)
    a, b = world.mount(link, "nodelegate", "timeout=20"), world.mount(server, "nodelegate", "timeout=20")
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert (p.lock(f, WRITE), p.lock(f, UNLOCK)) == (OK, OK)
    link.cut("down")
    p.begin("lock", f, WRITE)
    wait_until(lambda: q.probe(g, WRITE) != OK, "the server to grant it")
    a.pause()
    link.heal()  # the grant now lies in the paused mount's socket
    assert q.lock(g, WRITE, wait=True) == OK
    a.resume()
    assert p.result() in (BUSY, "ENOLCK")


def test_adopt_continues_a_service_whose_state_is_gone(world):
    server = world.server(lease=1)
    a = world.mount(server, "timeout=1")
    (p, f), service, epoch = opened(a / "f"), a.status()["service"], a.status()["epoch"]
    assert p.lock(f, WRITE, wait=True) == OK
    server.kill()
    shutil.rmtree(server.state_dir)
    os.mkdir(server.state_dir)
    server.start()

    refused = world.mount(server, start=False)
    refused.launch()
    assert refused.wait() != 0 and f"--adopt {service}" in refused.log()
    r, h = opened(a / "other")
    assert r.lock(h, WRITE) == "ENOLCK"
    wait_until(lambda: a.status()["state"] == "in doubt")

    server.stop()
    shutil.rmtree(server.state_dir)
    os.mkdir(server.state_dir)
    server.argv += ["--adopt", service]
    server.start()
    q, g = opened(world.mount(server) / "f")
    assert q.lock(g, WRITE, wait=True) == OK
    assert p.write(f, b"stale") == "EIO"
    assert r.lock(h, WRITE, wait=True) == OK
    reconnected(a, epoch)


@pytest.mark.plain_only
def test_a_prompt_adopt_keeps_the_locks(world):
    server = world.server(lease=4)
    a, b = world.pair(server=server)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert p.lock(f, WRITE) == OK
    server.kill()
    world.server("--adopt", a.status()["service"], lease=4, port=server.port)
    assert (decided(lambda: q.lock(g, WRITE)), p.write(f, b"x")) == (BUSY, 1)


def test_an_unlock_reports_a_full_backing_and_still_releases(world):
    need_root()
    world.run("mount", "-t", "tmpfs", "-o", "size=64k", "none", world.backing, check=True)
    a, b = world.pair("nodelegate")
    (p, f), (q, g), size = opened(a / "f"), opened(b / "f"), 128 << 10
    assert (p.ftruncate(f, size), p.map(f, size), p.lock(f, WRITE), p.store(b"x" * size)) == (OK,) * 4
    assert (p.lock(f, UNLOCK), q.lock(g, WRITE)) == ("ENOSPC", OK)
    a.wait_for_log("under the lock on /f may not have reached the backing")
