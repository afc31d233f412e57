"""A mount whose threads are preempted at the worst moments. tests/tools/linger.c says which."""

from __future__ import annotations

import os
from pathlib import Path

from .basics import program
from .daemons import Mount, Server, Sshfs
from .world import World


def lingering_mount(world: World, server: Server, *options: str, backing: Sshfs | None = None) -> Mount:
    library = program("tests/tools/liblinger.so")
    environment = os.environ | {"LD_PRELOAD": str(library)}
    environment["ASAN_OPTIONS"] += ":verify_asan_link_order=0"
    mount = world.mount(server, *options, backing=backing, env=environment)
    assert str(library) in Path(f"/proc/{mount.pid}/maps").read_text()
    return mount
