"""One call that hangs or fails in the backing is its own caller's trouble, and nobody else's."""

import errno
import fcntl
import os
import signal
from pathlib import Path

import pytest

from actors import BUSY, EXCLUSIVE, OK, RELEASE, UNLOCK, WRITE, Actor, opened
from harness import wait_until

plain_only = pytest.mark.plain_only


def through_descriptor(call, *arguments):
    fd = os.open("f", os.O_RDWR)
    try:
        return call(fd, *arguments)
    finally:
        os.close(fd)


# The backing's call: the file that it names, and what a program in the directory "slow" does to cause it.
CALLS = {
    "lookup": ("f", os.stat, "f"),
    "getattr": ("f", os.stat, "f"),
    "open": ("f", os.open, "f", os.O_RDWR),
    "create": ("new", os.open, "new", os.O_RDWR | os.O_CREAT),
    "read": ("f", through_descriptor, os.pread, 4, 0),
    "write": ("f", through_descriptor, os.pwrite, b"x", 0),
    "fallocate": ("f", through_descriptor, os.posix_fallocate, 0, 99),
    "fsync": ("f", through_descriptor, os.fsync),
    "flush": ("f", through_descriptor, os.fstat),
    "release": ("f", through_descriptor, os.fstat),
    "setattr": ("f", os.truncate, "f", 1),
    "opendir": ("d", os.listdir, "d"),
    "readdir": ("d", os.listdir, "d"),
    "mkdir": ("new", os.mkdir, "new"),
    "mknod": ("new", os.mkfifo, "new"),
    "rmdir": ("d", os.rmdir, "d"),
    "unlink": ("f", os.unlink, "f"),
    "rename": ("f", os.rename, "f", "new"),
    "link": ("new", os.link, "f", "new"),
    "symlink": ("new", os.symlink, "f", "new"),
    "readlink": ("link", os.readlink, "link"),
    "getxattr": ("f", os.getxattr, "f", "user.colour"),
    "setxattr": ("f", os.setxattr, "f", "user.colour", b"red"),
    "listxattr": ("f", os.listxattr, "f"),
    "removexattr": ("f", os.removexattr, "f", "user.colour"),
    "statfs": ("f", os.statvfs, "f"),
}
# latchfs closes its own descriptor after the caller's close(2) has returned.
UNAWAITED = {"flush", "release"}


def succeed(function, *arguments):
    """So the actor answers "ok" or an errno, whatever the function returns."""
    function(*arguments)


def fill(backing):
    for directory in ("slow", "slow/d", "here", "there"):
        (backing / directory).mkdir()
    for name in ("slow/f", "slow/sibling", "here/old"):
        (backing / name).write_bytes(b"data")
    (backing / "slow/link").symlink_to("f")
    os.setxattr(backing / "slow/f", "user.colour", b"blue")


def caller_in(directory):
    caller = Actor()
    assert caller.call(os.chdir, directory) == OK
    return caller


def check_that_files_work(root):
    """Renames come first: one that queued behind the hung call would hold up all the rest."""
    p, here, there = Actor(), root / "here", root / "there"
    assert (p.rename(here / "old", here / "moved"), p.rename(here / "moved", there / "moved")) == (OK, OK)
    assert (p.mkdir(here / "d"), p.rename(here / "d", there / "d"), p.stat(here / "missing")) == (OK, OK, "ENOENT")
    assert (p.call(Path.read_bytes, there / "moved"), p.call(Path.write_bytes, here / "new", b"new")) == (b"data", 3)
    assert (p.unlink(there / "moved"), p.listdir(there), p.stat(here / "new").st_size) == (OK, ["d"], 3)


@pytest.mark.parametrize("keys", ["inode", pytest.param("path", marks=plain_only)])
@pytest.mark.parametrize("call", CALLS)
def test_all_else_goes_on_beside_a_hung_call(world, server, call, keys):
    fill(world.backing)
    backing = world.faultfs()
    a, b = world.mount(server, f"keys={keys}", "timeout=0.5", backing=backing), world.mount(server)
    (p, f), (q, g), caller = opened(a / "lock"), opened(b / "lock"), caller_in(a / "slow")
    assert (p.lock(f, WRITE, 0, 1, wait=True), server.metric("delegations")) == (OK, 1)
    name, *action = CALLS[call]
    hang = backing.hang(call, f"slow/{name}")
    caller.begin(succeed, *action)
    hang.wait()

    check_that_files_work(a)
    assert (q.lock(g, WRITE, 0, 1), q.lock(g, WRITE, 1, 1), q.flock(g, EXCLUSIVE)) == (BUSY, OK, OK)
    assert (p.flock(f, EXCLUSIVE), q.flock(g, RELEASE)) == (BUSY, OK)
    # This grant is stale, and its refresh may need the hung file. Whichever the answer, the other host must agree.
    answer = p.flock(f, EXCLUSIVE)
    assert (answer, q.flock(g, EXCLUSIVE, wait=answer != OK)) in [(OK, BUSY), ("ENOLCK", OK)]
    assert (p.lock(f, UNLOCK), q.lock(g, WRITE)) == (OK, OK)

    assert call in UNAWAITED or caller.blocked(0)
    hang.lift()
    assert caller.result() == OK


@pytest.mark.parametrize("call", ["lookup", "getattr", "open", "read", "write", "fsync", "setattr", "flush"])
def test_a_hung_files_own_directory_goes_on(world, server, call):
    fill(world.backing)
    backing = world.faultfs()
    slow = world.mount(server, "keys=inode", backing=backing) / "slow"
    caller, p = caller_in(slow), Actor()
    name, *action = CALLS[call]
    hang = backing.hang(call, f"slow/{name}")
    caller.begin(succeed, *action)
    hang.wait()
    assert (p.call(Path.read_bytes, slow / "sibling"), p.stat(slow / "missing")) == (b"data", "ENOENT")
    assert sorted(p.listdir(slow)) == ["d", "f", "link", "sibling"]
    hang.lift()
    assert caller.result() == OK


def test_a_hung_open_ends_well_though_its_directory_was_renamed(world, server):
    fill(world.backing)
    backing = world.faultfs()
    a = world.mount(server, "keys=inode", backing=backing)
    reader, hang = Actor(), backing.hang("open", "slow/f")
    reader.begin(Path.read_bytes, a / "slow/f")
    hang.wait()
    p = Actor()
    assert (p.rename(a / "slow", a / "renamed"), p.rename(a / "here", a / "slow")) == (OK, OK)
    assert p.call(Path.write_bytes, a / "slow/f", b"another") == 7
    hang.lift()
    assert reader.result() == b"data"


def take_lease(path):
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    fd = os.open(path, os.O_RDWR)
    fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    return fd


def test_all_else_goes_on_beside_an_open_that_waits_for_a_lease(world, server):
    """Samba and nfsd hold such leases on a local backing."""
    fill(world.backing)
    a, file_server, opener = world.mount(server), Actor(), Actor()
    leased = file_server.call(take_lease, world.backing / "slow/f")
    opener.begin(Path.read_bytes, a / "slow/f")
    wait_until(lambda: file_server.call(fcntl.fcntl, leased, fcntl.F_GETLEASE) != WRITE, "the lease to be called in")
    check_that_files_work(a)
    p, f = opened(a / "lock")
    assert (p.lock(f, WRITE), p.lock(f, UNLOCK), opener.blocked(0)) == (OK, OK, True)
    file_server.kill()
    assert opener.result() == b"data"


def test_a_failed_call_gives_its_caller_the_error_and_works_afterwards(world, server):
    backing = world.faultfs()
    a = world.mount(server, "keys=inode", backing=backing)
    results = {}
    for call in sorted(CALLS.keys() - UNAWAITED):
        fill(world.directory(f"backing/{call}"))
        caller, (name, *action) = caller_in(a / call / "slow"), CALLS[call]
        failure = backing.fail(call, f"{call}/slow/{name}", errno.EREMOTEIO)
        first = caller.call(succeed, *action)
        failure.lift()
        results[call] = first, caller.call(succeed, *action)
    assert results == dict.fromkeys(results, ("EREMOTEIO", OK))


@pytest.mark.parametrize("ending", ["unlock", "close"])
def test_a_failed_publish_is_reported_and_the_lock_is_released(world, server, ending):
    backing = world.faultfs()
    a, b = world.mount(server, "keys=inode", "nodelegate", backing=backing), world.mount(server)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert (p.lock(f, WRITE), p.write(f, b"x")) == (OK, 1)
    backing.fail("fsync", "f", errno.EDQUOT)
    assert (p.lock(f, UNLOCK) if ending == "unlock" else p.close(f), q.lock(g, WRITE)) == ("EDQUOT", OK)
