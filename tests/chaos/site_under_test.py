"""The hosts of a chaos run, and what runs on each."""

from __future__ import annotations

import itertools
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from actors import EXCLUSIVE, OK, WRITE, opened
from harness import Host, Mount, Process, World, wait_until
from harness.cluster import Cluster, Etcd
from history import COUNTERS, DATABASE

WORKER = Path(__file__).with_name("worker.py")
WORKLOADS = ["counters", "counters", "sqlite"]
MOUNT_OPTIONS = ["onlost=holder", "onlost=mount", "nodelegate,wait=poll"]
PATIENCE = 120


@dataclass
class Client:
    number: int
    mount: Mount
    workers: list[Process] = field(default_factory=list)


class Site:
    def __init__(self, world: World, history: Path, seed: str, lease: float, cluster: bool, sshfs: bool) -> None:
        self.world, self.history, self.seed, self.lease = world, history, seed, lease
        self.network = world.network()
        self.worker_numbers = itertools.count()
        self.etcds: Sequence[Process] = []
        if cluster:
            etcd = Etcd(world, hosts=self.three_hosts(), quick=False)
            self.etcds = etcd.members
            self.servers = Cluster(world, etcd=etcd, hosts=self.three_hosts(), lease=lease, ttl=2).members
        else:
            self.servers = [world.server(lease=lease, host=self.network.host())]
        self.clients = [Client(number, world.mount(self.servers, "timeout=2", options, host=self.network.host(),
                                                   backing=world.sshfs() if sshfs else None, start=False))
                        for number, options in enumerate(MOUNT_OPTIONS)]
        for client in self.clients:
            self.boot(client)

    def three_hosts(self) -> list[Host]:
        return [self.network.host() for _ in range(3)]

    def boot(self, client: Client) -> None:
        """A mount gives up if no server is ready for it, as may be so just after a fault."""
        def mounted() -> bool:
            if not client.mount.running:
                assert client.mount.returncode in (None, -signal.SIGKILL, 1, 32), client.mount.log()[-2000:]
                client.mount.launch()
            return client.mount.ready()

        wait_until(mounted, f"host{client.number} to mount", PATIENCE)
        client.workers = [self.start_worker(client, workload) for workload in WORKLOADS]
        for worker in client.workers:
            worker.wait_for_log("ready", PATIENCE)

    def start_worker(self, client: Client, workload: str) -> Process:
        name = f"w{next(self.worker_numbers)}"
        return self.world.spawn(sys.executable, WORKER, workload, client.number, name, f"{self.seed}.{name}",
                                client.mount, self.history / f"worker-{name}.jsonl")

    @staticmethod
    def end_workers(*clients: Client) -> None:
        workers = [worker for client in clients for worker in client.workers]
        for worker in workers:
            worker.signal(signal.SIGTERM)
        for worker in workers:
            assert worker.wait(PATIENCE) == 0, worker.log()

    def check_daemons(self) -> None:
        """A member gives up if etcd is slow to forget its predecessor. A service manager would start it again."""
        for server in self.servers:
            if server.returncode == 1 and "already advertises" in server.log().splitlines()[-1]:
                server.launch()
        for each in [*self.servers, *self.etcds, *(client.mount for client in self.clients)]:
            assert each.running, f"{each.log_path.stem} ended with {each.returncode}:\n{each.log()[-2000:]}"

    def finish(self) -> None:
        """With the faults over and the workers gone, nothing may be left locked or fenced."""
        self.end_workers(*self.clients)
        for client in self.clients:
            actor, _ = opened(client.mount / DATABASE)
            for name in [DATABASE, *COUNTERS, *(f"{name}.lock" for name in COUNTERS)]:
                fd = actor.open(client.mount / name)
                results = actor.lock(fd, WRITE, wait=True), actor.flock(fd, EXCLUSIVE, wait=True), actor.close(fd)
                assert results == (OK, OK, OK), f"{name} on host{client.number}: {results}"
            actor.kill()
            wait_until(lambda: not any(map(client.mount.status().get, ("locks", "waiters", "fenced"))), "a clean mount")
