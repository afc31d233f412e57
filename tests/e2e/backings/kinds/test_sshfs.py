"""sshfs, which needs no guest."""

from harness.shares import Limits, assert_checks_pass, slow

LIMITS = Limits(checks=["name_hard_link", "name_reused", "inode_"],
                features=["links", "link-counts", "identity", "removed-elsewhere", "renamed-elsewhere", "moved-locks",
                          "clean-listings", "fallocate"])


@slow
def test_the_checks_pass_on_sshfs(world):
    assert_checks_pass(world, world.pair(sshfs=True), LIMITS)
