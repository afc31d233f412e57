"""A mount namespace for one run, so that its mounts and its hosts file are seen by nothing else on the machine."""

from __future__ import annotations

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

from harness.mounts import mount_table

_CLONE_NEWNS, _MNT_DETACH = 0x20000, 2
_libc = ctypes.CDLL(None, use_errno=True)


def mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], timeout=60, check=True)


def enter_own_mount_namespace() -> None:
    """Call it before any thread starts. Its copies of other tests' FUSE mounts would keep their daemons alive."""
    if _libc.unshare(_CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    mount("--make-rprivate", "/")
    for path, kind in reversed(mount_table()):
        if kind.startswith("fuse") and path.is_relative_to(tempfile.gettempdir()):
            _libc.umount2(os.fsencode(path), _MNT_DETACH)  # it fails if the test has just removed the directory


class HostsFile:
    """The only source of names in this namespace: no lookup goes to DNS."""

    def __init__(self, directory: Path) -> None:
        assert os.readlink("/proc/self/ns/mnt") != os.readlink(f"/proc/{os.getppid()}/ns/mnt")
        self.path, self.addresses = directory / "hosts", {"localhost": "127.0.0.1"}
        self.path.touch()
        (directory / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        for name in ("hosts", "nsswitch.conf"):
            mount("--bind", directory / name, f"/etc/{name}")

    def point(self, name: str, ip: str) -> None:
        self.addresses[name] = ip
        self.path.write_text("".join(f"{ip} {name}\n" for name, ip in self.addresses.items()))
