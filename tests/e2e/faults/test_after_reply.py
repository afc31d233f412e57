"""A thread may be preempted just after its reply, while the caller goes on to close and remove the file.

Here every thread is, by tests/tools/linger.c. A sanitizer then reports what a handler still uses.
"""

import contextlib
import errno
import fcntl
import mmap
import os

import pytest

from harness import wait_until
from harness.linger import lingering_mount

LARGE = 256 * 1024  # a read of it is spliced


def on_descriptor(flags, call):
    def open_and_call(path):
        fd = os.open(path, flags)
        try:
            call(fd)
        finally:
            os.close(fd)
    return open_and_call


def store_to_mapping(fd):
    with mmap.mmap(fd, 1) as mapping:
        mapping[0] = 1


def lock_and_unlock(fd):
    fcntl.lockf(fd, fcntl.LOCK_EX)
    fcntl.lockf(fd, fcntl.LOCK_UN)


def use_xattr(path):
    try:
        os.setxattr(path, "user.name", b"value")
        os.getxattr(path, "user.name")
    except OSError as error:
        assert error.errno == errno.EOPNOTSUPP  # sshfs has none


def append_behind_another_host(path, on_backing):
    with open(path, "ab", buffering=0) as file, open(on_backing, "ab", buffering=0) as other:
        other.write(b"theirs")
        file.write(b"ours")


CALLS = {
    "stat": os.stat,
    "truncate": lambda path: os.truncate(path, 1),
    "chmod": lambda path: os.chmod(path, 0o600),
    "utime": os.utime,
    "xattr": use_xattr,
    "status": lambda path: os.getxattr(path, "system.latchfs.status"),
    "O_TRUNC": on_descriptor(os.O_WRONLY | os.O_TRUNC, os.fstat),
    "ftruncate": on_descriptor(os.O_RDWR, lambda fd: os.ftruncate(fd, 1)),
    "fchmod": on_descriptor(os.O_RDWR, lambda fd: os.fchmod(fd, 0o600)),
    "small read": on_descriptor(os.O_RDONLY, lambda fd: os.read(fd, 1)),
    "large read": on_descriptor(os.O_RDONLY, lambda fd: os.read(fd, LARGE)),
    "write": on_descriptor(os.O_RDWR, lambda fd: os.write(fd, b"data")),
    "uncached write": on_descriptor(os.O_WRONLY, lambda fd: os.write(fd, b"data")),
    "fsync": on_descriptor(os.O_RDWR, os.fsync),
    "seek": on_descriptor(os.O_RDWR, lambda fd: os.lseek(fd, 0, os.SEEK_HOLE)),
    "mapping": on_descriptor(os.O_RDWR, store_to_mapping),
    "fcntl": on_descriptor(os.O_RDWR, lock_and_unlock),
    "flock": on_descriptor(os.O_RDWR, lambda fd: fcntl.flock(fd, fcntl.LOCK_EX)),
}


@pytest.fixture(params=["local", "sshfs"])
def mount(request, world, server):
    """It caches no names, as those would keep their files in memory."""
    backing = world.sshfs() if request.param == "sshfs" else None
    return lingering_mount(world, server, "attr_timeout=0", backing=backing)


@contextlib.contextmanager
def forgotten_after(mount):
    known = mount.status()["cached_files"]
    yield
    wait_until(lambda: mount.status()["cached_files"] <= known, "the mount to forget the removed files")


@pytest.mark.parametrize("suffix", ["", "-shm"], ids=["plain", "coherent"])
def test_a_file_may_be_removed_as_soon_as_a_call_has_returned(world, mount, suffix):
    with forgotten_after(mount):
        for name, call in CALLS.items():
            (world.backing / (name + suffix)).write_bytes(bytes(LARGE))
            call(mount / (name + suffix))
            os.unlink(mount / (name + suffix))
        append_behind_another_host(mount / f"log{suffix}", world.backing / f"log{suffix}")
        os.unlink(mount / f"log{suffix}")


def test_a_name_may_be_removed_as_soon_as_it_has_been_made(mount):
    directory = mount / "directory"
    with forgotten_after(mount):
        directory.mkdir()
        (directory / "file").touch()
        os.link(directory / "file", directory / "link")
        os.symlink("file", directory / "symlink")
        os.rename(directory / "link", directory / "renamed")
        assert os.readlink(directory / "symlink") == "file"
        for name in os.listdir(directory):
            os.unlink(directory / name)
        directory.rmdir()
