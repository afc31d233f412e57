"""A mount behaves as its backing directory does."""

import ctypes
import errno
import mmap
import os
import random
import resource
import socket
import stat

import pytest

from actors import Actor
from harness import need_root, wait_until

AT_FDCWD, RENAME_NOREPLACE, RENAME_EXCHANGE = -100, 1, 2


@pytest.fixture
def mount(world):
    return world.mount(None, "local")


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def rename2(source, target, flags):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(AT_FDCWD, os.fsencode(source), AT_FDCWD, os.fsencode(target), flags):
        raise OSError(ctypes.get_errno(), "renameat2")


def test_every_kind_of_file(world, mount):
    need_root()
    (mount / "file").write_bytes(b"data")
    (mount / "directory").mkdir()
    os.symlink(b"\xff" * 4000, mount / "link")
    os.mkfifo(mount / "fifo")
    os.mknod(mount / "device", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(mount / "socket"))
    os.utime(mount / "link", ns=(1, 1234567890123456789), follow_symlinks=False)
    os.lchown(mount / "link", 12, 34)
    fields = ("st_mode", "st_ino", "st_nlink", "st_uid", "st_gid", "st_size", "st_rdev", "st_mtime_ns", "st_blocks")
    entries = list(os.scandir(mount))
    assert sorted(entry.name for entry in entries) == ["device", "directory", "fifo", "file", "link", "socket"]
    for entry in entries:
        ours, theirs = os.lstat(entry), os.lstat(world.backing / entry.name)
        assert [getattr(ours, field) for field in fields] == [getattr(theirs, field) for field in fields]
        assert entry.inode() == ours.st_ino
    assert os.readlink(os.fsencode(mount / "link")) == b"\xff" * 4000
    assert (os.lstat(mount / "link").st_mtime_ns, os.lstat(mount / "link").st_uid) == (1234567890123456789, 12)
    assert os.statvfs(mount).f_blocks == os.statvfs(world.backing).f_blocks


def random_step(generator):
    def name():
        return "/".join(generator.choices("abc", k=generator.choice([1, 1, 2, 3])))

    def write(path, flags):
        fd = os.open(path, os.O_WRONLY | flags)
        os.write(fd, data)
        os.close(fd)

    def look(path):
        found = os.lstat(path)
        return found.st_mode, stat.S_ISREG(found.st_mode) and (found.st_size, path.read_bytes())

    one, other, data = name(), name(), generator.randbytes(generator.choice([1, 100, 5000]))
    flags = generator.choice([0, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_CREAT | os.O_APPEND, os.O_TRUNC])
    how = generator.choice([0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE])
    return generator.choice([
        lambda root: write(root / one, flags),
        lambda root: look(root / one),
        lambda root: sorted(os.listdir(root / one)),
        lambda root: os.mkdir(root / one),
        lambda root: os.rmdir(root / one),
        lambda root: os.unlink(root / one),
        lambda root: os.truncate(root / one, len(data) // 2),
        lambda root: rename2(root / one, root / other, how),
    ])


@pytest.mark.parametrize("keys", ["inode", "path"])
def test_random_calls_agree_with_a_local_directory(world, keys):
    mount, reference, generator = world.mount(None, "local", f"keys={keys}"), world.directory("ref"), random.Random(1)
    for number in range(2000):
        step = random_step(generator)
        assert outcome(step, mount) == outcome(step, reference), f"step {number}"


def test_hard_links_are_one_file(mount):
    (mount / "one").write_text("old")
    os.link(mount / "one", mount / "two")
    with open(mount / "one") as reader:
        assert reader.read() == "old"
        (mount / "two").write_text("new")
        assert os.pread(reader.fileno(), 9, 0) == b"new"
    assert os.stat(mount / "one").st_nlink == 2
    os.unlink(mount / "two")
    assert (os.stat(mount / "one").st_nlink, (mount / "one").read_text()) == (1, "new")


def test_extended_attributes(world, mount):
    (file := mount / "file").touch()
    os.setxattr(file, "user.colour", b"\0red")
    assert os.getxattr(world.backing / "file", "user.colour") == os.getxattr(file, "user.colour") == b"\0red"
    assert os.listxattr(file) == ["user.colour"]
    assert outcome(os.setxattr, file, "user.colour", b"blue", os.XATTR_CREATE) == "EEXIST"
    os.removexattr(file, "user.colour")
    assert outcome(os.getxattr, file, "user.colour") == "ENODATA"


def test_holes_allocation_copies_and_mappings(world, mount):
    data = random.Random(1).randbytes(3 << 20)
    with open(mount / "source", "w+b", buffering=0) as source, open(mount / "copy", "w+b", buffering=0) as copy:
        os.pwrite(source.fileno(), data, 1 << 20)
        assert (source.seek(0, os.SEEK_DATA), source.seek(0, os.SEEK_HOLE)) == (1 << 20, 0)
        assert os.copy_file_range(source.fileno(), copy.fileno(), len(data), 1 << 20, 0) == len(data)
        os.posix_fallocate(copy.fileno(), 0, 4 << 20)
        with mmap.mmap(copy.fileno(), 0) as mapping:
            assert mapping[:] == data + bytes(1 << 20)
            mapping[-3:] = b"end"
        os.fsync(copy.fileno())
    assert (world.backing / "copy").read_bytes() == data + bytes((1 << 20) - 3) + b"end"


@pytest.mark.parametrize("sshfs", [False, True])
def test_a_mapping_of_a_file_opened_to_append_writes_in_place(world, sshfs):
    mount = world.mount(None, "local", backing=world.sshfs() if sshfs else None)
    with open(mount / "file", "a+b", buffering=0) as file:
        file.write(b"abcdef")
        with mmap.mmap(file.fileno(), 0) as mapping:
            mapping[:2] = b"XY"
            mapping.flush()
        file.write(b"g")
    assert (world.backing / "file").read_bytes() == b"XYcdefg"


def test_a_file_unlinked_while_open_goes_on_working(mount):
    with open(mount / "file", "w+b", buffering=0) as file:
        os.unlink(mount / "file")
        (mount / "file").write_text("another")
        file.write(b"nameless")
        file.truncate(4)
        os.fchmod(file.fileno(), 0o600)
        os.setxattr(file.fileno(), "user.mark", b"1")
        found = os.fstat(file.fileno())
        assert (found.st_nlink, found.st_size, stat.S_IMODE(found.st_mode)) == (0, 4, 0o600)
        with open(f"/proc/self/fd/{file.fileno()}") as again:
            assert again.read() == "name"
    assert (mount / "file").read_text() == "another"


def test_a_tree_deeper_than_the_longest_path(mount):
    fd = os.open(mount, os.O_PATH)
    for _ in range(40):
        os.mkdir("d" * 250, dir_fd=fd)
        fd, above = os.open("d" * 250, os.O_PATH, dir_fd=fd), fd
        os.close(above)
    os.symlink("bottom", "link", dir_fd=fd)
    assert os.readlink("link", dir_fd=fd) == "bottom"
    os.close(fd)


def test_a_large_tree_needs_no_descriptors(world):
    for number in range(2000):
        (world.directory(f"backing/{number % 4}") / f"{number:0100}").touch()
    mount = world.mount(None, "local", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)))
    found = world.run("find", mount, "-type", "f", "-size", 0, "-printf", "%f\n", check=True).stdout.split()
    assert sorted(map(int, found)) == list(range(2000))


def test_the_marker_is_hidden_and_untouchable(world, mount):
    marker, before = mount / ".latchfs", (world.backing / ".latchfs").read_bytes()
    (mount / ".latchfsx").touch()
    assert os.listdir(mount) == [".latchfsx"]
    assert [outcome(call, marker) for call in (os.stat, os.unlink, open)] == ["ENOENT"] * 3
    assert [outcome(call, mount / ".latchfsx", marker) for call in (os.rename, os.link, os.symlink)] == ["EPERM"] * 3
    assert (outcome(open, marker, "w"), outcome(os.mkdir, marker)) == ("EPERM", "EPERM")
    assert (world.backing / ".latchfs").read_bytes() == before


def test_sshfs_inode_numbers_are_stable_and_distinct(world):
    mount = world.mount(None, "local", backing=world.sshfs())
    (mount / "kept").touch()
    with open(mount / "first", "w") as file:
        number = os.fstat(file.fileno()).st_ino
        os.rename(mount / "first", mount / "second")
        (mount / "first").touch()
        assert os.stat(mount / "second").st_ino == number != os.stat(mount / "first").st_ino
        assert all(entry.inode() == entry.stat().st_ino for entry in os.scandir(mount))
    kept = os.stat(mount / "kept").st_ino
    mount.unmount()
    mount.start()
    assert os.stat(mount / "kept").st_ino == kept


def test_removing_a_closed_file_leaves_nothing_on_sshfs(world):
    mount = world.mount(None, "local", backing=world.sshfs())
    for _ in range(20):
        (mount / "file").write_text("data")
        os.stat(mount / "file")
        os.unlink(mount / "file")
    wait_until(lambda: os.listdir(world.backing) == [".latchfs"], "an empty backing")


@pytest.mark.parametrize("sshfs", [False, True])
def test_a_rewound_listing_is_current(world, sshfs):
    mount = world.mount(None, "local", backing=world.sshfs() if sshfs else None)
    fd = os.open(mount, os.O_RDONLY)
    assert os.listdir(fd) == []
    (world.backing / "new").touch()
    assert os.listdir(fd) == ["new"]
    os.close(fd)


def test_a_request_that_is_held_up_does_not_hold_up_others(world, mount):
    """A lease on the backing makes the daemon's open wait, on a mount that one thread has been serving."""
    (world.backing / "leased").touch()
    holder = world.spawn("/usr/bin/python3", "-uc", """
import fcntl, signal, sys, time
signal.signal(signal.SIGIO, lambda *_: print("asked"))
fcntl.fcntl(file := open(sys.argv[1]), fcntl.F_SETLEASE, fcntl.F_RDLCK)
print("held")
time.sleep(100)""", world.backing / "leased")
    holder.wait_for_log("held")
    writer = world.spawn("/usr/bin/python3", "-c", """
import os, sys, time
until = time.monotonic() + 0.5
while time.monotonic() < until:
    os.statvfs(sys.argv[1])
open(sys.argv[1], "a")""", mount / "leased")
    holder.wait_for_log("asked")
    assert (Actor().listdir(mount.path), writer.running) == (["leased"], True)
    holder.kill()
    assert writer.wait() == 0
