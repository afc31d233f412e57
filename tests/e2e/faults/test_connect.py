"""connect=background: a host that boots before its server."""

import pytest

from actors import BUSY, EXCLUSIVE, OK, opened

BACKGROUND = "connect=background"


@pytest.mark.parametrize("away", ["kill", "pause"])
def test_files_work_at_once_and_locks_once_the_server_is_back(world, server, away):
    b = world.mount(server)
    getattr(server, away)()
    a = world.mount(server, BACKGROUND, "timeout=1", f"volume={b.status()['volume']}")
    a.wait_for_log("mounting without a lock server")
    (p, f), (q, g) = opened(a / "lock"), opened(b / "lock")
    assert (p.write(f, b"x"), p.flock(f, EXCLUSIVE), a.status()["state"]) == (1, "ENOLCK", "connecting")
    p.begin("flock", f, EXCLUSIVE, wait=True)
    assert p.blocked()
    server.start() if away == "kill" else server.resume()
    assert (p.result(), q.flock(g, EXCLUSIVE)) == (OK, BUSY)


def test_another_service_that_comes_up_later_grants_nothing(world, server):
    world.mount(server).stop()
    server.kill()
    a = world.mount(server, BACKGROUND, "timeout=1")
    world.server(port=server.port)
    p, f = opened(a / "lock")
    assert p.flock(f, EXCLUSIVE) == "ENOLCK"


def test_a_server_that_is_up_is_checked_as_ever(world, server):
    assert world.mount(server, BACKGROUND).status()["state"] == "live"
    assert "wrong server" in world.refusal(world.server(), BACKGROUND)


@pytest.mark.parametrize("is_local, cause", [(False, "can make a volume"), (True, "is a volume for -o local")])
def test_only_a_volume_of_some_service_is_mounted_without_it(world, is_local, cause):
    if is_local:
        world.mount(None, "local").stop()
    mount = world.mount(world.server(start=False), BACKGROUND, start=False)
    mount.launch()
    assert (mount.wait(), cause in mount.log(), (world.backing / ".latchfs").exists()) == (32, True, is_local)
