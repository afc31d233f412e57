"""The files that a mount remembers are bounded."""

import os

import pytest

from actors import BUSY, OK, WRITE, opened
from harness import need, need_root, wait_until

LIMIT = 200


@pytest.mark.parametrize("may_remount", [True, pytest.param(False, marks=pytest.mark.plain_only)])
def test_a_scan_leaves_few_files_cached_and_disturbs_none_in_use(world, may_remount):
    need_root()
    (world.backing / "d").mkdir()
    for number in range(10 * LIMIT):
        (world.backing / "d" / str(number)).touch()
    mount = world.mount(None, "local", f"cache_files={LIMIT}", start=False)
    if not may_remount:
        need("strace")
        mount.argv = ["strace", "-D", "-f", "--seccomp-bpf", "-o", os.devnull, "-e", "trace=fspick", "-e",
                      "inject=fspick:error=EPERM", *mount.argv]
    mount.start()
    (holder, fd), (rival, other) = opened(mount / "d/0"), opened(mount / "d/0")
    assert holder.lock(fd, WRITE) == OK

    for name in os.listdir(mount / "d"):
        os.stat(mount / "d" / name)

    def few_are_left():
        """The kernel may remember a new file while it is forgetting the rest, so the scan goes on at a crawl."""
        for number in range(LIMIT // 2):
            os.stat(mount / "d" / str(number))
        return mount.status()["cached_files"] < 2 * LIMIT

    wait_until(few_are_left, "the kernel to forget")
    assert os.readlink(f"/proc/{holder.pid}/fd/{fd}") == str(mount / "d/0")
    assert rival.lock(other, WRITE) == BUSY
