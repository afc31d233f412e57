"""How many requests latchfs sends to the file server. The cases for NFS need the guest of tests/tools/with-share.

Every cache's timer is a minute or more, so the machine's speed does not matter. A mount checks its backing whenever
the mount table changes, so these must not run beside other tests that mount.
"""

import fcntl
import functools
import os
import time

import pytest

from harness.advice import options_to_add
from harness.counted import counted_backing
from harness.shares import LEASE, slow
from harness.workloads import SQLITE, WORKLOADS

pytestmark = slow

# What the backing alone sends for each workload, in order: the column "bare" of tests/bench/roundtrips.
BARE = {
    "sshfs": [708, 92, 432, 100, 1029, 506, 768, 133],
    "nfs3": [266, 153, 233, 20, 18, 2, 414, 158],
    "nfs4": [366, 31, 247, 20, 19, 3, 217, 268],
}
# The same for SQLite on NFSv4.2 when each lock goes to the server, as with Linux 6.1, which delegates no writes.
SQLITE_WITH_NFS_LOCKS = 931
# This needs more than the rule allows, for the reason in docs/performance.md. It is held to its count.
ABOVE_THE_RULE = {"sshfs": {"`rm -r`": 450}}
HEALTH_CHECK_SECONDS = 5
# An open asks for a name again that was cached less long ago, and a listing so soon after a change is not kept.
MARGIN_SECONDS = 1
REPEATS = 12
OPERATIONS = {
    "stat": os.stat,
    "open and read": lambda path: path.read_bytes(),
    "create": lambda path: path.with_suffix(".new").write_bytes(b"new"),
    "missing name": lambda path: path.with_suffix(".missing").exists(),
    "listing": os.listdir,
    "rename": lambda path: path.rename(path.with_suffix(".renamed")),
    "remove": os.unlink,
}


def advised_backing(world, kind):
    """With the doctor's options, and a long timer where the doctor does not set it."""
    advice = options_to_add(world, counted_backing(world, kind).path)
    timer = "entry_timeout" if kind == "sshfs" else "actimeo"
    options = [advice] if f"{timer}=" in advice else [advice, f"{timer}=60"]
    return counted_backing(world, kind, ",".join(filter(None, options)))


def budgets(kind):
    allowed = {workload.title: workload.budget(bare) for workload, bare in zip(WORKLOADS, BARE[kind], strict=True)}
    if kind != "sshfs":
        # A delegation proves the database's pages fresh, which NFSv4's own locks cannot.
        allowed[SQLITE] = SQLITE_WITH_NFS_LOCKS // 2
    return allowed | ABOVE_THE_RULE.get(kind, {})


def chill(mount, other):
    """A lock that comes from another host makes the mount give up its cached names and attributes."""
    for each in other, mount:
        with open(each / "lock", "wb") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)


def count(backing, mount, work):
    """Returns the requests, and how many of them may be those of the mount's periodic checks of its backing.

    Asking for the status makes such a check, and starts the period anew. So only slow work meets another.
    """
    began = time.monotonic()
    one_check = backing.cost(mount.status).total()
    sent = backing.cost(work)
    return sent, one_check * int((time.monotonic() - began) / HEALTH_CHECK_SECONDS)


def over_budget(world, kind, backing, mount, other):
    over = {}
    for workload, budget in zip(WORKLOADS, budgets(kind).values()):
        chill(mount, other)
        if workload.title in ("`ls -lR`", "`grep -r`"):
            time.sleep(MARGIN_SECONDS)
        sent, background = count(backing, mount, functools.partial(workload.run, world, mount.path))
        if sent.total() - background > budget:
            over[workload.title] = f"{sent.total()} > {budget}: {dict(sent)}"
    return over


def fill(directory):
    """Each operation has names of its own, so that none finds what another has cached."""
    directory.mkdir(parents=True)
    for name in OPERATIONS:
        for number in range(REPEATS + 1):
            path = directory / f"{name} {number}"
            if name == "listing":
                path.mkdir()
                path /= "file"
            path.write_bytes(b"old")


def cost_of_repeats(backing, mount, directory, name):
    """The first call is not counted: it has to find the directories above."""
    first, *others = (mount / directory / f"{name} {number}" for number in range(REPEATS + 1))
    OPERATIONS[name](first)
    return count(backing, mount, lambda: [OPERATIONS[name](path) for path in others])[0]


def dearer_with_depth(backing, mount, shallow, deep):
    """A late close or a periodic check can add a few requests, and the NFS client an ACCESS for each repeat.

    A walk of the path would add seven for each.
    """
    dearer = {}
    for name in OPERATIONS:
        near, far = (cost_of_repeats(backing, mount, directory, name) for directory in (shallow, deep))
        if abs(far.total() - near.total()) >= 2 * REPEATS:
            dearer[name] = f"{REPEATS} of them: {dict(near)} at depth 1, {dict(far)} at depth 8"
    return dearer


def assert_within_budget_at_any_depth(world, kind):
    """Both at once, as mounts are slow to make in the guest."""
    backing, server = advised_backing(world, kind), world.server(lease=LEASE)
    shallow, deep = "shallow", "deep/2/3/4/5/6/7/8"
    for directory in shallow, deep:
        fill(backing.export / directory)
    mount, other = (world.mount(server, f"timeout={LEASE}", "attr_timeout=60", "write_delay=60", backing=path)
                    for path in (backing.path, backing.export))

    faults = dearer_with_depth(backing, mount, shallow, deep)
    faults |= over_budget(world, kind, backing, mount, other)
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())


def test_requests_on_sshfs(world):
    assert_within_budget_at_any_depth(world, "sshfs")


@pytest.mark.parametrize("kind", ["nfs3", "nfs4"])
def test_requests_on_nfs(world, kind):
    assert_within_budget_at_any_depth(world, kind)
