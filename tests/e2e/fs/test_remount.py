"""-o remount changes a mount's options under running programs, or changes nothing."""

import errno
import fcntl
import os
import signal

import pytest

from actors import BUSY, OK, WRITE, opened
from harness import free_port, need_root, program, wait_until
from harness.certificates import make_certificate
from harness.cluster import Cluster
from harness.machine import Machine
from harness.release import released

SETTINGS = ("servers", "key_file", "key_id", "ca_file", "timeout_ms", "maxwait_ms", "log_level", "session")


def remount(world, mount, options, *before, **popen):
    """The exit status, and what was said."""
    result = world.run(*before, program("latchfs"), mount.backing, mount, "-o", f"remount,{options}", **popen)
    return result.returncode, result.stderr


def settings(mount):
    status = mount.status()
    return {name: status[name] for name in SETTINGS}, os.statvfs(mount).f_flag


def assert_refused(world, mount, options, words, status=32):
    before = settings(mount)
    result = remount(world, mount, f"timeout=77,{options}")
    assert result[0] == status and words in result[1] and settings(mount) == before


def id_of(key):
    return key.read_text().strip()[-8:]


class Holder:
    def __init__(self, mount):
        self.mount = mount
        self.actor, self.fd = opened(mount / "held")
        assert self.actor.lock(self.fd, WRITE) == OK

    def assert_holds(self):
        """With nodelegate, the new lock shows that the server still hears the mount."""
        other, fd = opened(self.mount / "other")
        assert (other.lock(fd, WRITE, wait=True), other.close(fd), self.actor.pwrite(self.fd, b"x", 0)) == (OK, OK, 1)
        assert self.mount.status()["counters"]["lost_sessions"] == 0


def test_time_outs_and_the_log_level_change_with_the_server_away(world, server):
    a, b = world.pair("nodelegate", "backoff_max=900", server=server)
    holder = Holder(a)
    server.pause()
    assert remount(world, a, "maxwait=200ms,timeout=3s,loglevel=debug,write_delay=0") == (0, "")
    server.resume()
    wanted = {"maxwait_ms": 200, "timeout_ms": 3000, "log_level": "debug", "write_delay_ms": 0, "backoff_max_ms": 900}
    assert wanted.items() <= a.status().items()
    (p, f), (q, g) = opened(a / "held"), opened(b / "held")
    assert (p.lock(f, WRITE, wait=True), q.lock(g, WRITE)) == ("ENOLCK", BUSY)
    assert remount(world, a, "maxwait=0") == (0, "")
    holder.assert_holds()


def test_an_option_that_cannot_change_is_named_unless_it_is_the_same(world, server):
    mount = world.mount(server)
    status = mount.status()
    assert_refused(world, mount, "ro,onlost=kill,allow_other", "'onlost', 'allow_other' cannot change", status=1)
    same = f"onlost=holder,volume={status['volume']},keys={status['keys']},hostname={os.uname().nodename},nosuid"
    assert remount(world, mount, same) == (0, "")


def test_the_mount_moves_to_another_address_of_its_server(world, server):
    old = world.proxy(server)
    mount = world.mount(old, "nodelegate")
    holder = Holder(mount)
    assert_refused(world, mount, f"server={world.server().address}", "wrong server")
    assert_refused(world, mount, f"server=127.0.0.1:{free_port()}", "name both")
    assert remount(world, mount, f"server={server.address}") == (0, "")
    old.cut()
    other, fd = opened(mount / "other")
    assert (other.lock(fd, WRITE), other.close(fd)) == (OK, OK)
    status = mount.status()
    assert (status["servers"], status["counters"]["failed_requests"]) == ([server.address], 0)
    holder.assert_holds()


def test_with_no_server_the_change_is_unchecked_and_counts_once_one_is_back(world, server):
    mount, key, port = world.mount(server, "nodelegate"), world.key(), free_port()
    holder = Holder(mount)
    assert_refused(world, mount, f"keyfile={key}", "start latchd with --key-file")
    server.stop()
    status, said = remount(world, mount, f"server=127.0.0.1:{port},keyfile={key.name}", cwd=key.parent)
    assert status == 0 and "unchecked" in said
    world.server("--key-file", key, port=port, state_dir=server.state_dir)
    holder.assert_holds()
    assert (mount.status()["key_file"], mount.status()["key_id"]) == (str(key), id_of(key))


def test_a_key_changes_only_to_one_that_the_server_takes(world):
    old, new, ring = world.key(), world.key(), world.key()
    ring.write_text(old.read_text() + new.read_text())
    server = world.server("--key-file", ring)
    mount = world.mount(server, "nodelegate", f"keyfile={old}")
    holder = Holder(mount)
    assert_refused(world, mount, f"keyfile={world.key()}", "wrong key")
    assert_refused(world, mount, f"keyfile={world.root}/absent", "No such file")
    assert remount(world, mount, f"keyfile={new}") == (0, "")
    ring.write_text(new.read_text())
    server.restart()
    mount.signal(signal.SIGHUP)
    mount.wait_for_log(f"reloaded the keys from {new}")
    holder.assert_holds()
    assert mount.status()["key_id"] == id_of(new)


def test_a_server_that_is_only_slow_does_not_let_a_wrong_key_in(world):
    key = world.key()
    server = world.server("--key-file", key)
    mount = world.mount(server, f"keyfile={key}")
    server.pause()
    assert_refused(world, mount, f"keyfile={world.key()}", "try again")
    server.resume()


def test_members_that_are_not_named_must_take_the_key_too(world):
    old, new, ring = world.key(), world.key(), world.key()
    ring.write_text(old.read_text() + new.read_text())
    cluster = Cluster(world, members=0)
    members = [cluster.member("--key-file", key) for key in (ring, old)]
    for member in members:
        member.start()
    mount = world.mount(members[0], f"keyfile={old}", "startwait=20")
    wait_until(lambda: mount.status()["owners"] == 2, "both members")
    assert_refused(world, mount, f"keyfile={new}", f"wrong key: {members[1].address}")


def test_a_ca_file_comes_and_changes(world, server):
    authority, stranger = make_certificate(world, "authority"), make_certificate(world, "stranger")
    certificate, key = make_certificate(world, "served", authority)
    mount = world.mount(server, "nodelegate")
    holder = Holder(mount)
    assert_refused(world, mount, f"cafile={authority[0]}", "http or https")
    server.stop()
    assert_refused(world, mount, f"cafile={world.root}", "not a regular file")
    server = world.server("--tls-cert", certificate, "--tls-key", key, port=server.port, state_dir=server.state_dir,
                          start=False)
    server.launch()  # it is not ready until the mount is back
    server.wait_for_log("is listening")
    assert_refused(world, mount, f"cafile={stranger[0]}", "cannot trust")
    assert remount(world, mount, f"cafile={authority[0]}") == (0, "")
    holder.assert_holds()


def test_ro_waits_for_writers_and_keeps_locks_and_flags(world, server):
    need_root()
    a, b = world.pair("noexec", "sync", "noatime", "nosymfollow", server=server)
    flags = os.statvfs(a).f_flag
    writer, fd = opened(a / "f")
    assert_refused(world, a, "ro", "open for writing")
    assert writer.close(fd) == OK
    with open(a / "f") as reader:
        fcntl.flock(reader, fcntl.LOCK_EX)
        assert remount(world, a, "ro") == remount(world, a, "timeout=9") == (0, "")
        assert (os.statvfs(a).f_flag, a.status()["timeout_ms"]) == (flags | os.ST_RDONLY, 9000)
        assert remount(world, a, "rw") == (0, "") and os.statvfs(a).f_flag == flags
        assert world.run("flock", "-n", b / "f", "true").returncode == 1


@pytest.mark.parametrize("who, options", [
    (("--reuid=60001", "--regid=60001", "--clear-groups"), ["allow_other"]),
    (("--bounding-set=-sys_admin",), ["allow_other"]),
    (("--bounding-set=-sys_admin",), []),
])
def test_other_users_and_a_confined_root_are_refused(world, who, options):
    need_root()
    mount = world.mount(None, "local", *options)
    status, said = remount(world, mount, "timeout=1", "setpriv", *who)
    assert status == 32 and "only root or the user who mounted" in said and mount.status()["timeout_ms"] == 5000


def test_other_ioctls_are_refused_as_ever(world):
    mount = world.mount(None, "local")
    directory = os.open(mount, os.O_RDONLY)
    with pytest.raises(OSError) as failure:
        fcntl.ioctl(directory, 0x6c01)
    os.close(directory)
    assert failure.value.errno == errno.ENOTTY


def test_a_dead_mount_and_none_are_told_apart(world):
    mount = world.mount(None, "local", start=False)
    assert "not mounted there" in remount(world, mount, "timeout=1")[1]
    mount.start()
    mount.kill()
    assert "dead mount" in remount(world, mount, "timeout=1")[1]


@pytest.mark.plain_only
def test_a_mount_of_the_first_release_stays_as_it_is(world):
    mount = released().start(world.mount(None, "local", start=False))
    status, said = remount(world, mount, "ro")
    assert status == 32 and "0.1.0" in said and not os.statvfs(mount).f_flag & os.ST_RDONLY


@pytest.mark.plain_only
def test_a_user_and_root_can_remount_the_users_own_mount(world, installed):
    machine = Machine(world, installed)
    user = "setpriv --reuid=65534 --regid=65534 --clear-groups"
    machine.run(f"install -d -o 65534 /srv/b /srv/m; {user} latchfs /srv/b /srv/m -o local")
    machine.run(f"{user} latchfs /srv/b /srv/m -o remount,timeout=7")
    assert "only root" in machine.run(f"{user} latchfs /srv/b /srv/m -o remount,ro,timeout=8", check=False).stderr
    machine.run("mount -o remount,ro,maxwait=3 /srv/m")
    status = machine.run(f"{user} getfattr --only-values -n system.latchfs.status /srv/m").stdout
    assert '"timeout_ms":7000,"maxwait_ms":3000' in status and "ro" in machine.mounts_on("/srv/m")[0]["options"]


@pytest.mark.plain_only
def test_mount_passes_it_on_with_and_without_an_fstab_line(world, server, installed):
    machine = Machine(world, installed)
    options = f"server={server.address},allow_other,noexec,timeout=7"

    def after(change):
        assert machine.run(f"mount -o {change} /mnt/shared").stderr == ""
        [mount] = machine.mounts_on("/mnt/shared")
        assert {"nosuid", "nodev", "noexec"} <= mount["options"]
        return "ro" in mount["options"], os.getxattr(machine / "mnt/shared", "system.latchfs.status").decode()

    machine.run(f"mkdir -p /srv/shared /mnt/shared; mount -t latchfs /srv/shared /mnt/shared -o {options}")
    assert after("remount,ro")[0]
    is_read_only, status = after("remount,maxwait=3")
    assert is_read_only and '"timeout_ms":7000,"maxwait_ms":3000' in status
    (machine / "etc/fstab").write_text(f"/srv/shared /mnt/shared latchfs {options},timeout=8,_netdev,nofail 0 0\n")
    is_read_only, status = after(f"remount,server={server.address}")
    assert not is_read_only and '"timeout_ms":8000,"maxwait_ms":3000' in status
    assert f'"servers":["{server.address}"]' in status
    machine.run("mount -f -o remount,ro,maxwait=4 /mnt/shared")
    machine.run("mount -t latchfs -o remount,backoff_min=6 /srv/shared /mnt/shared")
    is_read_only, status = after("remount")
    assert not is_read_only and '"maxwait_ms":3000,"backoff_min_ms":6' in status
