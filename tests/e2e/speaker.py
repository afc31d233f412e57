"""Speaks latchd's protocol directly, so that tests of the server need no mount and can send what no mount would."""

from __future__ import annotations

import hashlib
import http.client
import json
import os
from pathlib import Path
from typing import Any

from harness import Server, wait_until
from harness.basics import PATIENCE

EXCHANGE, SEAL = "/v1/exchange", "Latchfs-Seal"
END = 2**63 - 1

Json = dict[str, Any]


def sealed(key: Path | None, path: str, body: bytes) -> dict[str, str]:
    """The headers of a request that is sealed with the first key of a file."""
    if not key:
        return {}
    _, secret, name = key.read_text().split()[0].split(":")
    preamble = f"v1.{name}.{os.urandom(12).hex()}."
    mac = hashlib.blake2b(f"{preamble}{path}\0".encode() + body, key=bytes.fromhex(secret), digest_size=32)
    return {SEAL: preamble + mac.hexdigest()}


def post(server: Server, path: str, arguments: object = None, key: Path | None = None) -> tuple[int, Json]:
    body = json.dumps(arguments or {}).encode()
    status, reply = server.request(path, body, sealed(key, path, body))
    return status, json.loads(reply)


def lock_op(name: str, start: int = 0, end: int = END, op: str = "lock", **fields: object) -> Json:
    return {"op": op, "key": f"volume:path:/{name}", "owner": "0000000000000001", "mode": "write", "start": start,
            "end": end, "pid": 7, "command": "job", "path": f"/{name}", **fields}


class Speaker:
    """One session on one kept-alive connection. It renews its lease only when it is asked to send something."""

    def __init__(self, server: Server, host: str = "host", key: Path | None = None) -> None:
        self.server, self.host, self.key = server, host, key
        self.proof = os.urandom(16)
        self.session = hashlib.blake2b(self.proof, digest_size=16).hexdigest()[:16]
        self.serial = self.seen = self.applied = 0
        self.enrolled = False
        self.greeting: Json = {}
        self.events: list[Json] = []
        self.connection = http.client.HTTPConnection(server.ip, server.port, timeout=PATIENCE)

    def body(self, *ops: Json, **fields: object) -> bytes:
        self.serial += 1
        request = {name: self.greeting[name] for name in ("service", "server", "epoch")}
        request |= {"version": 1, "session": self.session, "proof": self.proof.hex(), "serial": self.serial,
                    "seen": self.seen, "host": self.host, "mountpoint": "/mnt", "volume": "volume"}
        if ops:
            request |= {"first_op": self.applied + 1, "ops": ops}
        return json.dumps(request | fields).encode()

    def send(self, *ops: Json, **fields: object) -> None:
        body = self.body(*ops, **fields)
        self.connection.request("POST", EXCHANGE, body, sealed(self.key, EXCHANGE, body))

    def receive(self) -> Json:
        """New events go to `events`."""
        response = self.connection.getresponse()
        reply: Json = json.loads(response.read())
        assert response.status == 200, reply
        if reply["status"] == "ok":
            fresh = reply.get("events", [])[self.seen + 1 - reply["first_event"]:]
            self.events += fresh
            self.seen += len(fresh)
            self.applied = reply.get("applied", 0)
        return reply

    def exchange(self, *ops: Json, **fields: object) -> Json:
        self.send(*ops, **fields)
        return self.receive()

    def greet(self) -> str:
        """Asks once to be served, and returns the status."""
        self.greeting = post(self.server, EXCHANGE, {"version": 1}, self.key)[1]
        self.connection.close()
        status = str(self.exchange(join=0 if self.enrolled else self.greeting["clock"])["status"])
        self.enrolled = status == "ok" or self.enrolled and status != "stranger"
        return status

    def join(self, *held: str) -> Speaker:
        """Joins, or returns to a restarted server with the files that it had locked."""
        self.seen = self.applied = 0
        self.events.clear()
        wait_until(lambda: self.greet() == "ok", "a session")
        offer = {name: self.events[0][name] for name in ("slots", "epoch")}
        asserts = [lock_op(name, op="assert", first=True, last=True) for name in held]
        self.exchange({"op": "claim", **offer}, *asserts, {"op": "claimed", **offer})
        self.events.clear()
        return self

    def answer(self) -> str:
        """Waits for the next event, and returns its kind."""
        while not self.events:
            assert self.exchange(park_ms=100)["status"] == "ok"
        return str(self.events.pop(0)["event"])

    def lock(self, name: str, start: int = 0, end: int = END, **fields: Any) -> str:
        """A try: "granted", "conflict" or "refused"."""
        assert self.exchange(lock_op(name, start, end, **fields))["status"] == "ok"
        return self.answer()

    def unlock(self, name: str) -> None:
        assert self.exchange(lock_op(name, op="unlock"))["status"] == "ok"
