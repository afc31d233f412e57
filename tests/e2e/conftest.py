"""Fixtures for every end-to-end test. The package `harness` documents what they return."""

from __future__ import annotations

import os
import threading
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import Mount, Server, World, sanitizer
from harness.hosts import CALM, two_hosts
from harness.machine import install

os.environ["PATH"] += ":/usr/sbin:/sbin"

# `scripts/test backings` names these one by one, as most need the guest of tests/tools/with-share.
collect_ignore = ["backings/kinds"]


@pytest.fixture
def world(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[World]:
    """A test has 120 s, or what @pytest.mark.timeout(SECONDS) gives it."""
    world = World()
    for name, value in world.sanitizer_environment().items():
        monkeypatch.setenv(name, value)
    # pytest-timeout's signal cannot end a system call that a FUSE daemon has accepted and never answers.
    marker = request.node.get_closest_marker("timeout")
    watchdog = threading.Timer(float(marker.args[0] if marker else request.config.getini("timeout")) + 5, world.abort)
    watchdog.daemon = True
    watchdog.start()
    yield world
    try:
        problems = world.close()
    finally:
        watchdog.cancel()
    if problems:
        pytest.fail("\n\n".join(problems), pytrace=False)


@pytest.fixture
def server(world: World) -> Server:
    """A latchd with default settings."""
    return world.server()


@pytest.fixture
def pair(world: World, server: Server) -> tuple[Mount, Mount]:
    """Two mounts of `world.backing` on `server`, with default options."""
    return world.pair(server=server)


@pytest.fixture(scope="session")
def installed(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The root of a tree that `meson install --destdir` has filled."""
    return install(tmp_path_factory.mktemp("installed"))


@pytest.fixture(params=CALM)
def hosts(request: pytest.FixtureRequest, world: World, monkeypatch: pytest.MonkeyPatch) -> tuple[Path, Path]:
    """Two views of one directory, in each way that a lock can be decided. `also_troubled` asks for more."""
    return two_hosts(world, request.param, monkeypatch)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if sanitizer():
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("plain_only")])
        items[:] = [item for item in items if not item.get_closest_marker("plain_only")]


@pytest.hookimpl(hookwrapper=True)  # type: ignore[misc]  # pluggy has no types
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """Show the daemons' logs beside a failure."""
    report = (yield).get_result()
    world = (getattr(item, "funcargs", None) or {}).get("world")
    if report.failed and report.when != "teardown" and world:
        report.sections += world.log_tails().items()
