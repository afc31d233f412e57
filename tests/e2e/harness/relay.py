"""An HTTP relay on loopback that records what a mount sends, and can change what it hears."""

from __future__ import annotations

import contextlib
import dataclasses
import http.client
import http.server
import threading
from collections.abc import Callable

from .basics import PATIENCE

SEAL = "Latchfs-Seal"


@dataclasses.dataclass(frozen=True)
class Message:
    body: bytes
    seal: str | None = None

    @property
    def headers(self) -> dict[str, str]:
        return {SEAL: self.seal} if self.seal else {}

    def as_reply(self, status: int = 200, extra_header: str = "Server: relay") -> bytes:
        lines = [f"HTTP/1.1 {status} Status", f"Content-Length: {len(self.body)}", "Connection: close", extra_header,
                 *(f"{name}: {value}" for name, value in self.headers.items()), "", ""]
        return "\r\n".join(lines).encode() + self.body


class _Handler(http.server.BaseHTTPRequestHandler):
    server: Relay

    def do_POST(self) -> None:
        request = Message(self.rfile.read(int(self.headers["Content-Length"])), self.headers[SEAL])
        self.server.requests.append((self.path, request))
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.target_port, PATIENCE)) as upstream:
            upstream.request("POST", self.path, request.body, request.headers)
            answer = upstream.getresponse()
            reply = Message(answer.read(), answer.getheader(SEAL))
        self.server.replies.append(reply)
        rewrite = self.server.rewrite
        self.wfile.write(rewrite(reply) if rewrite else reply.as_reply(answer.status))


class Relay(http.server.ThreadingHTTPServer):
    """Give it to World.mount in a server's place. `rewrite`, if set, turns latchd's reply into the bytes to send."""

    def __init__(self, target_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target_port, self.address = target_port, f"127.0.0.1:{self.server_address[1]}"
        self.requests: list[tuple[str, Message]] = []
        self.replies: list[Message] = []
        self.rewrite: Callable[[Message], bytes] | None = None
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, request: object, client_address: object) -> None:
        """Either side may hang up at any time."""

    def heal(self) -> None:
        self.rewrite = None

    def close(self) -> None:
        self.shutdown()
        self.server_close()
