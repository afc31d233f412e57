"""The verdict of latchctl status and of the doctor, on mounts of this version and of the last release."""

import json
import os

import pytest

from actors import OK, WRITE, opened
from harness import program, wait_until
from harness.release import released, under_test

FAILED, UNREACHABLE, DENIED = 1, 3, 4


@pytest.fixture(scope="session", params=["new", pytest.param("old", marks=pytest.mark.plain_only)])
def version(request):
    return released() if request.param == "old" else under_test()


def verdict(world, *arguments):
    result = world.latchctl("status", *arguments)
    return result.returncode, result.stdout.splitlines()[0]


def expect_trouble(world, path, words, *options, status=FAILED):
    """Both checks fail, and give one cause."""
    got, line = verdict(world, *options, path)
    assert got == status and line.startswith("Not healthy: ") and words in line, line
    doctor = world.latchctl("--json", *options, "doctor", path)
    [check] = json.loads(doctor.stdout)["sections"][0]["checks"]
    assert (doctor.returncode, check["check"], check["result"]) == (FAILED, "health", "failed")
    assert words in check["text"]


def test_a_working_mount_and_its_server_are_healthy(world, server, version):
    mount = version.start(world.mount(server, start=False))
    line = f"Healthy: locks and reads work on {mount}"
    assert verdict(world, mount) == (0, line)
    status = json.loads(world.latchctl("--json", "status", mount, check=True).stdout)
    assert (status["verdict"], status["healthy"]) == (line, True)
    assert verdict(world, "--server", server.address) == (0, "Healthy: every server grants locks")
    server.kill()
    expect_trouble(world, mount, "a lock server is away", status=UNREACHABLE)
    assert json.loads(world.latchctl("--json", "status", mount).stdout)["healthy"] is False
    server.start()


def test_lost_state_names_the_service_to_adopt(world, server, version):
    mount = version.start(world.mount(server, "timeout=0.2", start=False))
    service = mount.status()["service"]
    server.kill()
    world.server(port=server.port)
    expect_trouble(world, mount, f"--adopt {service}")


def test_a_mount_whose_key_is_refused_fails_though_latchctl_has_the_right_one(world, version):
    old, new = world.key(), world.key()
    server = world.server("--key-file", old, lease=1)
    mount = version.start(world.mount(server, f"keyfile={old}", "timeout=0.2", start=False))
    status, line = verdict(world, "--key-file", new, mount)
    assert status == DENIED and line.startswith("Cannot tell: ")
    assert "warning  health" in world.latchctl("--key-file", new, "doctor", mount, check=True).stdout
    server.kill()
    world.server("--key-file", new, lease=1, port=server.port, state_dir=server.state_dir)
    holder, f = opened(mount / "f")
    assert holder.lock(f, WRITE) == "ENOLCK"
    expect_trouble(world, mount, "mount", "--key-file", new)
    assert verdict(world, mount)[0] == DENIED


def test_a_dead_backing_is_not_taken_for_a_dead_mount(world, server, version):
    backing = world.sshfs()
    mount = version.start(world.mount(server, backing=backing, start=False))
    (world.backing / "f").touch()
    backing.kill()
    for path in mount, mount / "f":
        expect_trouble(world, path, f"the backing {backing} has failed")


@pytest.mark.plain_only
def test_a_hung_backing_does_not_hang_the_checks(world, server, version):
    backing = world.faultfs()
    mount = version.start(world.mount(server, backing=backing, start=False))
    backing.hang()
    expect_trouble(world, mount, f"the backing {backing} hangs", "--timeout", 1)


@pytest.mark.plain_only
def test_a_hung_name_does_not_hold_the_pipe_that_a_caller_reads(world, server):
    backing = world.faultfs()
    mount = world.mount(server, backing=backing)
    backing.hang("*", "slow")
    result = world.run("sh", "-c", '"$@" 2>&1 | cat', "sh", program("latchctl"), "--timeout", 1, "status",
                       mount / "slow")
    assert result.stdout.startswith(f"Not healthy: {mount}/slow hangs")


def test_a_marker_that_is_gone_or_changed_fails(world, server, version):
    mount = version.start(world.mount(server, start=False))
    marker = world.backing / ".latchfs"
    fields = json.loads(marker.read_text())
    marker.rename(world.root / "saved")
    expect_trouble(world, mount, "marker is gone")
    marker.write_text(json.dumps(fields | {"volume": "1" * 32}))
    expect_trouble(world, mount, "has changed")
    os.replace(world.root / "saved", marker)
    wait_until(lambda: world.latchctl("doctor", mount).returncode == 0, "a new session")
    assert "ok       marker" in world.latchctl("doctor", mount, check=True).stdout


def test_a_dead_mount_gets_its_repair_by_any_path(world, server):
    mount = world.mount(server)
    (world.root / "link").symlink_to(mount.path)
    mount.kill()
    for path in mount, mount / "a/b", world.root / "link/a":
        expect_trouble(world, path, f"the mount at {mount} is dead")
    assert "umount" in verdict(world, mount)[1]


@pytest.mark.plain_only
def test_a_stopped_daemon_does_not_hang_latchctl(world, server):
    mount = world.mount(server)
    mount.pause()
    expect_trouble(world, mount, "SIGCONT", "--timeout", 0.1)
    result = world.latchctl("--timeout", 0.1, "locks", mount)
    assert result.returncode == FAILED and "does not answer" in result.stderr


def test_a_bare_mount_point_fails_and_its_name_stays_text(world):
    odd = world.directory(os.fsdecode(b"a\n\x1b\xff"))
    assert verdict(world, odd) == (FAILED, f"Not healthy: {world.root}/a\\x0a\\x1b\\xff is not in a latchfs mount")


def test_a_healthy_mount_mentions_its_fenced_files(world):
    mount = world.mount(world.server(lease=1))
    holder, f = opened(mount / "f")
    assert holder.lock(f, WRITE) == OK
    world.latchctl("evict", mount.status()["session"], mount, check=True)
    wait_until(lambda: mount.status()["fenced"] and verdict(world, mount)[0] == 0, "a new session")
    assert "lost a lock (1)" in verdict(world, mount)[1]
