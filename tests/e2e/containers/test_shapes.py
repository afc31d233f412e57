"""Locks, the fence and SQLite for a program in a container: with latchfs on the host, and as a sidecar."""

import itertools
import os
import signal
import time

import pytest

from actors import BUSY, EXCLUSIVE, OK, UNLOCK, WRITE, Actor, opened
from harness import need_root, program, wait_until
from harness.shared_memory import PAGE, Database, Sharer
from shapes import SLAVE, contain, container, fork_inside, shared_directory, sidecar, unmount

pytestmark = pytest.mark.timeout(60)
shapes = pytest.mark.parametrize("shape", ["root", "subdirectory", "sidecar"])


def place(world, shape, server, actor):
    """Returns the path by which the actor, now in a container, has the backing's directory "app"."""
    need_root()
    world.directory("backing/app").chmod(0o777)
    if shape == "sidecar":
        pod = shared_directory(world)
        volume = contain(world, actor, pod, SLAVE)
        sidecar(world, server, pod)
        return volume / "data/app"
    mount = world.mount(server, "allow_other")
    return contain(world, actor, mount) / "app" if shape == "root" else contain(world, actor, mount / "app")


@shapes
def test_locks_exclude_another_host_and_bring_its_data(world, server, shape):
    inside, other = Actor(), world.mount(server)
    f = inside.open(place(world, shape, server, inside) / "f")
    rival, g = opened(other / "app/f")
    assert (inside.lock(f, WRITE), inside.flock(f, EXCLUSIVE)) == (OK, OK)
    assert (rival.lock(g, WRITE), rival.flock(g, EXCLUSIVE)) == (BUSY, BUSY)
    assert (inside.pwrite(f, b"one", 0), inside.lock(f, UNLOCK), rival.lock(g, WRITE)) == (3, OK, OK)
    assert (rival.pread(g, 9, 0), rival.pwrite(g, b"longer", 0), rival.lock(g, UNLOCK)) == (b"one", 6, OK)
    assert (inside.lock(f, WRITE), inside.pread(f, 9, 0)) == (OK, b"longer")
    inside.kill()
    assert (rival.lock(g, WRITE, wait=True), rival.flock(g, EXCLUSIVE, wait=True)) == (OK, OK)


@shapes
def test_a_holder_that_lost_its_lock_is_fenced(world, shape):
    server = world.server(lease=1)
    inside, other, link = Actor(), world.mount(server), world.proxy(server)
    app = place(world, shape, link, inside)
    f = inside.open(app / "f")
    assert inside.lock(f, WRITE) == OK
    child = fork_inside(inside)
    link.cut()
    rival, g = opened(other / "app/f")
    assert rival.lock(g, WRITE, wait=True) == OK
    link.heal()
    assert (inside.pwrite(f, b"late", 0), inside.mkdir(app / "late")) == ("EIO", "EIO")
    assert child.mkdir(app / "late") == "EIO"
    assert os.listdir(world.backing / "app") == ["f"] and not (world.backing / "app/f").read_bytes()


@shapes
def test_sqlite_shares_a_wal_with_another_host(world, server, shape):
    inside, other = Database(None), world.mount(server)
    inside.path = place(world, shape, server, inside) / "db"
    inside.create()
    outside = Database(other / "app/db")
    for value in range(0, 10, 2):
        inside.insert(value)
        outside.insert(value + 1)
    assert inside.values() == outside.values() == list(range(10)) and inside.is_intact()


def test_sizes_stay_right_in_a_container_after_the_host_has_unmounted(world, server):
    need_root()
    a, b = world.pair("allow_other", server=server)
    (b / "f").write_bytes(bytes(2 * PAGE))
    inside = Sharer()
    f = inside.open(contain(world, inside, a, users=False) / "f")
    assert inside.map(f, 2 * PAGE) == OK
    unmount(a)
    rival, g = opened(b / "f")
    assert (rival.lock(g, WRITE), rival.ftruncate(g, 0), rival.lock(g, UNLOCK)) == (OK, OK, OK)
    assert (inside.lock(f, WRITE), inside.fstat(f).st_size, inside.lock(f, UNLOCK)) == (OK, 0, OK)
    assert (rival.lock(g, WRITE), rival.pwrite(g, b"grown", 0), rival.lock(g, UNLOCK)) == (OK, 5, OK)
    assert (inside.lock(f, WRITE), inside.call("load", 5)) == (OK, b"grown")


def test_a_sidecar_says_that_it_cannot_kill(world, server):
    daemon = sidecar(world, server, shared_directory(world), "onlost=kill")
    holder, f = opened(daemon / "f")
    assert holder.lock(f, WRITE) == OK
    daemon.wait_for_log("onlost=kill cannot kill")


def test_a_sidecar_is_not_remounted_from_outside(world, server):
    daemon = sidecar(world, server, shared_directory(world))
    result = world.run(program("latchfs"), daemon.backing, daemon, "-o", "remount,timeout=1")
    assert "only root or the user who mounted" in result.stderr and daemon.status()["timeout_ms"] == 5000


def replace_for_ever(path):
    for number in itertools.count():
        path.with_suffix(".new").write_bytes(b"%08d" % number * (1 + number % 3))
        path.with_suffix(".new").rename(path)
        time.sleep(0.002)


def errors_in_opening(path, seconds):
    errors, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            os.close(os.open(path, os.O_RDONLY))
        except OSError as error:
            errors.append(error.strerror)
    return errors


def test_a_sidecar_with_the_hosts_proc_is_remounted_from_inside_only(world, server):
    daemon = sidecar(world, server, shared_directory(world), start=False)
    daemon.argv.remove("--mount-proc")
    daemon.start()
    remount = [program("latchfs"), daemon.backing, daemon.path, "-o", "remount,timeout=7"]
    assert "in latchfs's pid namespace" in world.run(*remount).stderr
    world.run("nsenter", f"--pid=/proc/{daemon.pid}/ns/pid_for_children", *remount, check=True)
    assert daemon.status()["timeout_ms"] == 7000


@pytest.mark.plain_only
def test_a_sidecar_over_sshfs_opens_a_file_that_is_being_replaced(world, server):
    backing = world.sshfs("dir_cache=no,attr_timeout=0,entry_timeout=0")
    daemon = sidecar(world, server, shared_directory(world), backing=backing, start=False)
    daemon.argv.remove("--mount-proc")  # it learns sshfs's options from the host's /proc
    daemon.start()
    (world.backing / "f").write_bytes(b"first")
    Actor().begin(replace_for_ever, world.backing / "f")
    readers = [Actor() for _ in range(4)]
    for reader in readers:
        reader.begin(errors_in_opening, daemon / "f", 2)
    assert [reader.result() for reader in readers] == [[]] * len(readers)


def refusal_of(daemon):
    daemon.launch()
    wait_until(lambda: not daemon.running or "mounted /" in daemon.log(), "its decision")
    assert daemon.returncode
    return daemon.log()


@pytest.mark.parametrize("bound", ["", "app"])
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_holder_in_a_container_keeps_a_new_mount_off(world, server, bound, ending):
    need_root()
    world.directory("backing/app")
    old = world.mount(server, "allow_other")
    holder, volume = container(world, old / bound, users=False)
    assert holder.lock(holder.open(volume / "f"), WRITE) == OK
    old.signal(ending)
    old.wait()
    assert old.mounted and holder.mkdir(volume / "late") == "ENOTCONN"
    new = world.mount(server, at=old.path, start=False)
    assert f"such as pid {holder.pid}," in refusal_of(new)
    holder.kill()
    new.launch()
    new.wait_for_log("cleared a dead mount")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_holder_that_a_sidecar_cannot_see_keeps_a_new_one_off(world, server, ending):
    pod = shared_directory(world)
    holder, volume = container(world, pod, propagation=SLAVE, users=False)
    old = sidecar(world, server, pod)
    assert holder.lock(holder.open(volume / "data/f"), WRITE) == OK
    old.signal(ending)
    old.wait()
    new = sidecar(world, server, pod, start=False)
    assert "programs that latchfs cannot see" in refusal_of(new)
    assert holder.mkdir(volume / "data/late") == "ENOTCONN"
    holder.kill()
    new.launch()
    new.wait_for_log("mounted /")


def test_an_aborted_daemon_keeps_the_lock_of_an_orphan_in_a_container(world, server):
    need_root()
    a, b = world.pair("allow_other", server=server)
    init, volume = container(world, a, users=False)
    parent = fork_inside(init)
    f = parent.open(volume / "f")
    assert parent.flock(f, EXCLUSIVE) == OK
    orphan = fork_inside(parent)
    parent.begin(os._exit, 0)
    unmount(a, 3)  # MNT_FORCE | MNT_DETACH
    wait_until(lambda: "has been detached" in a.log() or not a.running, "its decision")
    rival, g = opened(b / "f")
    time.sleep(0.3)
    assert rival.flock(g, EXCLUSIVE) == BUSY
    orphan.close(f)
    wait_until(lambda: rival.flock(g, EXCLUSIVE) == OK, "the lock to pass on", 10)
