"""A lock stays with its file, whatever happens to the names."""

import ctypes
import os

import pytest

from actors import BUSY, EXCLUSIVE, OK, RELEASE, UNLOCK, WRITE, Actor, opened, soon
from harness import need, need_root, wait_until

AT_FDCWD, RENAME_EXCHANGE = -100, 2


@pytest.fixture(params=["delegate", "nodelegate"])
def by_path(request, world):
    return world.pair("keys=path", request.param)


def tried(path):
    """What a new process gets for each kind of lock."""
    actor, fd = opened(path)
    results = actor.lock(fd, WRITE), actor.flock(fd, EXCLUSIVE)
    actor.close(fd)
    actor.kill()
    return results


def locked(path):
    actor, fd = opened(path)
    assert (actor.lock(fd, WRITE, wait=True), actor.flock(fd, EXCLUSIVE, wait=True)) == (OK, OK)
    return actor, fd


def exchange(one, other):
    assert ctypes.CDLL(None).renameat2(AT_FDCWD, bytes(one), AT_FDCWD, bytes(other), RENAME_EXCHANGE) == 0


def test_own_locks_follow_a_renamed_file(by_path):
    a, b = by_path
    p, f = locked(a / "old")
    os.rename(a / "old", a / "new")
    assert (tried(b / "new"), tried(a / "new"), tried(b / "old")) == ((BUSY, BUSY), (BUSY, BUSY), (OK, OK))
    assert (p.lock(f, UNLOCK), p.flock(f, RELEASE), tried(b / "new")) == (OK, OK, (OK, OK))


def test_own_locks_follow_a_renamed_directory_and_outlive_a_restart(by_path):
    a, b = by_path
    os.makedirs(a / "old/deep")
    name = os.fsdecode(b"deep/\xff %")
    (p, f), _ = locked(a / "old" / name), locked(a / "older")
    os.rename(a / "old", a / "new")
    a.server.restart()
    assert (tried(b / "new" / name), tried(b / "older")) == ((BUSY, BUSY), (BUSY, BUSY))
    assert (p.close(f), tried(b / "new" / name)) == (OK, (OK, OK))


def test_own_locks_follow_a_file_that_is_renamed_along_with_its_directory(world, server):
    a, b = world.pair("keys=path", "timeout=30", server=server)
    os.makedirs(a / "old/deep")
    (p, _), q = locked(a / "old/deep/f"), Actor()
    assert p.call(os.chdir, a / "old/deep") == OK
    server.pause()
    q.begin("rename", a / "old", a / "new")
    assert q.blocked()
    p.begin("rename", "f", "g")
    assert p.blocked()
    server.resume()
    assert (q.result(), p.result(), tried(b / "new/deep/g")) == (OK, OK, (BUSY, BUSY))


def test_what_another_host_has_locked_cannot_be_renamed(by_path):
    a, b = by_path
    os.mkdir(a / "d")
    p, f = locked(a / "d/f")
    q = Actor()
    assert (q.rename(b / "d/f", b / "g"), q.rename(b / "d", b / "e")) == ("EBUSY", "EBUSY")
    assert (p.lock(f, UNLOCK), p.flock(f, RELEASE)) == (OK, OK)
    assert (q.rename(b / "d/f", b / "d/g"), q.rename(b / "d", b / "e")) == (OK, OK)


def test_a_locked_file_cannot_replace_one_that_another_host_has_locked(by_path):
    a, b = by_path
    (p, _), _ = locked(a / "mine"), locked(b / "theirs")
    assert p.rename(a / "mine", a / "theirs") == "EBUSY"
    assert tried(b / "mine") == (BUSY, BUSY)


def test_a_failed_rename_moves_nothing(by_path):
    a, b = by_path
    os.makedirs(a / "full/inside")
    os.mkdir(a / "d")
    p, _ = locked(a / "d/f")
    assert p.rename(a / "d", a / "full") == "ENOTEMPTY"
    assert (tried(b / "d/f"), tried(b / "full/f")) == ((BUSY, BUSY), (OK, OK))


def test_an_exchange_swaps_the_locks(by_path):
    a, b = by_path
    (p, f), (q, g) = opened(a / "one"), opened(a / "two")
    assert (p.lock(f, WRITE), q.flock(g, EXCLUSIVE)) == (OK, OK)
    exchange(a / "one", a / "two")
    assert (tried(b / "two"), tried(b / "one")) == ((BUSY, OK), (OK, BUSY))
    assert (p.lock(f, UNLOCK), tried(b / "two"), tried(b / "one")) == (OK, (OK, OK), (OK, BUSY))


def test_a_waiter_follows_a_rename(by_path):
    a, b = by_path
    (p, f), (q, g) = locked(a / "old"), opened(a / "old")
    q.begin("lock", g, WRITE, wait=True)
    wait_until(lambda: a.status()["waiters"])
    os.rename(a / "old", a / "new")
    assert q.blocked(0.1)
    assert (p.close(f), q.result()) == (OK, OK)
    assert (tried(b / "new")[0], tried(b / "old")) == (BUSY, (OK, OK))


def test_closing_a_replaced_file_does_not_unlock_its_successor(by_path):
    a, b = by_path
    p, old = locked(a / "f")
    new = p.open(a / "f.new")
    assert (p.lock(new, WRITE), p.flock(new, EXCLUSIVE), p.rename(a / "f.new", a / "f"), p.close(old)) == (OK,) * 4
    assert tried(b / "f") == (BUSY, BUSY)
    assert (p.close(new), soon(lambda: tried(b / "f")[1])) == (OK, OK)


def test_with_no_server_a_rename_fails_and_changes_nothing(world, server):
    a = world.mount(server, "keys=path", "timeout=0.5")
    (a / "old").touch()
    server.kill()
    assert Actor().rename(a / "old", a / "new") == "ENOLCK"
    assert os.listdir(a) == ["old"]


def test_with_inode_keys_a_rename_or_a_first_link_changes_nothing(pair):
    a, b = pair
    p, f = locked(a / "f")
    key = a.status("f")["key"]
    os.rename(b / "f", b / "g")
    os.link(b / "g", b / "h")
    assert (tried(b / "g"), tried(b / "h"), b.status("h")["key"]) == ((BUSY, BUSY), (BUSY, BUSY), key)


@pytest.mark.parametrize("keys", ["inode", "path"])
def test_a_lock_on_an_unlinked_file_holds_and_is_released(world, keys):
    a, b = world.pair(f"keys={keys}")
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert (p.lock(f, WRITE, ofd=True), p.unlink(a / "f"), q.lock(g, WRITE)) == (OK, OK, BUSY)
    assert (p.close(f), q.lock(g, WRITE, wait=True)) == (OK, OK)


def nest_mounts(world, top):
    for name in ("one", "two"):
        (top / name).mkdir()
        world.run("mount", "-t", "tmpfs", "none", top / name, check=True)


def nest_subvolumes(world, top):
    need("mkfs.btrfs", "btrfs")
    with open(image := world.root / "image", "wb") as file:
        file.truncate(128 << 20)
    world.run("mkfs.btrfs", "-q", image, check=True)
    world.run("mount", "-o", "loop", image, top, check=True)
    for name in ("one", "two"):
        world.run("btrfs", "subvolume", "create", top / name, check=True)


@pytest.mark.parametrize("nest", [nest_mounts, nest_subvolumes])
def test_files_on_other_devices_have_keys_that_hosts_agree_on(world, nest):
    need_root()
    nest(world, world.backing)
    a, b = world.pair()
    (p, f), _ = locked(a / "one/db"), opened(a / "two/db")
    assert os.stat(world.backing / "one/db").st_ino == os.stat(world.backing / "two/db").st_ino
    assert b.status("one/db")["key"] == a.status("one/db")["key"]
    assert a.status("one/db")["key"] == a.status("two/db")["key"]  # as an NFS client of this host has it
    assert (tried(b / "one/db"), tried(b / "two/db")) == ((BUSY, BUSY), (OK, OK))
    g = p.open(a / "two/db")
    assert (p.lock(g, WRITE, wait=True), tried(b / "two/db")[0], p.close(g)) == (OK, BUSY, OK)
    assert (tried(b / "one/db"), tried(b / "two/db")) == ((BUSY, BUSY), (OK, OK))
    os.rename(b / "one/db", b / "one/moved")
    assert tried(b / "one/moved") == (BUSY, BUSY)
    assert (p.close(f), soon(lambda: tried(b / "one/moved")[1])) == (OK, OK)


def test_a_nested_file_system_that_makes_up_its_numbers_needs_a_mount_of_its_own(world, server):
    need_root()
    nested = world.directory("backing/nested")
    world.run("mount", "--bind", world.sshfs(directory=world.directory("remote")).path, nested, check=True)
    a = world.mount(server)
    assert tried(a / "nested/f") == ("ENOLCK", "ENOLCK")
    assert a.status("nested/f")["key"] is None
    a.wait_for_log("cannot lock /nested/f")
    assert tried(world.mount(server, backing=nested) / "f") == (OK, OK)


def test_the_status_names_the_server_and_a_files_key(world, server):
    a = world.mount(server, "keys=path")
    name = os.fsdecode(b'"\xff\n')
    locked(a / name)
    status = a.status(name)
    assert (status["servers"], status["state"], status["locks"]) == ([server.address], "live", 2)
    assert (status["path"], status["key"]) == ('/"\\xff\\x0a', f"{status['volume']}:path:/%22%FF%0A")
