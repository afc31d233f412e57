"""A network with a given round trip, made of tests/bench/slowlink.c on a core of its own."""

from __future__ import annotations

import socket
import statistics
import time
from pathlib import Path

from harness import Process, World, free_port, need, program
from harness.basics import PATIENCE
from harness.daemons import SFTP_SERVER, FuseDaemon
from measure import ON_OTHER_CORE, progress
from report import number

PROBE_SECONDS = 0.4


class Link:
    """`round_trip_ms` is measured. It is near the one asked for, as the relay's own time is taken off its delay."""

    def __init__(self, world: World, wanted_ms: float) -> None:
        self.world = world
        self._delay_ms = wanted_ms / 2
        excess_ms = statistics.median(self._probe()) - wanted_ms
        self._delay_ms = max(0, wanted_ms - excess_ms) / 2
        samples = self._probe()
        self.round_trip_ms = statistics.median(samples)
        self.summary = (f"{number(self.round_trip_ms)} ms "
                        f"(90th percentile {number(statistics.quantiles(samples, n=10)[-1])})")
        progress(f"a link of {wanted_ms} ms has a round trip of {self.summary}")

    def to(self, target_port: int) -> int:
        """A port on loopback that leads there over the link."""
        return self._relay(target_port)[0]

    def sshfs(self, directory: Path, options: str) -> Path:
        """Mount it over the link. The SFTP server shares the link's core, as neither is the client's work."""
        need("sshfs", SFTP_SERVER)
        log = self.world.log_path("sshfs")
        path = self.world.directory(log.stem)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listed = ",".join(filter(None, [f"directport={self.to(listener.getsockname()[1])}", options]))
            sshfs = FuseDaemon(["sshfs", "-f", f"127.0.0.1:{directory}", path, "-o", listed], path, log)
            self.world.adopt(sshfs)
            sshfs.launch()
            with _accept(listener) as connection:
                self.world.spawn(*ON_OTHER_CORE, SFTP_SERVER, stdin=connection, stdout=connection, service=True)
        sshfs.wait_ready()
        return path

    def _relay(self, target_port: int) -> tuple[int, Process]:
        port = free_port()
        relay = self.world.spawn(*ON_OTHER_CORE, program("tests/bench/slowlink"), port, target_port,
                                 round(self._delay_ms * 1000), service=True)
        relay.wait_for_log("listening")
        return port, relay

    def _probe(self) -> list[float]:
        """The times of one byte there and back, in ms."""
        samples: list[float] = []
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port, relay = self._relay(listener.getsockname()[1])
            with socket.create_connection(("127.0.0.1", port), PATIENCE) as near, _accept(listener) as far:
                while sum(samples) < PROBE_SECONDS * 1000 or len(samples) < 10:
                    began = time.perf_counter()
                    near.sendall(b"x")
                    far.sendall(far.recv(1))
                    assert near.recv(1) == b"x"
                    samples.append((time.perf_counter() - began) * 1000)
        relay.kill()
        return samples


def _accept(listener: socket.socket) -> socket.socket:
    listener.settimeout(PATIENCE)
    connection = listener.accept()[0]
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection
