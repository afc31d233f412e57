"""A throw-away machine with latchfs installed, for tests that change /etc and /usr or leave daemons behind."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import Any

from .basics import PATIENCE, SOURCE, build_dir, cannot_run, need, need_root, wait_until
from .network import Host
from .world import World

# The last step drops this namespace's copies of other tests' mounts, which would keep their daemons alive.
_BOOT = """
hostname "$1"; cd "$2"; installed=$3; shift 3
mount -t tmpfs machine "$PWD"; cd "$PWD"; mkdir upper work root
mount -t overlay machine -o lowerdir=/,upperdir=upper,workdir=work root; cd root
for place in dev run; do mount -t tmpfs -o mode=755 "$place" "$place"; done
cp -a /dev/{null,zero,urandom,fuse,fd,stdin,stdout,stderr} dev; chmod 666 dev/fuse
mount -t proc proc proc
for shared; do mkdir -p ".$shared"; mount --bind "$shared" ".$shared"; done
cp -dR "$installed/usr" .; : > etc/fstab
pivot_root . mnt; umount --lazy --no-canonicalize /mnt
echo booted
while :; do sleep 1000 & wait; done
"""


def install(destination: Path) -> Path:
    """`meson install` of the build under test, below `destination`."""
    subprocess.run(["meson", "install", "--quiet", "--no-rebuild", "-C", build_dir(), "--destdir", destination],
                   timeout=2 * PATIENCE, check=True)
    return destination


class Machine:
    """It has its own processes, mounts and host name, an empty fstab, and a copy-on-write view of /.

    It shares `world.root` as it is, but not what is mounted below it. `machine / "etc/fstab"` is its file.
    """

    def __init__(self, world: World, installed: Path, name: str = "machine", host: Host | None = None) -> None:
        need_root()
        need("unshare", "nsenter", "pivot_root")
        self.world, self.host = world, host
        boot = world.spawn("unshare", "--mount", "--pid", "--uts", "--kill-child", "--propagation", "private",
                           "bash", "-ec", _BOOT, "boot", name, world.directory(name), installed, world.root, SOURCE,
                           service=True)
        wait_until(lambda: "booted" in boot.log() or not boot.running, f"{name} to boot")
        if not boot.running:
            cannot_run(f"no namespaces, or no overlay of /: {boot.log()}")
        self._process = Path(f"/proc/{boot.pid}")

    def __truediv__(self, path: str) -> Path:
        return self._process / "root" / path.lstrip("/")

    def command(self, script: str) -> list[str]:
        """For World.spawn, with host=machine.host."""
        spaces = self._process / "ns"
        return ["nsenter", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children", f"--uts={spaces}/uts",
                "env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "bash", "-ec", script]

    def run(self, script: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run shell commands as root, up to the first that fails."""
        return self.world.run(*self.command(script), host=self.host, check=check)

    def mounts_on(self, path: str) -> list[dict[str, Any]]:
        """The source, type and options of each mount on `path`, oldest first."""
        lines = (line.split() for line in (self._process / "mountinfo").read_text().splitlines())
        return [{"source": line[-2], "type": line[-3], "options": {*line[5].split(","), *line[-1].split(",")}}
                for line in lines if line[4] == path]
