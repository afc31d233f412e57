"""Slow, idle, numerous and greedy peers of a latchd on loopback, and what the mounts notice of them."""

import contextlib
import http.client
import itertools
import json
import random
import resource
import select
import socket
import time

import pytest

from actors import OK, Actor
from harness import sanitizer, wait_until
from harness.holders import Holders, Traffic
from speaker import EXCHANGE, Speaker, lock_op

MIB = 2**20


def head(length):
    return f"POST {EXCHANGE} HTTP/1.1\r\nHost: latchd\r\nContent-Length: {length}\r\n\r\n".encode()


def dropped(server, cause):
    return server.metrics()[f'latchd_dropped_connections_total{{cause="{cause}"}}']


def is_closed(peer):
    """For a peer that expects no reply."""
    poll = select.poll()
    poll.register(peer, select.POLLIN)
    return bool(poll.poll(0))


@pytest.fixture
def connect():
    with contextlib.ExitStack() as peers:
        yield lambda server: peers.enter_context(socket.create_connection((server.ip, server.port), timeout=30))


@pytest.mark.plain_only
def test_idle_and_trickling_strangers_are_dropped_but_a_mounts_connections_stay(world, connect):
    server = world.server(lease=600)
    idle_mount, parked_mount = Speaker(server).join(), Speaker(server).join()
    parked_mount.send(park_ms=100_000)
    silent, slow_head, slow_body = (connect(server) for _ in range(3))
    slow_head.sendall(b"GET /")
    slow_body.sendall(head(MIB))

    def trickle():
        for peer in (slow_head, slow_body):
            with contextlib.suppress(OSError):
                peer.send(b"a")
        return all(map(is_closed, (silent, slow_head, slow_body)))

    wait_until(trickle, "the strangers to be dropped")
    assert dropped(server, "timeout") == 3
    assert not is_closed(parked_mount.connection.sock)
    assert idle_mount.lock("f") == "granted"


def limit_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (144, 144))


@pytest.mark.parametrize("flags, popen", [(["--max-connections", 16], {}), ([], {"preexec_fn": limit_files})])
def test_strangers_yield_their_connections_to_mounts(world, connect, flags, popen):
    server = world.server(*flags, **popen)
    early = Speaker(server).join()
    for _ in range(200):
        connect(server)
    late = Speaker(server).join()
    assert (early.lock("f"), late.lock("f")) == ("granted", "conflict")
    assert server.metrics()["latchd_max_connections"] == 16
    assert dropped(server, "crowded") >= 200 - 16


def test_one_session_cannot_take_every_connection(world, connect):
    server = world.server("--max-connections", 32)
    greedy = Speaker(server).join()
    for _ in range(64):
        greedy.connection.sock = connect(server)
        assert greedy.exchange()["status"] == "ok"
    assert Speaker(server).join().lock("f") == "granted"


@pytest.mark.plain_only
def test_unfinished_bodies_share_a_budget_that_a_mounts_requests_win(server, connect):
    mount = Speaker(server).join()
    body = mount.body(lock_op("f"), padding="x" * (MIB // 2))
    mount.connection.putrequest("POST", EXCHANGE)
    mount.connection.putheader("Content-Length", len(body))
    mount.connection.endheaders(body[:-1])
    for _ in range(80):
        with contextlib.suppress(OSError):
            connect(server).sendall(head(MIB) + bytes(MIB - 1))
    wait_until(lambda: dropped(server, "memory"), "a stranger to be dropped")
    mount.connection.send(body[-1:])
    mount.receive()
    assert mount.answer() == "granted"


@pytest.mark.parametrize("ops", [[], [lock_op("f")]], ids=["bare", "with an op"])
def test_under_overload_a_keepalive_overtakes_the_work_that_came_before_it(world, ops):
    server = world.server(lease=600)
    mount = Speaker(server).join()
    costly = json.dumps({"version": 1, "ops": [], "padding": [0.5] * 1500}, separators=(",", ":"))
    others = [http.client.HTTPConnection(server.ip, server.port, timeout=30) for _ in range(200)]
    mount.connection.close()  # on a new connection, it has no standing but that of a keepalive
    for connection in (*others, mount.connection):
        connection.connect()
    wait_until(lambda: server.metrics()["latchd_connections"] == len(others) + 2)
    server.pause()
    for other in others:
        other.request("POST", EXCHANGE, costly.encode())
    mount.send(*ops, park_ms=100 if ops else 0)  # a grant ends the park at once
    others.pop().close()  # a peer may leave while its request waits
    server.resume()
    renewed = mount.receive()["clock"]
    served = [json.load(other.getresponse())["clock"] for other in others]
    assert sum(clock > renewed for clock in served) >= 10
    assert server.metrics()["latchd_deferred_requests_total"] > 0
    for other in others:
        other.close()


def bad_requests(seed):
    noise = random.Random(seed)
    bodies = [b"[" * MIB, b"[" + b"0," * (MIB // 2 - 2) + b"0]", b'{"version":1,"ops":[' + b"{}," * 5000 + b"{}]}",
              bytes(2 * MIB), b""]
    while True:
        body = noise.choice([*bodies, noise.randbytes(noise.randrange(9000))])
        yield noise.choice([head(len(body)) + body] * 4 + [
            head(MIB) + body[:MIB - 1], head(2**62), head(-1), b"GET /" + b"a" * 70_000, noise.randbytes(200),
            b"GET /healthz HTTP/1.1\r\n" + b"X: y\r\n" * 9000, b"GET /metrics HTTP/1.1\r\nHost: latchd\r\n\r\n" * 20,
        ])


def flood(port, stop):
    """Keeps the last 150 connections open, and reads no reply."""
    peers = []
    for request in itertools.takewhile(lambda _: not stop.exists(), bad_requests(seed=1)):
        with contextlib.suppress(OSError):
            peers.append(socket.create_connection(("127.0.0.1", port), timeout=1))
            peers[-1].sendall(request)
        if len(peers) > 150:
            peers.pop(0).close()


def cap_memory_and_time():
    if not sanitizer():  # their shadow memory would not fit
        resource.setrlimit(resource.RLIMIT_DATA, (160 * MIB, 160 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def test_a_flood_of_bad_requests_costs_no_lock_and_stops_no_locking(world):
    server = world.server("--max-connections", 128, lease=4, preexec_fn=cap_memory_and_time)
    a, b = world.pair("nodelegate", server=server)
    holders, traffic, flooder = Holders(a, b, ["held"]), Traffic([a, b], ["counter"]), Actor()
    flooder.begin(flood, server.port, world.root / "stop")
    a_lease_later, counter = time.monotonic() + 4, traffic.counters[0]
    while time.monotonic() < a_lease_later or server.metrics()['latchd_http_responses_total{code="4xx"}'] < 100:
        count = counter.read_bytes()
        holders.check()
        wait_until(lambda: counter.read_bytes() != count, "another increment")
    (world.root / "stop").touch()
    assert flooder.result() == OK
    traffic.finish()
    holders.hand_over()
    metrics = server.metrics()
    assert metrics["latchd_expiries_total"] == metrics['latchd_http_responses_total{code="5xx"}'] == 0
