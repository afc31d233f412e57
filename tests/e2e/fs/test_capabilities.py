"""Callers with more or less than a user and groups: capabilities, user namespaces, and other pid namespaces.

Each case runs on the backing too, whose answers are the right ones.
"""

import contextlib
import ctypes
import errno
import os
import signal
import struct
import time
from pathlib import Path

import pytest

from actors import EXCLUSIVE, OK, RELEASE, Actor
from harness import SSHFS_OPTIONS, need, need_root

ALICE, BOB, STAFF, CONTAINER = 60001, 60002, 60100, 200000
CLONE_NEWUSER = 0x10000000
LONG_CACHED = "attr_timeout=60"


def become(uid, groups=()):
    os.setgroups(groups)
    os.setgid(uid)
    os.setuid(uid)


def user(uid, *groups):
    actor = Actor()
    assert actor.call(become, uid, groups) == OK
    return actor


def make(path, mode, uid=0, gid=None, text=None):
    path.mkdir() if text is None else path.write_text(text)
    os.chown(path, uid, uid if gid is None else gid)
    path.chmod(mode)


def enter_user_namespace():
    assert ctypes.CDLL(None).unshare(CLONE_NEWUSER) == 0


def container_root(first=CONTAINER, count=65536):
    actor = Actor()
    assert actor.call(enter_user_namespace) == OK
    for name in ("uid_map", "gid_map"):
        Path(f"/proc/{actor.process.pid}/{name}").write_text(f"0 {first} {count}")
    assert actor.call(become, 0) == OK
    return actor


def mount_for_all(world, *options, server=None, **start):
    need_root()
    return world.mount(server, *([] if server else ["local"]), "allow_other", *options, **start)


@contextlib.contextmanager
def contained_mount(world, *options, **where):
    """A mount whose daemon has a pid namespace of its own."""
    need("unshare")
    mount = mount_for_all(world, LONG_CACHED, *options, start=False, **where)
    mount.argv = ["unshare", "--pid", "--fork", "--kill-child", *mount.argv]
    mount.start()
    try:
        yield mount
    finally:
        daemon = int(Path(f"/proc/{mount.pid}/task/{mount.pid}/children").read_text())
        os.kill(daemon, signal.SIGTERM)  # unshare passes no signal on
        mount.wait()


@pytest.fixture
def contained(world):
    with contained_mount(world) as mount:
        yield mount


@pytest.fixture(params=["backing", "mount"])
def top(request, world):
    need_root()
    return world.backing if request.param == "backing" else mount_for_all(world).path


def test_a_capability_gives_its_own_right_and_no_other(world, top):
    need("setpriv")
    make(world.backing / "home", 0o700, ALICE)
    make(world.backing / "home/f", 0o600, ALICE, text="text")
    make(world.backing / "own", 0o600, ALICE, text="text")
    commands = {"read": "cat home/f", "list": "ls home", "write": "echo >>own", "create": "touch home/new",
                "chmod": "chmod 600 own", "chown": f"chgrp {STAFF} own"}
    script = "".join(f"({command}) >/dev/null && echo {name}; " for name, command in commands.items())

    def allowed(capability):
        return world.run("setpriv", "--reuid", BOB, "--regid", BOB, "--clear-groups", "--inh-caps", f"+{capability}",
                         "--ambient-caps", f"+{capability}", "sh", "-c", script, cwd=top).stdout.split()

    assert allowed("dac_read_search") == ["read", "list"]
    assert allowed("dac_override") == ["read", "list", "write", "create"]
    assert allowed("fowner") == ["chmod"]
    assert allowed("chown") == ["chown"]
    assert allowed("net_admin") == []


def test_root_of_a_user_namespace_rules_the_files_that_it_maps(world, top):
    make(world.backing / "db", 0o700, CONTAINER + 999)
    make(world.backing / "db/f", 0o600, CONTAINER + 999, text="rows")
    make(world.backing / "sticky", 0o1777)
    make(world.backing / "sticky/f", 0o600, CONTAINER + 999, text="")
    root, db = container_root(), top / "db"
    assert (root.listdir(db), root.call(Path.read_text, db / "f")) == (["f"], "rows")
    assert [root.call(Path.write_text, db / name, "new") for name in "fg"] == [3, 3]
    assert [root.mkdir(db / "d"), root.call(os.chown, db / "d", 5, 6), root.call(os.chmod, db / "d", 0o2500),
            root.call(os.utime, db / "f", (1, 2)), root.call(os.setxattr, db / "f", "user.a", b"b"),
            root.call(os.truncate, db / "f", 1), root.call(os.link, db / "f", db / "d/link"),
            root.symlink("f", db / "l"), root.rename(db / "f", db / "d/f"), root.unlink(db / "g"),
            root.unlink(top / "sticky/f")] == [OK] * 11
    made = os.stat(world.backing / "db/d")
    assert (made.st_uid, made.st_gid, made.st_mode & 0o7777) == (CONTAINER + 5, CONTAINER + 6, 0o2500)


@pytest.mark.parametrize("first", [CONTAINER, 0])
def test_no_capability_counts_on_a_file_that_is_not_mapped(world, first):
    """The kernel still has the old owners, and lets each call pass."""
    mount = mount_for_all(world, LONG_CACHED)
    make(world.backing / "sticky", 0o1777, ALICE)
    make(world.backing / "d", 0o755, first)
    files = ["owner", "group", "sticky/f"]
    for name in files:
        make(world.backing / name, 0o600, first, text="secret")
    for name in [*files, "d"]:
        os.stat(mount / name)
        os.chown(world.backing / name, *((first + 1, ALICE) if name == "group" else (ALICE, first)))
    root = container_root(first, 1000)
    assert [root.open(mount / "owner", os.O_RDONLY), root.open(mount / "group", os.O_RDONLY),
            root.call(os.truncate, mount / "owner", 0), root.mkdir(mount / "d/new"), root.open(mount / "d/new"),
            root.call(os.chmod, mount / "owner", 0o666), root.call(os.chown, mount / "group", 0, 0),
            root.unlink(mount / "sticky/f")] == ["EACCES"] * 5 + ["EPERM"] * 3


def test_root_without_capabilities_is_refused_by_the_backing(world):
    need("setpriv")
    mount = mount_for_all(world, LONG_CACHED)
    make(world.backing / "f", 0o644, ALICE, text="secret")
    os.stat(mount / "f")
    (world.backing / "f").chmod(0o600)
    assert "Permission denied" in world.run("setpriv", "--bounding-set", "-all", "cat", mount / "f").stderr
    assert (mount / "f").read_text() == "secret"


def test_a_refused_lookup_detaches_nothing(world):
    mount = mount_for_all(world, "attr_timeout=0.6")
    make(world.backing / "home", 0o755, ALICE)
    make(world.backing / "home/work", 0o755, ALICE)
    alice, bob = user(ALICE), user(BOB)
    assert (alice.call(os.chdir, mount / "home/work"), bob.call(os.chdir, mount / "home")) == (OK, OK)
    time.sleep(0.7)  # the name lapses, and the next line has the kernel cache the old mode afresh
    bob.stat(".")
    (world.backing / "home").chmod(0o700)
    assert (bob.stat("work"), alice.call(os.getcwd)) == ("EACCES", str(mount / "home/work"))


def test_groups_count_when_the_daemon_cannot_see_the_caller(world, contained):
    mount = contained
    make(world.backing / "team", 0o770, gid=STAFF)
    make(world.backing / "team/f", 0o660, gid=STAFF, text="plan")
    make(world.backing / "not_for_staff", 0o604, gid=STAFF, text="party")
    make(world.backing / "closing", 0o644, gid=STAFF, text="secret")
    alice, bob, team = user(ALICE, STAFF), user(BOB), mount / "team"
    assert (alice.listdir(team), alice.call(Path.read_text, team / "f")) == (["f"], "plan")
    assert [alice.call(Path.touch, team / "new"), alice.call(os.chown, team / "new", -1, STAFF),
            alice.rename(team / "new", team / "newer"), alice.unlink(team / "f")] == [OK] * 4
    assert (bob.listdir(team), bob.call(Path.read_text, mount / "not_for_staff")) == ("EACCES", "party")
    assert bob.call(Path.read_text, mount / "closing") == "secret"
    (world.backing / "closing").chmod(0o640)
    assert bob.call(Path.read_text, mount / "closing") == "EACCES"
    assert alice.call(Path.read_text, mount / "closing") == "secret"


def read_until(path, stop):
    while not stop.exists():
        assert path.read_text() == "whole"


def test_parallel_opens_survive_replacements_when_the_daemon_cannot_see_the_caller(world, contained):
    (world.backing / "f").write_text("whole")
    readers = [Actor() for _ in range(4)]
    for reader in readers:
        reader.begin(read_until, contained / "f", world.root / "stop")
    for _ in range(1500):
        (world.backing / "new").write_text("whole")
        os.rename(world.backing / "new", world.backing / "f")
        time.sleep(0.0005)
    (world.root / "stop").touch()
    assert [reader.result() for reader in readers] == [OK] * 4


def keep_only_dac_override():
    version_3, dac_override = 0x20080522, 1 << 1
    header = ctypes.create_string_buffer(struct.pack("Ii", version_3, 0))
    assert ctypes.CDLL(None).capset(header, struct.pack("6I", dac_override, dac_override, 0, 0, 0, 0)) == 0


def test_dac_override_alone_lets_root_of_a_user_namespace_into_its_directories(world, top):
    make(world.backing / "db", 0o700, CONTAINER + 999)
    make(world.backing / "db/f", 0o600, CONTAINER + 999, text="rows")
    make(world.backing / "db/foreign", 0o755, ALICE)
    root, db = container_root(), top / "db"
    assert root.call(keep_only_dac_override) == OK
    assert [root.call(Path.read_text, db / "f"), root.mkdir(db / "d"), root.rename(db / "f", db / "d/f"),
            root.rename(db / "foreign", db / "d/foreign")] == ["rows", OK, OK, "EACCES"]


def acl_that_names(*users):
    owner, named_user, group, mask, others = 1, 2, 4, 16, 32
    entries = [(owner, 6, -1), *((named_user, 6, uid) for uid in users), (group, 6, -1), (mask, 6, -1), (others, 0, -1)]
    return struct.pack("I", 2) + b"".join(struct.pack("HHi", *entry) for entry in entries)


def test_a_removed_acl_entry_earns_no_group(world, contained):
    make(world.backing / "f", 0o660, gid=STAFF, text="secret")
    os.setxattr(world.backing / "f", "system.posix_acl_access", acl_that_names(BOB))
    alice, bob = user(ALICE, STAFF), user(BOB)
    assert bob.call(Path.read_text, contained / "f") == "secret"
    os.setxattr(world.backing / "f", "system.posix_acl_access", acl_that_names())
    assert [caller.call(Path.read_text, contained / "f") for caller in (bob, alice)] == ["EACCES", "secret"]


def test_loans_and_groups_count_on_a_backing_without_identity(world):
    need_root()
    make(world.backing / "db", 0o700, CONTAINER + 999)
    make(world.backing / "db/f", 0o600, CONTAINER + 999, text="rows")
    make(world.backing / "plan", 0o660, gid=STAFF, text="plan")
    sshfs = world.sshfs(f"{SSHFS_OPTIONS},allow_other,default_permissions")
    mount, root = mount_for_all(world, LONG_CACHED, backing=sshfs), container_root()
    assert root.call(Path.read_text, mount / "db/f") == "rows"
    os.chown(world.backing / "db/f", ALICE, ALICE)
    assert root.call(Path.read_text, mount / "db/f") == "EACCES"
    with contained_mount(world, backing=sshfs) as hidden:
        callers = user(ALICE, STAFF), user(BOB)
        assert [caller.call(Path.read_text, hidden / "plan") for caller in callers] == ["plan", "EACCES"]


def move_and_remove(directory, stop):
    while not stop.exists():
        (directory / "mine").touch()
        with contextlib.suppress(OSError):
            os.rename(directory / "mine", directory / "name")
        with contextlib.suppress(OSError):
            os.unlink(directory / "name")


def test_a_loan_does_not_replace_a_name_that_another_host_has_just_made(world):
    need_root()
    make(world.backing / "sticky", 0o1777)
    make(world.backing / "hers", 0o600, ALICE, text="")
    root, name = container_root(), world.backing / "sticky/name"
    root.begin(move_and_remove, mount_for_all(world, LONG_CACHED) / "sticky", world.root / "stop")
    links = []
    for _ in range(1500):
        time.sleep(0.0001)
        with contextlib.suppress(FileExistsError):
            os.link(world.backing / "hers", name)
            time.sleep(0.0003)
            links.append(os.stat(world.backing / "hers").st_nlink)
            name.unlink(missing_ok=True)
    (world.root / "stop").touch()
    assert (root.result(), set(links)) == (OK, {2})


def test_nobody_takes_a_late_error_from_a_writer_that_the_daemon_cannot_see(world):
    need_root()
    backing = world.faultfs()
    for name in ("data", "lock", "other"):
        make(world.backing / name, 0o666, text="")
    with contained_mount(world, "keys=inode", backing=backing, server=world.server()) as mount:
        writer, same_user, other_user = Actor(), Actor(), Actor()
        data, lock = writer.open(mount / "data"), writer.open(mount / "lock")
        ours, theirs = same_user.open(mount / "other"), other_user.open(mount / "other")
        assert other_user.call(become, BOB) == OK
        backing.fail("fsync", "data", errno.EDQUOT)
        assert (writer.flock(lock, EXCLUSIVE), writer.write(data, b"x")) == (OK, 1)
        assert (other_user.flock(theirs, EXCLUSIVE), other_user.flock(theirs, RELEASE)) == (OK, OK)
        assert (same_user.flock(ours, EXCLUSIVE), same_user.flock(ours, RELEASE)) == (OK, "EDQUOT")
        assert (writer.flock(lock, RELEASE), writer.fsync(data)) == ("EDQUOT", "EDQUOT")
        assert (writer.flock(lock, EXCLUSIVE), writer.flock(lock, RELEASE)) == (OK, OK)
