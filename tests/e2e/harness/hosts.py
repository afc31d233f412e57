"""The values of the `hosts` fixture. Under each, locks must behave as Linux's own do."""

from __future__ import annotations

import itertools
import os
from pathlib import Path
from typing import Any

import pytest

from actors import Actor, Forking, Ticking

from .basics import wait_until
from .world import World


def plain_only(*kinds: str) -> list[Any]:
    return [pytest.param(kind, marks=pytest.mark.plain_only) for kind in kinds]


CALM = ["delegate", "nodelegate", *plain_only("wait=poll", "local", "kernel")]  # "kernel" holds a test itself to Linux
TROUBLED = plain_only("forking", "ticking", "bulk writer", "slow link")

also_troubled = pytest.mark.parametrize("hosts", CALM + TROUBLED, indirect=True)


def write_for_ever(path: Path) -> None:
    fd, block = os.open(path, os.O_WRONLY | os.O_CREAT), bytes(1 << 17)
    for number in itertools.cycle(range(64)):
        os.pwrite(fd, block, number * len(block))


def beside_a_bulk_writer(world: World) -> tuple[Path, Path]:
    """Each release on the first host has an unrelated file to publish, and that is slow."""
    backing, server = world.faultfs(), world.server()
    backing.delay("write", "bulk", 0.002)
    backing.delay("fsync", "bulk", 0.12)  # longer than a try waits for a RELEASE
    a, b = world.mount(server, "keys=inode", backing=backing), world.mount(server)
    Actor().begin(write_for_ever, a / "bulk")
    wait_until(lambda: (world.backing / "bulk").exists() and (world.backing / "bulk").stat().st_size, "the writer")
    return a.path, b.path


def over_a_slow_link(world: World) -> tuple[Path, Path]:
    """The first host's releases take longer to reach the server than the second's tries."""
    server = world.server()
    link = world.proxy(server)
    a, b = world.mount(link), world.mount(server)
    link.delay = 0.06
    return a.path, b.path


def two_hosts(world: World, kind: str, monkeypatch: pytest.MonkeyPatch) -> tuple[Path, Path]:
    if kind == "kernel":
        return world.backing, world.backing
    if kind == "local":
        mount = world.mount(None, "local")
        return mount.path, mount.path
    if kind == "bulk writer":
        return beside_a_bulk_writer(world)
    if kind == "slow link":
        return over_a_slow_link(world)
    if kind in ("forking", "ticking"):
        monkeypatch.setattr(Actor, "habit", Forking() if kind == "forking" else Ticking())
        a, b = world.pair()
    else:
        a, b = world.pair(kind)
    return a.path, b.path
