"""One host at a time holds a coherent file's token, so all see one file, with no lock."""

import json
import mmap
import os

import pytest

from actors import BUSY, OK, READ, UNLOCK, WRITE, Actor, opened
from harness import wait_until
from harness.shared_memory import CHECKSUM, PAGE, WAL_WRITE_LOCK, TOKEN_OFF, Database, Mapper, assert_coherent, counter

APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND


@pytest.fixture
def server(world):
    """No lease ends within a test, so a server may be paused."""
    return world.server(lease=600)


@pytest.fixture(params=["delegate", "nodelegate", pytest.param("wait=poll", marks=pytest.mark.plain_only), "sshfs"])
def any_pair(request, world, server):
    if request.param == "sshfs":
        return world.pair(server=server, sshfs=True)
    return world.pair(request.param, server=server)


def test_stores_reads_and_writes_are_coherent(any_pair):
    p, q = (Mapper(mount / "f-shm") for mount in any_pair)
    assert_coherent(p, q)
    for one, other, data in (p, q, b"from p"), (q, p, b"from q"):
        assert (one.store(data), other.pread(other.fd, 6, 0)) == (OK, data)
        assert (one.pwrite(one.fd, data, PAGE), other.load(6, PAGE)) == (6, data)
        assert (one.pwrite(one.fd, data, 100), other.pread(other.fd, 6, 100)) == (6, data)


def test_a_write_of_a_whole_page_is_recalled_too(any_pair):
    """The kernel caches such a page without having read it."""
    (p, f), (q, g) = (opened(mount / "f-shm") for mount in any_pair)
    assert (p.pwrite(f, b"p" * PAGE, 0), q.pwrite(g, b"q" * PAGE, 0)) == (PAGE, PAGE)
    assert (p.pread(f, PAGE, 0), q.pread(g, PAGE, 0)) == (b"q" * PAGE, b"q" * PAGE)


def test_growth_and_truncation_are_coherent(any_pair):
    (p, f), (q, g) = (opened(mount / "f-shm") for mount in any_pair)
    assert (q.pread(g, 99, 0), p.pwrite(f, b"0123456789", 0), q.pread(g, 99, 0)) == (b"", 10, b"0123456789")
    assert (q.ftruncate(g, 4), p.pread(f, 99, 0), p.fstat(f).st_size) == (OK, b"0123", 4)
    assert (p.ftruncate(f, 6), q.pread(g, 99, 0), q.fstat(g).st_size) == (OK, b"0123\0\0", 6)
    assert (p.pwrite(f, b"far", 3 * PAGE), q.pread(g, 99, 3 * PAGE)) == (3, b"far")
    assert (p.close(p.open(any_pair[0] / "f-shm", os.O_WRONLY | os.O_TRUNC)), q.pread(g, 99, 0)) == (OK, b"")


def test_a_truncation_is_not_undone_by_another_hosts_dirty_pages(any_pair):
    p, (q, g) = Mapper(any_pair[0] / "f-shm"), opened(any_pair[1] / "f-shm")
    assert (p.store(b"kept"), p.store(b"gone", PAGE), q.ftruncate(g, PAGE)) == (OK, OK, OK)
    assert (q.ftruncate(g, 2 * PAGE), p.load(4), p.load(4, PAGE)) == (OK, b"kept", bytes(4))


def test_a_create_that_loses_its_race_truncates_with_the_token(world, server):
    backing = world.faultfs()
    a, b = world.mount(server, backing=backing), world.mount(server, backing=world.faultfs())
    hang, late = backing.hang("create", "f-shm"), Actor()
    late.begin("open", a / "f-shm", os.O_RDWR | os.O_CREAT | os.O_TRUNC)
    hang.wait()
    early = Mapper(b / "f-shm")
    assert early.store(b"gone") == OK
    hang.lift()
    fd = late.result()
    assert (late.ftruncate(fd, PAGE), early.load(4), late.pread(fd, 4, 0)) == (OK, bytes(4), bytes(4))


def append_lines(fd, letter, count):
    for number in range(count):
        os.write(fd, b"%s%d\n" % (letter, number))


def test_appends_from_two_hosts_are_all_kept(any_pair):
    appenders = {letter: opened(mount / "log-shm", APPEND) for letter, mount in zip((b"p", b"q"), any_pair)}
    for letter, (actor, fd) in appenders.items():
        actor.begin(append_lines, fd, letter, 200)
    assert [actor.result() for actor, _ in appenders.values()] == [OK, OK]
    for mount in any_pair:
        reader, fd = opened(mount / "log-shm")
        lines = reader.pread(fd, 9999, 0).split()
        for letter in appenders:
            assert [line for line in lines if line[:1] == letter] == [b"%s%d" % (letter, n) for n in range(200)]


@pytest.mark.plain_only
@pytest.mark.parametrize("option, coherent", [
    ("", {"db-shm", "x.tdb"}),
    ("coherent=*.npy:d/*", {"x.npy", "d/x"}),
    ("onehost=*-shm", {"x.tdb"}),
    ("coherent=", set()),
    (TOKEN_OFF, set()),
])
def test_the_options_choose_the_files(world, option, coherent):
    a, b = world.pair(option)
    (a / "d").mkdir()
    found = set()
    for name in "db-shm", "x.tdb", "x.npy", "d/x", "db-shm.not":
        p, q = Mapper(a / name), Mapper(b / name)
        if (q.load(3), p.store(b"new"), q.load(3)) == (bytes(3), OK, b"new"):
            found.add(name)
    assert found == coherent


def test_locks_on_a_coherent_file_are_ordinary(any_pair):
    p, q = (Mapper(mount / "f-shm") for mount in any_pair)
    assert [p.lock(p.fd, READ, 128, 1), p.lock(p.fd, WRITE, 0, 1), p.store(b"p")] == [OK] * 3
    assert [q.lock(q.fd, READ, 128, 1), q.lock(q.fd, WRITE, 1, 1), q.lock(q.fd, READ, 0, 1)] == [OK, OK, BUSY]
    assert [q.probe(q.fd, WRITE, 0, 1), q.probe(q.fd, WRITE, 500, 1)] == [(WRITE, 0, 1), OK]
    assert_coherent(p, q)


def test_a_lone_host_needs_no_server(pair, server):
    writer, reader = Database(pair[0] / "db").create(), Database(pair[0] / "db")
    writer.insert(0)
    assert reader.values() == [0]
    operations = server.metric("operations_total")
    writer.insert(*range(1, 20))
    assert (reader.values(), server.metric("operations_total")) == (list(range(20)), operations)
    server.pause()
    writer.insert(*range(20, 40))
    assert (reader.values(), counter(pair[0], "token_recalls")) == (list(range(40)), 0)


def test_the_last_close_gives_the_token_up(world, pair):
    p, neighbour = Mapper(pair[0] / "f-shm"), Mapper(pair[0] / "f-shm")
    assert (p.store(b"data"), p.leave(), neighbour.load(4), pair[0].status()["tokens"]) == (OK, OK, b"data", 1)
    assert neighbour.leave() == OK
    wait_until(lambda: pair[0].status()["tokens"] == 0, "the token to go")
    q = Mapper(pair[1] / "f-shm")
    assert (q.load(4), q.store(b"more"), Mapper(pair[0] / "f-shm").load(4)) == (b"data", OK, b"more")


def spin_until_set(fd):
    with mmap.mmap(fd, PAGE) as mapping:
        while not mapping[0]:
            mapping[1] ^= 1


def test_spinners_cannot_starve_another_host(world, server):
    mounts = [world.mount(server) for _ in range(3)]
    p = Mapper(mounts[0] / "f-shm")
    spinners = [opened(mount / "f-shm") for mount in mounts[1:]]
    for spinner, fd in spinners:
        spinner.begin(spin_until_set, fd)
    for turn in range(1, 21):
        recalls = counter(mounts[0], "token_recalls")
        assert p.store(bytes([turn]), PAGE) == OK
        wait_until(lambda: counter(mounts[0], "token_recalls") > recalls or not mounts[0].status()["tokens"],
                   "a spinner to take the token")
    assert [p.load(1, PAGE), p.store(b"\1"), *(spinner.result() for spinner, _ in spinners)] == [b"\x14", OK, OK, OK]


def test_the_header_is_spoilt_on_the_backing_only_while_a_writer_has_the_token(world, pair):
    """So whoever follows a dead writer rebuilds the index from the WAL."""
    def on_backing():
        return (world.backing / "db-shm").read_bytes()[CHECKSUM]

    p, q = (Mapper(mount / "db-shm") for mount in pair)
    assert (p.store(b"checksum", CHECKSUM.start), p.sync(), on_backing()) == (OK, OK, b"checksum")
    assert (p.lock(p.fd, WRITE, WAL_WRITE_LOCK, 1), p.store(b"CHECKSUM", CHECKSUM.start)) == (OK, OK)
    assert on_backing() not in (b"checksum", b"CHECKSUM")
    assert (p.lock(p.fd, UNLOCK), p.sync()) == (OK, OK)
    assert on_backing() not in (b"checksum", b"CHECKSUM")

    assert (p.call(drop_cached_pages, p.fd), p.pread(p.fd, 8, CHECKSUM.start)) == (OK, b"CHECKSUM")
    assert (q.load(8, CHECKSUM.start), on_backing()) == (b"CHECKSUM", b"CHECKSUM")


def drop_cached_pages(fd):
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)


def test_the_true_header_is_read_from_a_spoilt_file_and_left_at_the_last_close(world, pair):
    p, f = opened(pair[0] / "db-shm")
    header = bytes(range(100))
    assert (p.lock(f, WRITE, WAL_WRITE_LOCK, 1), p.pwrite(f, header, 0), p.fsync(f)) == (OK, 100, OK)
    assert (world.backing / "db-shm").read_bytes() != header
    assert (p.call(drop_cached_pages, f), p.pread(f, 999, 0), p.close(f)) == (OK, header, OK)
    wait_until(lambda: (world.backing / "db-shm").read_bytes() == header, "the true header")


@pytest.mark.parametrize("old, new, moved", [("d/f-shm", "d/g-shm", "d/g-shm"), ("d", "e", "e/f-shm")],
                         ids=["file", "directory"])
@pytest.mark.parametrize("option", ["delegate", "nodelegate"])
def test_the_token_follows_a_rename_with_path_keys(world, server, option, old, new, moved):
    a, b = world.pair("keys=path", option, server=server)
    (a / "d").mkdir()
    p = Mapper(a / "d/f-shm")
    assert (p.store(b"before"), Actor().rename(a / old, a / new), p.store(b"after", PAGE)) == (OK, OK, OK)
    q = Mapper(b / moved)
    assert (q.load(6), q.load(5, PAGE)) == (b"before", b"after")
    assert_coherent(p, q)


@pytest.mark.parametrize("keys", ["inode", "path"])
def test_a_new_file_under_an_unlinked_ones_name_is_apart_from_it(world, server, keys):
    a, b = world.pair(f"keys={keys}", server=server)
    old = Mapper(a / "f-shm")
    assert (old.store(b"unlinked"), old.unlink(a / "f-shm")) == (OK, OK)
    p, q = Mapper(a / "f-shm"), Mapper(b / "f-shm")
    assert q.load(8) == bytes(8)
    assert_coherent(p, q)
    assert old.load(8) == b"unlinked"


def test_an_unlinked_file_stays_coherent_with_inode_keys(pair):
    p, q = (Mapper(mount / "f-shm") for mount in pair)
    assert (q.store(b"linked"), p.unlink(pair[0] / "f-shm"), p.load(6)) == (OK, OK, b"linked")
    assert_coherent(p, q)


def test_latchctl_the_status_and_the_metrics_show_tokens(world, server):
    def rows():
        listing = json.loads(world.latchctl("--json", "locks", server=server, check=True).stdout)["locks"]
        return sorted((row["host"], row["type"], row["state"], row["path"]) for row in listing)

    (world.backing / "f-shm").write_bytes(bytes(2 * PAGE))
    a, b = (world.mount(server, f"hostname={name}") for name in ("alpha", "beta"))
    p, q = Mapper(a / "f-shm"), Mapper(b / "f-shm")
    assert (p.store(b"x"), rows()) == (OK, [("alpha", "token", "held", "/f-shm")])
    assert [mount.status()["tokens"] for mount in (a, b)] == [1, 0]
    assert "token" in world.latchctl("locks", a / "f-shm", check=True).stdout

    grants, recalls = server.metric("token_grants_total"), server.metric("token_recalls_total")
    a.pause()
    q.begin_load(1)
    wait_until(lambda: ("beta", "token", "waiting", "/f-shm") in rows(), "the waiter to be listed")
    a.resume()
    assert (q.result(), rows()) == (b"x", [("beta", "token", "held", "/f-shm")])
    assert [mount.status()["tokens"] for mount in (a, b)] == [0, 1]
    assert (server.metric("token_grants_total"), server.metric("token_recalls_total")) == (grants + 1, recalls + 1)
    assert counter(a, "token_grants") + counter(b, "token_grants") == grants + 1
    assert counter(a, "token_recalls") + counter(b, "token_recalls") == recalls + 1
