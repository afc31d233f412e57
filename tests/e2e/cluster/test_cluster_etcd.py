"""latchd and etcd, with no mount: founding, membership, the stored records, TLS and passwords."""

import json
import re

import pytest

from harness import free_port, program, wait_until
from harness.certificates import make_certificate
from harness.cluster import Cluster, Etcd

MAP = "/latchfs/records/map"


def counts(slots):
    return sorted(bin(mask).count("1") for mask in slots.values())


def refusal(server):
    """Why a latchd that must not start says it stopped."""
    server.launch()
    assert server.wait() != 0
    return server.log().splitlines()[-1]


def test_members_wait_for_a_late_etcd_and_form_one_service(world):
    etcd = Etcd(world, start=False)
    etcd.urls = f"http://127.0.0.1:{free_port()}, {etcd.urls}"
    cluster = Cluster(world, etcd=etcd, members=0)
    members = [cluster.member() for _ in range(3)]
    for member in members:
        member.launch()
    for member in members:
        member.wait_for_log("waiting for etcd")
        assert not member.ready()
    etcd.launch()
    assert counts(cluster.settle()) == [21, 21, 22]
    for member in members:
        member.wait_for_log("joined service")
    services = {service for member in members for service in re.findall(r"joined service (\w+)", member.log())}
    assert services == {etcd.get(MAP)["service"]}
    assert etcd.get("/latchfs/head")["format"] == 1
    assert not [path for member in members for path in member.state_dir.iterdir()]


@pytest.mark.plain_only
def test_a_new_member_takes_its_share_and_the_other_slots_stay(world):
    cluster = Cluster(world, members=3, ttl=10)
    before = cluster.slots()
    cluster.member().launch()
    after = cluster.settle()
    assert counts(after) == [16] * 4
    assert all(after[address] & ~before[address] == 0 for address in before)


def test_members_that_stop_together_leave_an_empty_map_and_may_change_the_lease(world):
    cluster = Cluster(world, members=3, ttl=10)
    service = cluster.etcd.get(MAP)["service"]
    for member in cluster.members:
        member.signal(15)
    assert [member.wait() for member in cluster.members] == [0, 0, 0]
    assert not any("before the drain has finished" in member.log() for member in cluster.members)
    assert cluster.etcd.get(MAP)["members"] == []
    cluster.member(lease=3).start()
    assert (cluster.etcd.get(MAP)["service"], cluster.etcd.get(MAP)["lease_ms"]) == (service, 3000)


@pytest.mark.plain_only
def test_services_share_an_etcd_by_prefix(world):
    etcd = Etcd(world)
    for prefix in ("/site", "/site2"):
        assert counts(Cluster(world, etcd=etcd, members=1, prefix=prefix).slots()) == [64]
    assert etcd.get("/site/records/map")["service"] != etcd.get("/site2/records/map")["service"]


@pytest.mark.plain_only
def test_a_member_that_does_not_fit_is_told_why(world):
    cluster = Cluster(world, members=1, ttl=10)
    first = cluster.members[0]
    misfits = {
        "runs with --lease 10, not 5": cluster.member("--etcd-ttl", 0.5, lease=5),
        f"already advertises {first.address}": cluster.member("--etcd-ttl", 0.5, "--advertise", first.address,
                                                              "--trust-advertise"),
        "but --adopt names 00000000000000ff": cluster.member("--adopt", "00000000000000ff"),
    }
    for misfit in misfits.values():
        misfit.launch()
    for cause, misfit in misfits.items():
        assert misfit.wait() != 0 and cause in misfit.log()
    assert list(cluster.slots()) == [first.address]


def test_newer_and_damaged_records_are_refused_and_left_alone(world):
    cluster = Cluster(world, members=1)
    etcd, member = cluster.etcd, cluster.members[0]
    assert member.stop() == 0
    head = etcd.get("/latchfs/head")
    etcd.ctl("del", "/latchfs/records/roster/07")
    assert "/latchfs/records/roster/07 is missing" in refusal(member)
    etcd.ctl("put", MAP, "{")
    assert f"{MAP} is damaged" in refusal(member)
    assert etcd.get("/latchfs/head") == head
    etcd.ctl("put", "/latchfs/head", json.dumps({"format": 2}))
    assert "from a newer latchd" in refusal(member)


@pytest.mark.plain_only
def test_a_url_of_another_etcd_cluster_is_not_used(world):
    ours, theirs = Etcd(world), Etcd(world)
    ours.leader(), theirs.leader()
    ours.urls += f",{theirs.urls}"
    cluster = Cluster(world, etcd=ours, members=1, ttl=3)
    member = cluster.members[0]
    ours.members[0].kill()
    member.wait_for_log("belongs to another etcd cluster")
    wait_until(lambda: not member.ready(), "the member to stop granting")
    assert theirs.get(MAP) is None
    ours.launch()
    cluster.settle()


@pytest.mark.parametrize("flags, cause", [
    (["--etcd", "ftp://127.0.0.1:1"], "--etcd: bad server address"),
    (["--etcd", " , "], "--etcd names no URL"),
    (["--advertise", "0.0.0.0:7390"], "names no host"),
    (["--advertise", "localhost"], "it has no port"),
    (["--etcd-prefix", "x" * 201], "at most 200 bytes"),
    (["--etcd-cacert", "/nonexistent"], "check --etcd-cacert"),
    (["--etcd-user", "u", "--etcd-password-file", "/nonexistent"], "cannot read the password file"),
])
def test_bad_options_are_named(world, flags, cause):
    result = world.run(program("latchd"), "--listen", "127.0.0.1:0", "--etcd", f"127.0.0.1:{free_port()}",
                       "--advertise", "127.0.0.1:7", *flags)
    assert result.returncode != 0 and cause in result.stderr


def test_tls_with_a_client_certificate(world):
    authority, stranger = make_certificate(world, "ca"), make_certificate(world, "stranger")
    served, client = make_certificate(world, "etcd", authority), make_certificate(world, "client", authority)
    etcd = Etcd(world, "--cert-file", served[0], "--key-file", served[1], "--client-cert-auth", "--trusted-ca-file",
                authority[0], scheme="https")
    cluster = Cluster(world, etcd=etcd, members=0, ttl=None)
    identity = ["--etcd-cert", client[0], "--etcd-key", client[1]]
    cluster.member("--etcd-cacert", authority[0], *identity).start()
    assert "cannot trust the certificate" in refusal(cluster.member("--etcd-cacert", stranger[0], *identity))
    assert "wants a client certificate" in refusal(cluster.member("--etcd-cacert", authority[0]))


def test_passwords(world):
    def login(name, text, mode=0o600):
        path = world.root / name
        path.write_bytes(text)
        path.chmod(mode)
        return ["--etcd-user", "latchd", "--etcd-password-file", path]

    etcd = Etcd(world, "--bcrypt-cost", 4)
    cluster = Cluster(world, etcd=etcd, members=0, ttl=None)
    good = login("good", b"\xef\xbb\xbf s3 \"cret \r\n\r\n")
    early = cluster.member(*good)
    early.start()
    for command in (["user", "add", "root:root"], ["user", "add", "latchd:s3 \"cret"], ["role", "add", "latchfs"],
                    ["role", "grant-permission", "latchfs", "--prefix", "readwrite", "/latchfs/"],
                    ["user", "grant-role", "latchd", "latchfs"], ["auth", "enable"]):
        etcd.ctl(*command)
    assert "it wants --etcd-user" in refusal(cluster.member())
    assert "authentication failed" in refusal(cluster.member(*login("wrong", b"guess\n")))
    assert "chmod 600" in refusal(cluster.member(*login("open", b"guess\n", 0o644)))
    assert "permission denied" in refusal(cluster.member(*good, "--etcd-prefix", "/other"))

    etcd.members[0].restart()  # which forgets every token
    late = cluster.member(*good)
    late.start()
    late.wait_for_log("owning 32 of 64 slots")
    assert early.running and "cret" not in early.log() + late.log()
