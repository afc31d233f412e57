"""The programs of the last release, built from git history, for tests that run them beside the build under test.

    @pytest.fixture(scope="session")        # so that the build does not count towards a test's time-out
    def release():
        return released()

    def test_an_old_mount_works(world, release):
        server = world.server()
        old = release.start(world.mount(server, start=False))
        world.run(release.program("latchctl"), "status", old, check=True)
"""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
from pathlib import Path
from typing import TypeVar

from .basics import SOURCE, cannot_run, need, program
from .process import Process

COMMIT = "c16c15a27df40556201155107cc10e5db665dc77"  # 0.1.0
BUILD_SECONDS = 600

_PROGRAMS = {"latchctl": "server/latchctl", "latchd": "server/latchd", "latchfs": "fs/latchfs"}

P = TypeVar("P", bound=Process)


class Version:
    """One build of latchd, latchfs and latchctl."""

    def __init__(self, programs: dict[str, Path]) -> None:
        self._programs = programs

    def program(self, name: str) -> Path:
        return self._programs[name]

    def adopt(self, daemon: P) -> P:
        """Makes a Server or a Mount run this version from its next start on."""
        daemon.argv[0] = str(self.program(Path(daemon.argv[0]).name))
        return daemon

    def start(self, daemon: P) -> P:
        self.adopt(daemon).start()
        return daemon


def under_test() -> Version:
    return Version({name: program(name) for name in _PROGRAMS})


def released() -> Version:
    """The first call builds it, with no sanitizer, beside the other builds."""
    builds = Path(os.environ.get("LATCHFS_BUILDS", SOURCE / "build")).resolve()
    builds.mkdir(parents=True, exist_ok=True)
    cache = builds / f"released-{COMMIT[:7]}"
    with open(cache.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # against the other workers of pytest-xdist
        if not (cache / "complete").exists():
            _build(cache)
    return Version({name: cache / "build" / path for name, path in _PROGRAMS.items()})


def _build(cache: Path) -> None:
    need("git", "meson", "ninja")
    found = subprocess.run(["git", "-C", SOURCE, "cat-file", "-t", COMMIT], capture_output=True, text=True,
                           timeout=BUILD_SECONDS)
    if found.returncode != 0:
        cannot_run(f"the release, {COMMIT[:7]}, is not in git history; use a full clone ({found.stderr.strip()})")
    if cache.exists():
        shutil.rmtree(cache)
    cache.mkdir()
    steps: list[list[str | Path]] = [
        ["git", "-C", SOURCE, "archive", "--prefix", "source/", "--output", cache / "source.tar", COMMIT],
        ["tar", "--extract", "--file", "source.tar"],
        ["meson", "setup", "build", "source", "-Dtests=false", "-Dwerror=false", "-Doptimization=0"],
        ["ninja", "-C", "build", *_PROGRAMS.values()],
    ]
    for step in steps:
        with open(cache / "log", "ab") as log:
            status = subprocess.run(step, cwd=cache, stdout=log, stderr=log, timeout=BUILD_SECONDS).returncode
        assert status == 0, f"cannot build the release:\n{(cache / 'log').read_text(errors='replace')[-2000:]}"
    (cache / "complete").touch()
