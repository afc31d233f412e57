"""A child process whose output goes to a file, and which can be paused, killed and started again."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .basics import PATIENCE, wait_until

if TYPE_CHECKING:
    from .network import Host


def words(arguments: Iterable[object]) -> list[str]:
    return [os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in arguments]


def inside(host: Host | None) -> contextlib.AbstractContextManager[None]:
    return host.entered() if host else contextlib.nullcontext()


def threads_asleep_in(pid: int, *arguments: int | None) -> int:
    """How many of its threads sleep in a system call whose arguments begin so. None stands for any value."""
    count = 0
    for path in Path(f"/proc/{pid}/task").glob("*/syscall"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a thread has just ended
            found = [int(word, 16) for word in path.read_text().split()[1:-2]]
            count += bool(found) and all(wanted in (None, value) for wanted, value in zip(arguments, found))
    return count


class Process:
    """It leads its own process group. `argv` may be changed between starts; `popen` goes to subprocess.Popen."""

    def __init__(self, argv: Iterable[object], log_path: Path, host: Host | None = None, **popen: Any) -> None:
        self.argv, self.log_path, self.host, self.popen = words(argv), log_path, host, popen
        self.child: subprocess.Popen[bytes] | None = None

    def launch(self) -> None:
        """Start it, without waiting until it is ready."""
        assert not self.running, f"{self.log_path.stem} is running already"
        with open(self.log_path, "ab") as log, inside(self.host):
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.child = subprocess.Popen(words(self.argv), start_new_session=True, **(streams | self.popen))

    def ready(self) -> bool:
        return True

    def wait_ready(self, timeout: float = PATIENCE) -> None:
        def ready_or_gone() -> bool:
            assert self.running, f"{self.log_path.stem} exited with {self.returncode}:\n{self.log()[-2000:]}"
            return self.ready()

        wait_until(ready_or_gone, f"{self.log_path.stem} to start", timeout)

    def start(self) -> None:
        self.launch()
        self.wait_ready()

    @property
    def pid(self) -> int:
        assert self.child
        return self.child.pid

    @property
    def returncode(self) -> int | None:
        return self.child.poll() if self.child else None

    @property
    def running(self) -> bool:
        return self.child is not None and self.child.poll() is None

    def log(self) -> str:
        """Its stdout and stderr so far, over all starts. A daemon's lines come late: see the next two."""
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def wait_for_log(self, text: str, timeout: float = PATIENCE) -> None:
        wait_until(lambda: text in self.log(), f"{text!r} in the log of {self.log_path.stem}", timeout)

    def whole_log(self) -> str:
        """Stop it, and return the log. Only then does it show that a line was never written."""
        self.stop()
        return self.log()

    def wait(self, timeout: float = PATIENCE) -> int:
        assert self.child
        return self.child.wait(timeout)

    def signal(self, number: int) -> None:
        if self.running:
            os.kill(self.pid, number)

    def pause(self) -> None:
        """SIGSTOP. Returns once no thread can run. One that waits on the daemon's own mount never gets to stop."""
        self.signal(signal.SIGSTOP)
        wait_until(lambda: "T" in (states := self._thread_states()) and "R" not in states, "a stop")

    def _thread_states(self) -> set[str]:
        try:
            return {path.read_text().rpartition(") ")[2][0] for path in Path(f"/proc/{self.pid}/task").glob("*/stat")}
        except (FileNotFoundError, ProcessLookupError):  # a thread has just ended
            return set()

    def resume(self) -> None:
        """Only if it is paused. At exit LeakSanitizer stops each thread, and hangs if a SIGCONT discards that stop."""
        if self.running and "T" in self._thread_states():
            self.signal(signal.SIGCONT)

    def stop(self) -> int:
        """SIGTERM. Returns the exit status."""
        self.signal(signal.SIGTERM)
        self.resume()
        return self.wait()

    def kill_group(self) -> None:
        """SIGKILL to it and its children, without waiting."""
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    def kill(self) -> None:
        self.kill_group()
        self.wait()

    def restart(self) -> None:
        """SIGKILL if it is running, then `start`."""
        if self.running:
            self.kill()
        self.start()
