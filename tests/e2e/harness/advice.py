"""Setting a backing up as a user would: by asking the doctor."""

from __future__ import annotations

import json
import os

from .world import World


def options_to_add(world: World, backing: os.PathLike[str]) -> str:
    """The mount options that `latchctl doctor` misses on this backing, with commas between them."""
    report = json.loads(world.latchctl("--json", "doctor", backing).stdout)
    return str(report["sections"][0]["options_to_add"])
