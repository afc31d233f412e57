"""The generic options that the kernel leaves to the daemon, servers and key files, O_TMPFILE, and the time of birth."""

import errno
import os
import re
import signal

import pytest

from actors import BUSY, OK, WRITE, Actor, opened
from harness import cannot_run, need, need_root, program


def test_noatime_keeps_access_times_for_every_user(world):
    need_root()
    world.run("mount", "-t", "tmpfs", "-o", "strictatime", "none", world.backing, check=True)
    (world.backing / "d").mkdir()
    (world.backing / "d/f").write_text("text")
    for options, is_kept in (("noatime", True), ("atime", False)):
        mount = world.mount(None, "local", "allow_other", options)
        for name in ("d", "d/f"):
            os.utime(world.backing / name, (1000, 2000))
        world.run("sh", "-c", "cat d/*", cwd=mount.path, user=60001, check=True)
        assert [os.stat(world.backing / name).st_atime == 1000 for name in ("d", "d/f")] == [is_kept] * 2


@pytest.mark.plain_only
@pytest.mark.parametrize("option", ["dirsync", "sync", "async"])
def test_dirsync_syncs_each_changed_directory(world, option):
    need("strace")
    mount, trace = world.mount(None, "local", option, start=False), world.root / "trace"
    mount.argv = ["strace", "-D", "-f", "-y", "-o", trace, "-e", "trace=fsync", *mount.argv]
    (world.backing / "a").mkdir()
    (world.backing / "b").mkdir()
    mount.start()
    world.run("sh", "-ec", ": >a/f; mkdir b/d; ln a/f a/g; ln -s f b/l; mv a/f b/f; rm a/g; rmdir b/d", cwd=mount.path,
              check=True)
    synced = "".join(re.findall(r"fsync\(\d+<.*/backing/([ab])>", trace.read_text()))
    assert synced == ("" if option == "async" else "ababbaab")


def test_nosymfollow_leaves_links_readable_and_a_context_is_accepted(world):
    need_root()
    mount = world.mount(None, "local", "nosymfollow", 'context="system_u:object_r:tmp_t:s0:c1,c2"')
    (mount / "f").touch()
    os.symlink("f", mount / "l")
    assert (Actor().open(mount / "l", os.O_RDONLY), os.readlink(mount / "l")) == ("ELOOP", "f")


def test_attr_timeout_bounds_staleness_and_a_lock_ends_it(world, server):
    (world.backing / "f").touch()
    (world.backing / "gone").touch()
    uncached, cached = world.mount(server, "attr_timeout=0"), world.mount(server, "attr_timeout=600")

    def view(mount):
        return os.stat(mount / "f").st_size, os.path.exists(mount / "gone")

    (p, f), (q, g) = opened(uncached / "lock"), opened(cached / "lock")
    assert (view(uncached), view(cached), p.lock(f, WRITE)) == ((0, True), (0, True), OK)
    view(uncached)
    (world.backing / "f").write_text("text")
    (world.backing / "gone").unlink()
    assert view(uncached) == (4, False)
    assert (p.close(f), q.lock(g, WRITE, wait=True), view(cached)) == (OK, OK, (4, False))


def test_a_bare_host_has_the_default_port(world):
    host, key = world.network().host(), world.key()
    world.server("--key-file", key, port=7390, host=host)
    p, f = opened(world.mount(host.ip, f"keyfile={key}", host=host) / "f")
    assert p.lock(f, WRITE) == OK
    world.latchctl("--server", host.ip, "--key-file", key, "status", host=host, check=True)


@pytest.mark.parametrize("owner, group, mode, refusal", [
    (0, 60002, 0o440, ""),
    (0, 0, 0o640, ""),
    (0, 60003, 0o440, "a group that this program is not in"),
    (60001, 60002, 0o440, "chown root"),
    (0, 60002, 0o644, "defaultMode: 0440"),
    (0, 60002, 0o660, "can write"),
])
def test_only_root_may_share_a_key_file_and_only_with_the_programs_group(world, owner, group, mode, refusal):
    need_root()
    key, helper = world.key(), world.root / "mount.latchfs"
    os.chown(key, owner, group)
    key.chmod(mode)
    helper.symlink_to(program("latchfs"))
    result = world.run(helper, "-f", "b", "m", "-o", f"server=127.0.0.1,keyfile={key}", extra_groups=[60002])
    assert result.returncode == (32 if refusal else 0) and refusal in result.stderr


def test_a_kubernetes_secret_is_reloaded_after_the_daemon_has_dropped_its_groups(world):
    need_root()
    secret = world.directory("secret")

    def publish(version):
        key = world.key().rename(world.directory(version) / "key")
        os.chown(key, 0, 60002)
        key.chmod(0o440)
        (secret / "..new").symlink_to(key.parent)
        (secret / "..new").rename(secret / "..data")
        return key.read_text().strip()[-8:]

    first = publish("first")
    (secret / "key").symlink_to("..data/key")
    mount = world.mount(None, "local", "allow_other", f"keyfile={secret}/key", extra_groups=[60002])
    assert mount.status()["key_id"] == first
    second = publish("second")
    mount.signal(signal.SIGHUP)
    mount.wait_for_log("reloaded the keys")
    assert mount.status()["key_id"] == second


def need_linux(*version):
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < version:
        cannot_run(f"needs Linux {version[0]}.{version[1]}")


def test_an_unnamed_file_keeps_its_lock_when_it_is_linked(world, pair):
    need_linux(6, 1)
    a, b = pair
    p = Actor()
    fd = p.call(os.open, a.path, os.O_TMPFILE | os.O_RDWR, 0o640)
    assert (p.write(fd, b"text"), p.lock(fd, WRITE), p.call(os.fstat, fd).st_nlink, os.listdir(b)) == (4, OK, 0, [])
    world.run("ln", "-L", f"/proc/{p.process.pid}/fd/{fd}", a / "f", check=True)
    q, g = opened(b / "f")
    assert (q.pread(g, 9, 0), q.lock(g, WRITE), p.call(os.fstat, fd).st_nlink) == (b"text", BUSY, 1)


def test_path_keys_refuse_an_unnamed_file(world):
    mount = world.mount(None, "local", "keys=path")
    assert Actor().call(os.open, mount.path, os.O_TMPFILE | os.O_RDWR) == errno.errorcode[errno.EOPNOTSUPP]


def test_the_time_of_birth_is_the_backings(world):
    need_linux(6, 6)
    mount = world.mount(None, "local")
    (mount / "f").write_text("text")
    shown, real = (world.run("stat", "-c", "%.9W %i %s %a %h %.9Y", top / "f", check=True).stdout.split()
                   for top in (mount.path, world.backing))
    assert shown == real
