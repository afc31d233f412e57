"""/dev/fd/N as the mount point. The test plays the program that mounts, as a CSI driver does."""

import os

import pytest

from actors import BUSY, OK, UNLOCK, WRITE, Actor, opened
from harness import is_mounted, need_root, wait_until
from harness.shared_memory import PAGE, Database, Sharer
from shapes import NODEV, NOSUID, isolate, mount

pytestmark = pytest.mark.timeout(60)


class Given:
    """A mount that awaits its daemon, and that daemon, not yet started."""

    def __init__(self, world, server, *options, flags=NOSUID | NODEV, kernel_options="allow_other"):
        need_root()
        self.fd = os.open("/dev/fuse", os.O_RDWR)
        self.daemon = world.mount(server, *options, start=False, pass_fds=[self.fd])
        self.daemon.argv[2] = f"/dev/fd/{self.fd}"
        self.daemon._covered = 1  # so that a launch does not take the mount for a dead one
        mount("latchfs", self.daemon, flags, "fuse.latchfs",
              f"fd={self.fd},rootmode=40000,user_id=0,group_id=0,{kernel_options}")

    def launch(self):
        self.daemon.launch()
        os.close(self.fd)
        return self.daemon

    def start(self):
        daemon = self.launch()
        wait_until(lambda: f"on {daemon}: volume" in daemon.log() or not daemon.running, "the start")
        assert daemon.running
        return daemon

    def refusal(self):
        assert self.launch().wait() != 0
        return self.daemon.log()


@pytest.mark.parametrize("isolated", [False, True])
def test_locks_work_and_sizes_are_corrected(world, server, isolated):
    other, given = world.mount(server), Given(world, server, "allow_other")
    (other / "f").write_bytes(bytes(PAGE))
    if isolated:
        isolate(given.daemon)
    mapper = Sharer()
    mapper.begin("open", given.daemon / "f")  # its requests come before the daemon's probe
    assert mapper.blocked(0.05)
    given.start()
    f, (rival, g) = mapper.result(), opened(other / "f")
    assert (mapper.map(f, PAGE), mapper.lock(f, WRITE), rival.lock(g, WRITE)) == (OK, OK, BUSY)
    assert (mapper.ftruncate(f, 0), mapper.lock(f, UNLOCK)) == (OK, OK)
    assert (rival.lock(g, WRITE), rival.pwrite(g, b"grown", 0), rival.lock(g, UNLOCK)) == (OK, 5, OK)
    assert (mapper.lock(f, WRITE), mapper.call("load", 5)) == (OK, b"grown")
    neighbour, h = opened(given.daemon / "f")
    assert neighbour.query(h, WRITE)[-1] == (0 if isolated else mapper.pid)


def test_sqlite_shares_a_wal_and_a_stop_leaves_the_mount(world, server):
    other, daemon = world.mount(server), Given(world, server, "allow_other").start()
    here, there = Database(daemon / "db").create(), Database(other / "db")
    here.insert(1)
    there.insert(2)
    assert here.values() == [1, 2]
    here.kill()
    assert daemon.stop() == 0 and is_mounted(daemon)
    assert "until the program that mounted it" in daemon.log() and Actor().mkdir(daemon / "d") == "ENOTCONN"


def test_with_pids_of_another_namespace_a_wal_is_for_one_host(world, server):
    other, given = world.mount(server), Given(world, server, "allow_other")
    isolate(given.daemon)
    daemon = given.start()
    here = Database(daemon / "db").create()
    here.insert(1)
    assert "another pid namespace" in daemon.log() and daemon.status()["tokens"] == 0
    assert Database(other / "db").values() != [1] and here.values() == [1]


def test_it_goes_into_the_background_and_ends_with_the_unmount(world, server):
    given = Given(world, server, "allow_other")
    given.daemon.argv.remove("-f")
    daemon = given.launch()
    assert daemon.wait() == 0
    holder, f = opened(daemon / "f")
    assert holder.lock(f, WRITE) == OK
    holder.kill()
    world.run("umount", daemon, check=True)
    wait_until(lambda: server.metric("sessions") == 0, "the daemon to leave")


def test_a_mount_that_is_out_of_sight_is_refused(world, server):
    given = Given(world, server, "allow_other")
    given.daemon.argv[:0] = ["unshare", "--mount", "sh", "-c", 'umount -cl "$0" && exec "$@"', given.daemon]
    assert "cannot reach the mount" in given.refusal()


@pytest.mark.parametrize("options, flags, words", [("allow_other,ro", NOSUID | NODEV, "without ro"),
                                                   ("allow_other", NODEV, "without nosuid"),
                                                   ("", NOSUID | NODEV, "with allow_other")])
def test_a_mount_that_allows_more_than_the_options_is_refused(world, server, options, flags, words):
    assert words in Given(world, server, options, flags=flags).refusal()


@pytest.mark.parametrize("path, words", [("/dev/null", "is not /dev/fuse"), ("/dev/fuse", "is not mounted")])
def test_another_kind_of_descriptor_is_refused(world, server, path, words):
    with open(path, "r+b", buffering=0) as file:
        daemon = world.mount(server, start=False, pass_fds=[file.fileno()])
        daemon.argv[2] = f"/dev/fd/{file.fileno()}"
        daemon.launch()
    assert daemon.wait() != 0 and words in daemon.log()
