"""The test backing holds up just what it is told to, so a stall in another test is latchfs's own."""

import errno
import os
import time

from actors import OK, Actor, opened
from harness import World


def test_it_shows_the_directory_as_it_is_now(world):
    backing, names = world.faultfs(), [f"{number:0100}" for number in range(100)]
    p, f = opened(backing / "f")
    for data in (b"one", b"two", b"longer"):
        (world.backing / "f").write_bytes(data)
        assert (p.pread(f, 9, 0), p.fstat(f).st_size) == (data, len(data))
    assert p.fstat(f).st_ino == (world.backing / "f").stat().st_ino
    (world.backing / "f").unlink()
    for name in names:
        (world.backing / name).touch()
    assert (p.stat(backing / "f"), sorted(p.listdir(backing.path))) == ("ENOENT", names)


def test_a_hung_lookup_holds_up_no_other_in_its_directory(world):
    backing, p, q = world.faultfs(), Actor(), Actor()
    hang = backing.hang("lookup", "slow")
    p.begin("stat", backing / "slow")
    hang.wait()
    assert (q.stat(backing / "other"), q.listdir(backing.path), p.blocked(0)) == ("ENOENT", [], True)
    hang.lift()
    assert (p.result(), hang.met()) == ("ENOENT", 1)


def test_a_fault_meets_one_kind_of_call_on_one_file(world):
    backing = world.faultfs()
    (p, f), (q, g) = opened(backing / "f"), opened(backing / "g")
    failure = backing.fail("write", "f", errno.EDQUOT)
    assert (p.write(f, b"x"), p.pread(f, 1, 0), q.write(g, b"x")) == ("EDQUOT", b"", 1)
    failure.lift()
    backing.delay("write", "f", 0.1)
    began = time.monotonic()
    assert p.write(f, b"x") == 1 and time.monotonic() - began >= 0.1


def test_teardown_frees_a_hung_call():
    world = World()
    try:
        backing, p = world.faultfs(), Actor()
        hang = backing.hang("mkdir", "d")
        assert p.call(os.chdir, backing.path) == OK
        p.begin("mkdir", "d")
        hang.wait()
    finally:
        problems = world.close()
    assert (problems, p.ended(), world.root.exists()) == ([], True, False)
