"""Containers, made of the namespaces that an engine would use."""

import ctypes
import os
from pathlib import Path
from typing import Any

from actors import OK, Actor
from harness import Mount, World, cannot_run, is_mounted, need, need_root

NEW_MOUNTS, NEW_USERS, NEW_PIDS = 0x20000, 0x10000000, 0x20000000
NOSUID, NODEV, BIND, RECURSIVE, PRIVATE, SLAVE, SHARED = 2, 4, 1 << 12, 1 << 14, 1 << 18, 1 << 19, 1 << 20
CONTAINER_ROOT = 200000  # on the host
OWN_PIDS = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--propagation", "unchanged"]

Place = str | os.PathLike[str]

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags))


def mount(source: Place, target: Place, flags: int, kind: str = "", options: str = "") -> None:
    _checked(_libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags),
                         options.encode()))


def unmount(target: Place, flags: int = 0) -> None:
    _checked(_libc.umount2(os.fsencode(target), flags))


def _bind_alone(world_root: Path, source: str, target: Path, propagation: int) -> None:
    """Of the mounts below `world_root` and all other FUSE mounts, it keeps only the volume."""
    unshare(NEW_MOUNTS)
    mount("none", "/", RECURSIVE | propagation)
    mount(source, target, BIND | RECURSIVE)
    for line in reversed(Path("/proc/self/mountinfo").read_text().splitlines()):
        path, is_fuse = Path(line.split()[4]), " - fuse" in line
        if (is_fuse or path.is_relative_to(world_root)) and not path.is_relative_to(target):
            _libc.umount2(os.fsencode(path), 2)  # it may have gone with another


def _become_root() -> None:
    os.setgroups([])
    os.setgid(0)
    os.setuid(0)


def contain(world: World, actor: Actor, source: Place, propagation: int = PRIVATE, users: bool = True) -> Path:
    """Move an actor into new mount, pid and user namespaces, where `source` is bound on the path that this returns."""
    need_root()
    target = world.directory("volume")
    assert actor.call(_bind_alone, world.root, os.fspath(source), target, propagation) == OK
    if users:
        if actor.call(unshare, NEW_USERS) != OK:
            cannot_run("user namespaces are off")
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{actor.pid}/{name}").write_text(f"0 {CONTAINER_ROOT} 65536")
        assert actor.call(_become_root) == OK
    assert actor.call(unshare, NEW_PIDS) == OK
    init = actor.fork()
    outside = vars(actor).copy()
    vars(actor).update(vars(init))  # calls now go to pid 1 of the container
    vars(init).update(outside)
    init.kill()  # the process that stayed outside
    return target


def fork_inside(parent: Actor) -> Actor:
    """Actor.fork would take the container's number for the child as the host's, and signal a stranger."""
    def hosts_pid() -> int:
        assert isinstance(Actor.result(parent), int)
        return int(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split()[-1])

    vars(parent)["result"] = hosts_pid
    try:
        return parent.fork()
    finally:
        del vars(parent)["result"]


def container(world: World, source: Place, **options: Any) -> tuple[Actor, Path]:
    actor = Actor()
    return actor, contain(world, actor, source, **options)


def shared_directory(world: World) -> Path:
    """As a volume that a pod's containers share. Mounts below it propagate."""
    need_root()
    path = world.directory("pod")
    mount(path, path, BIND)
    mount("none", path, SHARED)
    return path


def sidecar(world: World, server: Any, pod: Path, *options: str, start: bool = True, **keywords: Any) -> Mount:
    """A latchfs on `pod`/data, in mount and pid namespaces of its own."""
    need("unshare")
    data = pod / "data"
    if not is_mounted(data):
        data.mkdir(exist_ok=True)
    daemon = world.mount(server, "allow_other", *options, at=data, start=False, **keywords)
    isolate(daemon)
    if start:
        daemon.start()
    return daemon


def isolate(daemon: Mount) -> None:
    """Give it mount and pid namespaces of its own. unshare(1) passes no signal on, so they go to its child."""
    def send(number: int) -> None:
        if daemon.running:
            for child in Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text().split():
                os.kill(int(child), number)

    daemon.argv = [*OWN_PIDS, *daemon.argv]
    vars(daemon)["signal"] = send
