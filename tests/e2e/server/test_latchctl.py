"""latchctl against real servers, mounts and a cluster."""

import concurrent.futures
import http.server
import json
import re
import socket
import stat
import threading

import pytest

from actors import EXCLUSIVE, OK, READ, WRITE, opened
from harness import free_port, program, wait_until
from harness.cluster import Cluster
from speaker import Speaker, lock_op

FAILED, USAGE, UNREACHABLE, DENIED = 1, 2, 3, 4


def ask(world, *arguments, server=None):
    return json.loads(world.latchctl("--json", *arguments, server=server, check=True).stdout)


def locks(world, *arguments, server=None):
    return ask(world, "locks", *arguments, server=server)["locks"]


def pick(rows, *fields):
    return sorted(tuple(row[field] for field in fields) for row in rows)


def failure(result):
    assert not result.stdout and len(result.stderr.splitlines()) == 1, result
    return result.returncode, result.stderr


@pytest.mark.plain_only
@pytest.mark.parametrize("arguments, status, message", [
    ("", USAGE, "name a command"),
    ("lock", USAGE, "unknown command 'lock'"),
    ("evict", USAGE, "evict HOST [PATH]"),
    ("locks a b", USAGE, "locks [PATH]"),
    ("status --jsn0", USAGE, "unknown option '--jsn0'"),
    ("status --server", USAGE, "--server needs a value"),
    ("status --server ftp://127.0.0.1:1", USAGE, "ftp"),
    ("status --timeout 0", USAGE, "--timeout takes seconds"),
    ("drain --server 127.0.0.1:1 --server 127.0.0.1:2", USAGE, "one --server"),
    ("locks absent", FAILED, "No such file"),
    ("locks .", FAILED, "not in a latchfs mount"),
    ("metrics .", FAILED, "not in a latchfs mount"),
    ("metrics --json", USAGE, "Prometheus"),
    ("keygen absent/key", FAILED, "No such file"),
])
def test_a_mistake_gets_one_line(world, arguments, status, message):
    got, line = failure(world.latchctl(*arguments.split(), cwd=world.root))
    assert got == status and message in line


def test_keygen_writes_a_private_key_once(world):
    key = world.root / "key"
    said = ask(world, "keygen", key)
    text = key.read_text()
    assert said == {"key_file": str(key), "key_id": text.strip()[-8:]}
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    status, line = failure(world.latchctl("keygen", key))
    assert (status, key.read_text()) == (FAILED, text) and "never overwritten" in line


def test_the_exit_status_tells_absent_from_refused(world):
    key, wrong = world.key(), world.key()
    server, absent = world.server("--key-file", key), f"127.0.0.1:{free_port()}"
    assert failure(world.latchctl("--server", absent, "locks"))[0] == UNREACHABLE
    assert failure(world.latchctl("locks", server=server))[0] == DENIED
    assert failure(world.latchctl("--key-file", wrong, "sessions", server=server))[0] == DENIED
    assert locks(world, "--server", absent, "--server", server.address, "--key-file", key) == []
    server.pause()
    result = world.latchctl("--timeout", 0.1, "status", server=server)
    assert result.returncode == UNREACHABLE and result.stdout.startswith("Not healthy: a lock server is away")


def test_a_full_output_is_a_failure(world, server):
    result = world.run("sh", "-c", '"$@" >/dev/full', "sh", program("latchctl"), "--server", server.address, "status")
    assert result.returncode == FAILED and "cannot write the output" in result.stderr


def test_status_fails_while_the_server_grants_nothing(world):
    server = world.server("--adopt", "1" * 16, lease=600, start=False)
    server.launch()
    server.wait_for_log("is listening")
    result = world.latchctl("status", server=server)
    assert result.returncode == FAILED
    verdict, table = result.stdout.split("\n\n")
    assert verdict.startswith(f"Not healthy: {server.address} is recovering")
    assert re.match(rf"Service 1{{16}}\nSERVER +STATE .*\n{server.address} +recovering .* 10m00s ", table)


def test_the_table_lines_up_and_shows_who_waits_for_whom(world, server):
    holder, waiter = Speaker(server, host="東京").join(), Speaker(server, host="b\x1b[2J").join()
    assert holder.lock("a.lock", 10, 19, pid=1234, command="sqlite3") == "granted"
    waiter.exchange(lock_op("a.lock", wait="wake", mode="read", waited_ms=7_260_000))
    table = re.sub(r"[ \d]\d\.\ds", " 0.0s", world.latchctl("locks", server=server, check=True).stdout)
    assert table.splitlines() == [
      r"HOST       PID  USER  COMMAND  TYPE   MODE   RANGE  STATE      AGE  WAITS-FOR           PATH     COMMAND-LINE",
      r"東京      1234  -     sqlite3  fcntl  write  10-19  held      0.0s  -                   /a.lock  -",
      r"b\x1b[2J     7  -     job      fcntl  read   0-EOF  waiting  2h01m  東京:1234(sqlite3)  /a.lock  -",
    ]
    held, waiting = locks(world, server=server)
    party = {"host": "東京", "pid": 1234, "command": "sqlite3", "session": holder.session, "owner": "1".zfill(16),
             "user": "", "command_line": "", "session_state": "live", "is_silent": False}
    assert held == party | {"state": "held", "path": "/a.lock", "type": "fcntl", "mode": "write", "start": 10,
                            "end": 19, "onehost": False, "age_ms": held["age_ms"], "key": "volume:path:/a.lock",
                            "blocker": None, "service": holder.greeting["service"]}
    assert (waiting["blocker"], waiting["end"]) == (party, None)


@pytest.mark.plain_only
def test_long_listings_come_in_pages_with_each_row_once(world):
    server = world.server(lease=600)
    with concurrent.futures.ThreadPoolExecutor(16) as pool:  # joins that overlap share a write to the disk
        speakers = list(pool.map(lambda _: Speaker(server).join(), range(260)))
    for speaker in speakers:
        speaker.connection.close()
    speakers[0].exchange(*(lock_op("ranges", 2 * i, 2 * i) for i in range(700)))
    speakers[1].exchange(*(lock_op(f"file{i}") for i in range(700)))
    expected = [("/ranges", 2 * i) for i in range(700)] + [(f"/file{i}", 0) for i in range(700)]
    assert pick(locks(world, server=server), "path", "start") == sorted(expected)
    assert len(json.loads(server.request("/v1/locks", b"{}")[1])["rows"]) < 700
    sessions = ask(world, "sessions", server=server)["sessions"]
    assert pick(sessions, "session") == sorted((speaker.session,) for speaker in speakers)


@pytest.mark.parametrize("keys", ["inode", "path"])
def test_a_path_finds_the_server_and_the_key_and_selects_its_locks(world, keys):
    key = world.key().rename(world.root / "a\\key")
    server = world.server("--key-file", key)
    a, b = world.pair(f"keys={keys}", f"keyfile={key}", server=server)
    elsewhere = world.mount(server, f"keyfile={key}", backing=world.directory("other"))
    (a / "dir").mkdir()
    (holder, f), (waiter, g), (stranger, h) = opened(a / "dir/f"), opened(b / "dir/f"), opened(elsewhere / "dir2")
    assert holder.flock(holder.open(a / "dir2"), EXCLUSIVE) == holder.lock(f, WRITE) == stranger.lock(h, READ) == OK
    waiter.begin("lock", g, READ, wait=True)
    wait_until(lambda: server.metrics()["latchd_waiters"])
    held, waiting = locks(world, b / "dir/f")
    assert (held["pid"], waiting["pid"], waiting["blocker"]["pid"]) == (holder.pid, waiter.pid, holder.pid)
    assert held["host"] == socket.gethostname() and held["command"].startswith("python")
    assert pick(locks(world, b / "dir"), "path") == [("/dir/f",)] * 2
    assert pick(locks(world, a), "path", "type") == [("/dir/f", "fcntl"), ("/dir/f", "fcntl"), ("/dir2", "flock")]
    assert len(locks(world, "--key-file", key, server=server)) == 4


def test_locks_under_a_delegation_are_listed_unless_their_host_is_silent(world):
    server = world.server(lease=600)
    mount = world.mount(server)
    (holder, f), (waiter, g) = opened(mount / "f"), opened(mount / "f")
    assert holder.lock(f, WRITE, 0, 1) == holder.lock(f, WRITE, 5, 1) == OK
    waiter.begin("lock", g, WRITE, 5, 1, wait=True)
    wait_until(lambda: mount.status()["waiters"] == 1, "the mount to queue the call")
    mount.pause()
    result = world.latchctl("locks", server=server, check=True)
    mount.resume()
    assert " delegated " in result.stdout and "has not handed in" in result.stderr
    assert pick(locks(world, mount / "f"), "state", "start") == [("held", 0), ("held", 5), ("waiting", 5)]


def test_no_recall_leaves_a_delegation_alone(world, server):
    holder, f = opened(world.mount(server) / "f")
    assert holder.lock(f, WRITE) == OK
    assert ("delegated",) in pick(locks(world, "--no-recall", server=server), "state")
    assert server.metrics()["latchd_recalls_total"] == 0


def test_status_shows_a_mounts_own_state_also_with_no_server(world, server):
    mount, local = world.mount(server), world.mount(None, "local", backing=world.directory("alone"))
    status = ask(world, "status", mount)
    assert (status["mount"]["state"], status["mount"]["service"]) == ("live", status["service"])
    assert pick(status["members"], "address", "state", "sessions") == [(server.address, "granting", 1)]
    assert pick(ask(world, "sessions", mount)["sessions"], "session", "mountpoint", "state") == [
        (status["mount"]["session"], str(mount), "live")]
    assert ask(world, "status", local)["members"] == []
    assert "-o local" in failure(world.latchctl("locks", local))[1]
    server.kill()
    result = world.latchctl("status", mount)
    assert result.returncode == UNREACHABLE and re.search(r"^  lost_locks +0$", result.stdout, re.MULTILINE)
    server.start()


def test_the_values_of_status_line_up(world, server):
    fields = re.findall(r"^  \w+ +", world.latchctl("status", world.mount(server), check=True).stdout, re.MULTILINE)
    assert len(fields) > 30 and len({len(field) for field in fields}) == 1


def test_key_ids_show_how_far_a_rotation_is(world):
    old, new, both = world.key(), world.key(), world.key()
    both.write_text(new.read_text() + old.read_text())
    old_id, new_id = (key.read_text().strip()[-8:] for key in (old, new))
    server = world.server("--key-file", both)
    behind, ahead = (world.mount(server, f"keyfile={key}") for key in (old, both))
    assert f"Key file {both}: {new_id} (signs), {old_id}\n" in world.latchctl("status", ahead, check=True).stdout
    assert ask(world, "status", behind)["key_ids"] == [old_id]
    table, status = world.latchctl("sessions", ahead, check=True).stdout, ahead.status()
    for mount, key_id in ((behind, old_id), (ahead, new_id)):
        assert re.search(rf" {status['release']} +{key_id} +{status['volume']} +{mount}\n", table)


def test_evict_needs_the_admin_key_and_takes_every_session_of_the_host(world):
    key, admin = world.key(), world.key()
    server = world.server("--key-file", key, "--admin-key-file", admin, lease=600)
    speakers = [Speaker(server, host, key).join() for host in ("node1", "node1", "node2")]
    status, line = failure(world.latchctl("--key-file", key, "evict", "node1", server=server))
    assert status == DENIED and "admin key" in line
    assert failure(world.latchctl("--key-file", admin, "evict", "node", server=server))[0] == FAILED
    evicted = ask(world, "--key-file", admin, "evict", "NODE1", server=server)["evicted"]
    assert pick(evicted, "session") == sorted((speaker.session,) for speaker in speakers[:2])
    assert [speaker.exchange()["status"] for speaker in speakers] == ["lost", "lost", "ok"]


def test_an_evicted_host_is_fenced_before_its_lock_passes_on(world):
    a, b = world.pair(server=world.server(lease=2))
    (holder, f), (waiter, g) = opened(a / "f"), opened(b / "f")
    assert holder.lock(f, WRITE) == OK
    waiter.begin("lock", g, WRITE, wait=True)
    assert "Evicted" in world.latchctl("evict", a.status()["session"], b, check=True).stdout
    assert waiter.result() == OK
    assert holder.pwrite(f, b"late", 0) == "EIO"


def test_a_single_server_cannot_be_drained(world, server):
    status, line = failure(world.latchctl("drain", server=server))
    assert status == FAILED and "single server" in line and server.ready()


def test_any_member_shows_the_whole_cluster(world):
    cluster = Cluster(world, ttl=10)
    first, second, third = cluster.members
    mount = world.mount(cluster.members, "nodelegate")
    holder, _ = opened(mount / "f")
    names = cluster.files()
    assert [holder.lock(holder.open(mount / name), WRITE) for name in names.values()] == [OK] * 3
    assert pick(locks(world, server=second), "path") == sorted((f"/{name}",) for name in names.values())
    assert pick(ask(world, "sessions", server=third)["sessions"], "locks", "state") == [(3, "live")]
    assert ask(world, "drain", server=first) == {"drained": first.address}
    assert first.wait() == 0
    wait_until(lambda: all(each.metrics()["latchd_members"] == 2 for each in (second, third)))
    cluster.settle()
    assert sum(member["slots"] for member in ask(world, "status", mount)["members"]) == 64
    third.pause()
    result = world.latchctl("--json", "--timeout", 2, "status", server=second)
    assert result.returncode == UNREACHABLE
    assert pick(json.loads(result.stdout)["members"], "state") == [("granting",), ("unreachable",)]


def test_a_mount_leads_to_members_that_it_was_not_given(world):
    first, second = Cluster(world, members=2, ttl=10).members
    mount = world.mount(first)
    wait_until(lambda: second.address in mount.status()["members"], "the mount to know both members")
    first.kill()
    assert (second.address,) in pick(json.loads(world.latchctl("--json", "status", mount).stdout)["members"], "address")
    mount.kill()
    second.kill()


class Impostor(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + self.server.body)


ODD = {"service": "\x1b[2J", "state": "\x1b[2J", "members": [], "rows": [1, {"host": "\x1b[2J", "age_ms": -2**63}]}


@pytest.mark.parametrize("body", [b"<html>", b"{}", json.dumps(ODD | {"cursor": 1}).encode()])
def test_replies_of_another_program_are_a_failure_and_stay_text(world, body):
    with http.server.HTTPServer(("127.0.0.1", 0), Impostor) as impostor:
        impostor.body = body
        threading.Thread(target=impostor.serve_forever, args=[0.01], daemon=True).start()
        for command in (["status"], ["locks"], ["sessions"], ["evict", "a"], ["drain"]):
            result = world.latchctl("--server", f"127.0.0.1:{impostor.server_port}", *command)
            assert result.returncode == FAILED and "\x1b" not in result.stdout + result.stderr
        impostor.shutdown()
