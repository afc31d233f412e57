"""Programs that keep a futex or a pid in a shared file are recognised, and run on one host at a time."""

import errno
import importlib.util
import os
import signal
import time

import pytest

from actors import OK, READ, UNLOCK, WRITE, SHARED, Actor, opened
from harness import SLACK, cannot_run
from harness.shared_memory import counter

TDB_MUTEX_LOCKING = 4096

_kept = {}  # in an actor: its open store


class Lmdb:
    module, shared_file = "lmdb", "/store/lock.mdb"

    def __init__(self, directory):
        import lmdb
        self.environment = lmdb.open(str(directory / "store"))

    def increment(self):
        with self.environment.begin(write=True) as transaction:
            value = int(transaction.get(b"count", b"0")) + 1
            transaction.put(b"count", b"%d" % value)
        return value

    def close(self):
        self.environment.close()


class SingleFileLmdb(Lmdb):
    shared_file = "/store.mdb-lock"

    def __init__(self, directory):
        import lmdb
        try:
            self.environment = lmdb.open(f"{directory}{self.shared_file.removesuffix('-lock')}", subdir=False)
        except lmdb.Error as error:
            raise ValueError(error) from error  # an actor answers with its text


class SingleFileLmdbByAnotherName(SingleFileLmdb):
    shared_file = "/store-lock"


class BerkeleyDb:
    module, shared_file = "bsddb3", "/__db.001"

    def __init__(self, directory):
        from bsddb3 import db
        self.environment = db.DBEnv()
        self.environment.open(str(directory), db.DB_CREATE | db.DB_INIT_MPOOL | db.DB_INIT_CDB)
        self.database = db.DB(self.environment)
        self.database.open("store", db.DB_BTREE, db.DB_CREATE)

    def increment(self):
        value = int(self.database.get(b"count", b"0")) + 1
        self.database.put(b"count", b"%d" % value)
        return value

    def close(self):
        self.database.close()
        self.environment.close()


class Tdb:
    module, shared_file, flags = "tdb", "/store.tdb", 0

    def __init__(self, directory):
        import tdb
        self.database = tdb.Tdb(f"{directory}{self.shared_file}", 0, self.flags, os.O_RDWR | os.O_CREAT)

    def increment(self):
        self.database.lock_all()
        value = int(self.database.get(b"count") or b"0") + 1
        self.database.store(b"count", b"%d" % value)
        self.database.unlock_all()
        return value

    def close(self):
        self.database.close()


class TdbWithMutexes(Tdb):
    flags = TDB_MUTEX_LOCKING


class TdbWithMutexesByAnotherName(TdbWithMutexes):
    shared_file = "/store.db"


def increment(program, directory):
    if not _kept:
        _kept["store"] = program(directory)
    return _kept["store"].increment()


def close_store():
    _kept.pop("store").close()


def need_module(name):
    if not importlib.util.find_spec(name):
        cannot_run(f"python3-{name} is missing; run scripts/setup")


@pytest.fixture(params=[SingleFileLmdb, BerkeleyDb, TdbWithMutexes, TdbWithMutexesByAnotherName])
def program(request):
    need_module(request.param.module)
    return request.param


@pytest.fixture
def named(world, server):
    return [world.mount(server, f"hostname={name}") for name in ("alpha", "beta")]


def assert_the_log_names_alpha(mount, program):
    mount.wait_for_log(f"{program.shared_file} is in use on another host")
    assert "alpha" in next(line for line in mount.log().splitlines() if "is in use on another host" in line)


def test_the_other_host_waits_and_its_log_says_for_whom(named, program):
    a, b = named
    p, neighbour, q = Actor(), Actor(), Actor()
    assert [p.call(increment, program, a.path), neighbour.call(increment, program, a.path)] == [1, 2]
    q.begin(increment, program, b.path)
    assert_the_log_names_alpha(b, program)
    assert [p.call(increment, program, a.path), p.call(close_store), q.blocked(0.1)] == [3, OK, True]
    assert [neighbour.call(close_store), q.result()] == [OK, 4]
    p.begin(increment, program, a.path)
    assert [p.blocked(0.1), q.call(increment, program, b.path), q.call(close_store), p.result()] == [True, 5, OK, 6]


def test_the_wait_can_be_killed(named, program):
    a, b = named
    p, q = Actor(), Actor()
    assert p.call(increment, program, a.path) == 1
    q.begin(increment, program, b.path)
    b.wait_for_log("is in use on another host")
    q.signal(signal.SIGKILL)
    assert q.ended(2 + SLACK)
    assert [p.call(increment, program, a.path), p.call(close_store)] == [2, OK]
    assert Actor().call(increment, program, b.path) == 3


def test_single_file_lmdb_by_another_name_is_refused_on_the_other_host(named):
    need_module("lmdb")
    (a, b), program = named, SingleFileLmdbByAnotherName
    p, neighbour, q = Actor(), Actor(), Actor()
    assert [p.call(increment, program, a.path), neighbour.call(increment, program, a.path)] == [1, 2]
    assert os.strerror(errno.EBUSY) in q.call(increment, program, b.path)
    assert_the_log_names_alpha(b, program)
    assert [p.call(increment, program, a.path), p.call(close_store), neighbour.call(close_store)] == [3, OK, OK]
    assert q.call(increment, program, b.path) == 4
    assert os.strerror(errno.EBUSY) in p.call(increment, program, a.path)


@pytest.mark.parametrize("program", [Lmdb, SingleFileLmdb], indirect=True)
def test_a_waiting_lmdb_loses_no_commit_when_the_holders_daemon_dies(world, program):
    """The table that the dead host leaves on the backing names an old transaction."""
    a, b = world.pair(server=world.server(lease=2))
    p, q = Actor(), Actor()
    assert [p.call(increment, program, a.path), p.call(close_store), p.call(increment, program, a.path)] == [1, OK, 2]
    q.begin(increment, program, b.path)
    b.wait_for_log("is in use on another host")
    assert [p.call(increment, program, a.path), p.call(increment, program, a.path)] == [3, 4]
    a.kill()
    assert [q.result(), q.call(close_store), q.call(increment, program, b.path)] == [5, OK, 6]


def test_a_plain_read_of_a_tdb_with_mutexes_is_refused_in_time(world, server):
    need_module("tdb")
    timeout = 0.5
    a, b = world.pair(f"timeout={timeout}", server=server)
    p = Actor()
    assert p.call(increment, TdbWithMutexes, a.path) == 1
    began = time.monotonic()
    cat = world.run("cat", b / "store.tdb", env=os.environ | {"LC_ALL": "C"})
    assert cat.returncode == 1 and os.strerror(errno.EBUSY) in cat.stderr
    assert time.monotonic() - began < 2 * timeout + SLACK  # the kernel tries a failed read twice
    assert p.call(close_store) == OK
    assert world.run("cat", b / "store.tdb", check=True).stdout.startswith("TDB file")


def increment_and_close(program, directory, times):
    for _ in range(times):
        increment(program, directory)
        close_store()


@pytest.mark.plain_only
def test_hosts_that_start_together_lose_no_update(named, program):
    actors = [Actor() for _ in named]
    for actor, mount in zip(actors, named):
        actor.begin(increment_and_close, program, mount.path, 10)
    assert [actor.result() for actor in actors] == [OK, OK]
    assert actors[0].call(increment, program, named[0].path) == 21


def test_other_lock_files_are_shared_as_ever(pair):
    (pair[0] / "yarn").write_text("not LMDB")
    for name, content in ("yarn-lock", ""), ("package-lock", "x" * 8192):
        (pair[0] / name).write_text(content)
        (p, f), (q, g) = (opened(mount / name) for mount in pair)
        assert [p.lock(f, READ, 0, 1), q.lock(g, READ, 0, 1), p.flock(f, SHARED), q.flock(g, SHARED)] == [OK] * 4


def test_an_interrupted_wait_for_the_first_byte_is_not_taken_for_lmdb(pair):
    (p, f), (q, g) = (opened(mount / "yarn-lock") for mount in pair)
    assert p.lock(f, WRITE, 0, 1) == OK
    q.begin("lock", g, WRITE, 0, 1, wait=True)
    assert q.blocked()
    q.interrupt()
    assert (q.result(), p.lock(f, UNLOCK)) == ("EINTR", OK)
    assert (q.lock(g, READ, 0, 1, wait=True), p.lock(f, READ, 0, 1)) == (OK, OK)


def fill_tdb(directory, letter, count):
    """The records make the file grow, so that the other host has to map it again."""
    for number in range(count):
        increment(Tdb, directory)
        _kept["store"].database.store(b"%s%d" % (letter, number), letter * 1000)


def tdb_records():
    database = _kept["store"].database
    return {key: database.get(key) for key in database.keys()}


@pytest.mark.parametrize("sshfs", [False, pytest.param(True, marks=pytest.mark.plain_only)], ids=["local", "sshfs"])
def test_tdb_with_fcntl_locks_works_from_two_hosts_at_once(world, sshfs):
    need_module("tdb")
    mounts, count = world.pair(sshfs=sshfs), 100
    actors = {b"p": Actor(), b"q": Actor()}
    assert [actor.call(increment, Tdb, mount.path) for actor, mount in zip(actors.values(), mounts)] == [1, 2]
    for (letter, actor), mount in zip(actors.items(), mounts):
        actor.begin(fill_tdb, mount.path, letter, count)
    assert [actor.result() for actor in actors.values()] == [OK, OK]
    expected = {b"%s%d" % (letter, number): letter * 1000 for letter in actors for number in range(count)}
    for actor in actors.values():
        assert actor.call(tdb_records) == expected | {b"count": b"%d" % (2 * count + 2)}
    assert all(counter(mount, "token_recalls") for mount in mounts)
