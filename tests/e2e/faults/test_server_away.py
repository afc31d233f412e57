"""While the server is away, holders wait, bystanders carry on, and `timeout` is kept."""

import ctypes
import errno
import os
import resource
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from actors import BUSY, EXCLUSIVE, OK, UNLOCK, WRITE, Actor, Calls, opened
from harness import SLACK, sanitizer, threads_asleep_in, wait_until
from harness.cluster import Cluster
from harness.rivals import Rivals

plain_only = pytest.mark.plain_only
libc = ctypes.CDLL(None, use_errno=True)
MOST_WORKERS = 5120
CROWD_PATIENCE = 90  # thousands of threads take seconds of CPU time, which other tests share


def holder_of(path):
    p, f = opened(path)
    assert p.lock(f, WRITE, wait=True) == OK
    return p, f


@pytest.mark.parametrize("option, directory, by_path, sshfs", [
    pytest.param("", "d", True, False, id="a named directory"),
    pytest.param("", "d", True, True, id="a named directory over sshfs"),
    pytest.param("allow_other", "", True, False, id="allow_other, the root"),
    pytest.param("allow_other", "d", False, False, id="allow_other, the working directory"),
    pytest.param("allow_other", "", True, True, id="allow_other over sshfs", marks=plain_only),
])
def test_bystanders_carry_on_in_the_directory_of_a_holders_waiting_change(world, option, directory, by_path, sshfs):
    below = world.directory(f"backing/{directory}")
    for name in ("doomed", "draft", "read0", "read1", "read2", "read3"):
        (below / name).write_bytes(b"data")
    hosts = Rivals(world, option, "timeout=20", backing=world.sshfs() if sshfs else None)
    place = hosts.a / directory
    prefix = place if by_path else Path()
    changes = [(Path.touch, prefix / "created"), ("mkdir", prefix / "made"), ("unlink", prefix / "doomed"),
               ("rename", prefix / "draft", prefix / "final")]
    holders, bystander = [holder_of(hosts.a / f"lock{number}")[0] for number in range(4)], Actor()
    assert {holder.call(os.chdir, "/" if by_path else place) for holder in holders} == {OK}
    names = sorted(bystander.listdir(place))
    hosts.doubt()

    for number, (holder, change) in enumerate(zip(holders, changes)):
        assert bystander.call(Path.read_bytes, place / "doomed") == b"data"  # so the kernel may have the path cached
        holder.begin(*change)
        assert holder.blocked(0.1)
        bystander.begin("listdir", place)
        assert sorted(bystander.result(SLACK)) == names
        bystander.begin(Path.read_bytes, place / f"read{number}")
        assert bystander.result(SLACK) == b"data"
    assert bystander.call(Path.write_bytes, place / "bystander", b"x") == 1
    assert [holder.blocked(0) for holder in holders] == [True] * 4

    hosts.link.heal()
    assert [holder.result() for holder in holders] == [OK] * 4
    assert set(bystander.listdir(place)) ^ set(names) == {"created", "made", "doomed", "draft", "final", "bystander"}


@pytest.mark.parametrize("option", ["", pytest.param("allow_other", marks=plain_only)], ids=["one user", "allow_other"])
def test_a_waiting_create_holds_up_no_lock_call(world, option):
    """One owner is cut off. The other's grants are stale, and their files lie in the directory of the create."""
    cluster = Cluster(world, members=2, lease=2, ttl=60)  # its slots stay where they are
    healthy, away = cluster.members
    a, b = world.pair(option, "nodelegate", server=cluster.members)
    files = cluster.files()
    (holder, _), (p, f), (q, g) = holder_of(a / files[away]), opened(a / files[healthy]), opened(b / files[healthy])
    away.pause()
    wait_until(lambda: a.status()["state"] == "in doubt", "doubt")
    (world.backing / "doomed").touch()
    assert p.stat(a / "doomed").st_size == 0  # a cached name, which the refresh must take back
    holder.begin(Path.touch, a / "created")
    assert holder.blocked(0.1)

    assert (q.lock(g, WRITE), q.write(g, b"new"), q.lock(g, UNLOCK)) == (OK, 3, OK)
    p.begin("lock", f, WRITE)
    assert (p.result(SLACK), p.pread(f, 9, 0), q.lock(g, WRITE)) == (OK, b"new", BUSY)
    assert (p.lock(f, UNLOCK), q.lock(g, WRITE), holder.blocked(0)) == (OK, OK, True)
    away.resume()
    assert holder.result() == OK


@pytest.mark.parametrize("outage, sshfs", [("kill", False), ("pause", False),
                                           pytest.param("kill", True, marks=plain_only)])
def test_renames_with_path_keys_do_not_queue_and_then_fail_at_once(world, server, outage, sshfs):
    timeout, count = 1.5, 5
    for number in range(count):
        (world.directory(f"backing/{number}") / "draft").touch()
    a = world.mount(server, "keys=path", f"timeout={timeout}", backing=world.sshfs() if sshfs else None)
    movers = [(Actor(), a / f"{number}/draft", a / f"{number}/final") for number in range(count)]
    getattr(server, outage)()

    deadline = time.monotonic() + timeout + SLACK
    for mover, *names in movers:
        mover.begin("rename", *names)
    assert [mover.result(max(0, deadline - time.monotonic())) for mover, _, _ in movers] == ["ENOLCK"] * count

    began = time.monotonic()
    assert [mover.rename(*names) for mover, *names in movers] == ["ENOLCK"] * count
    assert time.monotonic() - began < SLACK < count * timeout

    server.start() if outage == "kill" else server.resume()
    mover, *names = movers[0]
    wait_until(lambda: mover.rename(*names) == OK, "renames to work again")


@pytest.mark.parametrize("call", ["try", "query", "unlock", "close", "rename"])
def test_timeout_is_kept_under_a_long_lease(world, call):
    server = world.server(lease=60)
    a = world.mount(server, "keys=path", "nodelegate", "timeout=0.5")
    p, f = holder_of(a / "f")
    other = p.open(a / "other")
    arguments, answer = {
        "try": (("flock", other, EXCLUSIVE), "ENOLCK"),
        "query": (("probe", other, WRITE), "ENOLCK"),
        "unlock": (("lock", f, UNLOCK), OK),
        "close": (("close", f), OK),
        "rename": (("rename", a / "other", a / "new"), "ENOLCK"),
    }[call]
    server.pause()
    p.begin(*arguments)
    assert p.result(0.5 + SLACK) == answer


def write_once(fd):
    """The system call's own result, which Python would retry on EINTR."""
    count = libc.write(fd, b"x", 1)
    return count if count >= 0 else errno.errorcode[ctypes.get_errno()]


def set_up_signals():
    """Python's handlers have no SA_RESTART."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGCHLD, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


def waiting_writers(hosts, signals):
    """A holder for each list of signals. It is in a write that waits, and has been sent them one after another."""
    writers = {name: holder_of(hosts.a / name) for name in signals}
    assert {p.call(set_up_signals) for p, _ in writers.values()} == {OK}
    hosts.doubt()
    for name, (p, f) in writers.items():
        p.begin(write_once, f)
        for number in signals[name]:
            assert p.blocked(0.05), f"{name}: {p.result()}"
            p.signal(number)
    return {name: p for name, (p, _) in writers.items()}


@pytest.mark.parametrize("sshfs", [False, pytest.param(True, marks=plain_only)], ids=["local", "sshfs"])
def test_a_signal_that_is_not_fatal_does_not_end_a_waiting_write(world, sshfs):
    hosts = Rivals(world, "timeout=0.3", backing=world.sshfs() if sshfs else None)
    writers = waiting_writers(hosts, {
        "child": [signal.SIGCHLD],
        "handled": [signal.SIGUSR1, signal.SIGUSR1],
        "stopped": [signal.SIGSTOP, signal.SIGCONT],
        "handled and ignored by default": [signal.SIGUSR1, signal.SIGWINCH],
    })
    assert {name: p.blocked(0.15) for name, p in writers.items()} == dict.fromkeys(writers, True)
    hosts.link.heal()
    assert {name: p.result() for name, p in writers.items()} == dict.fromkeys(writers, 1)


def test_a_fatal_signal_ends_a_waiting_write(world):
    """The kernel tells the daemon of the first signal only."""
    hosts = Rivals(world, "timeout=0.3")
    fatal = (signal.SIGKILL, signal.SIGTERM, signal.SIGQUIT)
    writers = waiting_writers(hosts, {**{number.name: [number] for number in fatal},
                                      **{f"late {number.name}": [signal.SIGUSR1, number] for number in fatal}})
    assert {name: p.ended(SLACK) for name, p in writers.items()} == dict.fromkeys(writers, True)
    hosts.link.heal()
    assert hosts.a.stop() == 0
    assert {(world.backing / name).read_bytes() for name in writers} == {b""}


SIZE = 7  # tells these writes from any other system call


def open_many(directory, count):
    """Writes to one file would queue in the kernel."""
    global descriptors
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    descriptors = [Calls().open(directory / str(number)) for number in range(count)]


def write_to_all_at_once():
    sys.setswitchinterval(60)  # or each thread that awaits the GIL wakes every 5 ms, and starves the proxy
    with ThreadPoolExecutor(len(descriptors)) as threads:
        return set(threads.map(lambda fd: os.write(fd, bytes(SIZE)), descriptors))


def crowd_in_doubt(hosts, count):
    p, _ = holder_of(hosts.a / "f")
    assert p.call(open_many, hosts.a.path, count) == OK
    hosts.doubt()
    p.begin(write_to_all_at_once)
    wait_until(lambda: threads_asleep_in(p.pid, None, None, SIZE) == count, "every write to wait", CROWD_PATIENCE)
    return p


def test_hundreds_of_waiting_writers_do_not_stall_the_mount(world):
    hosts = Rivals(world)
    crowd, bystander = crowd_in_doubt(hosts, 100 if sanitizer() else 600), Actor()
    assert bystander.call(Path.write_bytes, hosts.a / "other", b"data") == 4
    assert (bystander.call(Path.read_bytes, hosts.a / "other"), crowd.blocked(0)) == (b"data", True)
    hosts.link.heal()
    assert crowd.result() == {SIZE}


@plain_only
@pytest.mark.timeout(3 * CROWD_PATIENCE)
def test_more_waiting_writers_than_workers_all_finish_and_so_does_a_refresh(world):
    hosts = Rivals(world)
    (p, f), (q, g) = opened(hosts.a / "other"), opened(hosts.b / "other")
    assert (q.lock(g, WRITE), q.write(g, b"new"), q.close(g)) == (OK, 3, OK)
    crowd = crowd_in_doubt(hosts, MOST_WORKERS + 200)
    p.begin("lock", f, WRITE, wait=True)
    assert p.blocked()
    assert len(os.listdir(f"/proc/{hosts.a.pid}/task")) < MOST_WORKERS + 50
    hosts.link.heal()
    assert (crowd.result(CROWD_PATIENCE), p.result(), p.pread(f, 9, 0)) == ({SIZE}, OK, b"new")


def write_often(fd, count):
    for _ in range(count):
        os.pwrite(fd, b"x", 0)


def lock_all():
    for fd in descriptors:
        Calls().lock(fd, WRITE, wait=True)


def reads_per_write(mount, writer):
    """The daemon's read(2) calls, which is how it learns a process's ancestry. Each FUSE request takes one too."""
    def reads():
        return int(Path(f"/proc/{mount.pid}/io").read_text().split("syscr:")[1].split()[0])

    fd, count = writer.open(mount / f"written by {writer.pid}"), 500
    before = reads()
    assert writer.call(write_often, fd, count) == OK
    return (reads() - before) / count


def test_a_bystanders_write_in_doubt_costs_no_more_for_its_depth_or_the_locks_held(world):
    hosts = Rivals(world)
    shallow = deep = Actor()
    for _ in range(30):
        deep = deep.fork()
    holder_of(hosts.a / "f")
    hosts.doubt()
    least = reads_per_write(hosts.a, shallow)
    hosts.link.heal()

    holders = [Actor() for _ in range(10)]
    for number, holder in enumerate(holders):
        assert (holder.call(open_many, hosts.a / world.directory(f"backing/{number}").name, 20),
                holder.call(lock_all)) == (OK, OK)
    hosts.doubt()
    assert reads_per_write(hosts.a, deep) < least + 1
