"""latchd as a program: its options, its signals, its routes and its log."""

import json
import os
import signal
import socket

import pytest

from harness import free_port, program, wait_until
from speaker import EXCHANGE, Speaker, lock_op, post


@pytest.mark.parametrize("flags, status, message", [
    ("--lease 0.1", 2, "--lease takes seconds from 0.5 to 3600, not '0.1'"),
    ("--lease 10m", 2, "not '10m'"),
    ("--lease 499ms", 2, "not '499ms'"),
    ("--lease nan", 2, "not 'nan'"),
    ("--lease", 2, "--lease needs a value"),
    ("--state-dir=", 2, "--state-dir needs a value"),
    ("--leash 3", 2, "unknown option '--leash'"),
    ("-x", 2, "unknown option '-x'"),
    ("serve", 2, "unexpected argument 'serve'"),
    ("--adopt 12", 2, "16 hex digits"),
    ("--log-level loud", 2, "error, warning, info or debug"),
    ("--max-connections 1", 2, "from 16"),
    ("--tls-cert a", 2, "go together"),
    ("--advertise a:1", 2, "need --etcd"),
    ("--etcd http://127.0.0.1:1", 2, "needs --advertise"),
    ("--listen 7390", 1, "HOST:PORT"),
    ("--listen 127.0.0.1:65536", 1, "HOST:PORT"),
    ("--listen 0.0.0.0:0", 1, "give --key-file"),
    ("--listen [::]:0", 1, "or --insecure"),
    ("--key-file absent", 1, "absent: No such file"),
    ("--tls-cert absent --tls-key absent", 1, "cannot read absent"),
])
def test_a_bad_option_gets_one_line_and_touches_no_state(world, flags, status, message):
    state = world.root / "state"
    result = world.run(program("latchd"), "--listen", "127.0.0.1:0", "--state-dir", state, *flags.split(),
                       cwd=world.root)
    assert (result.returncode, len(result.stderr.splitlines())) == (status, 1)
    assert message in result.stderr
    assert not state.exists()


@pytest.mark.parametrize("lease", ["2.5", "2.5s", "2500ms"])
def test_a_duration_may_name_its_unit(world, lease):
    server = world.server(lease=lease)
    status = world.latchctl("--json", "--timeout", "30000ms", "--server", server.address, "status", check=True)
    assert json.loads(status.stdout)["members"][0]["lease_ms"] == 2500


def test_a_port_in_use_is_named(world, server):
    second = world.server(port=server.port, start=False)
    second.launch()
    assert second.wait() == 1
    assert f"cannot listen on {server.address}: Address already in use" in second.log()


@pytest.mark.parametrize("abstract", [False, True])
def test_it_tells_the_service_manager_when_it_is_ready_and_when_it_stops(world, abstract):
    name = f"@latchfs-test-{free_port()}" if abstract else str(world.root / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name.replace("@", "\0"))
        manager.settimeout(30)
        server = world.server(start=False, env=os.environ | {"NOTIFY_SOCKET": name})
        server.launch()
        assert manager.recv(100) == b"READY=1"
        assert server.request("/healthz")[0] == 200
        assert server.stop() == 0
        assert manager.recv(100) == b"STOPPING=1"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_answers_the_parked_requests(world, number):
    server = world.server(lease=600)
    speaker = Speaker(server).join()
    before = server.metrics()["latchd_exchanges_total"]
    speaker.send(park_ms=100_000)
    wait_until(lambda: server.metrics()["latchd_exchanges_total"] > before)
    server.signal(number)
    assert speaker.receive()["status"] == "retry"
    assert server.wait() == 0


def test_a_release_answers_the_parked_request_of_the_waiter(world):
    server = world.server(lease=600)
    holder, waiter = Speaker(server).join(), Speaker(server).join()
    assert holder.lock("f") == "granted"
    waiter.exchange(lock_op("f", wait="wake"))
    waiter.send(park_ms=100_000)
    holder.unlock("f")
    waiter.receive()
    assert waiter.answer() == "granted"
    assert holder.lock("f") == "conflict"


def test_a_peer_that_hangs_up_while_parked_is_let_go_at_once(world):
    server = world.server(lease=600)
    speaker = Speaker(server).join()
    before = server.metric("exchanges_total")
    speaker.send(park_ms=100_000)
    wait_until(lambda: server.metric("exchanges_total") > before, "the request to be parked")
    wait_until(lambda: server.metrics()["latchd_connections"] == 2)
    speaker.connection.close()
    wait_until(lambda: server.metrics()["latchd_connections"] == 1, "only this request's connection to be left")


BAD_REQUESTS = [
    ("GET", "/", None, 404, "no route /"),
    ("POST", "/v2/exchange", b"{}", 404, "no route /v2/exchange"),
    ("GET", "/%ff%1b[2J", None, 404, r"/\xff\x1b[2J"),
    ("GET", EXCHANGE, None, 405, "takes POST"),
    ("DELETE", "/metrics", None, 405, "takes GET"),
    ("POST", EXCHANGE, b"", 400, "JSON"),
    ("POST", EXCHANGE, b'{"version":1', 400, "JSON"),
    ("POST", EXCHANGE, b'{"version":99}', 400, "version"),
    ("POST", EXCHANGE, b'{"version":1,"ops":[{"op":"lock"}]}', 400, '"key" is missing'),
    ("POST", EXCHANGE, b"[" * 100_000, 400, "deep"),
    ("POST", EXCHANGE, b" " * (2**20 + 1), 413, "the limit is 1048576 bytes"),
    ("POST", "/v1/locks", b"[]", 400, "Expected object"),
    ("POST", "/v1/locks", b'{"cursor":[1]}', 400, "malformed"),
    ("POST", "/v1/locks", b'{"key":"\xff"}', 400, "malformed"),
    ("POST", "/v1/locks", b" " * 100_000, 413, "too large"),
    ("POST", "/v1/evict", b"{}", 400, "ticket"),
    ("POST", "/v1/drain", b'{"ticket":"0123456789abcdef"}', 409, "ticket"),
]


def test_bad_requests_get_a_json_error_and_change_nothing(server):
    holder = Speaker(server).join()
    assert holder.lock("f") == "granted"
    before = server.metrics()
    for method, path, body, status, cause in BAD_REQUESTS:
        got, reply = server.request(path, body, method=method)
        assert got == status and cause in json.loads(reply)["error"], (method, path, reply)
    after = server.metrics()
    assert after['latchd_http_responses_total{code="4xx"}'] == len(BAD_REQUESTS)
    assert all(after[name] == before[name] for name in ("latchd_exchanges_total", "latchd_locks", "latchd_sessions"))


def test_an_enormous_body_is_refused_before_it_is_sent(server):
    status, reply = server.request(EXCHANGE, b"", {"Content-Length": str(2**40)})
    assert status == 413 and b"too large" in reply


def test_a_chunked_body_works_and_has_the_same_limit(server):
    assert server.request(EXCHANGE, iter([b'{"vers', b'ion":1}']))[0] == 200
    assert server.request(EXCHANGE, iter([b" " * 2**19] * 3))[0] == 413


def test_one_session_cannot_act_for_another_by_naming_it(server):
    holder, other = Speaker(server).join(), Speaker(server).join()
    assert holder.lock("f") == "granted"
    status, reply = server.request(EXCHANGE, other.body({"op": "close"}, session=holder.session))
    assert status == 403 and b"proof" in reply
    assert other.lock("f") == "conflict"


def test_the_log_has_one_printable_line_for_each_event(server):
    speaker = Speaker(server, host="node\n\x1b[2J").join()
    speaker.exchange({"op": "close"})
    assert server.stop() == 0
    name = rf"session {speaker.session} of node\x0a\x1b[2J"
    assert server.log().splitlines()[-3:] == [f"latchd: {name} joined", f"latchd: {name} left", "latchd: stopped"]


def test_the_log_level_silences_lesser_events(world):
    server = world.server("--log-level", "warning")
    speaker = Speaker(server).join()
    ticket = post(server, "/v1/ticket")[1]
    assert post(server, "/v1/evict", ticket | {"session": speaker.session}) == (200, {"evicted": True})
    revocation = f"session {speaker.session} of host is revoked: an administrator evicted it"
    assert server.stop() == 0
    assert server.log() == f"latchd: warning: {revocation}\n"
