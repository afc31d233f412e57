"""A server that is known by name: the name moves, fails, has several addresses or resolves slowly. And a new CA."""

import contextlib
import socket
import sys
import time
from pathlib import Path

import pytest

from actors import BUSY, OK, WRITE, opened
from harness import free_port, program, wait_until
from harness.basics import need, need_root
from harness.certificates import make_certificate

NAME = "locks.test"
LEASE = 3

# Reads queries and answers none.
MUTE_RESOLVER = """
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
print("listening", flush=True)
while server.recv(512):
    print("asked", flush=True)
"""


class Names:
    """A network namespace whose programs see a hosts file and a resolver of the test's own."""

    def __init__(self, world, sources="files"):
        need_root()
        need("unshare", "mount")
        self.world, self.network, self.port = world, world.network(), free_port()
        self.host, self.etc = self.network.host(), world.directory("etc")
        (self.etc / "nsswitch.conf").write_text(f"hosts: {sources}\n")
        (self.etc / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:30 attempts:5\n")
        (self.etc / "host.conf").write_text("multi on\n")
        self.point_at()

    def point_at(self, *addresses):
        (self.etc / "hosts").write_text("".join(f"{address} {NAME}\n" for address in addresses))

    def command(self, *argv):
        script = 'for file in "$0"/*; do mount --bind "$file" "/etc/${file##*/}" || exit; done; exec "$@"'
        return ["unshare", "--mount", "sh", "-c", script, self.etc, *argv]

    def server(self, *flags, **options):
        """A latchd on a new host."""
        return self.world.server(*flags, lease=LEASE, port=self.port, host=self.network.host(), **options)

    def mount(self, *options):
        """Returns the daemon, and its mount point as seen from outside its mount namespace."""
        at, listed = self.world.directory("named"), ",".join([f"server={NAME}:{self.port}", *options])
        command = self.command(program("latchfs"), self.world.backing, at, "-f", "-o", listed)
        daemon = self.world.spawn(*command, host=self.host)
        daemon.wait_for_log("mounted")
        return daemon, Path(f"/proc/{daemon.pid}/root{at}")

    def status(self, *flags):
        command = self.command(program("latchctl"), "--server", f"{NAME}:{self.port}", *flags, "status")
        return self.world.run(*command, host=self.host)


def hold(path):
    holder, fd = opened(path / "f")
    assert holder.lock(fd, WRITE) == OK
    return holder, fd


def assert_kept(world, server, holder, fd):
    """`server` has started since the lock was taken, and grants: so the lock was handed in, or it is lost."""
    rival, other = opened(world.mount(server, host=server.host) / "f")
    assert rival.lock(other, WRITE) == BUSY
    assert holder.pwrite(fd, b"kept", 0) == 4


@pytest.mark.parametrize("old_address", ["refuses", pytest.param("is silent", marks=pytest.mark.plain_only)])
def test_a_server_comes_back_at_another_address(world, old_address):
    names = Names(world)
    old = names.server()
    new = names.server(state_dir=old.state_dir, start=False)
    names.point_at(old.ip)
    daemon, path = names.mount()
    holder, fd = hold(path)
    if old_address == "is silent":
        names.network.cut(names.host, old.host)
    old.kill()
    names.point_at()
    daemon.wait_for_log("lock calls wait for the lock server")
    names.point_at(new.ip)
    new.start()
    assert_kept(world, new, holder, fd)


def test_a_server_moves_while_another_answers_at_its_old_address(world):
    names = Names(world)
    old = names.server()
    new = names.server(state_dir=old.state_dir, start=False)
    names.point_at(old.ip)
    daemon, path = names.mount()
    holder, fd = hold(path)
    old.kill()
    stranger = world.server(lease=LEASE, port=names.port, host=old.host)
    stranger.wait_for_log("--adopt")
    time.sleep(0.5)  # the lookups that the outage began have ended
    names.point_at(new.ip)
    time.sleep(2)  # each connection has tried the new address in vain, and the stranger's are still open
    new.start()
    assert_kept(world, new, holder, fd)


@pytest.mark.parametrize("sources", [pytest.param("files", marks=pytest.mark.plain_only), "files dns"])
def test_a_resolver_that_fails_or_hangs_costs_no_lock_and_delays_no_exit(world, sources):
    names = Names(world, sources)
    resolver = world.spawn(sys.executable, "-c", MUTE_RESOLVER, host=names.host)
    resolver.wait_for_log("listening")
    server = names.server()
    names.point_at(server.ip)
    daemon, path = names.mount()
    holder, fd = hold(path)
    names.point_at()
    server.kill()
    daemon.wait_for_log("lock calls wait for the lock server")
    if "dns" in sources:
        resolver.wait_for_log("asked")
    server.start()
    assert_kept(world, server, holder, fd)
    holder.kill()
    assert daemon.stop() == 0


@pytest.mark.plain_only
@pytest.mark.parametrize("first_address", ["refuses", "is silent", "accepts and hangs"])
def test_a_name_works_if_one_of_its_addresses_does(world, first_address):
    names = Names(world)
    dud, server = names.network.host(), names.server()
    names.point_at(dud.ip, server.ip)
    with contextlib.ExitStack() as stack:
        if first_address == "is silent":
            names.network.cut(names.host, dud)
        if first_address == "accepts and hangs":
            with dud.entered():
                stack.enter_context(socket.create_server((dud.ip, names.port)))
        _, path = names.mount("startwait=20")
        hold(path)
    assert server.metric("grants_total") == 1


def test_a_name_that_never_resolved_is_named(world):
    result = Names(world).status()
    assert result.returncode != 0 and f"cannot reach {NAME}" in result.stderr and "check the name" in result.stderr


def test_tls_verifies_the_name_and_a_replaced_ca_file_counts(world):
    names = Names(world)
    old_ca, new_ca = make_certificate(world, "old-ca"), make_certificate(world, "new-ca")
    served = make_certificate(world, "served", old_ca, f"DNS:{NAME}")
    server = names.server("--tls-cert", served[0], "--tls-key", served[1])
    names.point_at(server.ip)
    _, path = names.mount(f"cafile={old_ca[0]}", "nodelegate")
    holder, fd = hold(path)

    old_ca[0].write_bytes(new_ca[0].read_bytes())
    make_certificate(world, "served", new_ca, f"DNS:{NAME}")
    server.restart()
    assert holder.pwrite(fd, b"kept", 0) == 4 and server.metric("locks") == 1

    make_certificate(world, "served", new_ca, f"IP:{server.ip}")
    server.kill()
    server.launch()
    wait_until(lambda: "cannot trust the certificate" in names.status("--ca-file", new_ca[0]).stderr, "a refusal")
