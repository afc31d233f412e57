"""A backing whose calls a test can hang, delay or fail. tests/faultfs is the program.

    backing = world.faultfs()
    a = world.mount(server, backing=backing)
    hang = backing.hang("read", "big")
    reader.begin("pread", fd, 1, 0)
    hang.wait()                                 # the read is now held
    hang.lift()
"""

from __future__ import annotations

import dataclasses
import socket
from pathlib import Path

from .basics import PATIENCE, program, wait_until
from .daemons import FuseDaemon


@dataclasses.dataclass(frozen=True)
class Fault:
    backing: Faultfs
    number: int
    description: str

    def met(self) -> int:
        """How many calls have met it. Under a hang, they are all still held."""
        return self.backing.command(f"met {self.number}")

    def wait(self, calls: int = 1) -> None:
        wait_until(lambda: self.met() >= calls, f"{calls} calls to meet '{self.description}'")

    def lift(self) -> None:
        """Calls that it holds go on, and later ones pass."""
        self.backing.command(f"lift {self.number}")


class Faultfs(FuseDaemon):
    """One host's view of a directory, with no caches and with the real inode numbers.

    `call` is a FUSE request's name in lower case, and `path` is relative to the directory. Either may be a shell
    pattern, such as "@(read|write)" for calls, or "*". A rename goes by its old name, and a link by its new one.
    """

    def __init__(self, directory: Path, path: Path, log_path: Path) -> None:
        super().__init__([program("tests/faultfs/faultfs"), directory, path], path, log_path)

    def launch(self) -> None:
        self._control, theirs = socket.socketpair()
        self._control.settimeout(PATIENCE)
        with theirs:
            self.popen = {"stdin": theirs, "stdout": theirs}
            super().launch()

    def hang(self, call: str = "*", path: str = "*") -> Fault:
        return self._add(f"hang 0 {call} /{path}")

    def delay(self, call: str, path: str, seconds: float) -> Fault:
        return self._add(f"delay {round(seconds * 1000)} {call} /{path}")

    def fail(self, call: str, path: str, error: int) -> Fault:
        return self._add(f"fail {error} {call} /{path}")

    def _add(self, line: str) -> Fault:
        return Fault(self, self.command(line), line)

    def command(self, line: str) -> int:
        self._control.sendall(f"{line}\n".encode())
        answer = int(self._control.recv(64))
        assert answer >= 0, f"faultfs refused '{line}'"
        return answer

    def close(self) -> None:
        """Lift every fault for good. The mount works on."""
        self._control.close()
