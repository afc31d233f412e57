"""Locks on several owners: routing, failover, join, drain and import."""

import json
import time

import pytest

from actors import BUSY, DEADLOCK, OK, UNLOCK, WRITE, opened
from harness import TOOLS, free_port, wait_until
from harness.cluster import Cluster, Etcd
from harness.holders import Holders, Traffic

PATIENT = "timeout=60"  # a try outwaits any failover, however loaded the machine


@pytest.mark.plain_only
@pytest.mark.timeout(300)
def test_lockcheck_passes_on_three_owners(world):
    cluster = Cluster(world, ttl=10)
    a, b = world.pair(server=cluster.members)
    result = world.run(TOOLS / "lockcheck", a, b, timeout=280)
    assert result.returncode == 0 and "23 passed" in result.stdout, result.stdout


@pytest.mark.plain_only
def test_a_mount_learns_the_map_from_any_member_and_asks_only_the_owner(world):
    cluster = Cluster(world, ttl=10)
    mount = world.mount([f"127.0.0.1:{free_port()}", cluster.members[2]], "nodelegate")
    calls = 20
    for owner, name in cluster.files().items():
        holder, fd = opened(mount / name)
        before, revision = {each: each.metrics() for each in cluster.members}, cluster.etcd.get("/latchfs/head")
        for _ in range(calls):
            assert (holder.lock(fd, WRITE), holder.lock(fd, UNLOCK)) == (OK, OK)
        grants = {each: each.metrics()["latchd_grants_total"] - before[each]["latchd_grants_total"] for each in before}
        assert grants == {each: calls if each is owner else 0 for each in cluster.members}
        assert cluster.etcd.get("/latchfs/head") == revision
    status = json.loads(world.latchctl("--json", "status", server=cluster.members[0], check=True).stdout)
    assert {member["address"] for member in status["members"]} == set(cluster.slots())


@pytest.mark.parametrize("fault", ["pause", *(pytest.param(fault, marks=pytest.mark.plain_only)
                                              for fault in ("kill", "isolate"))])
def test_failover_loses_no_lock_and_wakes_waiters(world, fault):
    network = world.network() if fault == "isolate" else None
    etcd_host, mount_host, *hosts = [network.host() if network else None for _ in range(5)]
    cluster = Cluster(world, etcd=Etcd(world, hosts=[etcd_host]), hosts=hosts)
    a, b = (world.mount(cluster.members, PATIENT, host=mount_host) for _ in range(2))
    victim, survivors = cluster.members[0], cluster.members[1:]
    files, waited_for = cluster.files(), cluster.files()[victim]
    holders = Holders(a, b, files.values())
    (p, f), (q, g) = opened(a / waited_for), opened(b / waited_for)
    assert p.lock(f, WRITE) == OK
    q.begin("lock", g, WRITE, wait=True)
    wait_until(lambda: victim.metric("waiters") == 1, "the owner to queue the call")

    network.isolate(victim.host) if network else getattr(victim, fault)()
    cluster.settle(survivors)
    holders.check()
    assert q.blocked(0) and p.lock(f, UNLOCK) == OK and q.result() == OK

    network.heal() if network else victim.resume() if fault == "pause" else victim.launch()
    cluster.settle()
    holders.check()
    assert p.lock(f, WRITE) == BUSY
    holders.hand_over()


@pytest.mark.plain_only
def test_other_owners_keys_work_while_one_is_down(world):
    cluster = Cluster(world, ttl=600)
    a, b = world.pair("nodelegate", "timeout=2", server=cluster.members)
    files = cluster.files()
    cluster.members[0].kill()
    p, f = opened(a / files.pop(cluster.members[0]))
    assert p.lock(f, WRITE) == "ENOLCK"
    Holders(a, b, files.values()).hand_over()
    for member in cluster.members[1:]:
        member.kill()  # or teardown would wait for a drain to the dead one


@pytest.mark.plain_only
def test_an_owner_cut_off_from_etcd_alone_stops_granting(world):
    cluster = Cluster(world, members=1)
    proxy = world.proxy(cluster.etcd.members[0].port)
    stale = cluster.member("--etcd", proxy.address)
    stale.launch()
    cluster.settle()
    a, b = world.pair(PATIENT, "nodelegate", server=[stale, cluster.members[0]])
    files = cluster.files()
    holders, later = Holders(a, b, files.values()), cluster.files()[stale]
    proxy.cut()
    cluster.settle([cluster.members[0]])
    assert not stale.ready()
    grants = stale.metrics()["latchd_grants_total"]
    holders.check()
    Holders(b, a, [later]).hand_over()
    assert stale.metrics()["latchd_grants_total"] == grants


def test_join_drain_and_a_rolling_restart_are_invisible(world):
    cluster = Cluster(world, members=2, ttl=10)
    first, second = cluster.members
    a, b = world.pair(server=cluster.members)
    holders = Holders(a, b, cluster.files().values())
    traffic = Traffic([a, b], [f"counter{number}" for number in range(8)])

    third = cluster.member()
    third.launch()
    cluster.settle()
    world.latchctl("drain", server=first, check=True)
    cluster.settle([second, third])
    for member in cluster.members:
        assert member.stop() == 0
        member.launch()
        cluster.settle()

    traffic.finish()
    holders.check()
    assert not any("gone silent" in member.log() for member in cluster.members)


@pytest.mark.plain_only
def test_drain_needs_the_admin_key_and_an_heir(world):
    key, admin = world.root / "key", world.root / "admin"
    for path in (key, admin):
        world.latchctl("keygen", path, check=True)
    cluster = Cluster(world, "--key-file", key, "--admin-key-file", admin, members=2, ttl=10)
    first, second = cluster.members
    assert world.latchctl("--key-file", key, "drain", server=first).returncode != 0
    assert len(cluster.slots()) == 2
    world.latchctl("--key-file", admin, "drain", server=first, check=True)
    cluster.settle([second])
    last = world.latchctl("--key-file", admin, "drain", server=second)
    assert last.returncode != 0 and "no other member" in last.stderr
    assert second.ready()


def test_a_deadlock_across_owners_is_reported(world):
    cluster = Cluster(world, ttl=10)
    mounts = [world.mount(cluster.members) for _ in range(3)]
    names = list(cluster.files().values())
    ring = [opened(mount / name) for mount, name in zip(mounts, names)]
    assert [actor.lock(fd, WRITE) for actor, fd in ring] == [OK] * 3
    for index, (actor, _) in enumerate(ring):
        assert all(other.blocked(0.2) for other, _ in ring[:index])
        actor.begin("lock", actor.open(mounts[index] / names[(index + 1) % 3]), WRITE, wait=True)
    results = []
    while ring:
        actor, fd = wait_until(lambda: next((each for each in ring if not each[0].blocked(0)), None), "an answer")
        results.append(actor.result())
        actor.kill()
        ring.remove((actor, fd))
    assert results == [DEADLOCK, OK, OK]


@pytest.mark.plain_only
def test_a_holder_that_loses_a_lock_on_one_owner_is_fenced_on_all(world):
    cluster = Cluster(world, members=2, lease=2)
    a, b = world.pair(PATIENT, server=cluster.members)
    taken, other = cluster.files().values()
    (p, f), (o, h), (q, g) = opened(a / taken), opened(a / other), opened(b / taken)
    assert (p.lock(f, WRITE), o.lock(h, WRITE)) == (OK, OK)
    a.pause()
    assert q.lock(g, WRITE, wait=True) == OK
    a.resume()
    assert (p.pwrite(f, b"late", 0), o.pwrite(h, b"late", 0)) == ("EIO", "EIO")
    assert (world.backing / taken).read_bytes() == b""
    assert q.lock(q.open(b / other), WRITE, wait=True) == OK


@pytest.mark.plain_only
def test_a_dead_mount_that_held_nothing_leaves_the_roster_and_a_holder_stays(world):
    cluster = Cluster(world, members=2, lease=1)
    idle, holder = world.pair(server=cluster.members)
    p, f = opened(holder / "f")
    assert p.lock(f, WRITE) == OK
    assert len(cluster.roster()["listed"]) == 2
    holder.pause()
    idle.kill()
    wait_until(lambda: len(cluster.roster()["listed"]) == 1, "the dead mount to be revoked")
    holder.resume()
    assert p.pwrite(f, b"kept", 0) == 4


@pytest.mark.parametrize("held", ["nothing", pytest.param("a lock", marks=pytest.mark.plain_only)])
def test_a_drain_waits_for_a_silent_mount_only_if_it_held_something(world, held):
    lease = 3
    cluster = Cluster(world, members=2, lease=lease)
    leaver, heir = cluster.members
    silent, other = world.pair("nodelegate", server=cluster.members)
    files = cluster.files()
    p, f = opened(silent / files[heir if held == "nothing" else leaver])
    assert p.lock(f, WRITE) == OK
    silent.pause()
    time.sleep(lease + 0.2)  # nothing shows the end of a lease
    assert leaver.stop() == 0
    cluster.settle([heir])
    wait_until(lambda: heir.metric("members") == 1, "the heir to see that it is alone")
    q, g = opened(other / files[leaver])
    assert q.lock(g, WRITE, wait=True) == OK
    assert q.lock(g, UNLOCK) == OK  # so that no conflict would expose a lock that is wrongly handed in
    silent.resume()
    # A recovery that waits for a silent mount ends by revoking it, with its locks on every member.
    assert p.pwrite(f, b"late", 0) == (4 if held == "nothing" else "EIO")


def test_a_single_server_imports_with_its_locks(world):
    single = world.server()
    a, b = world.pair(PATIENT, server=single)
    holders = Holders(a, b, [f"held{number}" for number in range(8)])
    assert single.stop() == 0

    cluster = Cluster(world, members=0)
    importer = cluster.member(port=single.port, state_dir=single.state_dir)
    importer.start()
    cluster.member().launch()
    cluster.settle()
    holders.check()
    assert importer.stop() == 0
    single.launch()
    assert single.wait() != 0 and "was imported into a cluster" in single.log()
    importer.launch()
    cluster.settle()
    holders.check()
    Holders(world.mount(cluster.members[1]), a, ["new"]).hand_over()


def test_an_import_into_another_service_is_refused_and_changes_nothing(world):
    single = world.server()
    assert single.stop() == 0
    saved = (single.state_dir / "state").read_bytes()
    importer = Cluster(world, members=1).member(state_dir=single.state_dir)
    importer.launch()
    assert importer.wait() != 0 and "but the state directory holds" in importer.log()
    assert (single.state_dir / "state").read_bytes() == saved
