"""A token obeys leases, doubt, fencing, restarts, failover and evict, as a lock does."""

import mmap
import os
import signal
import stat

import pytest

from actors import OK, READ, WRITE, Actor, opened
from harness import SLACK, wait_until
from harness.cluster import Cluster
from harness.rivals import LEASE_TO_PUBLISH_IN, Rivals
from harness.shared_memory import PAGE, Mapper, assert_coherent, counter, litmus_command

KILL_SECONDS = 2


def assert_fenced_until_all_close(mount, holder, neighbour, survivor):
    """`holder` and `neighbour` have "f-shm" mapped on a mount that has lost it."""
    wait_until(lambda: counter(mount, "lost_sessions"), "the loss to be known")
    assert survivor.store(b"theirs") == OK
    assert (holder.pread(holder.fd, 6, 0), holder.pwrite(holder.fd, b"stale", 0)) == ("EIO", "EIO")
    assert holder.load(6) == "SIGBUS"
    newcomer = Actor()
    assert (neighbour.pread(neighbour.fd, 6, 0), newcomer.open(mount / "f-shm")) == ("EIO", "EIO")
    neighbour.kill()
    wait_until(lambda: newcomer.open(mount / "f-shm") != "EIO", "the fence to lift")
    again = Mapper(mount / "f-shm")
    assert (survivor.load(6), again.load(6)) == (b"theirs", b"theirs")
    assert_coherent(again, survivor)


def test_a_mapper_with_no_lock_loses_nothing_by_being_cut_off(world):
    hosts = Rivals(world, lease=LEASE_TO_PUBLISH_IN)
    p, q = Mapper(hosts.a / "f-shm"), Mapper(hosts.b / "f-shm")
    assert p.store(b"before") == OK
    hosts.link.refuse()
    assert (q.load(6), q.store(b"during")) == (b"before", OK)
    p.begin_load(6)
    assert p.blocked()
    hosts.link.heal()
    assert p.result() == b"during"
    assert_coherent(p, q)


def test_doubt_takes_the_pages_back_and_an_answer_returns_them(world):
    hosts = Rivals(world, lease=LEASE_TO_PUBLISH_IN)
    p = Mapper(hosts.a / "f-shm")
    assert (p.lock(p.fd, READ), p.store(b"dirty")) == (OK, OK)
    hosts.doubt()
    wait_until(lambda: (world.backing / "f-shm").read_bytes().startswith(b"dirty"), "the write-back")
    wait_until(lambda: p.begin_load(5) or p.blocked(0.1) or p.result() != b"dirty", "the page to be taken back")
    assert p.blocked(0)
    hosts.link.heal()
    assert (p.result(), counter(hosts.a, "lost_sessions")) == (b"dirty", 0)
    assert_coherent(p, Mapper(hosts.b / "f-shm"))


def test_a_host_that_is_cut_off_with_a_lock_is_fenced(world):
    hosts = Rivals(world, lease=LEASE_TO_PUBLISH_IN)
    p, neighbour, q = (Mapper(mount / "f-shm") for mount in (hosts.a, hosts.a, hosts.b))
    assert (p.lock(p.fd, READ), p.store(b"before")) == (OK, OK)
    hosts.link.refuse()
    assert q.load(6) == b"before"
    hosts.link.heal()
    assert_fenced_until_all_close(hosts.a, p, neighbour, q)


@pytest.mark.parametrize("option", ["delegate", "nodelegate"])
def test_stores_that_waited_out_a_pause_do_not_land(world, option):
    hosts = Rivals(world, option, lease=2)
    p, neighbour, q = (Mapper(mount / "f-shm") for mount in (hosts.a, hosts.a, hosts.b))
    assert (p.store(b"stale"), p.store(b"stale", PAGE)) == (OK, OK)
    hosts.a.pause()
    assert (q.store(b"fresh", PAGE), q.sync()) == (OK, OK)
    hosts.a.resume()
    wait_until(lambda: counter(hosts.a, "lost_sessions") and not hosts.a.status()["tokens"], "the token to go")
    assert (world.backing / "f-shm").read_bytes()[PAGE:PAGE + 5] == b"fresh"
    assert_fenced_until_all_close(hosts.a, p, neighbour, q)


def write_through_a_pause(world, locked):
    """What the write gives, what the backing then has, and what the other host sees."""
    hosts = Rivals(world, lease=2)
    (p, f), q = opened(hosts.a / "f-shm"), Mapper(hosts.b / "f-shm")
    assert p.pwrite(f, b"first", 0) == 5
    if locked:
        assert p.lock(f, READ) == OK
    hosts.a.pause()
    p.begin("pwrite", f, b"later", 100)
    assert (q.store(b"fresh", 100), q.sync()) == (OK, OK)
    hosts.a.resume()
    return p.result(), (world.backing / "f-shm").read_bytes()[100:105], q.load(5, 100)


def test_a_holders_write_that_waited_out_a_pause_does_not_land(world):
    assert write_through_a_pause(world, locked=True) == ("EIO", b"fresh", b"fresh")


def test_a_write_with_no_lock_that_waited_out_a_pause_lands_only_with_a_new_token(world):
    """The host has lost nothing if it gives the old token up before it learns of the loss."""
    assert write_through_a_pause(world, locked=False) in [("EIO", b"fresh", b"fresh"), (5, b"later", b"later")]


def test_a_rename_by_another_host_fences_a_file_with_a_path_key(world):
    """Otherwise the file would have a token under each name."""
    a, b = world.pair("keys=path")
    p = Mapper(a / "old-shm")
    assert (p.store(b"before"), Actor().rename(b / "old-shm", b / "new-shm")) == (OK, OK)
    q = Mapper(b / "new-shm")
    assert (q.load(6), q.store(b"theirs")) == (b"before", OK)
    assert p.pwrite(p.fd, b"stale", 0) == "EIO"
    assert [mount.status()["fenced"] for mount in (a, b)] == [1, 0]
    assert p.store(b"stale") == "SIGBUS"
    a.wait_for_log("lost the shared memory of")
    wait_until(lambda: a.status()["fenced"] == 0, "the fence to lift")
    assert (q.sync(), (world.backing / "new-shm").read_bytes()[:6]) == (OK, b"theirs")


def test_an_evicted_host_is_fenced(world):
    a, b = world.pair(server=world.server(lease=2))
    p, neighbour, q = (Mapper(mount / "f-shm") for mount in (a, a, b))
    assert (p.lock(p.fd, READ), p.store(b"before")) == (OK, OK)
    world.latchctl("evict", a.status()["session"], b, check=True)
    assert_fenced_until_all_close(a, p, neighbour, q)


def test_a_dead_hosts_token_passes_on_after_one_lease(world):
    lease = 2
    a, b = world.pair(server=world.server(lease=lease))
    p, q = Mapper(a / "f-shm"), Mapper(b / "f-shm")
    assert (p.store(b"synced"), p.sync()) == (OK, OK)
    a.kill()
    q.begin_load(6)
    assert q.result(lease + SLACK) == b"synced"


@pytest.mark.parametrize("option", ["delegate", "nodelegate"])
def test_a_token_and_its_waiter_outlive_a_restart_of_the_server(world, option):
    server = world.server(lease=600)
    a, b = world.pair(option, server=server)
    p, q = Mapper(a / "f-shm"), Mapper(b / "f-shm")
    assert p.store(b"before") == OK
    server.kill()
    q.begin_load(6)
    assert (q.blocked(0.1), p.store(b"during")) == (True, OK)
    server.start()
    assert q.result() == b"during"
    assert_coherent(p, q)
    assert [counter(mount, "lost_sessions") for mount in (a, b)] == [0, 0]


def wait_for_moves(mounts):
    for mount in mounts:
        enough = counter(mount, "token_grants") + 5
        wait_until(lambda: counter(mount, "token_grants") >= enough, "the token to move")


def test_no_store_is_lost_while_the_server_restarts(world):
    server = world.server(lease=600)
    mounts = world.pair(server=server)
    litmus = world.spawn(*litmus_command("add", mounts, 600, "so"))
    for _ in range(3):
        wait_for_moves(mounts)
        server.restart()
    wait_for_moves(mounts)
    litmus.signal(signal.SIGINT)
    assert litmus.wait() == 0, litmus.log()


@pytest.mark.parametrize("fault", ["kill", pytest.param("pause", marks=pytest.mark.plain_only)])
def test_no_store_is_lost_in_a_failover(world, fault):
    cluster = Cluster(world, members=2)
    mounts = world.pair("timeout=60", server=cluster.members)
    litmus = world.spawn(*litmus_command("add", mounts, 600))
    wait_for_moves(mounts)
    survivor, owner = sorted(cluster.members, key=lambda member: member.metric("token_grants_total"))
    getattr(owner, fault)()
    cluster.settle([survivor])
    wait_for_moves(mounts)
    litmus.signal(signal.SIGINT)
    assert litmus.wait() == 0, litmus.log()
    assert survivor.metric("token_grants_total") > 0


@pytest.mark.parametrize("call", ["fault", "pread", "pwrite", "ftruncate"])
@pytest.mark.parametrize("absent", ["server", "holder"])
def test_only_a_fatal_signal_ends_the_wait_for_a_token(world, absent, call):
    server = world.server(lease=600)
    a, b = world.pair(server=server)
    p, q, patient = (Mapper(mount / "f-shm") for mount in (a, b, b))
    assert p.store(b"held") == OK
    paused = server if absent == "server" else a
    paused.pause()

    arguments = {"pread": (4, 0), "pwrite": (b"late", 0), "ftruncate": (0,)}
    q.begin_load(4) if call == "fault" else q.begin(call, q.fd, *arguments[call])
    assert q.blocked(0.05)
    q.interrupt()
    assert q.blocked(0.1)
    other, fd = opened(b / "other")
    assert (other.pwrite(fd, b"x", 0), other.pread(fd, 1, 0), other.close(fd)) == (1, b"x", OK)
    assert sorted(other.listdir(b.path)) == ["f-shm", "other"]
    q.signal(signal.SIGKILL)
    assert q.ended(KILL_SECONDS + SLACK)

    patient.begin_load(4)
    assert patient.blocked(0.05)
    paused.resume()
    assert patient.result() == b"held"


def test_a_kill_spares_others_who_wait_for_the_same_page(world):
    a, b = world.pair(server=world.server(lease=600))
    p, victim, patient = (Mapper(mount / "f-shm") for mount in (a, b, b))
    assert p.store(b"held") == OK
    a.pause()
    for waiter in victim, patient:
        waiter.begin_load(4)
        assert waiter.blocked(0.05)
    victim.signal(signal.SIGKILL)
    assert victim.ended(KILL_SECONDS + SLACK) and patient.blocked(0.1)
    a.resume()
    assert patient.result() == b"held"


def test_stat_does_not_wait_behind_a_fault(world):
    """On seeing that a file has changed, the kernel may want to drop the page that the fault has locked."""
    a, b = world.pair("attr_timeout=0", server=world.server(lease=600))
    p, q = Mapper(a / "f-shm"), Mapper(b / "f-shm")
    assert (p.store(b"held"), p.sync()) == (OK, OK)
    a.pause()
    q.begin_load(4)
    assert q.blocked(0.05)
    os.utime(world.backing / "f-shm", (1, 1))
    assert stat.S_ISREG(Actor().stat(b / "f-shm").st_mode)
    a.resume()
    assert q.result() == b"held"


def read_last_byte_through_a_mapping(fd):
    return mmap.mmap(fd, os.fstat(fd).st_size)[-1]


@pytest.mark.parametrize("call", [("pread", 1, 0), ("pwrite", b"x", 2 * PAGE)], ids=["read", "growth"])
def test_a_size_that_stat_has_shown_can_be_touched_while_another_call_waits(world, call):
    """The kernel's own size decides on SIGBUS, and it cannot take a new one meanwhile."""
    a, b = world.pair(server=world.server(lease=600))
    q, newcomer, p = Mapper(b / "f-shm"), Mapper(b / "f-shm"), Mapper(a / "f-shm")
    assert (p.ftruncate(p.fd, 4 * PAGE), p.store(b"held")) == (OK, OK)
    a.pause()
    q.begin(call[0], q.fd, *call[1:])
    assert q.blocked(0.05)
    newcomer.begin(read_last_byte_through_a_mapping, newcomer.fd)
    assert newcomer.blocked(0.2)
    a.resume()
    assert (newcomer.result(), q.result()) == (0, b"h" if call[0] == "pread" else 1)


def test_other_files_can_be_locked_while_a_fault_waits(world):
    """A grant from another host needs a refresh, which must not wait for the parked read."""
    server = world.server(lease=600)
    a, b, c = (world.mount(server) for _ in range(3))
    p, q = Mapper(a / "f-shm"), Mapper(b / "f-shm")
    assert p.store(b"held") == OK
    a.pause()
    q.begin_load(4)
    assert q.blocked(0.05)
    (writer, f), (reader, g) = opened(c / "other"), opened(b / "other")
    assert (writer.lock(f, WRITE), writer.pwrite(f, b"news", 0), writer.close(f)) == (OK, 4, OK)
    assert (reader.lock(g, WRITE), reader.pread(g, 4, 0), reader.close(g)) == (OK, b"news", OK)
    a.resume()
    assert q.result() == b"held"


def test_an_unmount_hands_the_token_on_at_once(world):
    a, b = world.pair(server=world.server(lease=600))
    p, q = Mapper(a / "f-shm"), Mapper(b / "f-shm")
    assert p.store(b"dirty") == OK
    p.kill()
    assert (a.unmount(), q.load(5)) == (0, b"dirty")


def test_sigterm_writes_dirty_pages_back_and_takes_them_away(world):
    a, b = world.pair(server=world.server(lease=600))
    p, q = Mapper(a / "f-shm"), Mapper(b / "f-shm")
    assert (p.store(b"dirty"), a.stop()) == (OK, 0)
    assert (q.load(5), q.store(b"newer"), p.load(5)) == (b"dirty", OK, "SIGBUS")


def test_sigterm_ends_a_wait_for_the_token(world):
    a, b = world.pair(server=world.server(lease=600))
    p, q = Mapper(a / "f-shm"), Mapper(b / "f-shm")
    assert p.store(b"held") == OK
    a.pause()
    q.begin_load(4)
    assert (q.blocked(0.05), b.stop(), q.result()) == (True, 0, "SIGBUS")
