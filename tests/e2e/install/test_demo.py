"""scripts/demo, on the build under test."""

import os
import re
import signal
from pathlib import Path

import pytest

from harness import SOURCE, build_dir, need
from harness.mounts import mount_points

pytestmark = pytest.mark.plain_only


def start_demo(world):
    need("bindfs", "sqlite3", "flock")
    environment = os.environ | {"LATCHFS_BUILD": str(build_dir()), "TMPDIR": str(world.directory("tmp"))}
    return world.spawn(SOURCE / "scripts/demo", env=environment,
                       preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))


def members_of_session(session):
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            name, fields = path.read_text().rsplit(") ", 1)
        except (FileNotFoundError, ProcessLookupError):
            continue
        if fields.split()[3] == str(session) and fields[0] != "Z":
            yield name


def assert_left_nothing(world, demo):
    assert [path for path in mount_points() if path.is_relative_to(world.root)] == []
    assert [os.listdir(world.root / "tmp"), list(members_of_session(demo.pid))] == [[], []]


def test_the_demo_shows_that_latchfs_loses_nothing_and_runs_no_job_twice(world):
    demo = start_demo(world)
    assert demo.wait(110) == 0
    rows = [re.split("  +", line) for line in demo.log().splitlines()]
    plain, latchfs = ({row[0]: row[column] for row in rows if len(row) == 3} for column in (1, 2))
    assert [latchfs["SQLite transactions"], latchfs["flock(1) increments"]] == ["400 of 400 (0 lost)"] * 2
    assert [latchfs["SQLite WAL transactions"], latchfs["SQLite WAL database"]] == ["400 of 400 (0 lost)", "ok"]
    assert [plain["flock -n ran beside a job"], latchfs["flock -n ran beside a job"]] == ["10 of 10", "0 of 10"]
    assert re.fullmatch(r"10 of 10 \(slowest \d+ ms\)", latchfs["flock -n was refused"])
    assert latchfs["flock -n after the job"] == "ran"
    assert_left_nothing(world, demo)


@pytest.mark.parametrize("stage", ["Starting a lock server", "on two latchfs mounts"])
def test_ctrl_c_leaves_nothing(world, stage):
    demo = start_demo(world)
    demo.wait_for_log(stage, 90)
    os.killpg(demo.pid, signal.SIGINT)
    assert demo.wait() == 130
    assert_left_nothing(world, demo)
