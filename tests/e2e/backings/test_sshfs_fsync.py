"""sshfs lets only one fsync or close wait for a file's background writes. Any other returns at once."""

import errno
import os

from actors import OK, UNLOCK, WRITE, opened
from harness.linger import lingering_mount
from harness.shared_memory import CHECKSUM, WAL_WRITE_LOCK, Mapper


def test_an_unlock_waits_for_writes_that_an_fsync_is_waiting_for(world, server):
    backing = world.sshfs()
    mount = world.mount(server, "nodelegate", backing=backing)
    (holder, lock), (syncer, data) = opened(mount / "lock"), opened(mount / "data")
    assert (holder.lock(lock, WRITE), syncer.pwrite(data, b"old", 0)) == (OK, 3)
    backing.sftp.pause()
    assert syncer.pwrite(data, b"new", 0) == 3
    syncer.begin("fsync", data)
    assert syncer.blocked(0.1)
    holder.begin("lock", lock, UNLOCK)
    assert holder.blocked()
    backing.sftp.resume()
    assert (holder.result(), (world.backing / "data").read_bytes(), syncer.result()) == (OK, b"new", OK)


def wal_writer(mount):
    """It has the write lock, so the backing has random bytes in place of "checksum"."""
    writer = Mapper(mount / "db-shm")
    assert (writer.store(b"checksum", CHECKSUM.start), writer.sync()) == (OK, OK)
    assert writer.lock(writer.fd, WRITE, WAL_WRITE_LOCK, 1) == OK
    return writer


def test_a_wal_index_is_left_to_be_rebuilt_after_a_failed_fsync_of_the_log(world, server):
    """The error may be that of a write, which the token's release would not hear of again."""
    disk = world.faultfs()
    mount = world.mount(server, backing=world.sshfs(directory=disk.path))
    writer = wal_writer(mount)
    log = writer.open(mount / "db-wal")
    assert writer.pwrite(log, b"frame", 0) == 5
    disk.fail("fsync", "db-wal", errno.EIO)
    assert writer.fsync(log) != OK
    reader = Mapper(world.mount(server, backing=world.sshfs()) / "db-shm")
    found = reader.load(8, CHECKSUM.start)
    assert len(found) == 8 and found != b"checksum"


def test_a_wal_write_lock_is_refused_if_the_checksum_cannot_be_spoilt(world, server):
    disk = world.faultfs()
    writer = Mapper(world.mount(server, backing=world.sshfs(directory=disk.path)) / "db-shm")
    assert (writer.store(b"checksum", CHECKSUM.start), writer.sync()) == (OK, OK)
    disk.fail("write", "db-shm", errno.ENOSPC)
    assert writer.lock(writer.fd, WRITE, WAL_WRITE_LOCK, 1) == "EIO"


def sync_for_ever(fd):
    while True:
        os.fsync(fd)


def test_the_token_stays_until_the_checksum_of_a_wal_index_is_back(world, server):
    disk = world.faultfs()
    a = lingering_mount(world, server, backing=world.sshfs(directory=disk.path))
    b = world.mount(server, backing=world.sshfs())
    reader, writer = Mapper(b / "db-shm"), wal_writer(a)
    hang = disk.hang("write", "db-shm")
    writer.begin(sync_for_ever, writer.fd)
    reader.begin_load(8, CHECKSUM.start)
    hang.wait()
    assert reader.blocked()
    hang.lift()
    assert reader.result() == b"checksum"
