"""tests/tools/modelcheck: random calls through two and three mounts give what a local directory gives."""

import pytest

from harness import TOOLS, sanitizer

plain_only = pytest.mark.plain_only

BY_PATH = "moved-locks,lost-names,links"
SSHFS = f"{BY_PATH},link-counts,clean-listings,fallocate"


@pytest.mark.parametrize("hosts, option, sshfs, without, steps", [
    pytest.param(2, "delegate", False, "", 6000, id="two"),
    pytest.param(3, "nodelegate", False, "", 6000, id="three", marks=plain_only),
    pytest.param(3, "keys=path", False, BY_PATH, 6000, id="three-path-keys", marks=plain_only),
    pytest.param(2, "delegate", True, SSHFS, 2000, id="two-sshfs", marks=plain_only),
    pytest.param(3, "delegate", True, SSHFS, 2000, id="three-sshfs"),
])
def test_mounts_agree_with_a_local_directory(world, server, hosts, option, sshfs, without, steps):
    mounts = [world.mount(server, option, backing=world.sshfs() if sshfs else None) for _ in range(hosts)]
    steps //= 3 if sanitizer() else 1
    result = world.run(TOOLS / "modelcheck", "--seed", hosts, "--steps", steps, "--without", without, *mounts,
                       timeout=110, check=True)
    assert result.stdout == f"seed {hosts}: {steps} steps passed\n"


@plain_only
def test_the_model_finds_the_stale_data_of_bare_sshfs_mounts(world):
    result = world.run(TOOLS / "modelcheck", "--seed", 1, "--without", SSHFS, world.sshfs(""), world.sshfs(""))
    assert result.returncode == 1
    assert result.stdout.splitlines()[-1].startswith("FAIL  seed 1, step ")
