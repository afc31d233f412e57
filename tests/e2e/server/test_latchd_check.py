"""latchd --check."""

import pytest

from harness import free_port, program
from harness.certificates import make_certificate


def check(world, *flags):
    return world.run(program("latchd"), "--check", "--state-dir", "state", *flags, cwd=world.root)


def test_it_changes_nothing_beside_a_running_server(world):
    key, (certificate, private_key) = world.key(), make_certificate(world, "own")
    server = world.server("--key-file", key, "--tls-cert", certificate, "--tls-key", private_key)
    before = {path: path.read_bytes() for path in server.state_dir.iterdir()}
    assert world.run(*server.argv, "--check", check=True).stdout == "The configuration is good.\n"
    assert {path: path.read_bytes() for path in server.state_dir.iterdir()} == before and server.ready()
    assert "cannot adopt" in world.run(*server.argv, "--check", "--adopt", "1" * 16).stderr


def test_it_makes_no_state_directory_and_needs_no_etcd(world):
    assert check(world).returncode == 0
    assert check(world, "--etcd", f"127.0.0.1:{free_port()}", "--advertise", "127.0.0.1:1").returncode == 0
    assert not (world.root / "state").exists()


@pytest.mark.parametrize("flags, status, messages", [
    ("--lease x", 2, ["--lease takes"]),
    ("--key-file absent --admin-key-file bad/state", 1, ["No such file", "is not a key"]),
    ("--tls-cert bad/state --tls-key bad/state", 1, ["not a PEM certificate"]),
    ("--listen 7390", 1, ["takes HOST:PORT"]),
    ("--listen 127.0.0.1:70000", 1, ["takes HOST:PORT"]),
    ("--listen ::1:7390", 1, ["not '::1:7390'"]),
    ("--listen 0.0.0.0:7390", 1, ["0.0.0.0:7390 is beyond loopback"]),
    ("--state-dir bad", 1, ["is damaged"]),
    ("--state-dir bad/state", 1, ["Not a directory"]),
    ("--state-dir absent/state", 1, ["No such file"]),
    ("--etcd 127.0.0.1:1 --advertise 0.0.0.0:1", 1, ["names no host"]),
    ("--etcd 127.0.0.1:1 --advertise 127.0.0.1:1 --etcd-cacert absent", 1, ["--etcd-cacert"]),
])
def test_each_fault_gets_a_line(world, flags, status, messages):
    (world.directory("bad") / "state").write_text("nonsense\n")
    (world.root / "bad/state").chmod(0o600)
    result = check(world, *flags.split())
    lines = result.stderr.splitlines()
    assert (result.returncode, result.stdout, len(lines)) == (status, "", len(messages))
    assert all(message in line for message, line in zip(messages, lines))
