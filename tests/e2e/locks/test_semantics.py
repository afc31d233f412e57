"""Who owns a lock and when it ends, as on Linux. Each test also runs on the kernel's own locks."""

import ctypes
import fcntl
import mmap
import os
import threading
from pathlib import Path

import pytest

from actors import BUSY, EXCLUSIVE, FLOCK, OK, READ, RELEASE, SHARED, UNLOCK, WRITE, Actor, Calls, opened, soon
from harness import wait_until
from harness.hosts import also_troubled

LAST = 2**63 - 1
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_void_p


def map_page(fd):
    """Python's mmap would keep a copy of the descriptor."""
    return libc.mmap(None, ctypes.c_size_t(4096), mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(0))


def unmap_page(address):
    return libc.munmap(ctypes.c_void_p(address), ctypes.c_size_t(4096))


def lock_from(fd, whence, start, length):
    fcntl.fcntl(fd, fcntl.F_SETLK, FLOCK.pack(WRITE, whence, start, length, 0))


def lock_in_a_thread(*arguments):
    thread = threading.Thread(target=Calls().lock, args=arguments)
    thread.start()
    thread.join()


@also_troubled
def test_ranges_split_merge_and_convert(hosts):
    (p, f), (q, g) = (opened(host / "f") for host in hosts)
    assert [p.lock(f, WRITE, 10, 30), p.lock(f, READ, 20, 10)] == [OK, OK]
    assert [q.probe(g, WRITE, at, 1) for at in (9, 10, 20, 30, 40)] == [
        OK, (WRITE, 10, 10), (READ, 20, 10), (WRITE, 30, 10), OK]
    assert [q.lock(g, READ, 20, 10), q.lock(g, READ, 20, 11), p.lock(f, WRITE, 0, 50)] == [OK, BUSY, BUSY]
    assert [q.lock(g, WRITE, 0, 10), q.lock(g, UNLOCK)] == [OK, OK]  # the refused call took no part of its range
    assert [p.lock(f, WRITE, 20, 10), p.lock(f, WRITE, 40, 5), q.probe(g, READ)] == [OK, OK, (WRITE, 10, 35)]
    assert p.lock(p.open(hosts[0] / "f"), WRITE, 45, 5) == OK
    assert q.probe(g, READ, 47, 1) == (WRITE, 10, 40)  # through whichever descriptor


@also_troubled
def test_a_query_names_the_lowest_of_an_owners_locks(hosts):
    (p, f), (q, g) = (opened(host / "f") for host in hosts)
    held = [(READ, 1, 5), (WRITE, 10, 5), (READ, 15, 5), (WRITE, 30, 0)]
    assert [p.lock(f, *lock) for lock in reversed(held)] == [OK] * 4
    assert [q.probe(g, WRITE, start) for start in (0, 6, 15, 20)] == held


@also_troubled
def test_ranges_at_the_edges(hosts):
    (p, f), (q, g) = (opened(host / "f") for host in hosts)
    assert [p.lock(f, WRITE, LAST, 1), q.probe(g, READ), q.lock(g, WRITE, 0, LAST)] == [OK, (WRITE, LAST, 0), OK]
    assert [p.lock(f, WRITE, LAST, 2), p.lock(f, WRITE, -1, 1), p.lock(f, WRITE, 3, -4)] == [
        "EOVERFLOW", "EINVAL", "EINVAL"]
    assert [p.lock(f, UNLOCK), q.lock(g, UNLOCK), p.lock(f, WRITE, 10, -4), q.probe(g, READ)] == [
        OK, OK, OK, (WRITE, 6, 4)]
    assert [p.write(f, bytes(100)), p.call(lock_from, f, os.SEEK_END, -10, 5)] == [100, OK]
    assert q.probe(g, READ, 50) == (WRITE, 90, 5)


@also_troubled
def test_a_descriptors_mode_limits_fcntl_but_not_flock(hosts):
    (p, f), (q, g) = opened(hosts[0] / "f", os.O_RDONLY | os.O_CREAT), opened(hosts[1] / "f", os.O_WRONLY)
    assert [p.lock(f, WRITE), q.lock(g, READ), p.lock(f, READ), q.lock(g, WRITE)] == ["EBADF", "EBADF", OK, BUSY]
    assert [p.flock(f, EXCLUSIVE), q.flock(g, SHARED)] == [OK, BUSY]


@also_troubled
def test_a_refused_flock_upgrade_loses_the_old_lock(hosts):
    (p, f), (q, g) = (opened(host / "f") for host in hosts)
    assert [p.flock(f, SHARED), q.flock(g, SHARED), p.flock(f, EXCLUSIVE), q.flock(g, EXCLUSIVE)] == [OK, OK, BUSY, OK]


@also_troubled
def test_fcntl_locks_belong_to_the_process(hosts):
    (p, f), (q, g) = (opened(host / "f") for host in hosts)
    assert [p.call(lock_in_a_thread, f, WRITE), p.probe(f, WRITE), q.lock(g, READ)] == [OK, OK, BUSY]
    child = p.fork()
    assert [child.lock(f, READ), child.query(f, READ), child.lock(f, UNLOCK)] == [BUSY, (WRITE, 0, 0, p.pid), OK]
    child.kill()
    assert [p.close(p.open(hosts[0] / "f", os.O_PATH)), q.lock(g, READ)] == [OK, BUSY]
    assert [p.close(p.dup(f)), q.lock(g, READ)] == [OK, OK]


@also_troubled
def test_ofd_and_flock_locks_belong_to_the_description(hosts):
    (p, f), (q, g) = (opened(host / "f") for host in hosts)
    other = p.open(hosts[0] / "f")
    assert [p.lock(f, WRITE, ofd=True), p.flock(f, EXCLUSIVE)] == [OK, OK]
    assert [p.lock(other, READ, ofd=True), p.lock(f, READ), p.flock(other, SHARED), p.close(other)] == [*[BUSY] * 3, OK]
    child = p.fork()
    assert [child.lock(f, UNLOCK, 0, 5, ofd=True), child.flock(f, SHARED)] == [OK, OK]
    p.kill()
    assert [q.query(g, READ, ofd=True), q.flock(g, EXCLUSIVE), q.flock(g, SHARED)] == [(WRITE, 5, 0, -1), BUSY, OK]
    child.kill()
    assert [soon(lambda: q.lock(g, WRITE)), soon(lambda: q.flock(g, EXCLUSIVE))] == [OK, OK]


@also_troubled
def test_locks_survive_exec(hosts):
    (p, f), (q, g) = (opened(host / "f") for host in hosts)
    assert [p.lock(f, WRITE), p.flock(f, EXCLUSIVE), p.call(os.set_inheritable, f, True)] == [OK] * 3
    p.begin(os.execlp, "sleep", "sleep", "60")
    wait_until(lambda: Path(f"/proc/{p.pid}/comm").read_text() == "sleep\n", "the exec")
    assert [q.lock(g, READ), q.flock(g, SHARED)] == [BUSY, BUSY]
    p.kill()
    assert [q.lock(g, READ), soon(lambda: q.flock(g, SHARED))] == [OK, OK]


@also_troubled
def test_a_mapping_keeps_a_flock_and_its_end_spares_a_newer_fcntl_lock(hosts):
    (p, f), (q, g) = (opened(host / "f") for host in hosts)
    assert [p.lock(f, WRITE), p.flock(f, EXCLUSIVE)] == [OK, OK]
    address = p.call(map_page, f)
    assert [p.close(f), q.probe(g, WRITE), q.flock(g, SHARED)] == [OK, OK, BUSY]
    assert [p.lock(p.open(hosts[0] / "f"), WRITE), p.call(unmap_page, address)] == [OK, 0]
    assert [soon(lambda: q.flock(g, SHARED)), q.lock(g, READ)] == [OK, BUSY]


@also_troubled
def test_a_lock_follows_its_file(hosts):
    a, b = hosts
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert [p.lock(f, WRITE), q.rename(b / "f", b / "renamed"), q.link(b / "renamed", b / "linked")] == [OK] * 3
    assert [q.lock(q.open(b / name), READ) for name in ("renamed", "linked", "f")] == [BUSY, BUSY, OK]
    assert [q.unlink(b / "renamed"), q.unlink(b / "linked"), q.lock(g, READ)] == [OK, OK, BUSY]
    assert [p.lock(f, UNLOCK), q.lock(g, READ), p.lock(f, WRITE)] == [OK, OK, BUSY]


def test_a_holder_on_another_host_has_no_pid(pair):
    a, b = pair
    (p, f), (q, g), (r, h) = opened(a / "f"), opened(b / "f"), opened(a / "f")
    assert p.lock(f, WRITE) == OK
    for _ in ("under the delegation", "after its recall"):
        assert [r.query(h, READ), q.query(g, READ)] == [(WRITE, 0, 0, p.pid), (WRITE, 0, 0, 0)]


def test_volumes_on_one_server_share_no_locks(world, server):
    mounts = [world.mount(server, "keys=path", backing=world.directory(name)) for name in ("one", "two")]
    (p, f), (q, g) = (opened(mount / "f") for mount in mounts)
    assert [p.lock(f, WRITE), q.lock(g, WRITE)] == [OK, OK]


@pytest.mark.parametrize("keys", ["inode", "path"])
def test_names_are_bytes(world, keys):
    """Each has a lock of its own, also those that a careless escape would make equal."""
    names = [b"\xff", b"\xfe", b"%ff", b"%FF", b"\\xff", "\xff".encode(), "\ufffd".encode(), b"\xed\xa0\x80",
             b"\xc0\xaf", b'"\\', b"a\nb", b"\x1b[2J", b" ", "\xe9".encode(), "e\u0301".encode(), b"\xff" * 255]
    a, b = (os.fsencode(mount.path) + b"/\x80/" for mount in world.pair(f"keys={keys}"))
    p, q = Actor(), Actor()
    assert p.mkdir(a) == OK
    held = [p.open(a + name) for name in names]
    wanted = [q.open(b + name) for name in names]
    assert [p.flock(fd, EXCLUSIVE) for fd in held] == [OK] * len(names)
    for ours, theirs in zip(held, wanted):
        assert [q.flock(theirs, EXCLUSIVE), p.flock(ours, RELEASE), q.flock(theirs, EXCLUSIVE)] == [BUSY, OK, OK]
    assert sorted(q.listdir(b)) == sorted(names)
