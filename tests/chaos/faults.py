"""The faults of a chaos run. Each is a context in which it is in force."""

from __future__ import annotations

import contextlib
import functools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness import Process
from history import Fault, save
from site_under_test import Client, Site

Injector = Callable[[], contextlib.AbstractContextManager[None]]


class Saboteur:
    def __init__(self, site: Site, seed: str, history: Path) -> None:
        self.site, self.random, self.history = site, random.Random(seed), open(history, "x")
        self.reboots: list[Client] = []
        self.deck: list[tuple[str, Injector]] = []

    def strike(self) -> None:
        """One fault, or two that overlap. Some are shorter than the lease, and most are longer."""
        first, second = self.draw(), self.draw() if self.random.random() < 0.3 else None
        with first[1]():
            if second and second[0] != first[0]:
                self.sleep_leases(0, 1)
                with second[1]():
                    self.sleep_leases(0.1, 2)
            self.sleep_leases(0.6, 5 if self.site.etcds and not first[0].startswith("host") else 2.2)
        while self.reboots:
            self.site.boot(self.reboots.pop())
        self.sleep_leases(0.2, 4 if self.site.etcds else 1.5)

    def sleep_leases(self, least: float, most: float) -> None:
        time.sleep(self.site.lease * self.random.uniform(least, most))

    def draw(self) -> tuple[str, Injector]:
        """From a shuffled deck, so that a short run has many kinds."""
        if not self.deck:
            self.deck = list(self.every_kind())
            self.random.shuffle(self.deck)
        return self.deck.pop()

    def every_kind(self) -> Iterator[tuple[str, Injector]]:
        for kind in ("cut", "cut out", "cut in", "stop", "stop", "kill"):
            client = self.random.choice(self.site.clients)
            name = f"host{client.number}"
            crash = functools.partial(self.crash, client)
            yield name, functools.partial(self.inject, kind, name, client.mount, crash)
        yield from self.against("latchd", self.site.servers, "cut", "stop", "kill", "kill", "terminate")
        yield from self.against("etcd", self.site.etcds, "cut", "stop", "kill")

    def against(self, role: str, daemons: Sequence[Process], *kinds: str) -> Iterator[tuple[str, Injector]]:
        for kind in kinds if daemons else ():
            number = self.random.randrange(len(daemons))
            yield f"{role}{number}", functools.partial(self.inject, kind, f"{role}{number}", daemons[number], None)

    @contextlib.contextmanager
    def inject(self, kind: str, name: str, daemon: Process, crash: Callable[[], None] | None) -> Iterator[None]:
        begin, end = {
            "stop": (daemon.pause, daemon.resume),
            "kill": (crash, lambda: None) if crash else (daemon.kill, daemon.launch),
            "terminate": (daemon.stop, daemon.launch),
        }.get(kind, (lambda: self.cut(kind, daemon), self.site.network.heal))
        ordered = time.monotonic()
        begin()
        began = time.monotonic()
        yield
        save(self.history, Fault(kind, name, ordered, began, time.monotonic()))
        end()

    def cut(self, kind: str, daemon: Process) -> None:
        """From every other host or, half the time, from only some."""
        assert daemon.host
        others = [host for host in self.site.network.hosts if host is not daemon.host]
        if self.random.random() < 0.5:
            others = self.random.sample(others, len(others) * 2 // 3)
        for other in others:
            source, target = (other, daemon.host) if kind == "cut in" else (daemon.host, other)
            self.site.network.cut(source, target, one_way=kind != "cut")

    def crash(self, client: Client) -> None:
        """Programs must not outlive their mount into a new one, which knows nothing of their locks."""
        client.mount.kill()
        self.site.end_workers(client)
        self.reboots.append(client)
