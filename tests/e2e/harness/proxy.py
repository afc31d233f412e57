"""A TCP proxy on loopback that a test can cut, reset and slow down."""

from __future__ import annotations

import contextlib
import queue
import socket
import threading
import time

from .basics import free_port

UP, DOWN = "up", "down"


class Proxy:
    """Give it to World.mount in a server's place. "up" is towards the server, and "down" is back.

    `delay` is the seconds added each way. `sent` counts the bytes that have entered, by direction.
    """

    def __init__(self, target_port: int) -> None:
        self.target_port, self.port = target_port, free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.delay = 0.0
        self.sent = {UP: 0, DOWN: 0}
        self._flowing = {UP: threading.Event(), DOWN: threading.Event()}
        self._refusing = False
        self._sockets: set[socket.socket] = set()
        self._listener = socket.create_server(("127.0.0.1", self.port), backlog=128)
        self.heal()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, direction: str | None = None) -> None:
        """Go silent both ways, or only "up" or "down". As with TCP, what was held back arrives after `heal`."""
        for each in [direction] if direction else [UP, DOWN]:
            self._flowing[each].clear()

    def reset(self) -> None:
        """Break every open connection, and lose what a cut has held back."""
        for each in self._sockets.copy():
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def refuse(self) -> None:
        """Break every connection, new ones too, until `heal`."""
        self._refusing = True
        self.reset()

    def heal(self) -> None:
        self._refusing = False
        for flowing in self._flowing.values():
            flowing.set()

    def is_quiet(self, seconds: float) -> bool:
        """Whether nothing enters for that long."""
        before = dict(self.sent)
        time.sleep(seconds)
        return self.sent == before

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.reset()
        self.heal()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.target_port)) as server:
            self._sockets |= {client, server}
            if not self._refusing:
                down = threading.Thread(target=self._carry, args=(server, client, DOWN), daemon=True)
                down.start()
                self._carry(client, server, UP)
                down.join()
            self._sockets -= {client, server}

    def _carry(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        in_flight: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
        delivery = threading.Thread(target=self._deliver, args=(in_flight, sink, direction), daemon=True)
        delivery.start()
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self.sent[direction] += len(data)
                in_flight.put((time.monotonic() + self.delay, data))
        in_flight.put((0, b""))
        delivery.join()

    def _deliver(self, in_flight: queue.SimpleQueue[tuple[float, bytes]], sink: socket.socket, direction: str) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                due, data = in_flight.get()
                time.sleep(max(0, due - time.monotonic()))
                self._flowing[direction].wait()
                if not data:
                    break
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
