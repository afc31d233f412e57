"""Finding programs and ports, waiting, and saying that a test cannot run."""

from __future__ import annotations

import collections
import functools
import json
import os
import random
import shutil
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

import pytest

SOURCE = Path(__file__).resolve().parents[3]
TOOLS = SOURCE / "tests/tools"
PATIENCE = 30.0  # seconds; what any one step may take on a loaded machine
SLACK = 3.0  # seconds by which a loaded machine may overrun a deadline that the product promises

_PROGRAMS = {"latchctl": "server/latchctl", "latchd": "server/latchd", "latchfs": "fs/latchfs",
             "latchwatch": "fs/latchwatch"}
_BUILD = Path(os.environ.get("LATCHFS_BUILD", SOURCE / "build/plain")).resolve()
_reserved_ports: collections.deque[socket.socket] = collections.deque()

T = TypeVar("T")


def cannot_run(reason: str) -> NoReturn:
    """Skip the test, with the reason in pytest's summary. With CI=true, fail it."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"CANNOT RUN: {reason}", pytrace=False)
    pytest.skip(f"CANNOT RUN: {reason}")


def need(*commands: str) -> None:
    """`cannot_run` unless each command is on PATH, or is the path of a program."""
    for command in commands:
        if not shutil.which(command):
            cannot_run(f"{command} is missing; run scripts/setup")


def need_root() -> None:
    if os.geteuid() != 0:
        cannot_run("needs root")


def build_dir() -> Path:
    """$LATCHFS_BUILD, or build/plain."""
    return _BUILD


def program(name: str) -> Path:
    """latchd, latchctl, latchfs, or any path below the build directory."""
    path = _BUILD / _PROGRAMS.get(name, name)
    if not path.exists():
        cannot_run(f"{path} is not built; set LATCHFS_BUILD to a build directory")
    return path


@functools.cache
def sanitizer() -> str | None:
    """The build's b_sanitize ("address,undefined" or "thread"), or None for a plain build."""
    listing = _BUILD / "meson-info/intro-buildoptions.json"
    options = json.loads(listing.read_text()) if listing.exists() else []
    value = next((option["value"] for option in options if option["name"] == "b_sanitize"), "none")
    return None if value in ("none", []) else str(value)


def wait_until(condition: Callable[[], T], what: str = "", timeout: float = PATIENCE) -> T:
    """Return the first true value of `condition()`, or fail the test."""
    deadline, pause = time.monotonic() + timeout, 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s in vain for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def free_port() -> int:
    """A loopback port that stays free while its server is down.

    It is below the range that connect() draws from, and an abstract socket reserves it against parallel tests.
    """
    for port in random.SystemRandom().sample(range(20000, 32000), 1000):
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0latchfs-test-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            reservation.close()
            continue
        _reserved_ports.append(reservation)
        if len(_reserved_ports) > 64:
            _reserved_ports.popleft().close()
        return port
    raise AssertionError("no free port")
