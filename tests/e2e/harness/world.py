"""Everything that one test starts, and a teardown that cannot hang."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from actors import Actor

from . import sanitizers
from .basics import PATIENCE, free_port, program
from .daemons import Mount, Server, Sshfs
from .faultfs import Faultfs
from .mounts import force_unmount, mount_points
from .network import Host, Network
from .process import Process
from .proxy import Proxy
from .relay import Relay

SSHFS_OPTIONS = "dir_cache=no,attr_timeout=0,direct_io"

_CRASHES = {-signal.SIGABRT, -signal.SIGBUS, -signal.SIGFPE, -signal.SIGILL, -signal.SIGPIPE, -signal.SIGSEGV}


class World:
    """`root` is the test's own directory, which any user may enter. `backing` is the default shared directory.

    Arguments of commands may be paths, numbers or mounts. Other keywords (env, cwd, user...) go to Popen.
    Teardown unmounts whatever is mounted below `root`. It fails the test if a sanitizer reported anything, or if a
    latchd or latchfs crashed or ignored SIGTERM.
    """

    def __init__(self) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="latchfs-test.")).resolve()
        self.root.chmod(0o755)
        self._numbers: dict[str, itertools.count[int]] = collections.defaultdict(lambda: itertools.count(1))
        self.backing, self.logs = self.directory("backing"), self.directory("logs")
        self.logs.chmod(0o1777)
        self._commands: list[Process] = []
        self._mounts: list[Mount] = []
        self._servers: list[Server] = []
        self._services: list[Process] = []
        self._faulty: list[Faultfs] = []
        self._links: list[Proxy | Relay | Network] = []

    def directory(self, name: str) -> Path:
        """Make `root`/NAME."""
        (self.root / name).mkdir(parents=True, exist_ok=True)
        return self.root / name

    def server(self, *flags: object, lease: float | None = None, port: int | None = None,
               state_dir: Path | None = None, host: Host | None = None, start: bool = True, **popen: Any) -> Server:
        """A latchd, answering /healthz unless `start` is false. On a `host`, it is --insecure unless it has a key."""
        name = self._name("latchd")
        flags += ("--lease", lease) if lease else ()
        server = Server(flags, port or free_port(), state_dir or self.directory(f"{name}.state"), self._log(name), host,
                        **popen)
        self._servers.append(server)
        if start:
            server.start()
        return server

    def mount(self, server: Any, *options: str, backing: str | os.PathLike[str] | None = None,
              at: Path | None = None, host: Host | None = None, start: bool = True, **popen: Any) -> Mount:
        """A working latchfs. `server` is a Server, a Proxy, an address, a list of those, or None as for "local"."""
        name = self._name("mount")
        mount = Mount(server, options, Path(backing or self.backing), at or self.directory(name), self._log(name), host,
                      **popen)
        self._mounts.append(mount)
        if start:
            mount.start()
        return mount

    def refusal(self, server: Any, *options: str, backing: Path | None = None) -> str:
        """The one line with which such a mount fails."""
        mount = self.mount(server, *options, backing=backing, start=False)
        mount.launch()
        assert mount.wait() != 0 and not mount.mounted
        [line] = mount.log().splitlines()
        return line

    def pair(self, *options: str, server: Any = None, sshfs: bool = False) -> tuple[Mount, Mount]:
        """Two mounts of `backing`, each through an sshfs of its own if `sshfs`. The default server is a new one."""
        server = server or self.server()
        a, b = (self.mount(server, *options, backing=self.sshfs() if sshfs else None) for _ in range(2))
        return a, b

    def sshfs(self, options: str = SSHFS_OPTIONS, directory: Path | None = None) -> Sshfs:
        """One host's view of `backing`, with its own caches. Options of "" are sshfs's defaults."""
        name = self._name("sshfs")
        sshfs = Sshfs(directory or self.backing, options, self.directory(name), self._log(name))
        self._services += [sshfs.sftp, sshfs]
        sshfs.start()
        return sshfs

    def faultfs(self) -> Faultfs:
        """One host's view of `backing`, whose calls can be hung, delayed or failed."""
        name = self._name("faultfs")
        faultfs = Faultfs(self.backing, self.directory(name), self._log(name))
        self._services.append(faultfs)
        self._faulty.append(faultfs)
        faultfs.start()
        return faultfs

    def proxy(self, server: Server | int) -> Proxy:
        """A proxy to a server, or to a port on loopback."""
        self._links.append(proxy := Proxy(server if isinstance(server, int) else server.port))
        return proxy

    def relay(self, server: Server) -> Relay:
        self._links.append(relay := Relay(server.port))
        return relay

    def key(self) -> Path:
        """A new key file."""
        path = self.root / self._name("key")
        self.latchctl("keygen", path, check=True)
        return path

    def network(self) -> Network:
        self._links.append(network := Network())
        return network

    def spawn(self, *argv: object, service: bool = False, host: Host | None = None, **popen: Any) -> Process:
        """A command in the background. Teardown kills it before the daemons or, if it is a `service`, after them."""
        process = Process(argv, self._log(self._name(Path(str(argv[0])).name)), host, **popen)
        (self._services if service else self._commands).append(process)
        process.launch()
        return process

    def log_path(self, kind: str) -> Path:
        """A new log, whose stem is a name for its process."""
        return self._log(self._name(kind))

    def adopt(self, service: Process) -> None:
        """Have teardown kill a process that was made elsewhere, after the daemons."""
        self._services.append(service)

    def run(self, *argv: object, check: bool = False, input: str = "", timeout: float = 2 * PATIENCE,
            **popen: Any) -> subprocess.CompletedProcess[str]:
        """Run a command to its end. The result has returncode, stdout and stderr."""
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout:
            stdin.write(os.fsencode(input))
            stdin.seek(0)
            process = self.spawn(*argv, stdin=stdin, stdout=stdout, **popen)
            status = process.wait(timeout)
            stdout.seek(0)
            result = subprocess.CompletedProcess(process.argv, status, os.fsdecode(stdout.read()), process.log())
        assert status == 0 or not check, f"{process.argv} exited with {status}:\n{result.stdout}{result.stderr}"
        return result

    def latchctl(self, *arguments: object, server: Server | Proxy | Relay | None = None,
                 **run: Any) -> subprocess.CompletedProcess[str]:
        return self.run(program("latchctl"), *(["--server", server.address] if server else []), *arguments, **run)

    def sanitizer_environment(self) -> dict[str, str]:
        """The `world` fixture exports these, so that a daemon in the background reports too."""
        return sanitizers.environment(self.logs)

    def log_tails(self) -> dict[str, str]:
        return {path.name: text[-4000:] for path, text in self._log_texts().items() if text}

    def abort(self) -> None:
        """Kill everything and detach every mount, which frees whatever is stuck in one. Any thread may call it."""
        for process in self._processes():
            process.kill_group()
        for _ in range(3):  # a mount can hide another
            for path in reversed(self._mount_points()):
                force_unmount(path)

    def close(self) -> list[str]:
        """Tear down, and return what went wrong."""
        try:
            problems = self._stop_in_order()
        finally:
            self.abort()
            self._reap(self._processes(), 5)
            Actor.kill_all()
            for link in self._links:
                link.close()
        problems += [f"{path.name}:\n{report[:8000]}" for path, text in self._log_texts().items()
                     if (report := sanitizers.report_in(text))]
        if self._mount_points():
            return [*problems, f"still mounted: {self._mount_points()}"]
        subprocess.run(["rm", "-rf", "--one-file-system", self.root], check=False)
        return problems

    def _stop_in_order(self) -> list[str]:
        """Daemons get SIGTERM while what they need still works, so that they exit cleanly and leaks show."""
        for link in self._links:
            link.heal()
        for faultfs in self._faulty:
            faultfs.close()
        for process in self._processes():
            process.resume()
        for process in self._commands:
            process.kill_group()
        Actor.kill_all(seconds=1)
        problems = []
        groups: list[list[Process]] = [[*self._mounts], [*self._servers]]
        for daemons in groups:
            for daemon in daemons:
                daemon.signal(signal.SIGTERM)
            self._reap(daemons, PATIENCE)
            problems += [f"{each.log_path.stem} ignored SIGTERM:\n{each.log()[-2000:]}" for each in daemons
                         if each.running]
            problems += [f"{each.log_path.stem} died of signal {-each.wait()}:\n{each.log()[-2000:]}"
                         for each in daemons if each.returncode in _CRASHES]
        return problems

    @staticmethod
    def _reap(processes: list[Process], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                if process.running:
                    process.wait(max(0, deadline - time.monotonic()))

    def _processes(self) -> list[Process]:
        return [*self._commands, *self._mounts, *self._servers, *self._services]

    def _mount_points(self) -> list[Path]:
        return [path for path in mount_points() if path.is_relative_to(self.root)]

    def _name(self, kind: str) -> str:
        return f"{kind}{next(self._numbers[kind])}"

    def _log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def _log_texts(self) -> dict[Path, str]:
        return {path: path.read_text(errors="replace") for path in sorted(self.logs.iterdir())}
