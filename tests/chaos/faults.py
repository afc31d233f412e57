"""The faults of a chaos run. Each is a context in which it is in force."""

from __future__ import annotations

import collections
import contextlib
import functools
import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from client import Client
from harness import Process, Server
from history import Fault, Violation, save
from site_under_test import Site, expect

BACKING_PICKUP_SECONDS = 5 + 10  # what latchfs promises, and what a loaded machine may add
MOVE_SECONDS = 30  # well below the minute for which libcurl would keep a name

Injector = Callable[[], contextlib.AbstractContextManager[None]]


@dataclass
class Card:
    kind: str
    target: str
    inject: Injector
    alone: bool = False  # it waits until the site has settled, and no other fault overlaps it


class Saboteur:
    def __init__(self, site: Site, seed: str, history: Path, kinds: Sequence[str]) -> None:
        self.site, self.random, self.history = site, random.Random(seed), open(history, "x")
        self.kinds = kinds
        self.unmounted: list[Client] = []
        self.in_force = 0
        self.losses_when_alone: collections.Counter[str] = collections.Counter()
        self.kills_with_token = 0
        self.deck: list[Card] = []

    def strike(self) -> None:
        """One fault, or two that overlap. Some are shorter than the lease, and most are longer."""
        first = self.draw()
        if first.alone:
            self.strike_alone(first)
        else:
            self.strike_with_another(first)
        while self.unmounted:
            self.mount_again(self.unmounted.pop())
        self.sleep_leases(0.2, 4 if self.site.etcds else 1.5)

    def strike_alone(self, card: Card) -> None:
        self.site.settle()
        losses = self.site.losses()
        with card.inject():
            self.sleep_leases(0.1, 2)
        self.losses_when_alone[card.kind] += self.site.losses() - losses

    def strike_with_another(self, first: Card) -> None:
        second = self.draw() if self.random.random() < 0.4 else None
        if second and (second.alone or second.target == first.target):
            self.deck.append(second)
            second = None
        with first.inject():
            if second:
                self.sleep_leases(0, 1)
                with second.inject():
                    self.sleep_leases(0.1, 2)
            self.sleep_leases(0.6, 5 if self.site.etcds and not first.target.startswith("host") else 2.2)

    def sleep_leases(self, least: float, most: float) -> None:
        time.sleep(self.site.lease * self.random.uniform(least, most))

    def draw(self) -> Card:
        """From a shuffled deck, so that a short run has many kinds."""
        if not self.deck:
            self.deck = [card for card in self.every_card() if card.kind in self.kinds or not self.kinds]
            assert self.deck, f"no fault is called {self.kinds}"
            self.random.shuffle(self.deck)
        return self.deck.pop()

    def every_card(self) -> Iterator[Card]:
        clients = self.site.clients
        for kind in ("cut", "cut out", "cut in", "stop", "stop"):
            client = self.random.choice(clients)
            yield Card(kind, client.name, functools.partial(self.trouble_mount, kind, client))
        for kind in ("kill", "terminate", "terminate", "umount -f"):
            client = self.random.choice(clients)
            yield Card(kind, client.name, functools.partial(self.end_mount, kind, client))
        for client in self.random.sample(clients, 3):
            yield Card("kill with token", client.name, functools.partial(self.end_mount, "kill with token", client))
        # Nothing can fence a holder whose mount is detached, so it must not lose its lock. The exception is a
        # daemon that dies with onlost=kill.
        for kind in ("umount -l", "umount -l, terminate", "umount -fl", "umount -l, kill"):
            client = self.random.choice([each for each in clients if each.role.kills_holders or "kill" not in kind])
            yield Card(kind, client.name, functools.partial(self.detach, kind, client), alone=True)
        client = self.random.choice([each for each in clients if not each.role.covers_backing])
        yield Card("restart backing", client.name, functools.partial(self.restart_backing, client))
        yield Card("remove marker", "volume", self.remove_marker, alone=True)
        number = self.random.randrange(len(self.site.servers))
        move = functools.partial(self.move, f"latchd{number}", self.site.servers[number])
        yield Card("move", f"latchd{number}", move, alone=True)
        yield from self.against("latchd", self.site.servers, "cut", "stop", "kill", "kill", "terminate")
        yield from self.against("etcd", self.site.etcds, "cut", "stop", "kill")

    def against(self, role: str, daemons: Sequence[Process], *kinds: str) -> Iterator[Card]:
        for kind in kinds if daemons else ():
            number = self.random.randrange(len(daemons))
            name = f"{role}{number}"
            yield Card(kind, name, functools.partial(self.trouble, kind, name, daemons[number]))

    @contextlib.contextmanager
    def recorded(self, kind: str, target: str, begin: Callable[[], object]) -> Iterator[None]:
        ordered = began = time.monotonic()
        self.in_force += 1
        try:
            begin()
            began = time.monotonic()
            yield
        finally:
            self.in_force -= 1
            save(self.history, Fault(kind, target, ordered, began, time.monotonic()))

    @contextlib.contextmanager
    def trouble(self, kind: str, name: str, daemon: Process) -> Iterator[None]:
        begin, end = {
            "stop": (daemon.pause, daemon.resume),
            "kill": (daemon.kill, daemon.launch),
            "terminate": (daemon.stop, daemon.launch),
        }.get(kind, (lambda: self.cut(kind, daemon), self.site.network.heal))
        with self.recorded(kind, name, begin):
            yield
        end()

    def trouble_mount(self, kind: str, client: Client) -> contextlib.AbstractContextManager[None]:
        return self.trouble(kind, client.name, client.daemon)

    def cut(self, kind: str, daemon: Process) -> None:
        """From every other host or, half the time, from only some."""
        assert daemon.host
        others = [host for host in self.site.network.hosts if host is not daemon.host]
        if self.random.random() < 0.5:
            others = self.random.sample(others, len(others) * 2 // 3)
        for other in others:
            source, target = (other, daemon.host) if kind == "cut in" else (daemon.host, other)
            self.site.network.cut(source, target, one_way=kind != "cut")

    def with_a_write_in_hand(self, client: Client, act: Callable[[], object]) -> None:
        """Beside another fault the lease may run out meanwhile, and a write that is let through cannot be recalled."""
        if self.in_force > 1 or not client.is_settled():
            act()
            return
        with client.writes_held_up(self.site.lease / 2):
            act()
            self.sleep_leases(0.15, 0.15)

    @contextlib.contextmanager
    def end_mount(self, kind: str, client: Client) -> Iterator[None]:
        """Its applications run on."""
        daemon = client.daemon
        begin = {
            "kill": daemon.kill_group,
            "kill with token": lambda: self.kill_with_token(client),
            "terminate": lambda: self.with_a_write_in_hand(client, lambda: daemon.signal(signal.SIGTERM)),
            "umount -f": lambda: self.with_a_write_in_hand(client, lambda: client.umount("-f")),
        }[kind]
        with self.recorded(kind, client.name, begin):
            yield
        client.await_exit(daemon)
        mounted_amid_another_fault = self.in_force and client.try_to_mount()
        if not mounted_amid_another_fault:
            self.unmounted.append(client)

    def kill_with_token(self, client: Client) -> None:
        """The token may move on before the signal lands, so a kill counts only if the dead session still has it."""
        session = client.await_token(2 * self.site.lease, after_commit=self.random.random() < 0.7)
        client.daemon.kill_group()
        if session and self.site.holds_token(session):
            self.kills_with_token += 1

    def mount_again(self, client: Client) -> None:
        if self.random.random() < 0.5:
            client.umount()
        client.mount()

    @contextlib.contextmanager
    def detach(self, kind: str, client: Client) -> Iterator[None]:
        """A successor is mounted while the old daemon may still have holders. It must outlive that daemon."""
        old = client.daemon
        umount = functools.partial(client.umount, "-fl" if kind == "umount -fl" else "-l")
        with self.recorded(kind, client.name, lambda: self.with_a_write_in_hand(client, umount)):
            successor_first = self.random.random() < 0.5
            if successor_first:
                client.mount()
            if kind.endswith("terminate"):
                old.signal(signal.SIGTERM)
            if kind.endswith("kill"):
                old.signal(signal.SIGKILL)
            yield
            if not successor_first:
                client.mount()
            client.await_exit(old)

    @contextlib.contextmanager
    def restart_backing(self, client: Client) -> Iterator[None]:
        def works() -> bool:
            try:
                return bool((client.path / "flock-0.ledger").stat() and list(client.path.iterdir()))
            except OSError:
                return False

        with self.recorded("restart backing", client.name, client.kill_backing):
            yield
        client.mount_backing()
        expect(works, f"{client.name} to find its backing again", BACKING_PICKUP_SECONDS)

    @contextlib.contextmanager
    def remove_marker(self) -> Iterator[None]:
        site = self.site
        with self.recorded("remove marker", "volume", site.marker.unlink):
            if site.newcomer.try_to_mount() or site.marker.exists():
                raise Violation("a second volume was made while the first had live mounts")
            if "marker" not in site.newcomer.daemon.log():
                raise Violation(f"the refusal does not name the marker: {site.newcomer.daemon.log()}")
            yield
        site.restore_marker()

    @contextlib.contextmanager
    def move(self, name: str, server: Server) -> Iterator[None]:
        with self.recorded("move", name, self.random.choice([server.stop, server.kill])):
            self.site.readdress(server)
            yield
        server.launch()
        self.site.settle(MOVE_SECONDS)
