"""latchd, latchfs and sshfs as processes. `World` makes them."""

from __future__ import annotations

import http.client
import json
import os
import socket
import ssl
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .basics import PATIENCE, cannot_run, need, program
from .mounts import force_unmount, mount_points
from .network import Host
from .process import Process, inside, words

SFTP_SERVER = "/usr/lib/openssh/sftp-server"


class Server(Process):
    """A latchd. `address` is HOST:PORT, and `url` has the scheme too."""

    def __init__(self, flags: Iterable[object], port: int, state_dir: Path, log_path: Path, host: Host | None,
                 **popen: Any) -> None:
        flags = words(flags)
        self.ip, self.port, self.state_dir = host.ip if host else "127.0.0.1", port, state_dir
        self.tls = "--tls-cert" in flags
        self.address = f"{self.ip}:{port}"
        self.url = f"{'https' if self.tls else 'http'}://{self.address}"
        if host and "--key-file" not in flags:
            flags.append("--insecure")
        argv = [program("latchd"), "--listen", self.address, "--state-dir", state_dir, *flags]
        super().__init__(argv, log_path, host, **popen)

    def request(self, path: str, body: bytes | None = None, headers: dict[str, str] | None = None,
                method: str | None = None, timeout: float = PATIENCE) -> tuple[int, bytes]:
        """GET, or POST if there is a body. Returns the status and the reply's body. Certificates are not checked."""
        connection = http.client.HTTPConnection(self.ip, self.port, timeout=timeout)
        if self.tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            connection = http.client.HTTPSConnection(self.ip, self.port, timeout=timeout, context=context)
        try:
            with inside(self.host):
                connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()

    def ready(self) -> bool:
        """/healthz answers 200."""
        try:
            return self.request("/healthz", timeout=2)[0] == 200
        except (OSError, http.client.HTTPException):
            return False

    def metrics(self) -> dict[str, float]:
        """/metrics, by the name and labels as written there."""
        status, body = self.request("/metrics")
        assert status == 200
        samples = (line.rsplit(" ", 1) for line in body.decode().splitlines() if line and line[0] != "#")
        return {name: float(value) for name, value in samples}

    def metric(self, name: str) -> float:
        """One sample, by its name less "latchd_"."""
        return self.metrics()[f"latchd_{name}"]


class FuseDaemon(Process):
    """It stands for its mount point too: `mount / "file"`, f"{mount}/file" and os.listdir(mount) work."""

    def __init__(self, argv: Iterable[object], path: Path, log_path: Path, host: Host | None = None,
                 **popen: Any) -> None:
        if not os.access("/dev/fuse", os.R_OK | os.W_OK):
            cannot_run("/dev/fuse is not usable")
        super().__init__(argv, log_path, host, **popen)
        self.path = path
        self._covered = mount_points().count(path)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        return self.path / name

    @property
    def mounted(self) -> bool:
        return mount_points().count(self.path) > self._covered

    def launch(self) -> None:
        """Clears the dead mount point that `kill` leaves."""
        if self.mounted and not self.running:
            force_unmount(self.path)
        super().launch()

    def ready(self) -> bool:
        if not self.mounted:
            return False
        try:
            os.statvfs(self.path)
        except OSError as error:
            return isinstance(error, PermissionError)  # another user's mount
        return True

    def kill(self) -> None:
        """SIGKILL. The dead mount point stays, unless a thread that waits on its own mount had to be freed."""
        self.kill_group()
        try:
            self.wait(2)
        except subprocess.TimeoutExpired:
            force_unmount(self.path)
            self.wait()

    def unmount(self) -> int:
        """As a user would; fails if the mount is busy. Returns the daemon's exit status."""
        subprocess.run(["fusermount3", "-u", self.path], timeout=PATIENCE, check=True)
        return self.wait()


class Mount(FuseDaemon):
    """A `latchfs -f`. `server` is what it was first pointed at."""

    def __init__(self, server: Any, options: Iterable[str], backing: Path, path: Path, log_path: Path,
                 host: Host | None, **popen: Any) -> None:
        self.server, self.backing = server, backing
        servers = [] if server is None else server if isinstance(server, (list, tuple)) else [server]
        addresses = [each.url if getattr(each, "tls", False) else getattr(each, "address", each) for each in servers]
        listed = ",".join([*(f"server={address}" for address in addresses), *filter(None, options)])
        argv = [program("latchfs"), backing, path, "-f", *(["-o", listed] if listed else [])]
        super().__init__(argv, path, log_path, host, **popen)

    def status(self, name: str = "") -> dict[str, Any]:
        """The mount's state, as seen from one of its files."""
        return dict(json.loads(os.getxattr(self.path / name, "system.latchfs.status")))


class Sshfs(FuseDaemon):
    """An sshfs mount with an sftp-server of its own, `sftp`. Pause or kill that for a hung or dead backing."""

    def __init__(self, directory: Path, options: str, path: Path, log_path: Path) -> None:
        need("sshfs", SFTP_SERVER)
        argv = ["sshfs", "-f", f":{directory}", path, "-o", ",".join(filter(None, ["passive", options]))]
        super().__init__(argv, path, log_path)
        self.sftp = Process([SFTP_SERVER], log_path)

    def launch(self) -> None:
        self.sftp.kill_group()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.popen = {"stdin": ours, "stdout": ours}
            self.sftp.popen = {"stdin": theirs, "stdout": theirs}
            self.sftp.restart()
            super().launch()
