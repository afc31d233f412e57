"""tests/tools/lockcheck, in each configuration."""

import pytest

from harness import TOOLS, need

plain_only = pytest.mark.plain_only

# Pollers have no place in a queue.
UNORDERED = ["lock_", "name_", "fresh_", "app_", "wait_deadlock", "wait_a_waiter", "wait_close"]
# Hard links do not share a path key, and a lock may stay on an unlinked name.
BY_PATH = ["lock_", "name_lock", "fresh_", "wait_", "app_"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("option, prefixes, count", [
    pytest.param("delegate", [], 23, id="delegate"),
    pytest.param("nodelegate", [], 23, id="nodelegate", marks=plain_only),
    pytest.param("wait=poll", UNORDERED, 22, id="wait=poll", marks=plain_only),
    pytest.param("keys=path", BY_PATH, 21, id="keys=path", marks=plain_only),
])
def test_lockcheck_passes(world, option, prefixes, count):
    need("sqlite3", "flock")
    result = world.run(TOOLS / "lockcheck", *world.pair(option), *prefixes, timeout=580, check=True)
    assert result.stdout.splitlines()[-1] == f"{count} passed, 0 failed"
