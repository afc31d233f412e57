"""One file, or one holder in doubt, cannot use up the threads or the kernel's locks that others need."""

import errno
import fcntl
import mmap
import os
import signal
import socket
from pathlib import Path

import pytest

from actors import EXCLUSIVE, OK, SHARED, UNLOCK, WRITE, Actor, opened
from harness import wait_until
from harness.rivals import Rivals

REQUESTS = 1500  # more than the workers that are kept for calls with a waiting thread
STRIDE = 8192  # no two of these pages share a request


def threads_of(mount):
    return len(os.listdir(f"/proc/{mount.pid}/task"))


def holder_in_doubt(world, name):
    hosts = Rivals(world, "timeout=20")
    holder, fd = opened(hosts.a / name)
    assert holder.lock(fd, WRITE, wait=True) == OK
    hosts.doubt()
    return hosts, holder, fd


def sync_scattered_pages(path):
    mapping = mmap.mmap(os.open(path, os.O_RDWR), REQUESTS * STRIDE)
    for page in range(REQUESTS):
        mapping[page * STRIDE] = 1
    mapping.flush()


@pytest.mark.plain_only
def test_a_hung_msync_leaves_workers_for_others(world, server):
    (world.backing / "big").write_bytes(bytes(REQUESTS * STRIDE))
    (world.backing / "other").write_bytes(b"x")
    backing = world.faultfs()
    mount, writer = world.mount(server, "keys=inode", backing=backing), Actor()
    hang = backing.hang("write", "big")
    writer.begin(sync_scattered_pages, mount / "big")
    wait_until(lambda: threads_of(mount) > REQUESTS, "a worker for each page")
    assert Actor().call(Path.read_bytes, mount / "other") == b"x"
    hang.lift()
    assert writer.result() == OK


def errors_of_tries(fd, count):
    errors = set()
    for _ in range(count):
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            errors.add(OK)
        except OSError as error:
            errors.add(errno.errorcode[error.errno])
    return errors


def test_tries_on_a_hung_file_strand_one_thread(world, server):
    backing = world.faultfs()
    mount = world.mount(server, "keys=inode", "timeout=0.5", backing=backing)
    p, f = opened(mount / "slow")
    hang = backing.hang("getattr", "slow")
    wait_until(lambda: p.flock(f, EXCLUSIVE) == "ENOLCK" and hang.met(), "a try to meet the hang")
    assert (p.call(errors_of_tries, f, 3), hang.met()) == ({"ENOLCK"}, 1)


def test_a_try_that_upgrades_does_not_wait_for_a_hung_publish(world, server):
    backing = world.faultfs()
    mount = world.mount(server, "keys=inode", "timeout=0.5", backing=backing)
    (p, f), (writer, w), (q, g) = opened(mount / "f"), opened(mount / "big"), opened(world.mount(server) / "f")
    assert (p.flock(f, SHARED, wait=True), writer.write(w, b"x")) == (OK, 1)
    hang = backing.hang("fsync", "big")
    assert (p.flock(f, EXCLUSIVE), q.flock(g, EXCLUSIVE)) == ("ENOLCK", "EAGAIN")
    hang.lift()
    assert p.flock(f, EXCLUSIVE, wait=True) == OK


def test_a_refresh_does_not_freeze_the_directory_of_a_hung_lookup(world, server):
    for name in "abc":
        (world.directory("backing/d") / name).write_bytes(b"x")
    backing = world.faultfs()
    mount = world.mount(server, "keys=inode", "timeout=20", backing=backing)
    (p, f), (q, g), stuck, reader = opened(mount / "f"), opened(world.mount(server) / "f"), Actor(), Actor()
    assert (q.lock(g, WRITE), q.lock(g, UNLOCK), reader.call(Path.read_bytes, mount / "d/b")) == (OK, OK, b"x")
    hang = backing.hang("getattr", "d/a")
    stuck.begin("stat", mount / "d/a")
    hang.wait()
    assert (p.lock(f, WRITE), reader.call(Path.read_bytes, mount / "d/c")) == (OK, b"x")


def bind(path):
    socket.socket(socket.AF_UNIX).bind(str(path))


def test_a_holder_in_doubt_waits_to_bind_a_socket(world):
    world.directory("backing/d")
    hosts, holder, _ = holder_in_doubt(world, "f")
    holder.begin(bind, hosts.a / "d/socket")
    assert holder.blocked()
    hosts.link.heal()
    assert holder.result() == OK


def write_directly(path):
    os.pwrite(os.open(path, os.O_RDWR | os.O_DIRECT), mmap.mmap(-1, 4096), 0)


def test_a_direct_write_that_waits_can_be_killed(world):
    (world.backing / "data").write_bytes(bytes(8192))
    hosts, holder, _ = holder_in_doubt(world, "f")
    holder.begin(write_directly, hosts.a / "data")
    assert holder.blocked()
    holder.signal(signal.SIGKILL)
    assert holder.ended(30)
