"""A holder whose lock is in doubt waits, and one whose lock is lost cannot write on."""

import ctypes
import fcntl
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from actors import EXCLUSIVE, OK, READ, RELEASE, UNLOCK, WRITE, Actor, opened
from harness import cannot_run, need_root, wait_until
from harness.rivals import LEASE_TO_PUBLISH_IN, Rivals


def write_file(path, data=b"x"):
    Path(path).write_bytes(data)


def write_file_in_grandchild(path):
    failure = subprocess.run(["sh", "-c", '(echo >"$0"); exit', path], capture_output=True, text=True).stderr
    return "EIO" if "Input/output error" in failure else failure or OK


def tree(directory):
    return {path.name: (path.lstat().st_ctime_ns, path.lstat().st_size) for path in directory.iterdir()}


@pytest.mark.parametrize("option", ["delegate", "nodelegate"])
def test_a_write_that_waited_out_a_pause_does_not_land(world, option):
    hosts = Rivals(world, option)
    p, f = opened(hosts.a / "f")
    assert (p.lock(f, WRITE), p.pwrite(f, b"one", 0)) == (OK, 3)
    hosts.a.pause()
    p.begin("pwrite", f, b"stale", 0)
    hosts.take()
    assert (hosts.rival.pread(hosts.fd, 9, 0), hosts.rival.pwrite(hosts.fd, b"two", 0)) == (b"one", 3)
    hosts.a.resume()
    assert p.result() == "EIO"
    assert (world.backing / "f").read_bytes() == b"two"
    hosts.a.wait_for_log(f"lost the lock on /f held by pid {p.pid}: ")


@pytest.mark.parametrize("keys", ["inode", "path"])
def test_a_loser_can_change_nothing_until_it_closes(world, keys):
    write_file(world.backing / "other", b"data")
    (world.backing / "d").mkdir()
    hosts = Rivals(world, f"keys={keys}")
    a = hosts.a
    p, f = opened(a / "f")
    other, new = p.open(a / "other"), a / "new"
    assert (p.lock(f, WRITE), p.write(f, b"mine"), p.pread(f, 4, 0)) == (OK, 4, b"mine")
    hosts.lose()

    before = tree(world.backing)
    calls = [
        ("write", f, b"x"), ("lock", f, READ), ("lock", f, UNLOCK), ("flock", f, EXCLUSIVE), ("flock", f, RELEASE),
        ("probe", f, WRITE), ("write", other, b"x"), ("ftruncate", other, 0), (os.posix_fallocate, other, 0, 99),
        (os.copy_file_range, other, other, 2, 0, 10), (os.fchmod, other, 0o600), (os.utime, other),
        (os.setxattr, other, "user.a", b"x"), (os.removexattr, other, "user.a"),
        ("open", a / "other", os.O_WRONLY | os.O_TRUNC), ("open", new), ("mkdir", new), (os.mkfifo, new),
        ("symlink", "other", new), ("link", a / "other", new), ("rename", a / "other", new), ("unlink", a / "other"),
        (os.rmdir, a / "d"), (write_file_in_grandchild, new),
    ]
    assert [(call, result) for call in calls if (result := p.call(*call)) != "EIO"] == []
    assert tree(world.backing) == before
    wait_until(lambda: p.pread(f, 4, 0) == "EIO", "cached pages to go")
    assert p.pread(other, 4, 0) == b"data"
    assert a.status()["fenced"] == 1

    bystander, g = opened(a / "other")
    assert (bystander.lock(g, WRITE, wait=True), bystander.write(g, b"x")) == (OK, 1)
    assert (p.close(f), p.write(other, b"x"), p.call(write_file_in_grandchild, new)) == (OK, 1, OK)
    hosts.rival.kill()
    f = p.open(a / "f")
    assert (p.lock(f, WRITE, wait=True), p.write(f, b"again"), a.status()["fenced"]) == (OK, 5, 0)


def stall_a_rename(backing, renamer, directory):
    """Returns the hang that holds latchfs in a RENAME, on its way to the directory. The kernel's LOOKUP comes first."""
    last_lookup = backing.hang("lookup", f"{directory.name}/final")
    renamer.begin("rename", directory / "draft", directory / "final")
    last_lookup.wait()
    hang = backing.hang("lookup", directory.name)
    last_lookup.lift()
    hang.wait()
    return hang


@pytest.mark.parametrize("keys", ["inode", pytest.param("path", marks=pytest.mark.plain_only)])
def test_a_rename_that_waited_for_the_backing_does_not_land_after_a_loss(world, keys):
    write_file(world.directory("backing/d") / "draft")
    backing = world.faultfs()
    hosts = Rivals(world, f"keys={keys}", backing=backing)
    p, f = opened(hosts.a / "f")
    assert p.lock(f, WRITE) == OK
    hang = stall_a_rename(backing, p, hosts.a / "d")
    hosts.lose()
    hang.lift()
    assert (p.result(), os.listdir(world.backing / "d")) == ("EIO", ["draft"])


@pytest.mark.plain_only
def test_a_slow_rename_does_not_move_what_another_host_has_locked_meanwhile(world):
    write_file(world.directory("backing/d") / "draft")
    backing = world.faultfs()
    hosts = Rivals(world, "keys=path", backing=backing)
    (p, f), renamer = opened(hosts.a / "f"), Actor()
    assert p.lock(f, WRITE) == OK
    hang = stall_a_rename(backing, renamer, hosts.a / "d")
    hosts.lose()
    q, g = opened(hosts.b / "d/draft")
    assert q.lock(g, WRITE) == OK
    hang.lift()
    assert (renamer.result(), os.listdir(world.backing / "d")) == ("EBUSY", ["draft"])


def test_an_unlock_reports_a_loss_that_the_mount_has_yet_to_learn_of(world):
    hosts = Rivals(world, "timeout=20")
    p, f = opened(hosts.a / "f")
    assert p.lock(f, WRITE) == OK
    hosts.a.pause()
    p.begin("lock", f, UNLOCK)
    hosts.take()
    hosts.a.resume()
    assert p.result() == "EIO"


JOB = 'touch "$0/ready"; while [ ! -e "$0/go" ]; do sleep 0.05; done; sh -c "echo late >$1/out"'


@pytest.mark.parametrize("locking", ["flock {}/f", "exec 9>{}/f; flock 9;"], ids=["command", "descriptor"])
def test_the_children_of_a_flock_job_are_fenced(world, locking):
    hosts = Rivals(world)
    job = world.spawn("sh", "-c", f"{locking.format(hosts.a)} sh -c '{JOB}' {world.root} {hosts.a}; exit")
    wait_until((world.root / "ready").exists)
    hosts.lose(flock=True)
    (world.root / "go").touch()
    assert job.wait() != 0 and "Input/output error" in job.log()
    assert not (world.backing / "out").exists()


def lock_in_a_thread(fd):
    thread = threading.Thread(target=fcntl.flock, args=(fd, EXCLUSIVE))
    thread.start()
    thread.join()


def test_a_lock_taken_by_a_thread_that_has_ended_fences_its_process(world):
    hosts = Rivals(world)
    p, f = opened(hosts.a / "f")
    assert p.call(lock_in_a_thread, f) == OK
    hosts.lose(flock=True)
    assert p.call(write_file, hosts.a / "out") == "EIO"
    hosts.a.wait_for_log(f"pid {p.pid}:")


def test_a_new_process_with_a_dead_lockers_pid_is_not_fenced(world):
    need_root()
    hosts = Rivals(world)
    script = f"exec 9>{hosts.a}/f; flock 9 & wait; echo pid $! .; exec sleep 600"
    job = world.spawn("sh", "-c", script)
    job.wait_for_log(" .")
    locker = int(job.log().split()[1])
    hosts.lose(flock=True)
    assert run_as_pid(locker, lambda: write_file(hosts.a / "out")) == 0
    assert hosts.a.status()["fenced"] == 1


def run_as_pid(pid, action):
    """clone3 with set_tid. Returns the child's exit status."""
    wanted = ctypes.c_int(pid)
    arguments = (ctypes.c_uint64 * 10)(0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, ctypes.addressof(wanted), 1)
    child = ctypes.PyDLL(None, use_errno=True).syscall(435, arguments, ctypes.sizeof(arguments))
    if child < 0:
        cannot_run(f"cannot choose a pid: {os.strerror(ctypes.get_errno())}")
    if child == 0:
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_onlost_mount_fences_every_write_but_no_read(world):
    write_file(world.backing / "other", b"data")
    hosts = Rivals(world, "onlost=mount")
    (p, f), (bystander, g) = opened(hosts.a / "f"), opened(hosts.a / "other")
    assert p.lock(f, WRITE) == OK
    hosts.lose()
    assert (bystander.write(g, b"x"), bystander.mkdir(hosts.a / "d")) == ("EIO", "EIO")
    assert bystander.pread(g, 4, 0) == b"data"
    assert (p.close(f), bystander.write(g, b"x")) == (OK, 1)


def test_onlost_kill_ends_the_holder_and_its_children_only(world):
    hosts = Rivals(world, "onlost=kill")
    job = world.spawn("flock", "--close", hosts.a / "f", "sh", "-c", "sleep 600 & echo pid $! .; wait")
    job.wait_for_log(" .")
    grandchild = Path(f"/proc/{job.log().split()[1]}/cmdline")
    bystander, g = opened(hosts.a / "f")
    hosts.lose(flock=True)
    assert job.wait() == -signal.SIGKILL
    wait_until(lambda: Actor().call(Path.read_bytes, grandchild) in (b"", "ENOENT"), "the grandchild to die")
    assert bystander.write(g, b"x") == 1


def test_in_doubt_only_covered_io_waits(world):
    write_file(world.backing / "read", b"data")
    hosts = Rivals(world, "timeout=0.3")
    a = hosts.a
    (p, f), (closer, c), (bystander, g) = opened(a / "f"), opened(a / "closed"), opened(a / "other")
    assert (p.lock(f, WRITE, wait=True), closer.lock(c, WRITE, wait=True), closer.write(c, b"x")) == (OK, OK, 1)
    reader, r = opened(a / "read")
    assert reader.lock(r, READ, wait=True) == OK
    hosts.doubt()
    p.begin("write", f, b"x")
    assert p.blocked()
    assert (bystander.write(g, b"x"), closer.close(c), closer.mkdir(a / "d")) == (1, OK, OK)
    reader.begin("pread", r, 4, 0)
    assert reader.blocked()
    hosts.link.heal()
    assert (p.result(), reader.result()) == (1, b"data")


def test_many_writers_in_doubt_do_not_stall_the_mount_or_its_end(world):
    hosts = Rivals(world, "timeout=0.3")
    writers = [opened(hosts.a / f"f{number}") for number in range(20)]
    assert {p.lock(f, WRITE, wait=True) for p, f in writers} == {OK}
    hosts.doubt()
    for p, f in writers:
        p.begin("write", f, b"x")
    assert writers[-1][0].blocked()
    assert Actor().call(write_file, hosts.a / "other") == OK
    assert hosts.a.stop() == 0
    assert {p.result() for p, _ in writers} <= {"EIO", "ENOTCONN", "ECONNABORTED"}
    assert {(world.backing / f"f{number}").read_bytes() for number in range(20)} == {b""}


def fill_cache(path, size):
    """A bystander does it, as the holder's own page fault would wait in the fence."""
    bystander, fd = opened(path, os.O_RDONLY)
    assert len(bystander.pread(fd, size, 0)) == size


def test_mapped_stores_are_published_on_doubt_and_fenced_after_it(world):
    write_file(world.backing / "f", bytes(4096))
    hosts = Rivals(world, "nodelegate", lease=LEASE_TO_PUBLISH_IN)
    p, f = opened(hosts.a / "f")
    mapped = p.open(hosts.a / "f")
    assert (p.lock(f, WRITE), p.map(mapped, 4096), p.store(b"one")) == (OK, OK, OK)
    hosts.link.refuse()
    hosts.take()
    assert hosts.rival.pread(hosts.fd, 3, 0) == b"one"
    fill_cache(hosts.a / "f", 4096)
    assert (p.store(b"old"), hosts.rival.pwrite(hosts.fd, b"two", 0)) == (OK, 3)
    hosts.link.heal()
    hosts.a.wait_for_log("lost the lock")
    p.close(f)
    wait_until(lambda: hosts.a.status()["fenced"] == 0)
    p.kill()
    assert hosts.a.stop() == 0
    assert (world.backing / "f").read_bytes()[:3] == b"two"


def test_mapped_stores_left_under_a_lost_delegation_never_land(world):
    write_file(world.backing / "f", bytes(4096))
    hosts = Rivals(world)
    p, f = opened(hosts.a / "f")
    assert p.map(f, 4096) == OK
    wait_until(lambda: [p.lock(f, WRITE), p.lock(f, UNLOCK)] and hosts.a.status()["delegations"], "a delegation")
    assert (p.lock(f, WRITE), p.store(b"old"), p.lock(f, UNLOCK)) == (OK, OK, OK)
    hosts.a.pause()
    hosts.take()
    assert hosts.rival.pwrite(hosts.fd, b"two", 0) == 3
    hosts.a.resume()
    wait_until(lambda: hosts.a.status()["counters"]["lost_sessions"])
    p.kill()
    assert hosts.a.stop() == 0
    assert (world.backing / "f").read_bytes()[:3] == b"two"


def test_a_close_with_dirty_pages_in_doubt_fails_and_does_not_hang(world):
    size = 500 * 4096  # a wait for each page would outlast the test
    write_file(world.backing / "f", bytes(size))
    hosts = Rivals(world, "timeout=0.3")
    p, f = opened(hosts.a / "f")
    assert (p.lock(f, WRITE, wait=True), p.map(p.open(hosts.a / "f"), size)) == (OK, OK)
    hosts.link.refuse()
    hosts.take()  # so the time for publishing is over
    fill_cache(hosts.a / "f", size)
    assert (p.store(b"x" * size), p.close(f)) == (OK, "EIO")
    assert not any((world.backing / "f").read_bytes())


@pytest.mark.parametrize("size", [4, 4096])
def test_a_refused_write_leaves_nothing_in_the_kernels_cache(world, size):
    write_file(world.backing / "other", b"o" * size)
    hosts = Rivals(world)
    (p, f), (bystander, g) = opened(hosts.a / "f"), opened(hosts.a / "other")
    other = p.open(hosts.a / "other")
    assert p.lock(f, WRITE) == OK
    hosts.lose()
    assert (bystander.pread(g, size, 0), p.pwrite(other, b"x" * size, 0)) == (b"o" * size, "EIO")
    assert (bystander.lock(g, WRITE, wait=True), bystander.pread(g, 4, 0)) == (OK, b"oooo")
    assert p.pwrite(other, b"x" * size, 0) == "EIO"
    wait_until(lambda: bystander.pread(g, 4, 0) == b"oooo", "a reader with no lock to see the old bytes")
