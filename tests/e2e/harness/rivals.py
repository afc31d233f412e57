"""Two hosts, of which one can be cut off from the server and lose its locks to the other."""

from __future__ import annotations

import os

from actors import EXCLUSIVE, OK, WRITE, opened

from .basics import wait_until
from .world import World

# A mount in doubt has 15% of the lease to write mapped pages back. This gives it 0.6 s, on however busy a machine.
LEASE_TO_PUBLISH_IN = 4


class Rivals:
    """`a` reaches the server through `link`, and has the options. A process on `b` takes its lock on "f" away."""

    def __init__(self, world: World, *options: str, lease: float = 1,
                 backing: os.PathLike[str] | None = None, other_backing: os.PathLike[str] | None = None) -> None:
        server = world.server(lease=lease)
        self.link = world.proxy(server)
        self.a = world.mount(self.link, *options, backing=backing)
        self.b = world.mount(server, backing=other_backing)

    def take(self, flock: bool = False) -> None:
        self.rival, self.fd = opened(self.b / "f")
        take = self.rival.flock if flock else self.rival.lock
        assert take(self.fd, EXCLUSIVE if flock else WRITE, wait=True) == OK

    def lose(self, flock: bool = False) -> None:
        self.link.refuse()
        self.take(flock)
        self.link.heal()
        wait_until(lambda: bool(self.a.status()["counters"]["lost_sessions"]), "the loss to be known")

    def doubt(self) -> None:
        self.link.refuse()
        wait_until(lambda: str(self.a.status()["state"]) == "in doubt", "doubt")
