"""litmus and walcheck pass on coherent files, and fail without the token."""

import pytest

from harness.shared_memory import (LITMUS, TOKEN_OFF, assert_passes, counter, failure_of, litmus_command,
                                   walcheck_command)

UNTIL_IT_FAILS = 40  # seconds; both tools stop at the first violation


def layout(count, backing, *marks):
    return pytest.param((count, backing), id=f"{count}-{backing}", marks=marks)


@pytest.fixture(params=[layout(2, "local", pytest.mark.plain_only), layout(3, "local"),
                        layout(2, "sshfs", pytest.mark.plain_only), layout(3, "sshfs", pytest.mark.plain_only)])
def mounts(request, world, server):
    count, backing = request.param
    return [world.mount(server, backing=world.sshfs() if backing == "sshfs" else None) for _ in range(count)]


def assert_the_token_went_round(mounts):
    for mount in mounts:
        assert counter(mount, "token_recalls") > 0
        assert (counter(mount, "unordered_write_backs"), counter(mount, "lost_sessions")) == (0, 0)


@pytest.mark.parametrize("kind", LITMUS)
def test_litmus_passes(world, mounts, kind):
    assert_passes(world, litmus_command(kind, mounts, 0.8, LITMUS[kind]))
    assert_the_token_went_round(mounts)


@pytest.mark.parametrize("flags", [[], ["--bench"]], ids=["troubled", "steady"])
def test_walcheck_passes(world, mounts, flags):
    assert_passes(world, walcheck_command(mounts, 1.5, *flags))
    assert_the_token_went_round(mounts)


@pytest.mark.plain_only
@pytest.mark.parametrize("kind", LITMUS)
def test_litmus_fails_with_the_token_off(world, kind):
    assert "VIOLATION" in failure_of(world, litmus_command(kind, world.pair(TOKEN_OFF), UNTIL_IT_FAILS))


@pytest.mark.plain_only
@pytest.mark.parametrize("flags", [[], ["--bench"]], ids=["troubled", "steady"])
def test_walcheck_fails_with_the_token_off(world, flags):
    output = failure_of(world, walcheck_command(world.pair(TOKEN_OFF), UNTIL_IT_FAILS, *flags))
    assert "VIOLATION" in output or "SQLITE_" in output, output


@pytest.mark.plain_only
def test_both_tools_pass_on_one_plain_directory(world):
    """So the failures above are the mounts'."""
    directories = [world.backing] * 3
    for kind, noise in LITMUS.items():
        assert_passes(world, litmus_command(kind, directories, 0.1, noise))
    assert_passes(world, walcheck_command(directories, 0.5))
