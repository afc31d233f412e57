"""Opens, stats and lookups that race renames on their own host find what they would on ext4."""

import collections
import ctypes
import errno
import os

import pytest

from actors import OK, Actor
from harness import sanitizer

ROUNDS = {"kernel": 1000, "local": 200 if sanitizer() else 600, "slow": 40, "sshfs": 200}
AT_FDCWD, RENAME_EXCHANGE = -100, 2
libc = ctypes.CDLL(None, use_errno=True)

# Each file's size tells it from the others too.
CONTENTS = {"left/d/f": b"l", "left/d/g": b"lg", "right/d/f": b"rrr", "right/d/g": b"rggg"}
LEFT_F, LEFT_G, RIGHT_F, RIGHT_G = CONTENTS.values()


def exchange(one, other):
    if libc.renameat2(AT_FDCWD, one.encode(), AT_FDCWD, other.encode(), RENAME_EXCHANGE) < 0:
        raise OSError(ctypes.get_errno(), "renameat2")


def swap(one, other):
    """Each name is missing for a moment."""
    os.rename(one, "spare")
    os.rename(other, one)
    os.rename("spare", other)


def replace(name, _):
    for contents in (RIGHT_F, LEFT_F):
        with open("spare", "wb") as file:
            file.write(contents)
        os.rename("spare", name)


# What is done to which names; what "left/d/f" may then be; and what "f" may be in the directory that began as "left/d".
RACES = {
    "exchange files": (exchange, "left/d/f", "right/d/f", {LEFT_F, RIGHT_F}, {LEFT_F, RIGHT_F}),
    "exchange parents": (exchange, "left/d", "right/d", {LEFT_F, RIGHT_F}, {LEFT_F}),
    "exchange grandparents": (exchange, "left", "right", {LEFT_F, RIGHT_F}, {LEFT_F}),
    "swap files": (swap, "left/d/f", "right/d/f", {LEFT_F, RIGHT_F, "ENOENT"}, {LEFT_F, RIGHT_F, "ENOENT"}),
    "swap parents": (swap, "left/d", "right/d", {LEFT_F, RIGHT_F, "ENOENT"}, {LEFT_F}),
    "swap grandparents": (swap, "left", "right", {LEFT_F, RIGHT_F, "ENOENT"}, {LEFT_F}),
    "replace": (replace, "left/d/f", None, {LEFT_F, RIGHT_F}, {LEFT_F, RIGHT_F}),
}


def keep_moving(rounds, move, *names):
    for _ in range(rounds):
        move(*names)


def by_size(status):
    return next((contents for contents in CONTENTS.values() if len(contents) == status.st_size), status.st_size)


def read(path, directory=None):
    fd = os.open(path, os.O_RDONLY, dir_fd=directory)
    try:
        contents, sized = os.read(fd, 99), by_size(os.fstat(fd))
        return contents if contents == sized else f"read {contents} but fstat {sized}"
    finally:
        os.close(fd)


def keep_looking(stop, directory, opened_file):
    """Returns what each way of looking has found."""
    looks = {
        "open by path": lambda: read("left/d/f"),
        "stat by path": lambda: by_size(os.stat("left/d/f")),
        "open in the directory": lambda: read("f", directory),
        "stat in the directory": lambda: by_size(os.stat("f", dir_fd=directory)),
        "open of its neighbour": lambda: read("g", directory),
        "fstat": lambda: by_size(os.fstat(opened_file)),
        "a missing name": lambda: os.stat("missing", dir_fd=directory),
    }
    found = collections.defaultdict(set)
    while not found or not stop.exists():
        for name, look in looks.items():
            try:
                found[name].add(look())
            except OSError as error:
                found[name].add(errno.errorcode[error.errno])
    return found


def root_on(world, backing):
    if backing == "kernel":
        return world.backing
    if backing == "slow":  # a path then has time to go out of date while the daemon walks it
        faultfs = world.faultfs()
        faultfs.delay("lookup", "*", 0.001)
        return world.mount(world.server(), "keys=inode", backing=faultfs).path
    return world.mount(world.server(), backing=world.sshfs() if backing == "sshfs" else None).path


# sshfs has no exchange. "kernel" holds the test itself to Linux.
@pytest.mark.parametrize("backing, race", [
    pytest.param(backing, race, marks=() if backing == "local" else pytest.mark.plain_only)
    for backing in ROUNDS for race in RACES if backing != "sshfs" or "exchange" not in race])
def test_a_race_with_renames_finds_the_right_file(world, backing, race):
    for name, contents in CONTENTS.items():
        (world.backing / name).parent.mkdir(parents=True, exist_ok=True)
        (world.backing / name).write_bytes(contents)
    root = root_on(world, backing)
    *move, by_path, in_the_directory = RACES[race]
    mover, lookers, stop = Actor(), [Actor(), Actor()], world.root / "stop"
    assert {actor.call(os.chdir, root) for actor in (mover, *lookers)} == {OK}
    for looker in lookers:
        looker.begin(keep_looking, stop, looker.open("left/d", os.O_RDONLY), looker.open("left/d/f", os.O_RDONLY))
    mover.begin(keep_moving, ROUNDS[backing], *move)
    assert mover.result(90) == OK
    stop.touch()

    allowed = {"open by path": by_path, "stat by path": by_path, "open in the directory": in_the_directory,
               "stat in the directory": in_the_directory, "open of its neighbour": {LEFT_G}, "fstat": {LEFT_F},
               "a missing name": {"ENOENT"}}
    for looker in lookers:
        found = looker.result()
        assert found.keys() == allowed.keys()
        assert {name: wrong for name in allowed if (wrong := found[name] - allowed[name])} == {}
