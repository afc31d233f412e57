"""Appends stay whole, and the other descriptors and mappings of the file see them."""

import errno
import fcntl
import mmap
import os
import platform

import pytest

from actors import OK, opened
from harness import cannot_run

APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND
LINES = 200


def line(mark):
    return mark * 2999 + b"\n"


def append_lines(fd, mark):
    return {os.write(fd, line(mark)) for _ in range(LINES)}


@pytest.mark.parametrize("access, sshfs", [
    pytest.param(os.O_WRONLY, False, id="write-only"),
    pytest.param(os.O_WRONLY, True, id="sshfs", marks=pytest.mark.plain_only),
    pytest.param(os.O_RDWR, False, id="read-write", marks=pytest.mark.plain_only),
])
def test_two_hosts_append_whole_lines(world, access, sshfs):
    if access == os.O_RDWR and [int(part) for part in platform.release().split(".")[:2]] < [6, 6]:
        cannot_run("needs Linux 6.6")
    writers = [opened(mount / "log", access | os.O_CREAT | os.O_APPEND) for mount in world.pair(sshfs=sshfs)]
    for (actor, fd), mark in zip(writers, (b"a", b"b")):
        actor.begin(append_lines, fd, mark)
    assert [(actor.result(), actor.close(fd)) for actor, fd in writers] == [({3000}, OK)] * 2
    lines = (world.backing / "log").read_bytes().splitlines(keepends=True)
    assert (lines.count(line(b"a")), lines.count(line(b"b")), len(lines)) == (LINES, LINES, 2 * LINES)


def test_a_page_that_is_cached_during_an_append_does_not_hide_it(world, server):
    backing = world.faultfs()
    a = world.mount(server, "keys=inode", backing=backing)
    (world.backing / "log").write_bytes(b"old")
    (appender, f), (reader, g) = opened(a / "log", APPEND), opened(a / "log")
    assert reader.map(g, 3) == OK
    hang = backing.hang("write", "log")
    appender.begin("write", f, b"new")
    hang.wait()
    assert reader.load(3) == b"old"
    hang.lift()
    assert appender.result() == 3
    assert reader.call(read_by_sendfile, g) == b"oldnew"


def read_by_sendfile(fd):
    """Unlike read(2), it takes the cached pages without asking for the file's attributes."""
    pipe_out, pipe_in = os.pipe()
    return os.read(pipe_out, os.sendfile(pipe_in, fd, 0, 100))


def test_a_descriptor_that_appends_can_be_mapped_read_and_told_not_to_append(world, server):
    a = world.mount(server)
    with open(a / "f", "a+b", buffering=0) as file:
        file.write(b"0123")
        with mmap.mmap(file.fileno(), 4) as mapping:
            mapping[:1] = b"M"
            file.write(b"45")
            assert os.pread(file.fileno(), 9, 0) == b"M12345"
            mapping[1:2] = b"N"
            fcntl.fcntl(file, fcntl.F_SETFL, 0)
            os.pwrite(file.fileno(), b"W", 2)
            assert mapping[:] == b"MNW3"
    assert (world.backing / "f").read_bytes() == b"MNW345"


def test_an_append_that_asks_for_a_sync_gets_one(world, server):
    backing = world.faultfs()
    a = world.mount(server, "keys=inode", backing=backing)
    with open(a / "log", "ab", buffering=0) as file:
        failure = backing.fail("fsync", "log", errno.EDQUOT)
        assert os.pwritev(file.fileno(), [b"x"], 0) == 1
        with pytest.raises(OSError, match="quota"):
            os.pwritev(file.fileno(), [b"x"], 0, os.RWF_DSYNC)
        failure.lift()


def test_a_store_beside_an_uncached_write_does_not_undo_it(world, server):
    backing = world.faultfs()
    a = world.mount(server, "keys=inode", backing=backing)
    (world.backing / "f").write_bytes(b"0123")
    (writer, f), (mapper, g) = opened(a / "f", APPEND), opened(a / "f")
    assert (writer.call(fcntl.fcntl, f, fcntl.F_SETFL, 0), mapper.map(g, 4)) == (0, OK)
    hang = backing.hang("write", "f")
    writer.begin("pwrite", f, b"W", 2)
    hang.wait()
    assert mapper.store(b"M") == OK
    hang.lift()
    assert (writer.result(), mapper.load(4), mapper.fsync(g)) == (1, b"M1W3", OK)
    assert (world.backing / "f").read_bytes() == b"M1W3"
