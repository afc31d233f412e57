"""The mount distrusts replies. A relay spoils them while another host holds the lock."""

import json
import os
import random
import select
import socket
import threading

import pytest

from actors import BUSY, OK, UNLOCK, WRITE, opened
from harness import wait_until
from harness.relay import Message


class Scene:
    """`holder` has the lock, and `rival` asks for it through `relay`."""

    def __init__(self, world, keyed):
        key = world.key() if keyed else None
        options = ["nodelegate", *([f"keyfile={key}"] if keyed else [])]
        server = world.server(*(["--key-file", key] if keyed else []), lease=120)
        self.relay = world.relay(server)
        self.mount = world.mount(self.relay, "timeout=0.15", *options, start=False)
        wait_until(self.start_mount, "the mount to join within its short time-out")
        self.rival, self.rival_fd = opened(self.mount / "f")
        assert self.answer() == OK
        self.true_grant = next(reply for reply in self.relay.replies if b'"granted"' in reply.body)
        assert self.rival.lock(self.rival_fd, UNLOCK) == OK
        self.holder, self.holder_fd = opened(world.mount(server, *options) / "f")
        assert self.holder.lock(self.holder_fd, WRITE, wait=True) == OK

    def start_mount(self):
        self.mount.launch()
        wait_until(lambda: not self.mount.running or self.mount.ready(), "the mount to start or give up")
        return self.mount.running

    def attempt(self):
        return self.rival.lock(self.rival_fd, WRITE)

    def answer(self):
        """A try's result, once the server is heard within the short time-out."""
        return wait_until(lambda: (result := self.attempt()) != "ENOLCK" and result, "an answer")

    def forge(self, reply):
        """The reply, with its refusals turned into grants."""
        fields, key = json.loads(reply.body), json.loads(self.true_grant.body)["events"][-1]["key"]
        for event in fields.get("events", []):
            if event["event"] == "conflict":
                event.update(event="granted", key=key)
        return Message(json.dumps(fields).encode(), reply.seal)

    def check_never_granted(self, name, spoil):
        refusal_spoiled = threading.Event()

        def rewrite(reply):
            if b'"conflict"' in reply.body:
                refusal_spoiled.set()
            return spoil(self.forge(reply))

        # On a busy machine a try can time out before it is sent.
        while not refusal_spoiled.is_set():
            assert self.answer() == BUSY, name
            refused = len(self.relay.replies)
            self.relay.rewrite = rewrite
            assert self.attempt() == "ENOLCK", name
            wait_until(lambda: len(self.relay.replies) > refused, "a request")
            self.relay.heal()

    def check_recovered(self):
        assert self.answer() == BUSY
        assert self.holder.lock(self.holder_fd, UNLOCK) == OK
        assert self.answer() == OK
        assert self.mount.status()["counters"]["lost_sessions"] == 0


@pytest.fixture
def decoy():
    """A listener that nobody should call."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        assert not select.select([listener], [], [], 0)[0], "the decoy was called"


def test_a_broken_reply_is_never_a_grant(world, decoy):
    scene = Scene(world, keyed=False)
    noise = random.Random(1).randbytes(2000)
    for name, spoil in {
        "silence": lambda grant: b"",
        "not HTTP": lambda grant: noise,
        "no headers": lambda grant: grant.body,
        "noise": lambda grant: Message(noise).as_reply(),
        "an empty object": lambda grant: Message(b"{}").as_reply(),
        "a cut connection": lambda grant: Message(grant.body + b"\n").as_reply()[:-1],
        "cut JSON": lambda grant: Message(grant.body[:-1]).as_reply(),
        "text after the JSON": lambda grant: Message(grant.body + b"x").as_reply(),
        "a newer version": lambda grant: Message(grant.body.replace(b'"version": 1', b'"version": 2')).as_reply(),
        "too large": lambda grant: Message(grant.body + b" " * 2**20).as_reply(),
        "a redirect": lambda grant: grant.as_reply(307, f"Location: {decoy}/v1/exchange"),
        "an error status": lambda grant: grant.as_reply(502),
        "an error page": lambda grant: Message(b"<html>\x1b[2J502 Bad Gateway</html>").as_reply(502),
        "a login page": lambda grant: Message(b"<html>Please sign in</html>").as_reply(),
    }.items():
        scene.check_never_granted(name, spoil)
    scene.check_recovered()
    assert "\x1b" not in scene.mount.whole_log()


def test_with_a_key_a_forged_or_replayed_grant_is_refused(world):
    scene = Scene(world, keyed=True)
    for name, spoil in {
        "the refusal's seal": lambda grant: grant.as_reply(),
        "no seal": lambda grant: Message(grant.body).as_reply(),
        "an earlier seal": lambda grant: Message(grant.body, scene.true_grant.seal).as_reply(),
        "an earlier grant": lambda grant: scene.true_grant.as_reply(),
    }.items():
        scene.check_never_granted(name, spoil)
    scene.check_recovered()
    scene.mount.wait_for_log("altered or replayed")


def test_with_no_key_a_whole_forgery_is_believed(world):
    """This is why a network needs a key. It also shows that the other tests' forgeries fail only by their fault."""
    scene = Scene(world, keyed=False)
    scene.relay.rewrite = lambda reply: scene.forge(reply).as_reply()
    assert scene.answer() == OK


def test_proxy_variables_are_ignored(world, server, decoy):
    proxies = dict.fromkeys(["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"], decoy)
    environment = {**os.environ, **proxies, "no_proxy": "", "NO_PROXY": ""}
    holder, fd = opened(world.mount(server, "nodelegate", env=environment) / "f")
    assert holder.lock(fd, WRITE) == OK
    assert len(json.loads(world.latchctl("--json", "locks", server=server, env=environment).stdout)["locks"]) == 1
