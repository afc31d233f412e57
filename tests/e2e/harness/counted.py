"""sshfs and NFS mounts whose requests to the file server are counted."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from .basics import TOOLS
from .daemons import SFTP_SERVER, Sshfs
from .shares import Share
from .world import World

KINDS = {"sshfs": "sshfs", "nfs3": "NFSv3", "nfs4": "NFSv4.2"}

_NFS_OPTIONS = {"nfs3": "vers=3,nolock", "nfs4": "vers=4.2"}
_SFTP_TYPES = {1: "INIT", 3: "OPEN", 4: "CLOSE", 5: "READ", 6: "WRITE", 7: "LSTAT", 8: "FSTAT", 9: "SETSTAT",
               10: "FSETSTAT", 11: "OPENDIR", 12: "READDIR", 13: "REMOVE", 14: "MKDIR", 15: "RMDIR", 16: "REALPATH",
               17: "STAT", 18: "RENAME", 19: "READLINK", 20: "SYMLINK", 200: "EXTENDED"}


@dataclasses.dataclass
class CountedBacking:
    path: Path
    export: Path  # the file server's own view
    requests: Callable[[], Counter[str]]  # so far, by type

    def cost(self, work: Callable[[], object]) -> Counter[str]:
        """The kernel closes files in the background, so a last close may be left to the next count."""
        before = self.requests()
        work()
        return self.requests() - before


def counted_backing(world: World, kind: str, options: str = "") -> CountedBacking:
    """An empty one, with `options` added to its defaults. NFS needs the guest of tests/tools/with-share."""
    if kind == "sshfs":
        return _counted_sshfs(world, options)
    share = Share(world, "nfs", "-o", ",".join(filter(None, [_NFS_OPTIONS[kind], options])))
    return CountedBacking(share.a, share.export.resolve(), functools.partial(_nfs_requests, share.a))


def _counted_sshfs(world: World, options: str) -> CountedBacking:
    log = world.log_path("sshfs")
    export, record = world.directory(f"{log.stem}.export"), world.root / f"{log.stem}.requests"
    sshfs = Sshfs(export, options, world.directory(log.stem), log)
    sshfs.sftp.argv = [str(TOOLS / "count-sftp"), SFTP_SERVER, str(record)]
    world.adopt(sshfs.sftp)
    world.adopt(sshfs)
    sshfs.start()
    return CountedBacking(sshfs.path, export, lambda: Counter(_SFTP_TYPES[each] for each in record.read_bytes()))


def _nfs_requests(path: Path) -> Counter[str]:
    """An NFSv4 compound counts once. "other" is the rest of the connection's calls, such as NFSv3's for ACLs."""
    mounts = Path("/proc/self/mountstats").read_text().split("\ndevice ")
    [own] = [each for each in mounts if f" mounted on {path} with " in each]
    calls = re.findall(r"^\s*(\w+): (\d+)", own.partition("per-op statistics")[2], re.MULTILINE)
    counts = Counter({name: int(count) for name, count in calls})
    [replies] = re.findall(r"xprt:\s+tcp(?: \d+){6} (\d+)", own)
    counts["other"] = int(replies) - counts.total()
    return counts
