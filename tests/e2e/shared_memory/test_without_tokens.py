"""A mount or a server that does not use a file's token keeps the file to one host at a time."""

import pytest

from actors import BUSY, OK, READ, UNLOCK, WRITE
from harness.release import released
from harness.shared_memory import Database, Mapper, counter


@pytest.fixture(scope="session")
def release():
    return released()


@pytest.fixture(params=["released", "coherent=", "coherent=*.npy,onehost=*.one"])
def mixed(request, world, release):
    """A mount that uses the token of *-shm, and one that does not."""
    server = world.server(lease=600)
    if request.param == "released":
        return world.mount(server), release.start(world.mount(server, start=False))
    return world.mount(server), world.mount(server, request.param)


def test_their_locks_conflict_on_the_whole_file(mixed):
    p, q = (Mapper(mount / "f-shm") for mount in mixed)
    assert [p.lock(p.fd, READ, 128, 1), p.store(b"token"), q.lock(q.fd, READ, 500, 1)] == [OK, OK, BUSY]
    q.begin("lock", q.fd, READ, 500, 1, wait=True)
    assert [q.blocked(0.1), p.lock(p.fd, UNLOCK), q.result(), q.load(5)] == [True, OK, OK, b"token"]
    assert [q.store(b"plain"), p.lock(p.fd, READ, 128, 1), q.lock(q.fd, UNLOCK)] == [OK, BUSY, OK]
    assert [p.lock(p.fd, READ, 128, 1, wait=True), p.load(5)] == [OK, b"plain"]


def test_a_lock_recalls_the_token_and_keeps_it_away(mixed):
    p, q = (Mapper(mount / "f-shm") for mount in mixed)
    assert [p.store(b"token"), q.lock(q.fd, WRITE, 0, 1, wait=True), q.load(5)] == [OK, OK, b"token"]
    p.begin_load(5)
    assert [p.blocked(0.1), q.store(b"plain"), q.lock(q.fd, UNLOCK), p.result()] == [True, OK, OK, b"plain"]


def assert_wal_works_in_turns(first, second):
    Database(first / "db").create().disconnect()
    values = []
    for here, there in (first, second), (second, first):
        p, q = Database(here / "db"), Database(there / "db")
        one, two = len(values), len(values) + 1
        p.insert(one)
        q.begin_sql(f"INSERT INTO t VALUES ({two})")
        there.wait_for_log("/db-shm is in use on another host")
        assert (p.values(), p.disconnect()) == ([*values, one], OK)
        if (result := q.result()) != []:
            assert result in ("database is locked", "locking protocol")
            q.insert(two)
        values += [one, two]
        assert (q.values(), q.is_intact(), q.disconnect()) == (values, True, OK)


def test_wal_works_in_turns_beside_a_released_mount(world, release):
    server = world.server(lease=600)
    assert_wal_works_in_turns(world.mount(server), release.start(world.mount(server, start=False)))


def test_with_a_released_server_coherent_means_onehost(world, release):
    server = release.start(world.server(lease=600, start=False))
    a, b = world.pair(server=server)
    assert_wal_works_in_turns(a, b)
    p, q = Mapper(a / "x.tdb"), Mapper(b / "x.tdb")
    assert [p.lock(p.fd, READ, 0, 1), p.store(b"data"), q.lock(q.fd, READ, 9, 1)] == [OK, OK, BUSY]
    assert [p.lock(p.fd, UNLOCK), q.lock(q.fd, READ, 9, 1), q.load(4)] == [OK, OK, b"data"]
    assert server.metric('http_responses_total{code="4xx"}') == 0
    assert [counter(mount, "token_grants") for mount in (a, b)] == [0, 0]
