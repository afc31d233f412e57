"""etcd, and latchd members on it.

    cluster = Cluster(world, members=3)                 # on one etcd; all on loopback
    a, b = world.pair(server=cluster.members)
    files = cluster.files()                             # a file that each member owns
    cluster.members[0].kill()

    network = world.network()
    etcd = Etcd(world, hosts=[network.host() for _ in range(3)])
    cluster = Cluster(world, etcd=etcd, hosts=[network.host() for _ in range(3)], lease=4)
"""

from __future__ import annotations

import base64
import http.client
import itertools
import json
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .basics import free_port, need, wait_until
from .daemons import Server
from .network import Host
from .process import Process, inside
from .world import World


def key_slot(key: str) -> int:
    """The slot of an inode key. The hash is part of the protocol."""
    value, word = 0xCBF29CE484222325, 2**64
    for byte in key.encode():
        value = (value ^ byte) * 0x100000001B3 % word
    return (value ^ value >> 32) * 0x9E3779B97F4A7C15 % word >> 58


class EtcdMember(Process):
    """`url` is for clients, with the scheme that Etcd was given."""

    def __init__(self, log_path: Path, host: Host | None, scheme: str) -> None:
        super().__init__([], log_path, host)
        self.name, self.ip, self.port = log_path.stem, host.ip if host else "127.0.0.1", free_port()
        self.url, self.peer_url = f"{scheme}://{self.ip}:{self.port}", f"http://{self.ip}:{free_port()}"

    def request(self, path: str, body: dict[str, Any] | None = None) -> bytes:
        """Plain HTTP with no login. Raises OSError unless the status is 200."""
        connection = http.client.HTTPConnection(self.ip, self.port, timeout=2)
        try:
            with inside(self.host):
                connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body))
            reply = connection.getresponse()
            if reply.status != 200:
                raise OSError(f"{self.name} answered {reply.status}: {reply.read()!r}")
            return reply.read()
        except http.client.HTTPException as error:
            raise OSError(error) from error
        finally:
            connection.close()

    def is_leader(self) -> bool:
        status = json.loads(self.request("/v3/maintenance/status", {}))
        return bool(status.get("leader") == status["header"]["member_id"])

    def requests_served(self) -> int:
        lines = self.request("/metrics").decode().splitlines()
        return sum(int(float(line.split()[-1])) for line in lines if line.startswith("grpc_server_started_total"))


class Etcd:
    """With `quick`, an election takes 0.3 s and a lease may be as short as 1 s. `flags` go to every member."""

    def __init__(self, world: World, *flags: object, size: int = 1, hosts: Sequence[Host | None] = (),
                 scheme: str = "http", quick: bool = True, start: bool = True) -> None:
        need("etcd", "etcdctl")
        self.world = world
        places = hosts or [None] * size
        self.members = [EtcdMember(world.log_path("etcd"), host, scheme) for host in places]
        self.urls = ",".join(member.url for member in self.members)
        self.peers = ",".join(f"{member.name}={member.peer_url}" for member in self.members)
        for member in self.members:
            world.adopt(member)
            member.argv = ["etcd", *self.identity(member), "--listen-peer-urls", member.peer_url,
                           "--listen-client-urls", member.url, "--advertise-client-urls", member.url, "--pre-vote",
                           *(["--heartbeat-interval=30", "--election-timeout=300"] if quick else []), *map(str, flags)]
        if start:
            self.launch()

    def data_dir(self, member: EtcdMember) -> Path:
        return self.world.root / f"{member.name}.data"

    def identity(self, member: EtcdMember) -> list[str]:
        """The flags that etcd shares with `etcdctl snapshot restore`."""
        return ["--name", member.name, "--data-dir", str(self.data_dir(member)), "--initial-cluster", self.peers,
                "--initial-advertise-peer-urls", member.peer_url]

    def launch(self) -> None:
        """Start the members that are down, without waiting: latchd does that."""
        for member in self.members:
            if not member.running:
                member.launch()

    def leader(self) -> EtcdMember:
        def find() -> list[EtcdMember]:
            try:
                return [member for member in self.members if member.running and member.is_leader()]
            except OSError:
                return []

        return wait_until(find, "etcd to have a leader")[0]

    def get(self, key: str) -> Any:
        """The key's JSON value, from any member that answers; or None."""
        for member in self.members:
            try:
                reply = json.loads(member.request("/v3/kv/range", {"key": base64.b64encode(key.encode()).decode()}))
            except OSError:
                continue
            return json.loads(base64.b64decode(reply["kvs"][0]["value"])) if "kvs" in reply else None
        return None

    def revision(self) -> int:
        return int(json.loads(self.leader().request("/v3/maintenance/status", {}))["header"]["revision"])

    def ctl(self, *arguments: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self.world.run("etcdctl", "--endpoints", self.urls, "--dial-timeout=30s", "--command-timeout=30s",
                              *arguments, check=check, host=self.members[0].host)


class Cluster:
    """`members` is a list of Server, to give to World.mount. A `ttl` of None is latchd's default."""

    def __init__(self, world: World, *flags: object, members: int = 3, hosts: Sequence[Host | None] = (),
                 etcd: Etcd | None = None, prefix: str = "/latchfs", lease: float | None = None,
                 ttl: float | None = 1) -> None:
        self.world, self.etcd, self.prefix, self.lease = world, etcd or Etcd(world), prefix, lease
        self.flags = ["--etcd", self.etcd.urls, "--etcd-prefix", prefix, *(["--etcd-ttl", ttl] if ttl else []), *flags]
        self.members: list[Server] = []
        self._file_numbers = itertools.count()
        for host in hosts or [None] * members:
            self.member(host=host).launch()
        if self.members:
            self.settle()

    def member(self, *flags: object, host: Host | None = None, **options: Any) -> Server:
        """One more latchd, not yet started. `options` go to World.server."""
        options.setdefault("lease", self.lease)
        server = self.world.server(*self.flags, host=host, start=False, **options)
        server.argv += ["--advertise", server.address, *map(str, flags)]
        self.members.append(server)
        return server

    def slots(self) -> dict[str, int]:
        """The slots of each member that is not marked as gone, as a mask, by address. Empty while any is moving."""
        members = (self.etcd.get(f"{self.prefix}/records/map") or {}).get("members", [])
        if any(member["owned"] != member["share"] or member["gone"] for member in members):
            return {}
        return {member["address"]: int(member["owned"], 16) for member in members}

    def settle(self, members: Iterable[Server] | None = None) -> dict[str, int]:
        """Wait until just these members, by default those that run, own their shares and grant. Returns `slots`."""
        wanted = [member for member in self.members if member.running] if members is None else list(members)

        def settled() -> dict[str, int]:
            for member in wanted:
                assert member.running, f"{member.log_path.stem} exited:\n{member.log()[-2000:]}"
            slots = self.slots()
            done = set(slots) == {member.address for member in wanted} and all(member.ready() for member in wanted)
            return slots if done else {}

        return wait_until(settled, "the cluster to settle")

    def roster(self) -> dict[str, list[str]]:
        """The sessions that are "listed", and those that are "revoked"."""
        buckets = [self.etcd.get(f"{self.prefix}/records/roster/{index:02}") for index in range(64)]
        return {state: [session for bucket in buckets for session in bucket[state]] for state in ("listed", "revoked")}

    def file_in(self, slots: int) -> str:
        """The name of a new file in one of these slots. `world.backing` must be a volume with inode keys."""
        volume = json.loads((self.world.backing / ".latchfs").read_text())["volume"]
        while True:
            path = self.world.backing / f"file{next(self._file_numbers)}"
            path.touch()
            if slots >> key_slot(f"{volume}:hl:{path.stat().st_ino}") & 1:
                return path.name

    def files(self) -> dict[Server, str]:
        """For each member with slots, the name of a new file that it owns now."""
        slots = wait_until(self.slots, "no slot to be moving")
        return {each: self.file_in(slots[each.address]) for each in self.members if slots.get(each.address)}
