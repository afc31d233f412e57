"""A recorded request changes nothing when it is sent again, and a session id alone is no authority."""

import hashlib
import json
import secrets
import time

import pytest

from actors import BUSY, OK, UNLOCK, WRITE, opened
from harness import wait_until

EXCHANGE = "/v1/exchange"


class Scene:
    """A server with a key. What `recorded` sends goes through `relay`."""

    def __init__(self, world, lease):
        self.world, self.key = world, world.key()
        self.server = world.server("--key-file", self.key, lease=lease)
        self.relay = world.relay(self.server)
        self.recorded = world.mount(self.relay, f"keyfile={self.key}", "nodelegate", "hostname=recorded")
        self.other = world.mount(self.server, f"keyfile={self.key}", "nodelegate", "hostname=other")

    def replay(self, requests):
        """Returns the replies, each with its HTTP status."""
        answers = [self.server.request(path, message.body, message.headers) for path, message in requests]
        return [{**json.loads(body), "http": status} for status, body in answers]

    def listed(self, what):
        result = self.world.latchctl("--key-file", self.key, "--json", what, server=self.server, check=True)
        return json.loads(result.stdout)[what]

    def locks(self):
        return sorted((lock["host"], lock["start"], lock["end"]) for lock in self.listed("locks"))

    def post_sealed(self, fields):
        """Seals the request as docs/wire.md says."""
        _, secret, key_id = self.key.read_text().strip().split(":")
        body, start = json.dumps(fields).encode(), f"v1.{key_id}.{secrets.token_hex(12)}."
        mac = hashlib.blake2b(f"{start}{EXCHANGE}\0".encode() + body, key=bytes.fromhex(secret), digest_size=32)
        status, reply = self.server.request(EXCHANGE, body, {"Latchfs-Seal": start + mac.hexdigest()})
        return status, json.loads(reply)


@pytest.mark.parametrize("restart", [False, True])
def test_old_locks_and_unlocks_do_nothing(world, restart):
    scene = Scene(world, lease=60)
    (p, f), (q, g) = opened(scene.recorded / "f"), opened(scene.other / "f")
    for kind, start in (WRITE, 0), (UNLOCK, 0), (WRITE, 2), (UNLOCK, 2):
        assert p.lock(f, kind, start, 1) == OK
    recording = list(scene.relay.requests)
    assert sum(b'"unlock"' in message.body for _, message in recording) >= 2
    assert p.lock(f, WRITE, 0, 1) == OK
    if restart:
        scene.server.restart()
    for order in recording, recording[::-1]:
        assert {reply["http"] for reply in scene.replay(order)} == {200}
        assert scene.locks() == [("recorded", 0, 0)]
    assert (q.lock(g, WRITE, 0, 1), q.lock(g, WRITE, 2, 1)) == (BUSY, OK)
    assert p.lock(f, WRITE, 4, 1) == OK
    assert scene.recorded.status()["counters"]["lost_sessions"] == 0


def test_a_replay_neither_keeps_a_dead_mount_alive_nor_revives_it(world):
    scene = Scene(world, lease=1)
    (p, f), (q, g) = opened(scene.recorded / "f"), opened(scene.other / "f")
    assert p.lock(f, WRITE, wait=True) == OK
    session = scene.recorded.status()["session"]
    scene.recorded.kill()
    recording = list(scene.relay.requests)

    q.begin("lock", g, WRITE, wait=True)
    wait_until(lambda: scene.replay(recording) and not q.blocked(0.05), "the lock to pass on")
    assert (q.result(), q.lock(g, UNLOCK)) == (OK, OK)

    def is_listed():
        return session in [each["session"] for each in scene.listed("sessions")]

    wait_until(lambda: time.sleep(0.3) or not is_listed(), "the session to be forgotten")
    for restart in False, True:
        if restart:
            scene.server.restart()
        assert "ok" not in {reply["status"] for reply in scene.replay(recording)}
        assert scene.locks() == []


def test_a_key_holder_cannot_act_for_a_session_by_naming_it(world):
    scene = Scene(world, lease=60)
    (p, f), (q, g) = opened(scene.other / "f"), opened(scene.recorded / "f")
    assert p.lock(f, WRITE) == OK
    status, hello = scene.post_sealed({"version": 1})
    assert status == 200
    victim = scene.other.status()["session"]
    close = {"version": 1, "server": hello["server"], "session": victim, "serial": 2**40, "first_op": 1,
             "ops": [{"op": "close"}]}
    own_proof = json.loads(scene.relay.requests[-1][1].body)["proof"]
    for proof in {}, {"proof": victim * 2}, {"proof": own_proof}:
        status, reply = scene.post_sealed(close | proof)
        assert status == 403 and "proof" in reply["error"]
    assert scene.post_sealed({name: value for name, value in close.items() if name != "server"})[0] == 200
    assert q.lock(g, WRITE) == BUSY
    assert scene.other.status()["counters"]["lost_sessions"] == 0
