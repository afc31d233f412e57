"""Short chaos runs, and proof that their checker objects to what it should."""

import dataclasses
import itertools
import math
import random
import shutil
import sys

import pytest

import wal_bank
from checker import check
from harness import SOURCE, need, need_root, program
from history import UNANSWERED, Fault, Hold, Outcome, Write, load_holds, save
from wal_checker import check_wal
from wal_worker import Teller

pytestmark = pytest.mark.plain_only


@pytest.mark.timeout(300)
@pytest.mark.parametrize("flags", [[], ["--cluster"]], ids=["one_server", "cluster"])
def test_chaos(world, flags):
    need_root()
    need("ip", "nft", "etcd", program("latchfs"))
    result = world.run(sys.executable, SOURCE / "tests/chaos/run.py", "--seconds", 8, *flags, timeout=280, check=True)
    assert "violations: 0" in result.stdout and "holds: 0;" not in result.stdout
    assert "  commits: " in result.stdout and "  commits: 0;" not in result.stdout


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


def step(host, tag, granted, saw, began):
    """One step of a job: it increments the counter and appends to the ledger."""
    writes = [Write("counter", began, began + 0.1, "ok"), Write("ledger", began + 0.2, began + 0.3, "ok")]
    return Hold(host, "job-0", tag, granted, saw, writes)


def judge_jobs(*steps, ledger):
    return check(list(steps), [], Outcome({"job-0": ledger[-1]}, {"job-0": ledger}, "ok", [])).violations


def test_the_checker_takes_the_steps_of_a_job_as_one_hold():
    steps = step(0, "a", 1, "", 2), step(0, "b", 1, "a", 3), step(1, "c", 4, "b", 5)
    assert not judge_jobs(*steps, ledger=["a", "b", "c"])


def test_the_checker_finds_a_job_that_writes_on_after_its_lock_has_passed():
    steps = step(0, "a", 1, "", 2), step(0, "b", 1, "c", 6), step(1, "c", 4, "a", 5)
    overlap, *others = judge_jobs(*steps, ledger=["a", "c", "b"])
    assert "two holders" in overlap and "c precedes b" in others[-1]


def test_the_checker_finds_an_update_that_a_job_lost():
    steps = step(0, "a", 1, "", 2), step(0, "b", 1, "a", 3), step(1, "c", 4, "a", 5)
    assert judge_jobs(*steps, ledger=["a", "b", "c"]) == ["job-0: c read 'a', not ['b']"]


@pytest.mark.parametrize("result, ended", [("ECONNABORTED", 3), ("ENOTCONN", 3), (UNANSWERED, math.inf)])
def test_the_checker_lets_a_write_in_hand_land_only_before_the_next_holders(result, ended):
    appends = hold(0, "a", 1, "", 2, ended, result, "ledger"), hold(1, "b", 5, "", 6, 7, target="ledger")
    assert not judge(*appends, counter="", ledger=["b"]).violations
    assert not judge(*appends, counter="", ledger=["a", "b"]).violations
    assert "b precedes a" in judge(*appends, counter="", ledger=["b", "a"]).violations[0]
    assert "final check" in judge(hold(0, "a", 1, "", 2, ended, result), SECOND, counter="a").violations[0]


@pytest.mark.parametrize("kind", ["terminate", "umount -f", "umount -l", "umount -fl", "restart backing"])
def test_the_checker_excuses_no_late_write_for_a_routine_act(kind):
    verdict = judge(hold(0, "a", 1, "", 2, 9), SECOND, faults=[Fault(kind, "host0", 2.5, 3, 8)], counter="a")
    assert "outlasted its lock" in verdict.violations[0] and not verdict.excuses


def test_the_checker_finds_a_host_that_stands_still():
    tags = ["a", "b", "c", "d"]
    holds = [hold(min(turn, 1), tag, 50 * turn, saw, 50 * turn + 1, 50 * turn + 2)
             for turn, (saw, tag) in enumerate(zip(["", *tags], tags))]
    verdict = judge(*holds, faults=[Fault("cut", "host0", 0, 1, 160)], counter="d")
    assert verdict.violations == ["host0 made no progress from 2.0 to 160.0"]


def test_the_history_keeps_the_last_whole_entry_of_a_killed_writer(tmp_path):
    unanswered = hold(0, "a", 1, "", 2, math.inf, UNANSWERED)
    with open(tmp_path / "worker-w.jsonl", "w") as file:
        save(file, Hold(0, "flock-0", "a", 1))
        save(file, unanswered)
        file.write('\n{"host": 0, "name"')
        save(file, SECOND)
    assert load_holds(tmp_path) == [unanswered, SECOND]


@pytest.fixture
def teller(tmp_path):
    """A real WAL database in `tmp_path`, after two commits and a checkpoint."""
    wal_bank.create(tmp_path)
    with open(tmp_path / "wal-w.jsonl", "w") as history:
        teller = Teller(str(tmp_path), 0, map(str, itertools.count()), history, random.Random(1))
        for act in teller.snapshot, teller.commit, teller.commit, teller.checkpoint:
            act()
        yield teller
        teller.database.close()


def judge_wal(directory, *more_steps, faults=()):
    return check_wal([*wal_bank.load_steps(directory), *more_steps], list(faults), wal_bank.read_books(directory))


def test_the_wal_checker_finds_a_lost_commit_in_a_sound_database(teller, tmp_path):
    teller.commit()
    assert not judge_wal(tmp_path)
    shutil.copytree(tmp_path, tmp_path / "copy", ignore=shutil.ignore_patterns("*-wal", "*-shm", "copy"))
    [violation] = judge_wal(tmp_path / "copy")
    assert "an acknowledged commit is lost" in violation and "number=3" in violation


def test_the_wal_checker_finds_a_snapshot_of_half_a_transfer(teller, tmp_path):
    teller.snapshot()
    teller.database.execute("UPDATE account SET balance = balance - 1 WHERE id = 0")
    teller.snapshot()
    assert "the balances are not the ledger's" in judge_wal(tmp_path)[0]
    teller.database.execute("UPDATE account SET balance = balance + 1 WHERE id = 0")
    [violation] = judge_wal(tmp_path)
    assert "a snapshot is broken" in violation


def test_the_wal_checker_finds_a_stale_snapshot(teller, tmp_path):
    snapshot, first, *_ = wal_bank.load_steps(tmp_path)
    assert not judge_wal(tmp_path, dataclasses.replace(snapshot, began=first.began, ended=first.ended + 1))
    [violation] = judge_wal(tmp_path, dataclasses.replace(snapshot, began=first.ended + 1e-6, ended=first.ended + 1))
    assert "a snapshot lacks commit 1" in violation


def test_the_wal_checker_lets_a_commit_with_no_answer_land_but_not_one_that_was_never_made(teller, tmp_path):
    unanswered = wal_bank.Step(0, wal_bank.COMMIT, "x", 0, number=3)
    assert not judge_wal(tmp_path, unanswered)
    teller.transfer("x")
    teller.database.commit()
    assert not judge_wal(tmp_path, unanswered)
    assert "nobody committed" in judge_wal(tmp_path)[0]


@pytest.mark.parametrize("error, kept_session, target, allowed", [
    ("SIGBUS", False, "latchd0", True),
    ("SQLITE_IOERR_READ", True, "host0", True),
    ("SQLITE_IOERR_READ", True, "host1", False),
    ("SQLITE_CORRUPT", True, "host0", False),
    ("SQLITE_CORRUPT", False, "host0", True),
    ("SQLITE_NOTADB", False, "host0", False),
])
def test_the_wal_checker_allows_errors_only_on_a_troubled_host(error, kept_session, target, allowed):
    failure = wal_bank.Step(0, wal_bank.FAILURE, "a", 1, 3, error, kept_session=kept_session)
    books = wal_bank.Books("ok", [], [0] * wal_bank.ACCOUNTS)
    assert (not check_wal([failure], [Fault("cut", target, 2, 2, 4)], books)) == allowed


def test_the_wal_checker_finds_a_host_that_stands_still(teller, tmp_path):
    failure = wal_bank.Step(1, wal_bank.FAILURE, "a", 0, 1, "SIGBUS")
    now = wal_bank.load_steps(tmp_path)[0].began
    violations = judge_wal(tmp_path, failure, faults=[Fault("cut", "host1", now - 100, now, now + 100)])
    assert len(violations) == 3 and all("on host1 made no progress" in each for each in violations)
