"""What latchctl and latchd --check find on a host by themselves. Each test has a machine and a network of its own."""

import json
import re

import pytest

from harness import need, wait_until
from harness.certificates import make_certificate
from harness.machine import Machine

pytestmark = pytest.mark.plain_only
FAILED, USAGE, UNREACHABLE = 1, 2, 3
KEYS = "--key-file /etc/key --admin-key-file /etc/admin"
AS_USER = "setpriv --reuid=65534 --regid=65534 --clear-groups"


@pytest.fixture
def machine(world, installed):
    machine = Machine(world, installed, host=world.network().host())
    machine.run("rm -f /etc/default/latchd; latchctl keygen /etc/key; latchctl keygen /etc/admin")
    return machine


def serve(machine, port, flags=""):
    command = machine.command(f"exec latchd --listen 127.0.0.1:{port} --state-dir /run/state{port} {flags}")
    server = machine.world.spawn(*command, host=machine.host, service=True)
    wait_until(lambda: "granting" in server.log(), "latchd")


def mount(machine, name, options):
    """Returns the daemon's pid."""
    path = f"/mnt/{name}"
    command = machine.command(f"mkdir -p '/srv/{name}' '{path}'; echo $$ > '/run/{name}.pid'; "
                              f"exec latchfs '/srv/{name}' '{path}' -f -o {options}")
    before = (machine / "proc/1/mounts").read_text().count("fuse.latchfs")
    machine.world.spawn(*command, host=machine.host, service=True)
    wait_until(lambda: (machine / "proc/1/mounts").read_text().count("fuse.latchfs") > before, "the mount")
    return int((machine / f"run/{name}.pid").read_text())


def ask(machine, arguments):
    return json.loads(machine.run(f"latchctl --json {arguments}", check=False).stdout)


def states_in(metrics):
    return dict(re.findall(r'^latchfs_mount_state{mountpoint="(.*)",state="(\w+)"} 1$', metrics, re.M))


def test_the_server_is_found_as_systemd_reads_its_file(machine):
    assert "127.0.0.1:7390" in machine.run("latchctl sessions", check=False).stderr
    serve(machine, 7400, KEYS)
    machine.run("cp -p /etc/key '/etc/my key'")
    for text in [
        'LATCHD_OPTIONS="--listen 0.0.0.0:7400 --key-file /etc/key"\n',
        '# it\'s old\r\nLATCHD_OPTIONS=-x\r\n  LATCHD_OPTIONS = "--lease 5  --listen=:7400 --key-file /etc/key " \r\n',
        "LATCHD_OPTIONS='--key-f \"/etc/my key\"\n--listen 127.0.0.1:7400'\n;LATCHD_OPTIONS=\nOTHER=1",
        "LATCHD_OPTIONS=--syslog --listen 127.0.0.1:7400 \\\n  --key-file etc/key  ",
    ]:
        (machine / "etc/default/latchd").write_bytes(text.encode())
        assert ask(machine, "status")["members"][0]["address"] == "127.0.0.1:7400", text
    (machine / "etc/default/latchd").write_text(f'LATCHD_OPTIONS="--listen :7400 {KEYS}"')
    assert "single server" in machine.run("latchctl drain", check=False).stderr
    for text in ['LATCHD_OPTIONS="--listen', "LATCHD_OPTIONS=\\", "LATCHD_OPTIONS=" + "x " * 999, "x" * 99999, "L\0"]:
        (machine / "etc/default/latchd").write_text(text)
        assert machine.run("latchctl sessions", check=False).returncode == UNREACHABLE


def test_a_server_with_tls_is_found(world, machine):
    certificate, key = make_certificate(world, "server", make_certificate(world, "ca"))
    flags = f"--tls-cert {certificate} --tls-key {key} {KEYS}"
    serve(machine, 7400, flags)
    (machine / "etc/default/latchd").write_text(f"LATCHD_OPTIONS=--listen 127.0.0.1:7400 {flags}")
    assert ask(machine, "status")["healthy"]


def test_mounts_of_several_volumes_and_services_are_found(world, machine):
    serve(machine, 7400, KEYS)
    (machine / "etc/default/latchd").write_text(f"LATCHD_OPTIONS=--listen :7400 {KEYS}")
    for name in "ab":
        mount(machine, name, f"server=127.0.0.1:7400,keyfile=/etc/key,hostname={name}")
    machine.run("mkdir /mnt/bound; mount --bind /mnt/a /mnt/bound")
    assert [each["mountpoint"] for each in ask(machine, "status")["mounts"]] == ["/mnt/a", "/mnt/b"]
    assert [row["host"] for row in ask(machine, "evict b")["evicted"]] == ["b"]

    serve(machine, 7401)
    daemon = mount(machine, "c", "server=127.0.0.1:7401,hostname=c")
    table = machine.run("flock /mnt/a/f flock /mnt/c/f latchctl locks").stdout
    assert re.fullmatch(r"SERVICE .* VOLUME .*\n\w{16} +a .*\n\w{16} +c .*\n", table)
    assert {row["host"] for row in ask(machine, "sessions")["sessions"]} == {"a", "b", "c"}
    assert machine.run("latchctl evict c", check=False).returncode == USAGE

    machine.run(f"kill -STOP {daemon}")
    sessions = machine.run("latchctl --timeout 0.5 sessions")
    assert "/mnt/a" in sessions.stdout and "/mnt/c does not answer" in sessions.stderr
    assert machine.run("latchctl --timeout 0.5 evict a", check=False).returncode == USAGE
    machine.run(f"kill -KILL {daemon}")
    status = machine.run("latchctl status", check=False)
    assert status.returncode == FAILED and status.stdout.startswith("Not healthy: the mount at /mnt/c is dead")
    assert "\n/mnt/a\n  Healthy" in status.stdout and status.stdout.count("\nService ") == 1


def test_root_takes_no_servers_or_key_file_from_a_users_mount(machine):
    serve(machine, 7400)
    machine.run("echo user_allow_other > /etc/fuse.conf; install -d -o 65534 /srv/b /srv/m")
    machine.run(f"{AS_USER} latchfs /srv/b /srv/m -o server=127.0.0.1:7400,allow_other")
    assert "127.0.0.1:7390" in machine.run("latchctl sessions", check=False).stderr
    assert "/srv/m" in machine.run("latchctl sessions /srv/m").stdout
    assert "/srv/m" in machine.run(f"{AS_USER} latchctl sessions").stdout


def test_a_users_mount_is_watched_if_it_lets_root_in(machine):
    machine.run("echo user_allow_other > /etc/fuse.conf; install -d -o 65534 /srv/b /srv/open /srv/closed")
    machine.run(f"{AS_USER} latchfs /srv/b /srv/open -o local,allow_other")
    machine.run(f"install -d -o 65534 /srv/c; {AS_USER} latchfs /srv/c /srv/closed -o local")
    assert states_in(machine.run("latchctl metrics").stdout) == {"/srv/open": "live", "/srv/closed": "denied"}


def test_a_mount_above_does_not_answer_for_the_one_that_it_covers(machine):
    machine.run("mkdir -p /srv/below /mnt/above/below; latchfs /srv/below /mnt/above/below -o local")
    (machine / "etc/fstab").write_text("/srv/below /mnt/above/below latchfs local 0 0\n")
    machine.run("mkdir -p /srv/cover/below; latchfs /srv/cover /mnt/above -o local")
    assert states_in(machine.run("latchctl metrics").stdout) == {"/mnt/above": "live", "/mnt/above/below": "missing"}


def test_a_covered_mount_is_missing_and_is_found_by_its_bind_mount(machine):
    mount(machine, "a", "local")
    (machine / "etc/fstab").write_text("/srv/a /mnt/a latchfs local 0 0\n")
    machine.run("mkdir /mnt/bound; mount --make-private /mnt/a; mount --bind /mnt/a /mnt/bound")
    machine.run("mount -t tmpfs cover /mnt/a")
    assert states_in(machine.run("latchctl metrics").stdout) == {"/mnt/a": "missing", "/mnt/bound": "live"}


def test_the_metrics_service_reports_mounts_in_every_state(world, machine):
    need("promtool")
    odd = 'a "b\\\n'
    mount(machine, odd, "local")
    machine.run(f"kill -KILL {mount(machine, 'dead', 'local')}; kill -STOP {mount(machine, 'hung', 'local')}")
    machine.run("ln -s dead /mnt/link")
    (machine / "etc/fstab").write_text("/srv/x /mnt/missing latchfs local 0 0\n/srv/x /mnt/link/ latchfs local\n"
                                       "/srv/x /mnt/spare fuse.latchfs local,noauto\n/dev/x /mnt/disk ext4 defaults\n")
    unit = (machine / "usr/local/lib/systemd/system/latchfs-metrics.service").read_text().replace("\\\n", " ")
    commands = "\n".join(re.findall(r"^ExecStart=(.*)", unit, re.M)).replace("$$", "$")
    machine.run(f"export LATCHFS_METRICS_DIRECTORY=/run/text\n{commands}")
    [written] = (machine / "run/text").iterdir()
    text = written.read_text()
    world.run("promtool", "check", "metrics", input=text, check=True)
    assert written.name == "latchfs.prom"
    assert states_in(text) == {
        r'/mnt/a \"b\\x5c\\x0a': "live", "/mnt/dead": "dead", "/mnt/hung": "hung", "/mnt/missing": "missing"}
    for name in ("dead", "missing"):
        alone = machine.run(f"latchctl metrics /mnt/{name}").stdout
        assert re.findall(r"^latchfs_mount_up.*", alone, re.M) == [f'latchfs_mount_up{{mountpoint="/mnt/{name}"}} 0']
    assert "is not mounted" in machine.run("latchctl --timeout 0.1 status", check=False).stdout


def test_check_alone_tests_the_service_as_its_user(machine):
    need("systemd-sysusers")
    machine.run("systemd-sysusers; rm -rf /var/lib/latchfs; latchd --check")
    (machine / "etc/default/latchd").write_text('LATCHD_OPTIONS="--listen 0.0.0.0:7390 --key-file /etc/key"\r\n')
    unowned = machine.run("latchd --check", check=False)
    assert unowned.returncode == FAILED and "/etc/key: Permission denied" in unowned.stderr
    assert "as the user latchd" in machine.run("chown latchd /etc/key; latchd --check").stdout
    (machine / "etc/default/latchd").write_text("LATCHD_OPTIONS=--lisen")
    assert machine.run("latchd --check", check=False).returncode == USAGE


@pytest.mark.parametrize("prefix, cause", [("\ufeff", "byte order mark"), ("export ", "export")])
def test_check_names_an_assignment_that_systemd_would_ignore(machine, prefix, cause):
    (machine / "etc/default/latchd").write_bytes(f'{prefix}LATCHD_OPTIONS="--lease 5"\n'.encode())
    checked = machine.run("latchd --check", check=False)
    assert checked.returncode == FAILED and cause in checked.stderr
