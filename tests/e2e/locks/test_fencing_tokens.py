"""system.latchfs.token rises with every exclusive grant of a file."""

import os

import pytest

from actors import BUSY, EXCLUSIVE, OK, READ, RELEASE, SHARED, UNLOCK, WRITE, Actor, opened
from harness import need_root, wait_until
from harness.cluster import Cluster
from harness.release import released
from harness.rivals import Rivals

NOBODY = 65534


def token_of(actor, fd):
    value = actor.call(os.getxattr, fd, "system.latchfs.token")
    return int(value) if isinstance(value, bytes) else value


def take_turns(holders, turns):
    tokens = []
    for turn in turns:
        actor, fd = holders[turn]
        assert actor.flock(fd, EXCLUSIVE, wait=True) == OK
        tokens.append(token_of(actor, fd))
        assert (token_of(actor, fd), actor.flock(fd, RELEASE)) == (tokens[-1], OK)
    return tokens


def assert_rising(tokens):
    assert all(isinstance(token, int) and 0 < token < 2 ** 63 for token in tokens), tokens
    assert tokens == sorted(set(tokens))


@pytest.mark.parametrize("option", ["delegate", "nodelegate"])
def test_it_rises_through_handoffs_restarts_and_an_adoption(world, option):
    server = world.server(lease=1)
    mounts = world.pair(option, server=server)
    holders = [opened(mount / "f") for mount in mounts]
    tokens = take_turns(holders, [0, 0, 0, 1, 0, 1, 1])
    server.restart()
    tokens += take_turns(holders, [1, 0, 0])
    server.kill()
    world.server("--adopt", mounts[0].status()["service"], lease=1, port=server.port)
    tokens += take_turns(holders, [0, 1])
    assert_rising(tokens)


def test_it_rises_through_a_failover(world):
    cluster = Cluster(world, members=2)
    owner, survivor = cluster.members
    mounts = world.pair("timeout=60", server=cluster.members)
    name = cluster.files()[owner]
    holders = [opened(mount / name) for mount in mounts]
    tokens = take_turns(holders, [0, 1, 1])
    owner.kill()
    cluster.settle([survivor])
    assert_rising(tokens + take_turns(holders, [1, 0]))


def test_a_grant_keeps_its_token_through_a_restart_and_costs_no_write(world, server):
    p, f = opened(world.mount(server) / "f")
    stored = {path: path.stat().st_mtime_ns for path in server.state_dir.iterdir()}
    assert_rising(take_turns([(p, f)], [0] * 20))
    assert {path: path.stat().st_mtime_ns for path in server.state_dir.iterdir()} == stored
    assert p.lock(f, WRITE) == OK
    token = token_of(p, f)
    server.restart()
    assert (p.lock(f, WRITE, 5, 1), token_of(p, f)) == (OK, token)


def test_a_reader_gets_one_between_those_of_the_writers(pair):
    (p, f), (q, g) = (opened(mount / "f") for mount in pair)
    tokens = []
    for actor, fd, mode in (p, f, WRITE), (q, g, WRITE), (p, f, READ), (p, f, WRITE):
        assert actor.lock(fd, mode, wait=True) == OK
        tokens.append(token_of(actor, fd))
        assert mode == READ or actor.lock(fd, UNLOCK) == OK
    assert_rising(tokens)


def test_it_follows_a_rename_with_path_keys(world):
    a, b = world.pair("keys=path")
    earlier = take_turns([opened(b / "new")], [0])
    p, f = opened(a / "old")
    assert p.flock(f, EXCLUSIVE) == OK
    os.rename(a / "old", a / "new")
    assert_rising([*earlier, token_of(p, f)])


def test_there_is_none_without_a_lock_on_this_host(pair):
    (p, f), (q, g) = (opened(mount / "f") for mount in pair)
    assert (token_of(p, f), q.flock(g, SHARED), token_of(p, f)) == ("ENODATA", OK, "ENODATA")
    assert (q.flock(g, RELEASE), token_of(q, g)) == (OK, "ENODATA")


def test_it_fails_in_doubt_and_once_the_lock_is_lost(world):
    hosts = Rivals(world, "timeout=0.3")
    p, f = opened(hosts.a / "f")
    assert p.lock(f, WRITE) == OK
    first = token_of(p, f)
    hosts.doubt()
    assert token_of(p, f) == "ENOLCK"
    hosts.lose()
    assert token_of(p, f) == "EIO"
    second = token_of(hosts.rival, hosts.fd)
    assert hosts.rival.close(hosts.fd) == OK
    neighbour, n = opened(hosts.a / "f")
    assert neighbour.lock(n, WRITE, wait=True) == OK
    assert token_of(p, f) == "EIO"
    wait_until(lambda: token_of(neighbour, n) != "ENOLCK", "the new holder's token")
    assert_rising([first, second, token_of(neighbour, n)])


def test_an_orphan_of_a_lost_holder_does_not_get_the_next_holders(world):
    mount = world.mount(world.server(lease=1))
    p, f = opened(mount / "f")
    assert p.flock(f, EXCLUSIVE) == OK
    orphan = p.fork()
    p.kill()
    assert isinstance(token_of(orphan, f), int)
    world.latchctl("evict", mount.status()["session"], mount, check=True)
    neighbour, n = opened(mount / "f")
    assert neighbour.flock(n, EXCLUSIVE, wait=True) == OK
    assert (isinstance(token_of(neighbour, n), int), token_of(orphan, f)) == (True, "EIO")
    again = orphan.open(mount / "f")
    assert (orphan.flock(again, EXCLUSIVE), token_of(orphan, again)) == (BUSY, "EIO")


def test_a_reader_beside_a_writer_leaves_its_token_alone(pair):
    (p, f), (reader, r) = opened(pair[0] / "f"), opened(pair[0] / "f")
    assert p.flock(f, EXCLUSIVE) == OK
    token = token_of(p, f)
    assert (reader.lock(r, READ), token_of(p, f)) == (OK, token)


@pytest.mark.parametrize("mode", [READ, WRITE], ids=["read", "write"])
def test_a_new_reader_gets_one_above_the_last_writers_of_its_range(pair, mode):
    (p, f), (q, g), (reader, r) = (opened(mount / "f") for mount in (*pair, pair[0]))
    assert (p.lock(f, mode, 0, 1), q.lock(g, WRITE, 5, 1)) == (OK, OK)
    tokens = [token_of(p, f), token_of(q, g)]
    assert (q.lock(g, UNLOCK), reader.lock(r, READ, 5, 1)) == (OK, OK)
    assert_rising([*tokens, token_of(reader, r)])


def test_a_holder_that_has_dropped_root_gets_one_and_no_other_user_does(world, server):
    need_root()
    path = world.mount(server, "allow_other") / "f"
    (p, f), stranger = opened(path), Actor()
    path.chmod(0o600)
    assert (p.flock(f, EXCLUSIVE), p.call(os.setuid, NOBODY), stranger.call(os.setuid, NOBODY)) == (OK, OK, OK)
    assert (isinstance(token_of(p, f), int), token_of(stranger, path)) == (True, "EACCES")


def test_an_older_server_and_a_local_mount_have_none(world):
    old = released().start(world.server(start=False))
    for mount in world.mount(old), world.mount(None, "local", backing=world.directory("other")):
        p, f = opened(mount / "f")
        assert (p.flock(f, EXCLUSIVE), token_of(p, f)) in [(OK, "EOPNOTSUPP"), (OK, "ENOTSUP")]
