"""Hosts in network namespaces, on one bridge that touches no real interface."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import subprocess
from collections.abc import Iterator

from .basics import PATIENCE, cannot_run, need, need_root

_CLONE_NEWNET = 0x40000000
_OWN_NAMESPACE = "/proc/thread-self/ns/net"
_libc = ctypes.CDLL(None, use_errno=True)


def _join(descriptor: int) -> None:
    if _libc.setns(descriptor, _CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "setns")


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    with open(_OWN_NAMESPACE, "rb") as home:
        try:
            yield
        finally:
            _join(home.fileno())


class Host:
    """A network namespace with the address `ip`. It has no name, so it ends with the last process in it.

    Pass `host=` to World.server, mount, spawn or run. Files and mounts are shared with every other host.
    """

    def __init__(self, ip: str) -> None:
        self.ip = ip
        with _returning():
            if _libc.unshare(_CLONE_NEWNET) != 0:
                cannot_run(f"no network namespaces: {os.strerror(ctypes.get_errno())}")
            self.descriptor = os.open(_OWN_NAMESPACE, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self.descriptor}"  # for nsenter --net=PATH

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes that this thread makes meanwhile belong to the host."""
        with _returning():
            _join(self.descriptor)
            yield

    def configure(self, tool: str, *commands: str) -> None:
        """Run `ip` or `nft` commands here."""
        with self.entered():
            subprocess.run([tool, {"ip": "-batch", "nft": "-f"}[tool], "-"], input="\n".join(commands) + "\n",
                           text=True, timeout=PATIENCE, check=True)


class Network:
    """A cut drops packets silently, as a dead link does."""

    def __init__(self) -> None:
        need_root()
        need("ip", "nft")
        self.hosts: list[Host] = []
        self._filtering: set[Host] = set()
        self._spare_numbers = itertools.cycle(range(100, 250))
        self._switch = Host("")
        self._switch.configure("ip", "link add switch type bridge", "link set switch up")

    def host(self) -> Host:
        number = len(self.hosts) + 1
        host = Host(f"10.0.0.{number}")
        self.hosts.append(host)
        self._switch.configure("ip", f"link add port{number} type veth peer name eth0 netns {host.path}",
                               f"link set port{number} master switch up")
        host.configure("ip", "link set lo up", f"address add {host.ip}/24 dev eth0", "link set eth0 up")
        return host

    def readdress(self, host: Host) -> None:
        """Give it another address. Nothing answers at the old one."""
        taken = {each.ip for each in self.hosts}
        old, host.ip = host.ip, next(ip for number in self._spare_numbers if (ip := f"10.0.0.{number}") not in taken)
        host.configure("ip", f"address delete {old}/24 dev eth0", f"address add {host.ip}/24 dev eth0")

    def cut(self, source: Host, target: Host, one_way: bool = False) -> None:
        """Drop what `source` sends to `target` and, unless `one_way`, what comes back."""
        self._filtering.add(target)
        target.configure("nft", "add table ip cuts", "add chain ip cuts input { type filter hook input priority 0; }",
                         f"add rule ip cuts input ip saddr {source.ip} drop")
        if not one_way:
            self.cut(target, source, one_way=True)

    def isolate(self, host: Host) -> None:
        for other in self.hosts:
            if other is not host:
                self.cut(host, other)

    def heal(self) -> None:
        """Undo every cut."""
        while self._filtering:
            self._filtering.pop().configure("nft", "delete table ip cuts")

    def close(self) -> None:
        for host in [*self.hosts, self._switch]:
            os.close(host.descriptor)
