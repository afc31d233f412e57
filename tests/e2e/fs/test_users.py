"""Many users on one mount, and a mount by a user who is not root."""

import os
import resource
import shutil
import stat
from pathlib import Path

import pytest

from actors import EXCLUSIVE, OK, Actor
from harness import need, need_root, program

ALICE, BOB, STAFF = 60001, 60002, 60100


def become(uid, groups):
    os.setgroups(groups)
    os.setgid(uid)
    os.setuid(uid)


def user(uid, *groups):
    actor = Actor()
    assert actor.call(become, uid, list(groups)) == OK
    return actor


def make(path, mode, uid=0, gid=0, text=None):
    path.mkdir() if text is None else path.write_text(text)
    os.chown(path, uid, gid)
    path.chmod(mode)


def describe(path):
    found = os.lstat(path)
    return found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)


@pytest.fixture
def mount(world):
    need_root()
    world.backing.chmod(0o1777)
    return world.mount(None, "local", "allow_other")


def test_new_files_get_the_callers_ids_and_umask(world, mount):
    make(world.backing / "team", 0o2770, gid=STAFF)
    alice = user(ALICE, *range(1, 100), STAFF)
    alice.call(os.umask, 0o027)
    for place in (mount.path, mount / "team"):
        assert [alice.call(Path.touch, place / "f"), alice.mkdir(place / "d"), alice.symlink("f", place / "l"),
                alice.call(os.mkfifo, place / "p")] == [OK] * 4
    assert [describe(world.backing / name) for name in "fdlp"] == [
        (ALICE, ALICE, mode) for mode in (0o640, 0o750, 0o777, 0o640)]
    assert [describe(world.backing / "team" / name) for name in "fd"] == [(ALICE, STAFF, 0o640), (ALICE, STAFF, 0o2750)]
    assert user(BOB).mkdir(mount / "team/other") == "EACCES"


def test_acls_decide_and_override_the_umask(world, mount):
    need("setfacl")
    make(world.backing / "shared", 0o700)
    alice, bob = user(ALICE), user(BOB)
    assert alice.listdir(mount / "shared") == "EACCES"
    world.run("setfacl", "-m", f"u:{ALICE}:rwx,u:{BOB}:rx,d:u:{BOB}:rw", mount / "shared", check=True)
    alice.call(os.umask, 0o077)
    assert alice.call(Path.write_text, mount / "shared/f", "from alice") == 10
    assert bob.call(Path.read_text, mount / "shared/f") == "from alice"
    assert bob.unlink(mount / "shared/f") == "EACCES"


def test_a_file_created_read_only_can_be_written(world, mount):
    alice = user(ALICE)
    fd = alice.call(os.open, mount / "f", os.O_WRONLY | os.O_CREAT, 0o444)
    assert (alice.write(fd, b"data"), alice.ftruncate(fd, 3), alice.close(fd)) == (4, OK, OK)
    assert (alice.open(mount / "f", os.O_WRONLY), alice.call(os.truncate, mount / "f", 0)) == ("EACCES", "EACCES")
    assert (world.backing / "f").read_text() == "dat"


def test_what_one_user_has_cached_or_open_is_not_anothers(world, mount):
    make(world.backing / "private", 0o700, ALICE)
    make(world.backing / "private/f", 0o666, ALICE, text="secret")
    make(world.backing / "own", 0o644, ALICE, text="mine")
    alice, bob = user(ALICE), user(BOB)
    assert alice.pread(alice.open(mount / "private/f"), 9, 0) == b"secret"
    alice.open(mount / "own")
    assert (bob.stat(mount / "private/f"), bob.open(mount / "private/f")) == ("EACCES", "EACCES")
    assert [bob.call(os.chmod, mount / "own", 0o666), bob.call(os.truncate, mount / "own", 0),
            bob.unlink(mount / "own")] == ["EPERM", "EACCES", "EPERM"]


def test_a_right_withdrawn_on_the_backing_is_gone_at_once(world, mount):
    make(world.backing / "d", 0o755)
    make(world.backing / "d/f", 0o644, text="data")
    bob = user(BOB)
    assert bob.call(Path.read_text, mount / "d/f") == "data"
    (world.backing / "d").chmod(0o700)
    assert bob.call(Path.read_text, mount / "d/f") == "EACCES"


def test_a_working_directory_below_a_closed_one_works(world, mount):
    make(world.backing / "closed", 0o700)
    make(world.backing / "closed/open", 0o777)
    bob = Actor()
    assert (bob.call(os.chdir, mount / "closed/open"), bob.call(become, BOB, [])) == (OK, OK)
    assert (bob.call(Path.write_text, Path("f"), "data"), bob.call(Path.read_text, Path("f"))) == (4, "data")
    assert bob.listdir(".") == ["f"]


def test_a_program_need_not_be_readable(world, mount):
    shutil.copy("/bin/true", world.backing / "true")
    (world.backing / "true").chmod(0o711)
    assert world.run(mount / "true", user=BOB, group=BOB).returncode == 0
    assert user(BOB).open(mount / "true", os.O_RDONLY) == "EACCES"


@pytest.mark.parametrize("uid", [0, BOB])
def test_a_directory_swapped_for_a_symbolic_link_leads_nowhere(world, mount, uid):
    make(outside := world.root / "outside", 0o777)
    make(outside / "f", 0o666, text="outside")
    make(world.backing / "d", 0o777)
    make(world.backing / "d/f", 0o666, text="inside")
    actor = user(uid)
    assert (actor.call(os.chdir, mount / "d"), actor.call(Path.read_text, Path("f"))) == (OK, "inside")
    os.rename(world.backing / "d", world.root / "moved")
    os.symlink(outside, world.backing / "d")
    assert [actor.call(Path.read_text, Path("f")), actor.call(os.truncate, "f", 0), actor.open("new"),
            actor.unlink("f"), actor.listdir(".")] == ["ESTALE"] * 5
    assert (os.listdir(outside), (outside / "f").read_text()) == (["f"], "outside")


def test_a_refresh_follows_no_symbolic_link(world, server):
    """If it did, a user could lead it to a place that hangs."""
    mount, hung = world.pair(server=server)
    make(world.backing / "d", 0o777)
    actor = Actor()
    fd = actor.open(mount / "d/f")
    os.rename(world.backing / "d", world.backing / "moved")
    os.symlink(hung.path, world.backing / "d")
    (world.backing / "moved/f").write_text("grown")
    hung.pause()
    actor.begin("flock", fd, EXCLUSIVE)
    try:
        assert actor.result() == OK
    finally:
        hung.resume()


@pytest.mark.parametrize("change", ["write", "ftruncate", "fallocate", "O_TRUNC"])
def test_a_change_clears_set_id_bits(world, mount, change):
    make(world.backing / "f", 0o6777, text="program")
    bob = user(BOB)
    fd = bob.open(mount / "f", os.O_WRONLY | (os.O_TRUNC if change == "O_TRUNC" else 0))
    call = {"write": (os.write, fd, b"x"), "ftruncate": (os.ftruncate, fd, 1),
            "fallocate": (os.posix_fallocate, fd, 0, 99), "O_TRUNC": (os.close, fd)}[change]
    assert bob.call(*call) in (1, OK)
    assert describe(world.backing / "f") == describe(mount / "f") == (0, 0, 0o777)


def open_until_refused(path):
    count = 0
    try:
        while True:
            os.open(path, os.O_RDONLY)
            count += 1
    except OSError as error:
        return count, os.strerror(error.errno)


def test_one_user_cannot_take_every_descriptor(world):
    need_root()
    make(world.backing / "f", 0o644, text="")
    mount = world.mount(None, "local", "allow_other",
                        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    alice, bob = user(ALICE), user(BOB)
    assert alice.call(open_until_refused, mount / "f") == (112, "Too many open files")
    assert bob.flock(bob.open(mount / "f", os.O_RDONLY), EXCLUSIVE) == OK


@pytest.mark.plain_only
def test_an_ordinary_user_can_mount(world):
    """In a mount namespace of its own, where /dev/fuse is open to all as it is on most hosts."""
    need_root()
    need("fusermount3", "unshare", "setpriv")
    for name in ("latchfs", "latchwatch"):
        shutil.copy(program(name), world.root)
    for directory in (world.backing, world.directory("mount")):
        shutil.chown(directory, "nobody")
    as_user = """
        ./latchfs backing mount -o local
        trap 'cd ..; fusermount3 -uz mount' EXIT
        cd mount
        (umask 333; echo data >f)
        flock f cat f
        (echo more >>f) 2>&1 | grep -o denied"""
    result = world.run("unshare", "--mount", "sh", "-ec", """
        mount -t tmpfs tmpfs "$1" && mknod -m 666 "$1/fuse" c 10 229 && mount --bind "$1/fuse" /dev/fuse
        exec setpriv --reuid nobody --regid nogroup --clear-groups sh -ec "$2"
        """, "sh", world.directory("dev"), as_user, cwd=world.root, check=True)
    assert result.stdout.split() == ["data", "denied"]
