"""A marker that is removed, replaced, rewritten or copied while its volume is mounted, and `latchctl init`."""

import errno
import json
import os
import shutil

import pytest
from actors import BUSY, EXCLUSIVE, OK, opened

from harness import need, need_root, program, wait_until
from harness.cluster import Cluster
from harness.release import released, under_test

NOBODY = 65534


@pytest.fixture(scope="session")
def release():
    return released()


def marker_of(directory):
    return json.loads((directory / ".latchfs").read_text())


def rewrite_marker(directory):
    """As rsync does: the same text under a new inode number."""
    shutil.copy(directory / ".latchfs", directory / "draft")
    os.rename(directory / "draft", directory / ".latchfs")


def holder(mount):
    p, f = opened(mount / "f")
    assert p.flock(f, EXCLUSIVE) == OK
    return p, f


def assert_still_holds(p, f, other):
    q, g = opened(other / "f")
    assert q.flock(g, EXCLUSIVE) == BUSY
    assert p.pwrite(f, b"x", 0) == 1


def refusal_of(mount):
    mount.launch()
    assert mount.wait() != 0 and not mount.mounted
    return mount.log()


def init_refusal(world, server, *arguments):
    result = world.latchctl("init", *arguments, server=server)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize("keys", ["inode", "path"])
def test_a_removed_marker_stops_a_second_volume_until_it_is_restored(world, keys):
    key = world.key()
    server = world.server("--key-file", key)
    p, f = holder(world.mount(server, f"keys={keys},hostname=alpha,keyfile={key}"))
    before = marker_of(world.backing)
    os.rename(world.backing / ".latchfs", world.root / "kept")  # so that its inode number is not used again
    for words in (world.refusal(server, f"keyfile={key}"),
                  init_refusal(world, server, "--key-file", key, world.backing)):
        assert "alpha" in words and "gone" in words and "latchctl init --restore" in words
    assert os.listdir(world.backing) == ["f"]

    world.latchctl("init", "--restore", "--key-file", key, world.backing, server=server, check=True)
    assert marker_of(world.backing) == before
    assert_still_holds(p, f, world.mount(server, f"keyfile={key}"))


@pytest.mark.plain_only
def test_a_cluster_guards_and_restores_a_marker(world):
    cluster = Cluster(world, ttl=10)
    first, second, third = cluster.members
    p, f = holder(world.mount(first, "hostname=alpha"))
    os.rename(world.backing / ".latchfs", world.root / "kept")
    assert "alpha" in world.refusal(second)
    world.latchctl("init", "--restore", world.backing, server=third, check=True)
    late = world.mount(second)
    assert_still_holds(p, f, late)
    assert late.status()["counters"]["lost_sessions"] == 0


def test_a_replaced_marker_stops_a_new_volume_and_is_not_overwritten(world, server):
    world.mount(server, "hostname=alpha")
    other = {**marker_of(world.backing), "volume": "f" * 32}
    (world.backing / ".latchfs").write_text(json.dumps(other))
    assert "changed" in init_refusal(world, server, world.directory("new"))
    assert "remove" in init_refusal(world, server, "--restore", world.backing)
    assert marker_of(world.backing) == other


@pytest.mark.parametrize("local", [False, True], ids=["server", "local"])
def test_another_volumes_marker_stops_locking_until_the_own_is_back(world, local):
    mount = world.mount(None, "local") if local else world.mount(world.server(lease=1))
    p, f = holder(mount)
    q, g = opened(mount / "g")
    marker, own = world.backing / ".latchfs", marker_of(world.backing)
    marker.write_text("damaged")
    assert [mount.status()["marker"] for _ in range(2)] == ["changed"] * 2
    assert p.pwrite(f, b"x", 0) == 1

    marker.write_text(json.dumps(own | {"volume": "f" * 32}))
    wait_until(lambda: mount.status()["fenced"] == 1)
    assert (p.pwrite(f, b"x", 0), q.flock(g, EXCLUSIVE)) == ("EIO", "ENOLCK")
    mount.wait_for_log("refuses new ones")
    marker.unlink()
    assert [mount.status()["marker"] for _ in range(2)] == ["gone"] * 2
    assert q.flock(g, EXCLUSIVE) == "ENOLCK"
    assert "another volume" in mount.status()["lock_error"]

    marker.write_text(json.dumps(own))
    wait_until(lambda: mount.status()["lock_error"] is None)
    assert q.flock(g, EXCLUSIVE) == OK


def test_a_missing_marker_is_remembered_while_the_backing_fails(world, server):
    backing = world.faultfs()
    mount = world.mount(server, "hostname=alpha", backing=backing)
    os.unlink(world.backing / ".latchfs")
    assert mount.status()["marker"] == "gone"
    backing.fail("*", "*", errno.EIO)
    assert mount.status()["backing_state"] == "failed"
    assert "alpha" in init_refusal(world, server, world.directory("new"))


def test_a_silent_mount_that_missed_its_marker_stops_a_new_volume_until_it_is_evicted(world):
    server = world.server(lease=1)
    a = world.mount(server, "hostname=alpha")
    holder(a)
    os.unlink(world.backing / ".latchfs")
    assert "alpha" in world.refusal(server)
    a.pause()
    assert "latchctl evict" in init_refusal(world, server, world.backing)
    assert "latchctl evict" in world.refusal(server)
    world.latchctl("evict", "alpha", server=server, check=True)
    world.latchctl("init", world.backing, server=server, check=True)


def test_a_mount_that_has_its_marker_back_speaks_for_its_lost_session(world):
    server = world.server(lease=1)
    mount = world.mount(server)
    holder(mount)
    marker, own = world.backing / ".latchfs", marker_of(world.backing)
    marker.unlink()
    assert "gone" in init_refusal(world, server, world.backing)
    marker.write_text(json.dumps(own | {"volume": "f" * 32}))
    wait_until(lambda: mount.status()["fenced"] == 1)
    marker.write_text(json.dumps(own))
    wait_until(lambda: mount.status()["lock_error"] is None)
    world.latchctl("init", world.directory("new"), server=server, check=True)


def test_a_restore_into_the_wrong_directory_is_undone(world, server):
    a = world.mount(server, "hostname=alpha")
    wrong = world.directory("wrong")
    assert "sees its marker" in init_refusal(world, server, "--restore", "--volume", a.status()["volume"], wrong)
    os.unlink(world.backing / ".latchfs")
    assert "alpha does not see" in init_refusal(world, server, "--restore", wrong)
    assert "hides the marker" in init_refusal(world, server, "--restore", a)
    assert os.listdir(wrong) == []


def test_an_older_mount_alone_cannot_vouch_for_a_rewritten_marker(world, server, release):
    p, f = holder(release.start(world.mount(server, "hostname=elder", start=False)))
    rewrite_marker(world.backing)
    words = world.refusal(server)
    assert "elder" in words and "remount there" in words
    assert p.pwrite(f, b"x", 0) == 1


def test_a_rewritten_marker_costs_no_lock_even_with_older_mounts_and_servers(world, server, release):
    old = release.start(world.mount(server, start=False))
    first = world.mount(server)
    p, f = holder(old)
    rewrite_marker(world.backing)
    late = world.mount(server)
    assert "upgrade latchfs here" in refusal_of(release.adopt(world.mount(server, start=False)))
    for version in (under_test(), release):
        version.adopt(server).restart()
        assert_still_holds(p, f, late)
    assert [mount.status()["counters"]["lost_sessions"] for mount in (old, first, late)] == [0, 0, 0]


def test_a_mount_joins_again_beside_an_older_one_that_names_the_rewritten_marker(world, release):
    server = world.server(lease=1)
    first = world.mount(server, "hostname=alpha")
    rewrite_marker(world.backing)
    assert first.status()["marker"] == "ok"
    first.pause()
    world.latchctl("evict", "alpha", server=server, check=True)
    p, f = holder(release.start(world.mount(server, start=False)))
    first.resume()
    wait_until(lambda: first.status()["counters"]["lost_sessions"] == 1)
    assert_still_holds(p, f, first)


def test_a_copy_is_refused_until_it_has_its_own_id(world, server):
    holder(world.mount(server, "hostname=alpha"))
    copy = shutil.copytree(world.backing, world.root / "copy")
    words = refusal_of(world.mount(server, backing=copy, start=False))
    assert "a copy" in words and "alpha" in words and "latchctl init --copy" in words
    assert "--copy" in init_refusal(world, server, copy)

    world.latchctl("init", "--copy", copy, server=server, check=True)
    assert marker_of(copy)["volume"] != marker_of(world.backing)["volume"]
    assert sorted(os.listdir(copy)) == [".latchfs", "f"]
    holder(world.mount(server, backing=copy))


@pytest.mark.parametrize("keys", ["inode", "path"])
def test_the_original_is_not_taken_for_a_copy(world, server, keys):
    world.mount(server, f"keys={keys},hostname=alpha")
    before = marker_of(world.backing), os.stat(world.backing / ".latchfs").st_ino
    assert "alpha has mounted" in init_refusal(world, server, "--copy", world.backing)
    assert (marker_of(world.backing), os.stat(world.backing / ".latchfs").st_ino) == before


@pytest.mark.parametrize("fault", ["hung", "dead"])
def test_a_backing_in_trouble_is_not_a_missing_marker(world, fault):
    server = world.server(lease=600)
    sshfs = world.sshfs()
    world.mount(server, backing=sshfs)
    if fault == "hung":
        sshfs.sftp.pause()
    else:
        sshfs.kill()
    assert world.latchctl("init", world.directory("new"), server=server, check=True).stderr == ""


def test_a_silent_mount_is_waited_for_but_only_for_its_lease(world):
    server = world.server(lease=1)
    a = world.mount(server)
    holder(a)
    a.pause()
    world.latchctl("init", world.directory("new"), server=server, check=True)
    sessions = json.loads(world.latchctl("--json", "sessions", server=server, check=True).stdout)["sessions"]
    assert [session["state"] for session in sessions] == ["expired"]


def test_older_mounts_and_servers_are_not_waited_for(world, release):
    server = world.server(lease=600)
    old = release.start(world.mount(server, start=False))
    volume = old.status()["volume"]
    world.mount(server, backing=world.directory("second"))
    os.unlink(world.backing / ".latchfs")
    assert "--volume" in init_refusal(world, server, "--restore", world.backing)
    world.latchctl("init", "--restore", "--volume", volume, world.backing, server=server, check=True)
    assert marker_of(world.backing)["volume"] == volume

    old_server = release.start(world.server(lease=600, start=False))
    world.mount(old_server, backing=world.directory("third"))
    world.latchctl("init", world.directory("fourth"), server=old_server, check=True)


def test_init_makes_a_volume_that_mounts(world, server):
    made = json.loads(world.latchctl("--json", "init", "--keys", "path", world.backing, server=server,
                                     check=True).stdout)
    status = world.mount(server, f"volume={made['volume']}").status()
    assert (status["keys"], status["service"]) == ("path", made["service"])
    assert "inside the volume" in init_refusal(world, server, world.directory("backing/below"))
    assert "holds the volume" in init_refusal(world, server, world.root)

    world.latchctl("init", "--local", world.directory("alone"), check=True)
    holder(world.mount(None, "local", backing=world.root / "alone"))


def test_init_writes_as_the_owner_where_root_may_not(world):
    need_root()
    need("setpriv")
    key = world.key()
    server = world.server("--key-file", key)
    os.chown(world.backing, NOBODY, NOBODY)
    world.backing.chmod(0o700)
    squashed = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
    assert world.run(*squashed, "touch", world.backing / "f").returncode != 0
    world.run(*squashed, program("latchctl"), "--server", server.address, "--key-file", key, "init", world.backing,
              check=True, umask=0o077)
    status = os.stat(world.backing / ".latchfs")
    assert (status.st_uid, status.st_mode & 0o777) == (NOBODY, 0o644)


@pytest.mark.parametrize("arguments", [["--copy", "--restore"], ["--keys", "auto"], ["--volume", "f" * 32],
                                       ["--restore", "--volume", "f"], ["--local", "--server", "127.0.0.1:1"]])
def test_init_refuses_options_that_make_no_sense(world, arguments):
    assert world.latchctl("init", *arguments, world.backing).returncode == 2
    assert os.listdir(world.backing) == []
