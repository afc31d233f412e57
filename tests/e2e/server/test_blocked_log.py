"""A log that nobody reads stops neither latchd nor latchfs: lines are dropped and counted."""

import contextlib
import json
import os
import re
import signal
import socket
from pathlib import Path

import pytest

from actors import BUSY, OK, WRITE, Actor, opened
from harness import need, need_root, wait_until
from speaker import Speaker

QUEUE_LINES = 256
BURST = 200  # what the rate limit lets through of one kind of line
GAP = re.compile(r"lines dropped: (\d+)")

# The daemon gets a /dev of its own. Its copies of other tests' mounts go, as they would keep those daemons alive.
WITH_OWN_SYSLOG = """
dev=$1 socket=$2; shift 2
umount --all --lazy --no-canonicalize --types fuse,fuse.latchfs,fuse.sshfs 2>/dev/null || :
mount -t tmpfs dev "$dev"; cp -a /dev/{null,urandom,fuse} "$dev"; ln -s "$socket" "$dev/log"
mount --bind "$dev" /dev
exec "$@"
"""


class Log:
    """The reading end of a daemon's log. It is read only on request."""

    text = ""

    def read(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                self.text += self.receive()
        return self.text

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.read()), f"{pattern} in the log")


class Pipe(Log):
    def __init__(self, world, cleanup):
        self.reading, self.writing = os.pipe()
        os.set_blocking(self.reading, False)
        cleanup.callback(os.close, self.reading)
        cleanup.callback(os.close, self.writing)

    def attach(self, daemon, *syslog_arguments):
        daemon.popen["stderr"] = self.writing

    def receive(self):
        return os.read(self.reading, 65536).decode()

    def block(self):
        """Through a description of its own, so that the daemon's stays blocking."""
        filler = os.open(f"/proc/self/fd/{self.writing}", os.O_WRONLY | os.O_NONBLOCK)
        for size in 4096, 1:
            with contextlib.suppress(BlockingIOError):
                while True:
                    os.write(filler, b"\n" * size)
        os.close(filler)


class NonblockingPipe(Pipe):
    def attach(self, daemon, *syslog_arguments):
        os.set_blocking(self.writing, False)
        super().attach(daemon)


class Syslog(Log):
    def __init__(self, world, cleanup):
        need_root()
        need("unshare")
        self.dev, self.path = world.directory("dev"), str(world.root / "syslog")
        self.socket = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK))
        self.socket.bind(self.path)

    def attach(self, daemon, *syslog_arguments):
        daemon.argv = ["unshare", "--mount", "--propagation", "private", "bash", "-ec", WITH_OWN_SYSLOG, "bash",
                       self.dev, self.path, *daemon.argv, *syslog_arguments]

    def receive(self):
        return self.socket.recv(65536).decode() + "\n"

    def block(self):
        """Each datagram has a new sender, so that it is the receiver's queue that fills up."""
        with contextlib.suppress(BlockingIOError):
            while True:
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
                    sender.sendto(b"filler", self.path)


@pytest.fixture(params=[Pipe, pytest.param(NonblockingPipe, marks=pytest.mark.plain_only), Syslog])
def log(request, world):
    with contextlib.ExitStack() as cleanup:
        yield request.param(world, cleanup)


def hang_up(daemon, times):
    """Each SIGHUP makes one line. The next is sent once the last has been taken, or the two would merge."""
    for _ in range(times):
        daemon.signal(signal.SIGHUP)
        wait_until(lambda: re.search(r"ShdPnd:\s0+\n", Path(f"/proc/{daemon.pid}/status").read_text()), "the signal")


def launch_mount(world, server, log):
    """Returns the mount, and its mount point as the daemon's own namespace shows it."""
    mount = world.mount(server, "nodelegate", start=False)
    log.attach(mount, "-osyslog")
    mount.launch()
    wait_until(lambda: f" {mount.path} " in Path(f"/proc/{mount.pid}/mountinfo").read_text(), "the mount")
    return mount, Path(f"/proc/{mount.pid}/root{mount.path}")


def counter(path, name):
    return json.loads(os.getxattr(path, "system.latchfs.status"))["counters"][name]


def test_latchd_serves_on_and_accounts_for_every_line(world, log):
    server = world.server("--log-level", "debug", lease=600, start=False)
    log.attach(server, "--syslog")
    server.start()
    log.wait_for("recovery has finished")
    log.block()
    hang_up(server, 100)
    for number in range(150):
        assert server.request(f"/absent/{number}")[0] == 404
    speakers = [Speaker(server).join() for _ in range(20)]
    assert [speaker.lock("f") for speaker in speakers[:2]] == ["granted", "conflict"]
    dropped = server.metric("dropped_log_lines_total")
    assert int(log.wait_for(GAP)[1]) == dropped > 0
    assert log.text.count("reloaded the keys") + log.text.count("no route") + log.text.count("joined") + dropped == 270
    assert re.findall(r"no route /absent/(\d+)", log.text) == [str(number) for number in range(150)]
    assert server.stop() == 0
    assert log.read().endswith(": stopped\n")


def test_a_mount_keeps_its_locks_across_a_restart_of_the_server(world, server, log):
    _, path = launch_mount(world, server, log)
    (holder, held), (rival, wanted) = opened(path / "f"), opened(world.mount(server) / "f")
    assert holder.lock(held, WRITE) == OK
    log.wait_for("mounted")
    log.block()
    server.kill()
    wait_until(lambda: counter(path, "failed_requests"), "the mount to miss its server")
    server.start()
    assert (rival.lock(wanted, WRITE), holder.pwrite(held, b"x", 0)) == (BUSY, 1)
    assert server.metric("expiries_total") == 0
    log.wait_for("connected to the lock server")


def test_a_mount_works_on_and_says_how_many_lines_it_dropped(world, server, log):
    mount, path = launch_mount(world, server, log)
    holder = Actor()
    held = [holder.open(path / f"f{number}") for number in range(BURST)]
    assert {holder.lock(fd, WRITE) for fd in held} == {OK}
    log.wait_for("mounted")
    log.block()
    hang_up(mount, 100)
    [session] = re.findall(r"\b[0-9a-f]{16}\b", world.latchctl("sessions", server=server, check=True).stdout)
    world.latchctl("evict", session, server=server, check=True)
    wait_until(lambda: holder.pwrite(held[0], b"x", 0) == "EIO", "the loss")
    newcomer, fd = opened(path / "new")
    assert newcomer.lock(fd, WRITE, wait=True) == OK
    wait_until(lambda: counter(path, "dropped_log_lines") >= 100 + BURST - QUEUE_LINES, "the lines to be dropped")
    wait_until(lambda: sum(map(int, GAP.findall(log.read()))) == counter(path, "dropped_log_lines"), "the gap's line")
    assert log.text.count("SIGHUP") == 100


@pytest.mark.plain_only
def test_both_start_and_stop_while_the_log_is_blocked(world, log):
    log.block()
    server = world.server(start=False)
    log.attach(server, "--syslog")
    server.start()
    mount, path = launch_mount(world, server, log)
    world.run("flock", path / "f", "true", check=True)
    assert (mount.stop(), server.stop()) == (0, 0)


@pytest.mark.plain_only
def test_a_failed_start_ends_while_the_log_is_blocked(world, log):
    log.block()
    server = world.server("--key-file", world.root / "absent", start=False)
    mount = world.mount(None, "local,suid", backing=world.root / "absent", start=False)
    mount.argv.remove("-f")
    log.attach(server, "--syslog")
    log.attach(mount)
    server.launch()
    mount.launch()
    assert (server.wait(), mount.wait()) == (1, 32)
    assert ("absent: No such file" in server.log()) == isinstance(log, Syslog)


def test_lines_from_before_and_after_the_fork_come_once_and_in_order(world):
    mount = world.mount(None, "local,suid", backing=world.root / "absent", start=False)
    mount.argv.remove("-f")
    mount.launch()
    assert mount.wait() == 32
    warning, error = mount.log().splitlines()
    assert "suid and dev have no effect" in warning and "cannot open the backing" in error
