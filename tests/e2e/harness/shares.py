"""Real NFS, CIFS, virtiofs and 9p mounts, in the guest of tests/tools/with-share, and what is asked of any backing."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from .basics import PATIENCE, TOOLS, cannot_run
from .daemons import Mount, Server
from .world import World

LONG = os.environ.get("LATCHFS_LONG", "0") != "0"
SECONDS = 7200 if LONG else 600
slow = pytest.mark.timeout(SECONDS)

# Everything is slow in the guest, and no test there is about a lease.
LEASE = 60

SHORT_LOCKCHECK = ["lock_readers", "lock_dies", "name_", "fresh_append", "fresh_shared", "fresh_names"]
SHORT_FRESHCHECK = ["held_size", "held_closed", "held_append_to_another", "held_mapping", "held_modes",
                    "held_neighbouring", "habit_a_new", "habit_a_replaced_file_stays", "inode_"]


class Share:
    """An empty directory, mounted at `a` and `b` with separate caches. `export` is nfsd's or Samba's own view.

    The arguments are those of tests/tools/mount-share.
    """

    def __init__(self, world: World, *arguments: str) -> None:
        if "SHARE_GUEST" not in os.environ:
            cannot_run("needs the guest of tests/tools/with-share; run scripts/test backings")
        self.world = world
        top = Path(tempfile.mkdtemp(prefix="share.", dir=world.root))
        top.chmod(0o755)
        world.run(TOOLS / "mount-share", *arguments, top, check=True, timeout=4 * PATIENCE)
        self.a, self.b, self.export = top / "a", top / "b", top / "export"

    def pair(self, *options: str, server: Server | None = None) -> tuple[Mount, Mount]:
        """A latchfs on each. The default server is a new one."""
        server = server or self.world.server(lease=LEASE)
        a, b = (self.world.mount(server, f"timeout={LEASE}", *options, backing=side) for side in (self.a, self.b))
        return a, b

    def assert_is_refused(self, cure: str) -> tuple[Mount, Mount]:
        """No volume is made there unless one insists. Then it mounts with a warning, and fails the doctor."""
        world = self.world
        server = world.server(lease=LEASE)
        refusal = world.refusal(server, backing=self.a)
        assert cure in refusal and "unsafe_backing" in refusal, refusal
        init = world.latchctl("init", self.a, server=server)
        assert init.returncode == 1 and cure in init.stderr and "--unsafe-backing" in init.stderr, init
        assert os.listdir(self.a) == []

        (self.a / "other").mkdir()
        world.mount(server, "unsafe_backing", backing=self.a / "other").stop()
        shutil.rmtree(self.a / "other")
        assert cure in world.latchctl("init", "--unsafe-backing", self.a, server=server, check=True).stderr

        a, b = self.pair(server=server)
        a.wait_for_log(cure)
        assert cure in doctor_finds(world, a)["options"]
        return a, b


def doctor_finds(world: World, *paths: object) -> dict[str, str]:
    """The text of each check that failed or warned."""
    report = json.loads(world.latchctl("--json", "doctor", *paths, timeout=SECONDS).stdout)
    checks = [check for section in report["sections"] for check in section["checks"]]
    return {check["check"]: f"{check['result']}: {check['text']}" for check in checks if check["result"] != "ok"}


@dataclass
class Limits:
    """What docs/backings.md says that a backing does not do."""

    checks: Iterable[str] = ()  # of lockcheck and freshcheck, by prefix
    features: Iterable[str] = ()  # of modelcheck


def assert_checks_pass(world: World, mounts: tuple[Mount, Mount], limits: Limits, **popen: Any) -> None:
    """lockcheck, freshcheck and modelcheck: a few of the checks or, with LATCHFS_LONG=1, all."""
    tools = shutil.copytree(TOOLS, world.root / "tools")  # the source tree may be closed to a `user`
    left_out = [f"-{prefix}" for prefix in limits.checks]
    commands: list[list[object]] = [
        [tools / "lockcheck", *mounts, *([] if LONG else SHORT_LOCKCHECK), *left_out],
        [tools / "freshcheck", *mounts, *([] if LONG else SHORT_FRESHCHECK), *left_out],
        [tools / "modelcheck", "--seed", 1, "--steps", 20000 if LONG else 300, "--without", ",".join(limits.features),
         *mounts],
    ]
    results = [world.run(*command, timeout=SECONDS, cwd=world.root, **popen) for command in commands]
    failures = [result.stdout + result.stderr for result in results if result.returncode != 0]
    assert not failures, "\n".join(failures)
