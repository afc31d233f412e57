"""latchctl locks FILE, run by a user who cannot read the key."""

import json
import re
import shutil

import pytest

from actors import EXCLUSIVE, OK, opened
from harness import need_root, program, wait_until
from speaker import Speaker

FAILED, UNREACHABLE, DENIED = 1, 3, 4
USER = 61001


@pytest.fixture
def as_user(world):
    need_root()
    latchctl = shutil.copy(program("latchctl"), world.root)
    return lambda *arguments: world.run(latchctl, *arguments, user=USER, group=USER, extra_groups=[])


def site(world, *options):
    key = world.key()
    server = world.server("--key-file", key, lease=600)
    mounts = (world.mount(server, f"keyfile={key},allow_other,hostname={name}", *options) for name in ("alpha", "beta"))
    (world.backing / "job").touch(0o644)
    return server, key, *mounts


def test_a_user_sees_who_holds_a_file_and_whether_its_host_is_dead(world, as_user):
    _, _, a, b = site(world)
    other, fd = opened(a / "other")
    assert other.flock(fd, EXCLUSIVE) == OK
    world.spawn("flock", a / "job", "sh", "-c", "sleep 100 # \x1b[2J")
    table = wait_until(lambda: as_user("locks", b / "job").stdout, "the lock")
    assert re.fullmatch(r"HOST .* COMMAND-LINE\nalpha +\d+ +root +flock .* /job +flock .* 100 # \\x1b\[2J\n", table)
    [row] = json.loads(as_user("--json", "locks", b / "job").stdout)["locks"]
    assert (row["user"], row["service"]) == ("root", b.status()["service"])
    assert "sleep 100" in world.latchctl("locks", b, check=True).stdout

    world.spawn("flock", b / "job", "true")
    wait_until(lambda: "waiting" in as_user("locks", b / "job").stdout, "the waiter")
    a.kill()
    dead = re.compile(r"\nalpha \(dead\) .*\nbeta .* alpha:\d+\(flock\) \(dead\) ")
    wait_until(lambda: dead.search(as_user("locks", b / "job").stdout), "the mark")


def test_each_refusal_says_why(world, as_user):
    server, _, a, _ = site(world, "timeout=0.3")
    (a / "secret").touch(0o600)

    def refusal(*arguments):
        result = as_user("locks", *arguments)
        assert not result.stdout and len(result.stderr.splitlines()) == 1, result
        return result.returncode, result.stderr

    for arguments, message in [([a / "secret"], "may not open"), ([a], "locks FILE"),
                               (["--no-recall", a / "job"], "key file")]:
        status, line = refusal(*arguments)
        assert status == DENIED and message in line
    server.kill()
    status, line = refusal(a / "job")
    assert status == UNREACHABLE and "no answer from a lock server" in line
    server.start()


def test_a_list_too_long_for_the_mount_is_cut_only_for_those_with_no_key(world, as_user):
    server, key, a, _ = site(world)
    lock = {"op": "lock", "key": a.status("job")["key"], "owner": "1".zfill(16), "mode": "write"}
    speaker = Speaker(server, key=key).join()
    speaker.exchange(*(lock | {"start": 2 * i, "end": 2 * i} for i in range(400)))
    speaker.connection.close()
    cut = as_user("--json", "locks", a / "job")
    assert cut.returncode == FAILED and "only a part" in cut.stderr and 0 < len(json.loads(cut.stdout)["locks"]) < 400
    assert len(json.loads(world.latchctl("--json", "locks", a / "job", check=True).stdout)["locks"]) == 400
