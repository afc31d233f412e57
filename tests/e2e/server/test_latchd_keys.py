"""Who may ask latchd what: keys, the admin key, replays, TLS and reloads."""

import json
import shutil
import signal
import socket
import ssl

import pytest

from harness import wait_until
from harness.certificates import make_certificate
from harness.holders import Holders
from speaker import EXCHANGE, Speaker, lock_op, post, sealed


def reload(server, expected="reloaded the keys"):
    before = server.log().count(expected)
    server.signal(signal.SIGHUP)
    wait_until(lambda: server.log().count(expected) > before, f"{expected!r} in the log")


def send(server, path, body, headers):
    status, reply = server.request(path, body, headers)
    return status, json.loads(reply)


# What each of no key, a stranger's, the mounts' and the admin's gets. 400 means that the body was reached.
@pytest.mark.parametrize("flags, exchange, status, change", [
    ([], [400] * 4, [200] * 4, [400] * 4),
    (["key-file"], [401, 401, 400, 401], [401, 401, 200, 401], [401, 401, 403, 401]),
    (["admin-key-file"], [400] * 4, [200] * 4, [403, 403, 403, 400]),
    (["key-file", "admin-key-file"], [401, 401, 400, 401], [401, 401, 200, 200], [401, 401, 403, 400]),
])
def test_each_route_takes_only_its_keys(world, flags, exchange, status, change):
    keys = {name: world.key() for name in ("stranger", "key-file", "admin-key-file")}
    server = world.server(*(f"--{flag}={keys[flag]}" for flag in flags))
    expected = {"exchange": exchange, "evict": change, "drain": change}
    expected |= {route: status for route in ("status", "sessions", "locks", "ticket")}
    expected["recall"] = [400 if code == 200 else code for code in status]
    assert {route: [post(server, f"/v1/{route}", key=key)[0] for key in (None, *keys.values())]
            for route in expected} == expected
    refusals = sum(code in (401, 403) for codes in expected.values() for code in codes)
    assert server.metrics()["latchd_unauthorized_total"] == refusals
    assert server.stop() == 0 and server.log().count("from 127.0.0.1") == refusals
    assert not any(key.read_text().split(":")[1] in server.log() for key in keys.values())


def test_a_key_that_the_mounts_hold_is_no_admin_key(world):
    key = world.key()
    status, reply = post(world.server("--key-file", key, "--admin-key-file", key), "/v1/evict", key=key)
    assert status == 403 and "must differ" in reply["error"]


def test_a_seal_covers_the_body_and_the_route(world):
    key = world.key()
    server, headers = world.server("--key-file", key), sealed(key, "/v1/status", b"{}")
    assert [server.request(path, body, headers)[0]
            for path, body in [("/v1/status", b"{}"), ("/v1/status", b"{ }"), ("/v1/locks", b"{}")]] == [200, 401, 401]


def test_a_key_that_others_can_read_stops_it(world):
    key = world.key()
    key.chmod(0o644)
    server = world.server("--key-file", key, start=False)
    server.launch()
    assert server.wait() == 1 and "chmod 600" in server.log()


def test_a_replayed_exchange_changes_nothing_also_after_a_restart(world):
    key = world.key()
    server = world.server("--key-file", key, lease=600)
    holder = Speaker(server, key=key).join()
    assert holder.lock("f") == "granted"
    unlock = holder.body(lock_op("f", op="unlock"))
    headers = sealed(key, EXCHANGE, unlock)
    holder.unlock("f")
    assert holder.lock("f") == "granted"
    send(server, EXCHANGE, unlock, headers)
    assert server.metrics()["latchd_locks"] == 1
    server.wait_for_log("is listening")
    server.kill()
    server.launch()
    wait_until(lambda: server.log().count("is listening") == 2)
    holder.join("f")
    assert send(server, EXCHANGE, unlock, headers)[1]["status"] == "elsewhere"
    assert server.metrics()["latchd_locks"] == 1


def test_an_admin_request_works_once_and_not_after_a_restart(world):
    admin = world.key()
    server = world.server("--admin-key-file", admin)
    used, unused = (json.dumps(post(server, "/v1/ticket")[1] | {"session": "1" * 16}).encode() for _ in range(2))
    headers = sealed(admin, "/v1/evict", used)
    assert send(server, "/v1/evict", used, headers) == (200, {"evicted": False})
    assert send(server, "/v1/evict", used, headers)[0] == 409
    server.restart()
    assert send(server, "/v1/evict", unused, sealed(admin, "/v1/evict", unused))[0] == 409


def test_keys_rotate_on_sighup_and_a_bad_file_changes_nothing(world):
    old, new, ring = world.key(), world.key(), world.key()
    ring.write_text(old.read_text())
    server = world.server("--key-file", ring)
    holder = Speaker(server, key=old).join()
    assert holder.lock("f") == "granted"

    def accepted():
        return [post(server, "/v1/status", key=key)[0] == 200 for key in (old, new)]

    assert accepted() == [True, False]
    ring.write_text(old.read_text() + new.read_text())
    reload(server)
    assert accepted() == [True, True]
    ring.write_text(new.read_text()[:40])
    reload(server, "the old one stays in use")
    assert accepted() == [True, True] and server.metrics()["latchd_failed_reloads_total"] == 1
    ring.write_text(new.read_text())
    reload(server)
    assert accepted() == [False, True]
    holder.key = new
    assert holder.lock("f", owner="2".zfill(16)) == "conflict"


def connect(server, authority, version=ssl.TLSVersion.MAXIMUM_SUPPORTED):
    context = ssl.create_default_context(cafile=authority[0])
    context.maximum_version = version
    with socket.create_connection((server.ip, server.port), timeout=30) as plain:
        return context.wrap_socket(plain, server_hostname=server.ip)


def is_served(connection):
    connection.sendall(b"HEAD /healthz HTTP/1.1\r\nHost: latchd\r\n\r\n")
    return connection.recv(1000).startswith(b"HTTP/1.1 200")


def test_the_certificate_reloads_on_sighup_and_open_connections_stay(world):
    first, second = make_certificate(world, "first"), make_certificate(world, "second")
    files, renewed = make_certificate(world, "server", first), make_certificate(world, "renewed", second)
    server = world.server("--tls-cert", files[0], "--tls-key", files[1])
    with connect(server, first, ssl.TLSVersion.TLSv1_2) as early:
        shutil.copy(renewed[0], files[0])
        reload(server, "the old one stays in use")  # the key is still the old one
        with connect(server, first) as meanwhile:
            assert is_served(meanwhile)
        shutil.copy(renewed[1], files[1])
        reload(server)
        assert is_served(early)
    with connect(server, second) as late:
        assert is_served(late)
    with pytest.raises(ssl.SSLCertVerificationError):
        connect(server, first)


def test_mounts_and_latchctl_work_over_tls_with_a_key(world):
    authority, key = make_certificate(world, "authority"), world.key()
    files = make_certificate(world, "server", authority)
    server = world.server("--tls-cert", files[0], "--tls-key", files[1], "--key-file", key)
    a, b = world.pair(f"cafile={authority[0]}", f"keyfile={key}", server=server)
    holders = Holders(a, b, ["f"])
    assert len(json.loads(world.latchctl("--json", "locks", a, check=True).stdout)["locks"]) == 1
    holders.hand_over()
    untrusting = world.latchctl("--server", server.url, "--key-file", key, "status")
    assert untrusting.returncode == 4 and "cannot trust the certificate" in untrusting.stderr
