"""system.latchfs.locks tells any user who is in the way on one file."""

import json
import os
import pwd
import signal

import pytest

from actors import EXCLUSIVE, OK, WRITE, Actor, opened
from harness import need_root, wait_until
from harness.release import released

XATTR = "system.latchfs.locks"
NOBODY = pwd.getpwnam("nobody")


def rows_of(path):
    listing = json.loads(os.getxattr(path, XATTR))
    assert listing["is_complete"]
    return listing["locks"]


def become_nobody():
    os.setgroups([])
    os.setgid(NOBODY.pw_gid)
    os.setuid(NOBODY.pw_uid)


@pytest.fixture
def named(world):
    key = world.key()
    server = world.server("--key-file", key)
    return [world.mount(server, f"keyfile={key},hostname={name},allow_other") for name in ("alpha", "beta")]


def test_it_names_the_holder_and_the_waiter_with_user_and_command_line(world, named):
    need_root()
    a, b = named
    (a / "job").touch(0o666)
    holder = world.spawn("flock", a / "job", "sleep", "60", user=NOBODY.pw_uid)
    wait_until(lambda: rows_of(b / "job"), "the lock")
    waiter = world.spawn("flock", b / "job", "echo", "tab\there")
    wait_until(lambda: len(rows_of(b / "job")) == 2, "the wait")
    held, waiting = rows_of(b / "job")
    assert (held["host"], held["pid"], held["user"]) == ("alpha", holder.pid, "nobody")
    assert (held["command_line"], held["is_silent"]) == (f"flock {a}/job sleep 60", False)
    assert (waiting["host"], waiting["pid"], waiting["user"]) == ("beta", waiter.pid, "root")
    assert waiting["command_line"].endswith("echo tab\\x09here")
    assert (waiting["blocker"]["user"], waiting["blocker"]["command_line"]) == ("nobody", held["command_line"])


def test_it_names_the_heir_of_a_process_that_has_exited(world, named):
    """An older process has the file open too, and a waiter on the same host."""
    a, b = named
    bystander = opened(a / "job")
    world.run("flock", a / "job", "sh", "-c", f"sleep 60 > /dev/null 2>&1 & echo $! > {world.root}/pid", check=True)
    heir = int((world.root / "pid").read_text())
    try:
        waiter = world.spawn("flock", a / "job", "true")
        wait_until(lambda: len(rows_of(b / "job")) == 2, "the wait")
        wait_until(lambda: rows_of(b / "job")[0]["command"] == "sleep", "the heir's execve")
        assert [(row["pid"], row["state"]) for row in rows_of(b / "job")] == [(heir, "held"), (waiter.pid, "waiting")]
    finally:
        os.kill(heir, signal.SIGKILL)
    assert bystander[0].close(bystander[1]) == OK


def test_a_user_sees_only_a_file_that_it_can_open_and_no_other_name_of_it(named):
    need_root()
    a, b = named
    (a / "private").mkdir(0o700)
    holders = [opened(a / name) for name in ("private/name", "secret", "other")]
    os.link(a / "private/name", a / "public")
    (a / "public").chmod(0o622)
    (a / "secret").chmod(0o600)
    assert [actor.lock(fd, WRITE) for actor, fd in holders] == [OK] * 3
    user = Actor()
    assert user.call(become_nobody) == OK
    assert [(row["path"], row["pid"]) for row in user.call(rows_of, b / "public")] == [("/public", holders[0][0].pid)]
    assert (user.call(rows_of, b / "secret"), user.call(rows_of, b.path)) == ("EACCES", "EISDIR")


def test_a_removed_file_does_not_show_its_successor(world):
    mount = world.mount(world.server(), "keys=path")
    p, f = opened(mount / "f")
    (mount / "f").unlink()
    q, g = opened(mount / "f")
    assert (q.flock(g, EXCLUSIVE), p.call(rows_of, f)) == (OK, "ENOENT")


def test_a_dead_hosts_lock_is_marked(world):
    a, b = world.pair("nodelegate")
    p, f = opened(a / "f")
    assert p.flock(f, EXCLUSIVE) == OK
    a.kill()
    wait_until(lambda: [row["is_silent"] for row in rows_of(b / "f")] == [True], "the mark")


def test_a_long_list_is_cut_short_and_says_so(pair):
    p, f = opened(pair[0] / "f")
    assert [p.lock(f, WRITE, 2 * byte, 1) for byte in range(300)] == [OK] * 300
    listing = json.loads(os.getxattr(pair[1] / "f", XATTR))
    assert not listing["is_complete"] and 100 < len(listing["locks"]) < 300


def test_it_fails_with_no_server(world, server):
    mount = world.mount(server, "timeout=0.3")
    (mount / "f").touch()
    server.kill()
    assert Actor().call(rows_of, mount / "f") == "ENOLCK"


@pytest.mark.parametrize("old", ["server", "holder"])
def test_an_older_party_leaves_only_the_details_out(world, old):
    server = released().start(world.server(start=False)) if old == "server" else world.server()
    a = released().start(world.mount(server, start=False)) if old == "holder" else world.mount(server)
    p, f = opened(a / "f")
    assert p.flock(f, EXCLUSIVE) == OK
    assert [(row["pid"], row.get("user", "")) for row in rows_of(world.mount(server) / "f")] == [(p.pid, "")]
