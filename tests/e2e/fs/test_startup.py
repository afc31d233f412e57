"""What latchfs checks before it mounts, its volume marker, and its signals."""

import errno
import json
import os
import shutil
import signal

import pytest
from actors import BUSY, EXCLUSIVE, OK, Actor, opened

from harness import free_port, is_mounted, program, wait_until


@pytest.fixture
def refusal(world):
    """Tries a mount that must fail with one line and mount nothing. Returns the line."""
    def attempt(options, backing=None, at=None, status=32):
        at = at or world.directory("refused")
        result = world.run(program("latchfs"), backing or world.backing, at, "-o", options)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1), result.stderr
        assert not is_mounted(at)
        return result.stderr
    return attempt


def marker_of(directory):
    return json.loads((directory / ".latchfs").read_text())


def assert_exclusion(first, second):
    (p, f), (q, g) = opened(first), opened(second)
    assert (p.flock(f, EXCLUSIVE), q.flock(g, EXCLUSIVE)) == (OK, BUSY)


def test_bad_command_lines_are_usage_errors(world, refusal):
    assert "did you mean 'nodelegate'?" in refusal("local,nodelegat", status=1)
    assert "add -o server=HOST:PORT" in refusal("ro", status=1)
    assert "server=" in refusal("server=ftp://127.0.0.1", status=1)
    assert "\\x1b[2J\\x0ax" in refusal("local,\x1b[2J\nx", status=1)
    for words, cause in [([], "name a backing"), (["a", "b", "local"], "follow -o"), (["--server=x"], "unknown flag")]:
        result = world.run(program("latchfs"), *words)
        assert result.returncode == 1 and cause in result.stderr


def test_bad_places_are_refused(world, refusal):
    (world.root / "file").touch()
    assert "mount the shared file system first" in refusal("local", backing=world.root / "absent")
    assert "Not a directory" in refusal("local", backing=world.root / "file")
    assert "create it with mkdir" in refusal("local", at=world.root / "absent")
    assert "Not a directory" in refusal("local", at=world.root / "file")
    assert "inside the backing" in refusal("local", at=world.directory("backing/inner"))
    assert os.listdir(world.backing) == ["inner"]
    assert "itself in a latchfs mount" in refusal("local", backing=world.mount(None, "local").path)


def test_an_absent_server_stops_the_mount_before_it_makes_a_volume(world, refusal):
    address = f"127.0.0.1:{free_port()}"
    line = refusal(f"server={address}")
    assert address in line and "check that the server runs" in line
    assert not os.listdir(world.backing)


def test_one_server_that_answers_is_enough(world, server):
    mount = world.mount([f"127.0.0.1:{free_port()}", server])
    assert_exclusion(mount / "f", world.mount(server) / "f")


def test_a_volume_keeps_to_its_own_service(world, server, refusal):
    world.mount(server)
    marker = marker_of(world.backing)
    assert f"latchd --adopt {marker['service']}" in refusal(f"server={world.server().address}")
    assert "would ignore other hosts' locks" in refusal("local")
    alone = world.directory("alone")
    world.mount(None, "local", backing=alone)
    assert "a volume for -o local" in refusal(f"server={server.address}", backing=alone)
    assert marker_of(world.backing) == marker


def test_the_volume_option_creates_nothing_and_accepts_one_volume(world, server, refusal):
    other = f"server={server.address},volume={'0' * 32}"
    assert "it has no marker" in refusal(other)
    assert not os.listdir(world.backing)
    first = world.mount(server)
    volume = marker_of(world.backing)["volume"]
    assert f"is volume {volume}" in refusal(other)
    assert_exclusion(first / "f", world.mount(server, f"volume={volume.upper()}") / "f")


@pytest.mark.parametrize("text, cause", [('{"format": 1, "vol', "is damaged"), ('{"format": 2}', "upgrade latchfs")])
def test_a_bad_marker_is_never_replaced(world, refusal, text, cause):
    (world.backing / ".latchfs").write_text(text)
    assert cause in refusal("local")
    assert cause in refusal("local", backing=world.directory("backing/below"))
    assert (world.backing / ".latchfs").read_text() == text and not os.listdir(world.backing / "below")


@pytest.mark.parametrize("sshfs", [False, True], ids=["local", "sshfs"])
def test_first_mounts_that_race_make_one_volume(world, server, sshfs):
    mounts = [world.mount(server, backing=world.sshfs() if sshfs else None, start=False) for _ in range(3)]
    server.pause()
    for mount in mounts:
        mount.launch()
    server.resume()
    for mount in mounts:
        mount.wait_ready()
        mount.wait_for_log(f"volume {marker_of(world.backing)['volume']}, {'path' if sshfs else 'inode'} keys")
    assert os.listdir(world.backing) == [".latchfs"]


@pytest.mark.parametrize("keys, other", [("inode", "path"), ("path", "inode")])
def test_a_subdirectory_mount_shares_the_volume(world, server, refusal, keys, other):
    whole = world.mount(server, f"keys={keys}")
    part = world.mount(server, backing=world.directory("backing/a/b"))
    assert_exclusion(whole / "a/b/f", part / "f")
    assert os.listdir(world.backing / "a/b") == ["f"]
    assert f"a volume with keys={keys}" in refusal(f"server={server.address},keys={other}")


def test_no_volume_is_made_above_another(world, refusal):
    world.mount(None, "local", backing=world.directory("backing/a/b"))
    assert f"holds the volume {world.backing}/a/b" in refusal("local")


def test_a_volume_inside_another_needs_its_id(world, refusal):
    copy = world.directory("copy")
    for backing in copy, world.backing:
        world.mount(None, "local", backing=backing).stop()
    inner = copy.rename(world.backing / "inner")
    assert f"is inside the volume {world.backing}/" in refusal("local", backing=inner)
    world.mount(None, f"local,volume={marker_of(inner)['volume']}", backing=inner).wait_for_log("warning: the volume")


def test_inode_keys_are_refused_on_sshfs(world, server, refusal):
    sshfs = world.sshfs()
    assert "use keys=path" in refusal(f"server={server.address},keys=inode", backing=sshfs.path)
    world.mount(server)
    assert "makes up its own inode numbers" in refusal(f"server={server.address}", backing=sshfs.path)


def test_a_mount_can_cover_its_backing(world, server):
    beside = world.mount(server)
    covering = world.mount(server, at=world.backing)
    assert_exclusion(world.backing / "f", beside / "f")
    assert os.listdir(world.backing) == ["f"]
    Actor.kill_all()
    assert covering.stop() == 0
    assert sorted(os.listdir(world.backing)) == [".latchfs", "f"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_daemon_and_releases(world, number):
    a, b = world.pair(server=world.server(lease=100))
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert p.flock(f, EXCLUSIVE) == OK
    a.signal(number)
    assert a.wait() == 0
    assert q.flock(g, EXCLUSIVE) == OK


def test_the_kernel_enforces_generic_options(world):
    shutil.copy("/bin/true", world.backing)
    mount = world.mount(None, "local,ro,noexec")
    wanted = os.ST_RDONLY | os.ST_NOEXEC | os.ST_NOSUID | os.ST_NODEV
    assert os.statvfs(mount).f_flag & wanted == wanted
    with pytest.raises(OSError) as failure:
        (mount / "f").touch()
    assert failure.value.errno == errno.EROFS and not os.access(mount / "true", os.X_OK)


def test_sighup_rereads_a_key_file_with_a_relative_name(world, refusal):
    old, new, ours, theirs = (world.root / name for name in ("old", "new", "ours", "theirs"))
    for key, copy in [(old, ours), (new, theirs)]:
        world.latchctl("keygen", key, check=True)
        shutil.copy(key, copy)
    theirs.write_text(new.read_text() + old.read_text())
    server = world.server("--key-file", theirs)
    mount = world.mount(server, "keyfile=ours,nodelegate", cwd=world.root)

    ours.write_text("damaged")
    mount.signal(signal.SIGHUP)
    mount.wait_for_log("keeping the old keys")
    assert_exclusion(mount / "f", mount / "f")

    ours.write_text(new.read_text())
    mount.signal(signal.SIGHUP)
    mount.wait_for_log("reloaded the keys")
    theirs.write_text(new.read_text())
    server.signal(signal.SIGHUP)
    wait_until(lambda: world.latchctl("--key-file", old, "status", server=server).returncode)
    assert_exclusion(mount / "g", mount / "g")
    assert "key" in refusal(f"server={server.address},keyfile={old},startwait=1000")
