"""Key files as people save them, rotation, and keeping the key secret."""

import os
import signal
from pathlib import Path

import pytest

from actors import BUSY, OK, UNLOCK, WRITE, opened
from harness import program, wait_until


def save(path, content, mode=0o600):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(mode)
    return path


def secret_of(key):
    return key.read_text().split(":")[1]


def hang_up(daemon, answer="reloaded the keys"):
    before = daemon.log().count(answer)
    daemon.signal(signal.SIGHUP)
    wait_until(lambda: daemon.log().count(answer) > before, f"{answer!r} in the log")


def test_keygen_makes_a_private_file_and_never_overwrites(world):
    key = world.root / "key"
    world.latchctl("keygen", key, check=True, umask=0)
    first = key.read_text()
    assert key.stat().st_mode & 0o777 == 0o600 and first != world.key().read_text()
    again = world.latchctl("keygen", key)
    assert again.returncode != 0 and "already exists" in again.stderr and key.read_text() == first


def test_a_key_works_however_it_was_saved(world):
    line = world.key().read_text().strip()
    server = world.server("--key-file", save(world.root / "server.key", f"\ufeff# lab\r\n\r\n\t{line} \r\n\r\n"))
    holder, fd = opened(world.mount(server, f"keyfile={save(world.root / 'plain.key', line)}") / "f")
    assert holder.lock(fd, WRITE) == OK
    for number, text in enumerate([f"{line}\r\n", f"\ufeff{line}\n", f"\n\n  {line}  \n\n"]):
        rival, fd = opened(world.mount(server, f"keyfile={save(world.root / f'{number}.key', text)}") / "f")
        assert rival.lock(fd, WRITE) == BUSY


def test_a_bad_key_file_stops_each_program_with_the_cause(world, server):
    key = world.key()
    line, secret = key.read_text(), secret_of(key)
    for content, mode, cause in [
        (line[:-12], 0o600, "truncated"),
        ("", 0o600, "empty"),
        (line.replace(secret, secret[::-1]), 0o600, "damaged"),
        (line.encode("utf-16"), 0o600, "UTF-16"),
        (line, 0o660, "chmod 600"),
        (line, 0o604, "chmod 600"),
    ]:
        bad = save(world.root / "bad.key", content, mode)
        latchd = world.server("--key-file", bad, start=False)
        latchd.launch()
        latchctl = world.latchctl("--key-file", bad, "status", server=server)
        assert latchd.wait() != 0 and latchctl.returncode != 0
        for message in latchd.log(), latchctl.stderr, world.refusal(server, f"keyfile={bad}"):
            assert cause in message and str(bad) in message and secret[:16] not in message


def test_a_missing_or_wrong_key_stops_the_mount(world, server):
    key = world.key()
    keyed = world.server("--key-file", key)
    assert "missing key" in world.refusal(keyed)
    assert "wrong key" in world.refusal(keyed, f"keyfile={world.key()}")
    assert "start latchd with --key-file" in world.refusal(server, f"keyfile={key}")
    assert os.listdir(world.backing) == []


def test_keys_rotate_with_no_lock_lost(world):
    """The steps of docs/security.md."""
    old, new = world.key().read_text(), world.key().read_text()
    files = [save(world.root / f"{name}.key", old) for name in ("server", "a", "b", "forgotten")]
    server = world.server("--key-file", files[0])
    a, b = (world.mount(server, f"keyfile={file}", "nodelegate") for file in files[1:3])
    (p, f), (q, g), (waiter, h) = opened(a / "f"), opened(b / "f"), opened(b / "f")
    assert p.lock(f, WRITE, 0, 1) == OK
    waiter.begin("lock", h, WRITE, 0, 1, wait=True)

    def check_both_are_served():
        assert (q.lock(g, WRITE, 0, 1), p.lock(f, WRITE, 5, 1), p.lock(f, UNLOCK, 5, 1)) == (BUSY, OK, OK)

    for daemon, file, text in zip([server, a, b, server], [*files[:3], files[0]], [new + old, new, new, new]):
        save(file, text[:40])
        hang_up(daemon, "truncated")
        check_both_are_served()
        save(file, text)
        hang_up(daemon)
        check_both_are_served()
    assert waiter.blocked(0)
    assert (p.lock(f, UNLOCK), waiter.result()) == (OK, OK)
    assert [mount.status()["counters"]["lost_sessions"] for mount in (a, b)] == [0, 0]
    assert "wrong key" in world.refusal(server, f"keyfile={files[3]}")


def test_no_key_shows_anywhere(world):
    key, admin_key, wrong_key = world.key(), world.key(), world.key()
    server = world.server("--key-file", key, "--admin-key-file", admin_key, "--log-level", "debug")
    relay = world.relay(server)
    mount = world.mount(relay, f"keyfile={key}", "loglevel=debug")
    holder, fd = opened(mount / "f")
    assert holder.lock(fd, WRITE) == OK
    world.refusal(server, f"keyfile={wrong_key}", "loglevel=debug")
    places = {"status": str(mount.status()), "metrics": str(server.metrics()), "traffic": str(relay.requests)}
    for daemon in server, mount:
        hang_up(daemon)
        for name in "cmdline", "environ", "mounts", "mountinfo":
            places[f"{name} of {daemon.argv[0]}"] = Path(f"/proc/{daemon.pid}/{name}").read_text(errors="replace")
    for command in "status", "sessions", "locks":
        places[command] = world.latchctl("--key-file", admin_key, "--json", command, server=server, check=True).stdout
    for file in [*world.logs.iterdir(), *server.state_dir.iterdir(), *world.backing.iterdir()]:
        places[str(file)] = file.read_text()
    for secret in map(secret_of, (key, admin_key, wrong_key)):
        assert [name for name, text in places.items() if secret[:16] in text] == []


@pytest.mark.parametrize("name", ["latchfs", "latchd", "latchctl"])
def test_a_key_pasted_in_place_of_its_file_is_not_logged(world, server, name):
    key = world.key()
    line = key.read_text().strip()
    result = world.run(program(name), *{
        "latchfs": [world.backing, world.directory("point"), "-f", "-o", f"server={server.address},keyfile={line}"],
        "latchd": ["--listen", "127.0.0.1:0", "--state-dir", world.root / "state", "--key-file", line],
        "latchctl": ["--server", server.address, "--key-file", line, "status"],
    }[name])
    assert result.returncode != 0 and "put it in a file" in result.stderr and secret_of(key) not in result.stderr
