"""Programs that share memory through a file."""

from __future__ import annotations

import mmap
import os
import resource
import signal
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from actors import OK, Actor

from .basics import PATIENCE, TOOLS, program
from .daemons import Mount
from .world import World

PAGE = mmap.PAGESIZE
WAL_WRITE_LOCK, CHECKSUM = 120, slice(40, 48)  # in SQLite's -shm file
TOKEN_OFF = "coherent=,onehost="
# Each kind of litmus, with all the noise that it allows.
LITMUS = {"add": "spgok", "mp": "spgok", "sb": "spgok", "file": "spgok", "size": "spok"}

_kept: dict[str, Any] = {}  # in an actor: its mapping or its connection


def _die_quietly_of_sigbus() -> None:
    """With no core file, and no traceback from pytest's handler."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGBUS, signal.SIG_DFL)


def _map(fd: int, size: int) -> None:
    if os.fstat(fd).st_size < size:
        os.ftruncate(fd, size)
    _kept["mapping"] = mmap.mmap(fd, size)


def _store(data: bytes, offset: int) -> None:
    _kept["mapping"][offset:offset + len(data)] = data


def _load(length: int, offset: int) -> bytes:
    return bytes(_kept["mapping"][offset:offset + length])


def _sync() -> None:
    _kept["mapping"].flush()


def _unmap(fd: int) -> None:
    _kept.pop("mapping").close()
    os.close(fd)


class Sharer(Actor):
    """An actor that may get SIGBUS. That is then the result of its call."""

    def __init__(self) -> None:
        super().__init__()
        self.call(_die_quietly_of_sigbus)

    def result(self, seconds: float = PATIENCE) -> Any:
        try:
            return super().result(seconds)
        except EOFError:
            self.process.join()
            return signal.Signals(-(self.process.exitcode or 0)).name


class Mapper(Sharer):
    """It has a file open as `fd`, and mapped. A file that is too short is extended."""

    def __init__(self, path: Path, size: int = 2 * PAGE) -> None:
        super().__init__()
        self.fd = self.open(path)
        assert isinstance(self.fd, int), self.fd
        assert self.call(_map, self.fd, size) == OK

    def store(self, data: bytes, offset: int = 0) -> Any:
        return self.call(_store, data, offset)

    def begin_load(self, length: int, offset: int = 0) -> None:
        self.begin(_load, length, offset)

    def load(self, length: int, offset: int = 0) -> Any:
        return self.call(_load, length, offset)

    def sync(self) -> Any:
        return self.call(_sync)

    def leave(self) -> Any:
        """Unmap and close."""
        return self.call(_unmap, self.fd)


def assert_coherent(*mappers: Mapper) -> None:
    """Each sees the others' stores, to pages that it has just had."""
    for turn, writer in enumerate(2 * mappers):
        data = b"turn %d" % turn
        assert (writer.store(data), writer.store(data, PAGE)) == (OK, OK)
        for reader in mappers:
            assert (reader.load(len(data)), reader.load(len(data), PAGE)) == (data, data)


def _execute(path: Path, statement: str) -> Any:
    try:
        if "connection" not in _kept:
            _kept["connection"] = sqlite3.connect(path, timeout=0.1, isolation_level=None)
        return _kept["connection"].execute(statement).fetchall()
    except sqlite3.Error as error:
        return str(error)


def _disconnect() -> None:
    _kept.pop("connection").close()


class Database(Sharer):
    """It keeps one SQLite connection, from its first statement on. A statement gives its rows, or its error's text."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    def begin_sql(self, statement: str) -> None:
        self.begin(_execute, self.path, statement)

    def sql(self, statement: str) -> Any:
        return self.call(_execute, self.path, statement)

    def disconnect(self) -> Any:
        return self.call(_disconnect)

    def create(self) -> Database:
        """In WAL mode, with an empty table t(v)."""
        assert (self.sql("PRAGMA journal_mode = WAL"), self.sql("CREATE TABLE t(v)")) == ([("wal",)], [])
        return self

    def insert(self, *values: int) -> None:
        """Each in a transaction of its own."""
        for value in values:
            assert (result := self.sql(f"INSERT INTO t VALUES ({value})")) == [], result

    def values(self) -> Any:
        rows = self.sql("SELECT v FROM t ORDER BY v")
        return rows if isinstance(rows, str) else [value for value, in rows]

    def is_intact(self) -> bool:
        return bool(self.sql("PRAGMA integrity_check") == [("ok",)])


def litmus_command(kind: str, mounts: Sequence[Mount], seconds: float, noise: str = "",
                   workers: int = 2) -> list[object]:
    return [program("tests/tools/litmus"), "-s", seconds, "-p", workers, "-n", noise, kind, *mounts]


def walcheck_command(mounts: Sequence[Mount], seconds: float, *flags: str) -> list[object]:
    return [TOOLS / "walcheck", "--seconds", seconds, *flags, *mounts]


def assert_passes(world: World, command: list[object], timeout: float = 100) -> None:
    result = world.run(*command, timeout=timeout)
    assert result.returncode == 0, result.stdout + result.stderr


def failure_of(world: World, command: list[object]) -> str:
    """What litmus or walcheck prints as it finds a fault."""
    result = world.run(*command, timeout=100)
    assert result.returncode == 1, result.stdout + result.stderr
    return result.stdout


def counter(mount: Mount, name: str) -> int:
    return int(mount.status()["counters"][name])
