"""The mount table, read and changed without asking any FUSE daemon."""

from __future__ import annotations

import ctypes
import os
import re
import subprocess
from pathlib import Path

_MNT_FORCE, _MNT_DETACH = 1, 2
_libc = ctypes.CDLL(None, use_errno=True)


def mount_table() -> list[tuple[Path, str]]:
    """Each mount's path and type, oldest first."""
    table = []
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        path = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), line.split(b" ")[4])
        kind = line.partition(b" - ")[2].split(b" ")[0]
        table.append((Path(os.fsdecode(path)), os.fsdecode(kind)))
    return table


def mount_points() -> list[Path]:
    """Oldest first. A path appears once for each mount on it."""
    return [path for path, _ in mount_table()]


def is_mounted(path: str | os.PathLike[str]) -> bool:
    """Unlike os.path.ismount, true for a dead mount too, and never blocks."""
    return Path(path) in mount_points()


def force_unmount(path: str | os.PathLike[str]) -> None:
    """Fail every call in flight on the mount, which frees unkillable processes, and detach it."""
    if os.geteuid() == 0:
        _libc.umount2(os.fsencode(path), _MNT_FORCE | _MNT_DETACH)
    else:
        subprocess.run(["fusermount3", "-uzq", path], timeout=10, check=False)
