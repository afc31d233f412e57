"""Programs that share memory between their processes run on one host at a time."""

import pytest

from actors import BUSY, OK, READ, SHARED, WRITE, Actor, opened
from harness import cannot_run
from harness.shared_memory import Database

_kept = {}  # in an actor: its open database


def lmdb_increment(path):
    import lmdb
    if path not in _kept:
        _kept[path] = lmdb.open(str(path))
    with _kept[path].begin(write=True) as transaction:
        value = int(transaction.get(b"count", b"0")) + 1
        transaction.put(b"count", b"%d" % value)
    return value


def close_database():
    _kept.popitem()[1].close()


@pytest.mark.parametrize("option", ["coherent=", "coherent=,nodelegate", "onehost=*-shm"])
def test_any_lock_keeps_other_hosts_off_the_whole_file(world, option):
    a, b = world.pair(option)
    (p, f), (neighbour, n) = opened(a / "db-shm"), opened(a / "db-shm")
    assert (p.lock(f, READ, 128, 1), neighbour.lock(n, WRITE, 0, 1)) == (OK, OK)
    q = Actor()
    for _ in range(2):
        g = q.open(b / "db-shm")
        assert (q.lock(g, READ, 500, 1), q.probe(g, READ, 500, 1)) == (BUSY, (WRITE, 0, 0))
        assert q.close(g) == OK
    q.begin("lock", q.open(b / "db-shm"), READ, 500, 1, wait=True)
    assert (p.close(f), q.blocked(0.1), neighbour.close(n), q.result()) == (OK, True, OK, OK)
    assert b.whole_log().count("/db-shm is in use on another host") == 1


def test_the_option_replaces_the_default_globs(world):
    a, b = world.pair("coherent=,onehost=*.one:d/*")
    (a / "d").mkdir()
    results = {}
    for name in ("x.one", "d/x", "x.one.not", "db-shm"):
        (p, f), (q, g) = opened(a / name), opened(b / name)
        assert p.flock(f, SHARED) == OK
        results[name] = q.flock(g, SHARED)
    assert results == {"x.one": BUSY, "d/x": BUSY, "x.one.not": OK, "db-shm": OK}


def test_without_tokens_sqlite_in_wal_mode_works_on_one_host_at_a_time(world):
    a, b = world.pair("coherent=")
    p, neighbour, q = Database(a / "db").create(), Database(a / "db"), Database(b / "db")
    neighbour.insert(1)
    q.begin_sql("INSERT INTO t VALUES (2)")
    b.wait_for_log("/db-shm is in use on another host")
    assert p.values() == [1]
    assert p.disconnect() == neighbour.disconnect() == OK
    if (result := q.result()) != []:
        assert result in ("database is locked", "locking protocol")
        q.insert(2)
    assert q.disconnect() == OK
    assert p.values() == [1, 2] and p.is_intact()


def test_lmdb_waits_for_the_other_host(pair):
    try:
        import lmdb  # noqa: F401
    except ImportError:
        cannot_run("python3-lmdb is missing; run scripts/setup")
    here, there = (mount / "environment" for mount in pair)
    p, neighbour, q = Actor(), Actor(), Actor()
    assert (p.call(lmdb_increment, here), neighbour.call(lmdb_increment, here)) == (1, 2)
    q.begin(lmdb_increment, there)
    pair[1].wait_for_log("lock.mdb is in use on another host")
    assert (p.call(lmdb_increment, here), q.blocked(0.1)) == (3, True)
    assert p.call(close_database) == neighbour.call(close_database) == OK
    assert (q.result(), q.call(close_database), p.call(lmdb_increment, here)) == (4, OK, 5)
