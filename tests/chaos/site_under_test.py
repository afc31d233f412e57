"""The hosts of a chaos run, and what runs on each."""

from __future__ import annotations

import json
import os
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from actors import EXCLUSIVE, OK, WRITE, opened
from client import PATIENCE, Client, Role
from harness import Host, Process, Server, World, wait_until
from harness.cluster import Cluster, Etcd
from harness.release import released, under_test
from history import COUNTERS, DATABASE, Violation, load_holds_of
from isolation import HostsFile
from wal_bank import load_steps_of

ROLES = [
    Role("onlost=holder"),
    Role("onlost=mount"),
    Role("nodelegate,wait=poll", covers_backing=True),
    Role("onlost=kill", covers_backing=True),
]


@dataclass
class Plan:
    seed: str
    lease: float
    cluster: bool
    sshfs: bool
    release: bool
    token: bool


def expect(condition: Callable[[], object], what: str, seconds: float = PATIENCE) -> None:
    """For what the product must bring about by itself."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Violation(f"waited {seconds} s in vain for {what}")
        time.sleep(0.05)


class Site:
    def __init__(self, world: World, history: Path, plan: Plan) -> None:
        self.world, self.history, self.plan, self.lease = world, history, plan, plan.lease
        self.version = released() if plan.release else under_test()
        self.network, self.names = world.network(), HostsFile(world.root)
        self.etcds: Sequence[Process] = []
        if plan.cluster:
            etcd = Etcd(world, hosts=self.three_hosts(), quick=False)
            self.etcds = etcd.members
            self.servers = Cluster(world, etcd=etcd, hosts=self.three_hosts(), lease=plan.lease, ttl=2).members
        else:
            self.servers = [world.server(lease=plan.lease, host=self.network.host())]
        for server in self.servers:
            self.names.point(self.name_of(server), server.ip)
        self.clients = [self.client(number, role) for number, role in enumerate(ROLES)]
        self.newcomer = self.client(len(ROLES), Role(""))  # it mounts only while the marker is gone
        self.marker = world.backing / ".latchfs"
        self.clients[0].mount()
        self.first_marker = json.loads(self.marker.read_text())
        if not plan.release:
            self.clients[1].options += ["connect=background", f"volume={self.first_marker['volume']}"]
        for client in self.clients[1:]:
            client.mount()
        for client in self.clients:
            client.start_workers("worker", plan.seed, history)
            if not plan.release:  # it keeps a WAL database to one host
                client.start_workers("wal", plan.seed, history)
        for worker in self.workers():
            worker.wait_for_log("ready", PATIENCE)

    def three_hosts(self) -> list[Host]:
        return [self.network.host() for _ in range(3)]

    def client(self, number: int, role: Role) -> Client:
        addresses = [f"{self.name_of(server)}:{server.port}" for server in self.servers]
        client = Client(self.world, number, self.network.host(), role, addresses, self.version, self.plan.sshfs)
        if not self.plan.token:
            client.options += ["coherent=", "onehost="]
        return client

    def workers(self) -> list[Process]:
        return [worker for client in self.clients for worker in client.workers]

    def name_of(self, server: Server) -> str:
        return f"latchd{self.servers.index(server)}.test"

    def readdress(self, server: Server) -> None:
        """Gives a server that is down another address under its name. Nothing answers at the old one."""
        assert server.host and not server.running
        self.network.readdress(server.host)
        server.ip = server.host.ip
        server.address = f"{server.ip}:{server.port}"
        server.argv[server.argv.index("--listen") + 1] = server.address
        if self.plan.cluster:
            server.argv[server.argv.index("--advertise") + 1] = f"{self.name_of(server)}:{server.port}"
        self.names.point(self.name_of(server), server.ip)

    def restore_marker(self) -> None:
        newcomer = self.newcomer
        result = self.world.latchctl("--server", newcomer.servers[0], "init", "--restore", newcomer.backing,
                                     host=newcomer.host)
        if result.returncode != 0:
            raise Violation(f"latchctl init did not put the marker back: {result.stderr}")
        if (restored := json.loads(self.marker.read_text())) != self.first_marker:
            raise Violation(f"latchctl init put back {restored}, not {self.first_marker}")

    def holds_token(self, session: str) -> bool:
        """By the word of the servers, if they can be reached."""
        servers = [word for address in self.newcomer.servers for word in ("--server", address)]
        listing = self.world.latchctl(*servers, "--timeout", 1, "--no-recall", "--json", "locks",
                                      host=self.newcomer.host)
        return listing.returncode == 0 and any(
            (lock["type"], lock["state"], lock["session"]) == ("token", "held", session)
            for lock in json.loads(listing.stdout)["locks"])

    def settle(self, seconds: float = PATIENCE) -> None:
        """Waits until the last fault's effects are over."""
        def settled() -> bool:
            self.check_daemons()
            return all(server.ready() for server in self.servers) and all(each.is_settled() for each in self.clients)

        expect(settled, "every mount to have its lease and no fenced holder", seconds)

    def losses(self) -> int:
        return sum(daemon.log().count("lost the lock") for client in self.clients for daemon in client.daemons)

    def check_daemons(self) -> None:
        """A member gives up if etcd is slow to forget its predecessor. A service manager would start it again."""
        for server in self.servers:
            if server.returncode == 1 and "already advertises" in server.log().splitlines()[-1]:
                server.launch()
        for each in [*self.servers, *self.etcds, *(client.daemon for client in self.clients), *self.workers()]:
            if not each.running:
                raise Violation(f"{each.log_path.stem} ended with {each.returncode}:\n{each.log()[-2000:]}")
        for client in self.clients:
            if not client.has_mount():
                raise Violation(f"the mount on {client.name} was unmounted unasked")

    def await_progress(self) -> None:
        """Every application on every host must get to write again, or to read if that is all it does."""
        now, starts = time.monotonic(), {path: path.stat().st_size for path in self.history.glob("*.jsonl")}
        for path in self.history.glob("worker-*.jsonl"):
            expect(lambda: any(hold.granted > now and hold.acknowledged()
                               for hold in load_holds_of(path, starts[path])), f"{path.stem} to write again")
        for path in self.history.glob("wal-*.jsonl"):
            expect(lambda: any(step.began > now and step.succeeded for step in load_steps_of(path, starts[path])),
                   f"{path.stem} to succeed again")

    def end_workers(self) -> None:
        for worker in self.workers():
            if worker.running:
                os.killpg(worker.pid, signal.SIGTERM)
        for worker in self.workers():
            assert worker.wait(PATIENCE) == 0, worker.log()

    def halt(self) -> None:
        """Ends a run at once, so that its history and its files stand still."""
        self.world.abort()
        wait_until(lambda: not any(worker.running for worker in self.workers()), "the workers to die")

    def finish(self) -> None:
        """With the faults over and the workers gone, nothing may be left locked or fenced."""
        self.settle()
        self.await_progress()
        self.end_workers()
        for client in self.clients:
            if client.holders_killed() and not client.role.kills_holders:
                raise Violation(f"a holder on {client.name} was killed without onlost=kill")
            actor, _ = opened(client.path / DATABASE)
            for name in [DATABASE, *COUNTERS, *(f"{name}.lock" for name in COUNTERS)]:
                fd = actor.open(client.path / name)
                results = actor.lock(fd, WRITE, wait=True), actor.flock(fd, EXCLUSIVE, wait=True), actor.close(fd)
                assert results == (OK, OK, OK), f"{name} on {client.name}: {results}"
            actor.kill()
            wait_until(lambda: not any(client.status()[count] for count in ("locks", "waiters", "fenced")),
                       "a clean mount")
