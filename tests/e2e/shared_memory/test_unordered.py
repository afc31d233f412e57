"""Two hosts that write back mapped pages of a file that is not coherent, in no order, are reported."""

import time

import pytest

from actors import OK, UNLOCK, WRITE
from harness import wait_until
from harness.shared_memory import Mapper, counter

RESOLUTION = 0.05  # seconds; the server may not see the order of what happens in less


@pytest.fixture(params=["delegate", "nodelegate"])
def mounts(request, world, server):
    return world.pair(request.param, server=server)


def reported(mounts):
    return sum(counter(mount, "unordered_write_backs") for mount in mounts)


def both_dirty(mounts, name):
    p, q = (Mapper(mount / name) for mount in mounts)
    assert [p.store(b"p"), q.store(b"q", 1)] == [OK, OK]
    time.sleep(RESOLUTION)
    return p, q


def provoke_a_report(mounts, name):
    assert [mapper.sync() for mapper in both_dirty(mounts, name)] == [OK, OK]
    wait_until(lambda: any(name in mount.log() for mount in mounts), "the report", 10)


def assert_nothing_was_reported(mounts):
    """Reports come late, but in order. So once a later one is in, none is on its way."""
    provoke_a_report(mounts, "sentinel")
    assert not any("data.npy" in mount.whole_log() for mount in mounts)


def test_the_log_names_the_file_and_the_cure(mounts, server):
    provoke_a_report(mounts, "data.npy")
    lines = [line for mount in mounts for line in mount.log().splitlines() if "/data.npy" in line]
    assert lines and all("coherent=" in line for line in lines)
    assert reported(mounts) >= 1 and server.metric("unordered_write_backs_total") >= 1


def test_write_backs_at_close_are_reported_too(mounts):
    """As with numpy.memmap, which need never call msync."""
    assert [mapper.leave() for mapper in both_dirty(mounts, "data.npy")] == [OK, OK]
    wait_until(lambda: reported(mounts), "the report", 10)


@pytest.mark.parametrize("locked", ["data.npy", "guard"])
def test_a_lock_orders_them(mounts, locked):
    mappers = [Mapper(mount / "data.npy") for mount in mounts]
    locks = [mapper.open(mount / locked) for mapper, mount in zip(mappers, mounts)]
    for turn in range(6):
        mapper, fd = mappers[turn % 2], locks[turn % 2]
        assert [mapper.lock(fd, WRITE, wait=True), mapper.store(b"x", turn)] == [OK, OK]
        time.sleep(RESOLUTION)
        if locked == "guard" or turn >= 3:  # an unlock writes back only its own file's mapping
            assert mapper.sync() == OK
        assert mapper.lock(fd, UNLOCK) == OK
    assert mappers[1].load(6) == b"xxxxxx"
    assert_nothing_was_reported(mounts)


def test_a_close_before_the_other_opens_orders_them(mounts):
    for turn in range(4):
        mapper = Mapper(mounts[turn % 2] / "data.npy")
        assert mapper.store(b"x", turn) == OK
        time.sleep(RESOLUTION)
        assert mapper.leave() == OK
    assert_nothing_was_reported(mounts)


def test_one_writer_beside_a_reader_is_not_reported(mounts):
    p, q = (Mapper(mount / "data.npy") for mount in mounts)
    assert q.load(1) == b"\0"
    for data in b"p", b"P":
        time.sleep(RESOLUTION)
        assert [p.store(data), p.sync(), q.sync()] == [OK] * 3
    assert_nothing_was_reported(mounts)
