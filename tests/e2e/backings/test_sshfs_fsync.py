"""sshfs lets only one fsync or close wait for a file's background writes. Any other returns at once."""

from actors import OK, UNLOCK, WRITE, opened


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
