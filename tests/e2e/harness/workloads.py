"""Ordinary work on files, whose requests to the file server tests and benchmarks count."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sqlite3
from collections.abc import Callable
from pathlib import Path

from .world import World

FILES_PER_DIRECTORY = 12
SQLITE = "SQLite, 120 transactions"

_LEAVES = [f"top/project/src/m{middle}/s{leaf}" for middle in range(3) for leaf in range(3)]
_DIRECTORIES = 3 + 3 + len(_LEAVES)
_FILES = FILES_PER_DIRECTORY * len(_LEAVES)


@dataclasses.dataclass
class Workload:
    title: str
    names: int  # how many it looks at
    run: Callable[[World, Path], object]

    def budget(self, bare_requests: int) -> int:
        """Half as much again as the backing alone, and a request for each name, as latchfs must find a new one."""
        return bare_requests * 3 // 2 + self.names


def _create_tree(world: World, root: Path) -> None:
    for leaf in _LEAVES:
        os.makedirs(root / leaf)
        for number in range(FILES_PER_DIRECTORY):
            (root / leaf / f"f{number}.c").write_text(f"int x{number};\n" * 300)


def _look_for_missing(world: World, root: Path) -> None:
    for number in range(100):
        assert not os.path.exists(root / _LEAVES[0] / f"no{number % 20}.h")


def _writing(name: str, mode: str, data: bytes, times: int) -> Callable[[World, Path], None]:
    def run(world: World, root: Path) -> None:
        with open(root / "top/project" / name, mode, buffering=0) as file:
            for _ in range(times):
                assert file.write(data) == len(data)

    return run


def _use_sqlite(world: World, root: Path) -> None:
    with contextlib.closing(sqlite3.connect(root / "top/project/db", isolation_level=None)) as database:
        database.execute("create table t(x)")
        for number in range(20):
            database.execute("insert into t values(?)", (number,))
        for _ in range(100):
            assert database.execute("select count(*) from t").fetchall() == [(20,)]


def _command(*words: str) -> Callable[[World, Path], object]:
    return lambda world, root: world.run(*words, "top", cwd=root, check=True)


# They run in this order, in a directory that is empty at first.
WORKLOADS = [
    Workload(f"create {_FILES} files", _DIRECTORIES + _FILES, _create_tree),
    Workload("`ls -lR`", _DIRECTORIES + _FILES, _command("ls", "-lR")),
    Workload("`grep -r`", _DIRECTORIES + _FILES, _command("grep", "-r", "int")),
    Workload("100 missing names", 100, _look_for_missing),
    Workload("4 MiB in 4 KiB writes", 4, _writing("big", "wb", b"x" * 4096, 1024)),
    Workload("500 appends", 4, _writing("log", "ab", b"a line of a log\n", 500)),
    Workload(SQLITE, 4, _use_sqlite),
    Workload("`rm -r`", _DIRECTORIES + _FILES, _command("rm", "-r")),
]
