"""Held locks while etcd loses a member, its quorum, its space or its history."""

import shutil

import pytest

from actors import OK, WRITE, opened
from harness import wait_until
from harness.cluster import Cluster, Etcd
from harness.holders import Holders

PATIENT = "timeout=60"


def held(world, cluster):
    a, b = world.pair(PATIENT, "nodelegate", server=cluster.members)
    return a, b, Holders(a, b, cluster.files().values())


@pytest.mark.plain_only
def test_etcd_loses_a_member_its_leader_and_its_quorum(world):
    etcd = Etcd(world, size=3)
    cluster = Cluster(world, etcd=etcd, members=2, lease=3, ttl=2)
    a, b, holders = held(world, cluster)

    for fault, cure in (("pause", "resume"), ("kill", "launch")):
        victim = etcd.members[0] if fault == "pause" else etcd.leader()
        getattr(victim, fault)()
        # A new mount needs a write to etcd, and a read of it by every member.
        Holders(world.mount(cluster.members, PATIENT), b, cluster.files().values()).hand_over()
        holders.check()
        getattr(victim, cure)()

    q, g = opened(b / "free")
    for member in etcd.members[:2]:
        member.kill()
    wait_until(lambda: not any(member.ready() for member in cluster.members), "the members to stop granting")
    q.begin("lock", g, WRITE, wait=True)
    assert q.blocked(3.5), "granted with no quorum"
    etcd.launch()
    assert q.result() == OK
    holders.check()
    holders.hand_over()


@pytest.mark.plain_only
def test_compaction_and_a_full_etcd_cost_no_lock(world):
    etcd = Etcd(world, "--quota-backend-bytes", 400_000)
    cluster = Cluster(world, etcd=etcd, members=2, ttl=10)
    a, b, holders = held(world, cluster)
    wait_until(lambda: "space exceeded" in etcd.ctl("put", "filler", "x" * 120_000, check=False).stderr, "a full etcd")
    late = world.mount(cluster.members, PATIENT, start=False)
    late.launch()
    wait_until(lambda: any("alarm disarm" in member.log() for member in cluster.members), "the cure in the log")
    holders.check()
    Holders(b, a, cluster.files().values()).hand_over()

    etcd.ctl("del", "filler")
    etcd.ctl("compact", "--physical", etcd.revision())
    etcd.ctl("defrag")
    etcd.ctl("alarm", "disarm")
    late.restart()
    Holders(late, a, cluster.files().values()).hand_over()
    holders.check()
    assert not any("lost history" in member.log() for member in cluster.members)


@pytest.mark.parametrize("loss", ["restore", pytest.param("delete", marks=pytest.mark.plain_only)])
def test_etcd_that_forgets_a_holder_lets_no_second_one_in(world, loss):
    cluster = Cluster(world, members=2, lease=3)
    etcd, snapshot = cluster.etcd, world.root / "snapshot"
    service = etcd.get("/latchfs/records/map")["service"]
    b = world.mount(cluster.members, PATIENT)
    etcd.ctl("snapshot", "save", snapshot)
    member, restored = etcd.members[0], world.root / "restored"
    etcd.ctl("snapshot", "restore", snapshot, *etcd.identity(member), "--data-dir", restored)
    a = world.mount(cluster.members, PATIENT)
    (p, f), (q, g) = opened(a / "f"), opened(b / "f")
    assert p.lock(f, WRITE) == OK
    a.pause()

    if loss == "delete":
        etcd.ctl("del", "--prefix", "/latchfs/")
    else:
        member.kill()
        shutil.rmtree(etcd.data_dir(member))
        restored.rename(etcd.data_dir(member))
        etcd.launch()
    wait_until(lambda: any("etcd has lost history" in each.log() for each in cluster.members), "a member to notice")
    assert q.lock(g, WRITE, wait=True) == OK
    a.resume()
    assert p.pwrite(f, b"late", 0) == "EIO"
    cluster.settle()
    assert etcd.get("/latchfs/records/map")["service"] == service
    Holders(a, b, cluster.files().values()).hand_over()
