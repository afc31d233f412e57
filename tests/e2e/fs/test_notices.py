"""A grant says what changed: those files are right afterwards, and the others keep their pages."""

import ctypes
import glob
import mmap
import os
import signal
import time

import pytest

from actors import BUSY, EXCLUSIVE, OK, RELEASE, UNLOCK, WRITE, Actor, opened
from harness import wait_until

plain_only = pytest.mark.plain_only
each_backing = pytest.mark.parametrize("option, sshfs", [
    pytest.param("", False, id="local"),
    pytest.param("keys=path", False, id="by-path", marks=plain_only),
    pytest.param("", True, id="sshfs"),
])

PAGE = mmap.PAGESIZE
LARGE = 1 << 20
MORE_THAN_A_LOG = 2100
COARSEST_TICK = 2.3

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]


def load_byte(fd, offset):
    """Through a mapping, with no fstat to renew the size. A child takes any signal."""
    address = libc.mmap(None, offset + 1, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0)
    if not (child := os.fork()):
        signal.signal(signal.SIGBUS, signal.SIG_DFL)
        os._exit(ctypes.string_at(address + offset, 1)[0])
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return signal.Signals(-status).name if status < 0 else bytes([status])


def cached_pages(fd):
    size = os.fstat(fd).st_size
    address = libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0)
    present = ctypes.create_string_buffer(size // PAGE)
    assert libc.mincore(ctypes.c_void_p(address), ctypes.c_size_t(size), present) == 0
    libc.munmap(ctypes.c_void_p(address), ctypes.c_size_t(size))
    return sum(byte & 1 for byte in present.raw)


class Turn:
    """One host's use of a lock file that guards the others."""

    def __init__(self, mount, name="lock"):
        self.actor, self.fd = opened(mount / name)

    def __enter__(self):
        assert self.actor.flock(self.fd, EXCLUSIVE, wait=True) == OK

    def __exit__(self, *_):
        assert self.actor.flock(self.fd, RELEASE) == OK


def hand_over(*turns):
    for turn in turns:
        with turn:
            pass


def replace_unnoticeably(path, contents):
    """The new file has the old one's size and time."""
    old = os.stat(path)
    new = path.with_name("new")
    new.write_bytes(contents)
    os.utime(new, ns=(old.st_atime_ns, old.st_mtime_ns))
    new.rename(path)


def has_its_name(fd, path):
    return os.path.samestat(os.fstat(fd), os.stat(path))


# Sizes

@each_backing
@pytest.mark.parametrize("fate", ["kept", "renamed", "removed", "directory-renamed"])
def test_a_mapping_sees_a_guarded_file_grow(world, option, sshfs, fate):
    a, b = world.pair(option, sshfs=sshfs)
    (a / "d").mkdir()
    (writer, f), (reader, g) = opened(a / "d/data"), opened(b / "d/data")
    on_a, on_b = Turn(a), Turn(b)
    with on_a:
        if fate == "renamed":
            (a / "d/data").rename(a / "d/other")
        elif fate == "removed":
            (a / "d/data").unlink()
        elif fate == "directory-renamed":
            (a / "d").rename(a / "e")
    for pages in (2, 4):
        with on_a:
            assert writer.pwrite(f, b"x" * PAGE, pages * PAGE) == PAGE
        with on_b:
            assert reader.call(load_byte, g, pages * PAGE) == b"x"


@each_backing
def test_a_write_through_a_name_that_is_gone_reaches_the_new_name(world, option, sshfs):
    a, b = world.pair(option, sshfs=sshfs)
    writer, f = opened(a / "old")
    on_a, on_b = Turn(a), Turn(b)
    with on_b:
        (b / "old").rename(b / "new")
        reader, g = opened(b / "new")
    hand_over(on_a, on_b)
    with on_a:
        assert writer.pwrite(f, b"x", PAGE) == 1
    with on_b:
        assert reader.call(load_byte, g, PAGE) == b"x"


def test_a_host_that_unmounts_tells_what_it_changed(world, server):
    a, b, c = (world.mount(server) for _ in range(3))
    reader, g = opened(b / "data")
    on_b, on_c = Turn(b), Turn(c)
    hand_over(on_b)
    (a / "data").write_bytes(b"x" * 2 * PAGE)
    assert a.unmount() == 0
    hand_over(on_c, on_b)
    assert reader.call(load_byte, g, PAGE) == b"x"


def test_a_size_is_right_after_more_changes_than_a_log_holds(world, pair):
    a, b = pair
    (writer, f), (reader, g) = opened(a / "data"), opened(b / "data")
    on_a, on_b = Turn(a), Turn(b)
    with on_a:
        assert writer.pwrite(f, b"x", PAGE) == 1
        for number in range(MORE_THAN_A_LOG):
            (a / str(number)).write_bytes(b"x")
    with on_b:
        assert reader.call(load_byte, g, PAGE) == b"x"


# Pages

def cache_large_file(world, mount):
    """Its time has had to stand still for long enough, whatever the mount knows of the file server's clock."""
    (world.backing / "large").write_bytes(bytes(LARGE))
    (mount / "large").read_bytes()
    time.sleep(COARSEST_TICK)
    fd = os.open(mount / "large", os.O_RDONLY)
    assert len(os.pread(fd, LARGE, 0)) == LARGE
    return fd


@plain_only
@each_backing
def test_a_handoff_leaves_an_unchanged_file_its_pages_until_they_are_not_worth_it(world, option, sshfs):
    a, b = world.pair(option, sshfs=sshfs)
    on_a, on_b = Turn(a), Turn(b)
    fd = cache_large_file(world, a)
    for _ in range(5):
        with on_b:
            (b / "other").write_bytes(b"x")
        hand_over(on_a)
    assert cached_pages(fd) == LARGE // PAGE
    hand_over(*[on_b, on_a] * 100)
    assert cached_pages(fd) == 0
    os.close(fd)


@plain_only
def test_a_rotated_log_costs_other_files_no_pages(world):
    a, b = world.pair(sshfs=True)
    on_a, on_b = Turn(a), Turn(b)
    writer, log = opened(b / "log")
    fd = cache_large_file(world, a)
    (a / "log").rename(a / "log.1")
    for _ in range(3):
        hand_over(on_a)
        with on_b:
            assert writer.pwrite(log, b"x", 0) == 1
    assert cached_pages(fd) == LARGE // PAGE
    os.close(fd)


@plain_only
def test_a_lone_host_keeps_its_pages_at_each_first_lock(world, server):
    mount = world.mount(server)
    (mount / "recent").write_bytes(bytes(LARGE))
    fd = os.open(mount / "recent", os.O_RDONLY)
    os.pread(fd, LARGE, 0)
    hand_over(Turn(mount, "first"), Turn(mount, "second"))
    assert cached_pages(fd) == LARGE // PAGE
    os.close(fd)


@plain_only
@pytest.mark.parametrize("stays_open", [True, False], ids=["open", "closed"])
def test_a_write_that_leaves_the_attributes_alone_is_seen(world, stays_open):
    a, b = world.pair(sshfs=True)
    on_a, on_b = Turn(a), Turn(b)
    fd = cache_large_file(world, a)
    if not stays_open:
        os.close(fd)
    with on_b:
        before = os.stat(b / "large")
        with open(b / "large", "r+b") as file:
            file.write(b"new")
        os.utime(b / "large", ns=(before.st_atime_ns, before.st_mtime_ns))
    with on_a:
        fd = fd if stays_open else os.open(a / "large", os.O_RDONLY)
        assert os.pread(fd, 3, 0) == b"new"
    os.close(fd)


@plain_only
@each_backing
def test_a_write_by_a_host_that_takes_no_lock_is_seen(world, server, option, sshfs):
    a, b, c = (world.mount(server, option, backing=world.sshfs() if sshfs else None) for _ in range(3))
    on_a, on_b = Turn(a), Turn(b)
    fd = cache_large_file(world, a)
    with open(c / "large", "r+b") as file:
        file.write(b"new")
    hand_over(on_b, on_a)
    assert Actor().call(load_byte, fd, 0) == b"n"
    os.close(fd)


@plain_only
def test_a_clock_that_is_ahead_of_the_file_servers_keeps_no_stale_pages(world, server, monkeypatch):
    """sshfs shows whole seconds, so these two writes almost always leave the same attributes."""
    backing = world.sshfs()
    [library] = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    with monkeypatch.context() as environment:
        environment.setenv("LD_PRELOAD", library)
        environment.setenv("FAKETIME", "+1h")
        environment.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        mount = world.mount(None, "local", backing=backing)
    for contents in (b"one", b"two", b"six", b"ten"):
        (world.backing / "f").write_bytes(contents)
        assert (mount / "f").read_bytes() == contents


# Names, where files have no identity

@pytest.mark.parametrize("other_changes", [0, pytest.param(MORE_THAN_A_LOG, marks=plain_only)])
def test_a_replaced_file_is_told_from_one_of_its_size_and_time(world, other_changes):
    a, b = world.pair(sshfs=True)
    (a / "value").write_bytes(b"old")
    on_a, on_b = Turn(a), Turn(b)
    fd = os.open(b / "value", os.O_RDONLY)
    hand_over(on_b)
    with on_a:
        (a / "first").touch()
        (a / "first").unlink()  # the replacement's notice then waits for a second, or for the unlock
        replace_unnoticeably(a / "value", b"new")
        for number in range(other_changes):
            (a / str(number)).write_bytes(b"x")
    with on_b:
        assert not has_its_name(fd, b / "value")
        assert ((b / "value").read_bytes(), os.pread(fd, 3, 0)) == (b"new", b"old")
    os.close(fd)


def test_a_replacement_with_no_lock_becomes_known(world):
    a, b = world.pair(sshfs=True)
    (a / "value").write_bytes(b"old")
    fd = os.open(b / "value", os.O_RDONLY)
    replace_unnoticeably(a / "value", b"new")
    assert wait_until(lambda: not has_its_name(fd, b / "value"))
    os.close(fd)


def test_a_late_notice_leaves_the_successor_its_name(world):
    a, b = world.pair(sshfs=True)
    (a / "value").write_bytes(b"old")
    (a / "first").touch()
    on_a, on_b = Turn(a), Turn(b)
    (a / "first").unlink()
    assert (b / "value").read_bytes() == b"old"
    replace_unnoticeably(a / "value", b"new")
    time.sleep(0.3)
    fd = os.open(b / "value", os.O_RDONLY)
    hand_over(on_a, on_b)
    assert has_its_name(fd, b / "value")
    os.close(fd)


def test_a_working_directory_that_was_replaced_is_stale(world):
    a, b = world.pair(sshfs=True)
    (a / "build/below").mkdir(parents=True)
    inside, below = Actor(), Actor()
    assert (inside.call(os.chdir, b / "build"), below.call(os.chdir, b / "build/below")) == (OK, OK)
    on_a, on_b = Turn(a), Turn(b)
    with on_a:
        (a / "build").rename(a / "build.old")
        (a / "build/below").mkdir(parents=True)
        (a / "build/below/fresh").touch()
    with on_b:
        assert (inside.call(os.listdir, "."), below.unlink("fresh")) == ("ESTALE", "ESTALE")
        assert os.listdir(b / "build/below") == ["fresh"]


def test_a_descriptor_of_a_replaced_directory_does_not_lead_into_the_new_one(world):
    a, b = world.pair(sshfs=True)
    (a / "build").mkdir()
    actor, fd = opened(b / "build", os.O_RDONLY | os.O_DIRECTORY)
    assert actor.call(os.listdir, fd) == []
    on_a, on_b = Turn(a), Turn(b)
    with on_a:
        (a / "build").rename(a / "build.old")
        (a / "build").mkdir()
        (a / "build/fresh").touch()
    with on_b:
        assert (actor.unlink("fresh", dir_fd=fd), actor.call(os.listdir, fd)) == ("ESTALE", "ESTALE")


def test_files_opened_in_a_new_directory_before_its_notice_keep_their_names(world):
    a, b = world.pair(sshfs=True)
    (a / "d").mkdir()
    (a / "d/first").touch()
    on_a, on_b = Turn(a), Turn(b)
    assert os.listdir(b / "d") == ["first"]
    (a / "d/first").unlink()
    time.sleep(0.05)
    (a / "d").rmdir()
    (a / "d/below").mkdir(parents=True)
    time.sleep(0.3)
    fd = os.open(b / "d/below/f", os.O_RDWR | os.O_CREAT)
    hand_over(on_a, on_b)
    assert has_its_name(fd, b / "d/below/f")
    os.close(fd)


def read_until(path, stop):
    """A file's first byte says what all of it must be. Returns the number of reads, and the bad ones."""
    reads, bad = 0, []
    while not stop.exists():
        try:
            contents = path.read_bytes()
        except FileNotFoundError:
            continue  # sshfs moves a file that is open aside before it replaces it
        reads += 1
        if not contents or contents != contents[:1] * (contents[0] * 211):
            bad.append((contents[:1], len(contents)))
    return reads, bad


@plain_only
def test_readers_of_a_file_that_is_being_replaced_get_the_old_or_the_new(world):
    a, b = world.pair(sshfs=True)
    (a / "value").write_bytes(b"\1" * 211)
    readers = [Actor() for _ in range(3)]
    for reader in readers:
        reader.begin(read_until, b / "value", world.root / "stop")
    for number in range(600):
        fill = 1 + number * 37 % 250
        (a / "new").write_bytes(bytes([fill]) * (fill * 211))
        (a / "new").rename(a / "value")
    (world.root / "stop").touch()
    for reads, bad in [reader.result() for reader in readers]:
        assert reads > 0 and bad == []


def test_stores_through_an_appending_descriptor_never_reach_the_successor(world):
    a, b = world.pair(sshfs=True)
    (a / "log").write_bytes(b"old")
    actor, fd = opened(b / "log", os.O_RDWR | os.O_APPEND)
    assert actor.map(fd, 3) == OK
    (a / "log").rename(a / "log.1")
    (a / "log").write_bytes(b"new")
    assert (actor.store(b"map"), actor.fsync(fd)) == (OK, OK)
    assert [(world.backing / name).read_bytes() for name in ("log.1", "log")] == [b"map", b"new"]


def test_a_file_that_is_linked_back_to_its_name_is_no_successor(world):
    a, _ = world.pair(sshfs=True)
    holder, f = opened(a / "f")
    assert holder.flock(f, EXCLUSIVE) == OK
    os.link(a / "f", a / "kept")
    (a / "f").unlink()
    os.link(a / "kept", a / "f")
    rival, g = opened(a / "f")
    assert rival.flock(g, EXCLUSIVE) == BUSY


@pytest.mark.parametrize("option, sshfs", [("keys=path", False), ("keys=path,nodelegate", False), ("", True)])
def test_a_removed_lock_files_successor_is_free_on_the_holders_host_alone(world, option, sshfs):
    a, b = world.pair(option, sshfs=sshfs)
    (holder, f), (same_file, g), (remote, h) = opened(a / "f"), opened(a / "f"), opened(b / "f")
    assert (holder.lock(f, WRITE), holder.unlink(a / "f")) == (OK, OK)
    (successor, new), (rival, new_too) = opened(a / "f"), opened(a / "f")
    assert (successor.lock(new, WRITE), rival.lock(new_too, WRITE)) == (OK, BUSY)
    assert successor.lock(new, UNLOCK) == OK
    assert (same_file.lock(g, WRITE), remote.lock(h, WRITE)) == (BUSY, BUSY)
