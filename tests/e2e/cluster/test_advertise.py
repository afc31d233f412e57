"""A member takes slots only if it can be reached at its --advertise address."""

import pytest

from harness import free_port
from harness.certificates import make_certificate
from harness.cluster import Cluster, Etcd
from harness.holders import Holders

WAITING = "not joining the cluster until this member answers at --advertise"


def test_a_member_with_a_wrong_address_says_why_and_costs_no_lock(world):
    key = world.key()
    cluster = Cluster(world, "--key-file", key, members=1, ttl=10)
    first = cluster.members[0]
    a, b = world.pair(f"keyfile={key}", server=first)
    holders = Holders(a, b, [f"held{number}" for number in range(8)])
    epoch = cluster.etcd.get("/latchfs/records/map")["epoch"]
    strays = {
        "Connection refused": cluster.member("--advertise", f"127.0.0.1:{free_port()}"),
        "another latchd answers there": cluster.member("--advertise", f"localhost:{first.port}"),
        "wrong key": cluster.member("--advertise", world.server("--key-file", world.key()).address),
    }
    for stray in strays.values():
        stray.launch()
    for cause, stray in strays.items():
        stray.wait_for_log(WAITING)
        assert cause in stray.log() and stray.request("/healthz")[0] == 503
    holders.check()
    assert [stray.stop() for stray in strays.values()] == [0, 0, 0]
    assert cluster.etcd.get("/latchfs/records/map")["epoch"] == epoch


@pytest.mark.plain_only
def test_a_member_joins_once_its_address_works(world):
    cluster = Cluster(world, members=0)
    member = cluster.member()
    proxy = world.proxy(member)
    proxy.cut()
    member.argv += ["--advertise", proxy.address]
    member.launch()
    member.wait_for_log(WAITING)
    proxy.heal()
    member.wait_ready()
    assert list(cluster.slots()) == [proxy.address]


def test_the_certificate_must_name_the_advertised_host(world):
    served = make_certificate(world, "served", make_certificate(world, "ca"))
    cluster = Cluster(world, "--tls-cert", served[0], "--tls-key", served[1], members=1)
    for scheme, cause in (("https", "cannot trust the certificate"), ("http", "http or https")):
        stray = cluster.member()
        stray.argv += ["--advertise", f"{scheme}://localhost:{stray.port}"]
        stray.launch()
        stray.wait_for_log(WAITING)
        assert cause in stray.log()
    assert list(cluster.slots()) == [cluster.members[0].address]


@pytest.mark.plain_only
def test_a_loopback_address_is_refused_beside_others_unless_trusted(world):
    host = world.network().host()
    cluster = Cluster(world, etcd=Etcd(world, hosts=[host]), hosts=[host], ttl=0.5)
    stray = cluster.member(host=host)
    stray.argv += ["--listen", f"0.0.0.0:{stray.port}", "--advertise", f"127.0.0.1:{stray.port}"]
    stray.launch()
    assert stray.wait() != 0 and "is a loopback address" in stray.log() and "joined" not in stray.log()
    stray.argv.append("--trust-advertise")
    stray.start()
