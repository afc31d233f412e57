"""Short chaos runs, and proof that their checker objects to what it should."""

import sys

import pytest

from checker import check
from harness import SOURCE, need, need_root, program
from history import Fault, Hold, Outcome, Write

pytestmark = pytest.mark.plain_only


@pytest.mark.timeout(300)
@pytest.mark.parametrize("flags", [[], ["--cluster"]], ids=["one_server", "cluster"])
def test_chaos(world, flags):
    need_root()
    need("ip", "nft", "etcd", program("latchfs"))
    result = world.run(sys.executable, SOURCE / "tests/chaos/run.py", "--seconds", 8, *flags, timeout=280, check=True)
    assert "violations: 0" in result.stdout and "holds: 0;" not in result.stdout


def judge(*holds, faults=(), counter, ledger=()):
    return check(list(holds), list(faults), Outcome({"flock-0": counter}, {"flock-0": list(ledger)}, "ok", []))


def hold(host, tag, granted, saw, began, ended, result="ok", target="counter"):
    return Hold(host, "flock-0", tag, granted, saw, [Write(target, began, ended, result)])


SECOND = hold(1, "b", 5, "", 6, 7)


def test_the_checker_accepts_turns_and_a_fenced_write():
    assert not judge(hold(0, "a", 1, "", 2, 3), hold(1, "b", 4, "a", 5, 6), counter="b").violations
    assert not judge(hold(0, "a", 1, "", 8, 9, "EIO"), SECOND, counter="b").violations


def test_the_checker_finds_two_holders():
    assert "two holders" in judge(hold(0, "a", 1, "", 8, 9), SECOND, counter="a").violations[0]


def test_the_checker_finds_a_stale_read():
    assert "b read ''" in judge(hold(0, "a", 1, "", 2, 3), SECOND, counter="b").violations[0]


def test_the_checker_finds_a_refused_write_that_landed():
    assert "final check" in judge(hold(0, "a", 1, "", 8, 9, "EIO"), SECOND, counter="a").violations[0]
    refused = hold(0, "a", 1, "", 2, 3, "EIO", "ledger")
    assert "its write gave EIO" in judge(refused, counter="", ledger=["a"]).violations[0]


def test_the_checker_finds_lost_appends_and_commits():
    assert "lost a" in judge(hold(0, "a", 1, "", 2, 3, target="ledger"), counter="").violations[0]
    commit = Hold(0, "database", "a", 1, writes=[Write("commit", 2, 3, "ok")])
    assert "lost a" in judge(commit, counter="").violations[0]


@pytest.mark.parametrize("fault, excused", [
    (Fault("stop", "host0", 2.5, 3, 8), True),
    (Fault("stop", "host0", 1.2, 1.5, 8), False),
    (Fault("stop", "host2", 2.5, 3, 8), False),
    (Fault("cut", "host0", 2.5, 3, 8), False),
])
def test_the_checker_excuses_only_a_write_that_a_stop_caught(fault, excused):
    verdict = judge(hold(0, "a", 1, "", 2, 9), SECOND, faults=[fault], counter="a")
    assert (len(verdict.excuses), not verdict.violations) == (excused, excused)
