"""A cluster at default settings, on one etcd: the pauses that applications see, and who gets the requests."""

from __future__ import annotations

import fcntl
import statistics
import time
from collections.abc import Callable

from actors import Actor
from harness import Mount, Server, World, wait_until
from harness.cluster import Cluster, Etcd
from harness.holders import Holders, Traffic
from measure import progress
from report import Report, Row, number

FILES, ROUNDS = 1024, 5


class Site:
    """Three members and two mounts. Each member has a host of its own, so that it can be cut off."""

    def __init__(self, world: World) -> None:
        self.world, self.network = world, world.network()
        etcd_host, mount_host, *hosts = (self.network.host() for _ in range(5))
        self.cluster = Cluster(world, etcd=Etcd(world, hosts=[etcd_host], quick=False), hosts=hosts, ttl=None)
        self.mounts = [world.mount(self.cluster.members, "nodelegate", "timeout=60", host=mount_host) for _ in range(2)]
        self.victim, *self.survivors = self.cluster.members

    def pauses(self, disturb: Callable[[], object]) -> tuple[float, float]:
        """The longest lock call, in ms, on one of the victim's files and on the other members' files."""
        files = self.cluster.files()
        holders = Holders(self.mounts[0], self.mounts[1], self.cluster.files().values())
        own, others = Traffic(self.mounts, [files.pop(self.victim)]), Traffic(self.mounts, list(files.values()))
        disturb()
        self.cluster.settle(self.survivors)
        pauses = own.finish() * 1000, others.finish() * 1000
        holders.hand_over()
        Actor.kill_all()
        return pauses

    def rejoin(self) -> float:
        """The longest lock call, in ms, on files that move while the victim joins."""
        self.network.heal()
        self.victim.kill()
        traffic = [Traffic(self.mounts[:1], [name]) for name in self._files_that_may_move()]
        self.victim.launch()
        self.cluster.settle()
        pause = max(each.finish() for each in traffic) * 1000
        Actor.kill_all()
        return pause

    def _files_that_may_move(self) -> list[str]:
        """A member gives up its highest slots."""
        return [self.cluster.file_in(1 << mask.bit_length() - 1) for mask in self.cluster.slots().values()]


def _pause_row(name: str, samples: list[float]) -> Row:
    return [name, number(statistics.median(samples)), number(max(samples))]


def failover(world: World, runs: int) -> Report:
    site = Site(world)
    victim = site.victim
    assert victim.host
    host = victim.host
    events: dict[str, Callable[[], object]] = {
        "its member is killed": victim.kill,
        "its member is paused": victim.pause,
        "its member is cut off": lambda: site.network.isolate(host),
        "`latchctl drain`": lambda: world.latchctl("drain", server=victim, host=host, check=True),
        "SIGTERM": victim.stop,
    }
    rows, bystanders, joins = [["Longest lock call on a file, ms", "Median", "Worst"]], [], []
    for name, disturb in events.items():
        samples = []
        for run in range(1, runs + 1):
            own, others = site.pauses(disturb)
            samples.append(own)
            bystanders.append(others)
            joins.append(site.rejoin())
            progress(f"{run}/{runs} {name}: {own:.0f} ms, others {others:.0f} ms, join {joins[-1]:.0f} ms")
        rows.append(_pause_row(name, samples))
    return Report([*rows, _pause_row("it moves to a new member", joins),
                   _pause_row("another member fails, drains or stops", bystanders)])


def _requests(members: list[Server]) -> list[float]:
    return [member.metrics()["latchd_exchanges_total"] for member in members]


def _lock_every_file(mount: Mount) -> None:
    for index in range(FILES):
        with open(mount / f"spread{index}", "wb") as file:
            for _ in range(ROUNDS):
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.lockf(file, fcntl.LOCK_UN)


def _share_row(cluster: Cluster, mount: Mount) -> Row:
    etcd, count = cluster.etcd.members[0], len(cluster.members)
    before, served, began = _requests(cluster.members), etcd.requests_served(), time.monotonic()
    _lock_every_file(mount)
    seconds, busy = time.monotonic() - began, etcd.requests_served() - served
    requests = [after - earlier for after, earlier in zip(_requests(cluster.members), before)]
    served = etcd.requests_served()
    time.sleep(seconds)
    idle = etcd.requests_served() - served
    extra = max(0, busy - idle) / (2 * FILES * ROUNDS)
    shares = [each / sum(requests) for each in requests]
    return [str(count), ", ".join(f"{share:.0%}" for share in shares), number(busy / seconds), number(idle / seconds),
            f"{extra:.3f}"]


def owners(world: World, runs: int) -> Report:
    """These are counts, so one run will do."""
    cluster = Cluster(world, etcd=Etcd(world, quick=False), members=1, ttl=None)
    mount = world.mount(cluster.members, "nodelegate")
    rows = [["Members", "Requests", "etcd requests per s, busy", "idle", "per lock call"]]
    for count in (1, 2, 4):
        while len(cluster.members) < count:
            cluster.member().launch()
        cluster.settle()
        wait_until(lambda: all(member.metrics()["latchd_sessions"] for member in cluster.members), "the mount")
        rows.append(_share_row(cluster, mount))
        progress(" | ".join(rows[-1]))
    return Report(rows)
