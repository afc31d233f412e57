"""latchctl doctor, and the warning that a mount gives about the same faults."""

import json
import os

import pytest

from harness import SSHFS_OPTIONS, need, need_root

PAIR_CHECKS = ["fcntl", "flock", "data", "names", "shrink", "replace", "O_EXCL"]


def doctor(world, *paths):
    """Returns the last section, with each check's result under the check's name in `results`."""
    before = sorted(os.listdir(world.backing))
    result = world.latchctl("--json", "doctor", *paths)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["fit"] else 1) and sorted(os.listdir(world.backing)) == before
    section = report["sections"][-1]
    return {**section, "fit": report["fit"], "results": {each["check"]: each["result"] for each in section["checks"]}}


def test_a_local_directory_is_fit(world):
    found = doctor(world, world.backing)
    assert found["results"] == dict.fromkeys(["type", "options", "volume", "keys", "O_EXCL", "link", "rename"], "ok")
    assert found["keys"] == "inode" and "volume" not in found
    assert world.latchctl("doctor", world.backing, check=True).stdout.endswith("Fit: every check passed.\n")


def test_it_shows_the_volume_of_a_backing_and_of_its_mount(world, server):
    mount = world.mount(server, "keys=path")
    marker = json.loads((world.backing / ".latchfs").read_text())
    for path in world.directory("backing/below"), mount:
        found = doctor(world, path)
        assert found["fit"] and all(found[name] == marker[name] for name in ("volume", "service", "keys"))
    (world.backing / ".latchfs").write_text("{")
    assert doctor(world, world.backing)["results"]["volume"] == "failed"


def test_it_and_the_mount_name_the_options_that_sshfs_lacks(world, server):
    cached, tuned = world.sshfs(""), world.sshfs()
    found = doctor(world, cached)
    assert (found["fit"], found["type"], found["keys"]) == (False, "fuse.sshfs", "path")
    assert set(found["options_to_add"].split(",")) <= set(SSHFS_OPTIONS.split(",")) and found["options_to_add"]
    [advice] = [each["text"] for each in found["checks"] if each["result"] == "failed"]
    world.mount(server, backing=cached).wait_for_log(f"warning: {cached}: {advice}\n")
    assert doctor(world, tuned)["fit"] and "warning" not in world.mount(server, backing=tuned).whole_log()


def test_it_asks_for_allow_other_on_an_sshfs_where_that_is_needed(world, server):
    need_root()
    private, shared = world.sshfs(), world.sshfs(f"{SSHFS_OPTIONS},allow_other")
    assert doctor(world, private)["results"]["users"] == "warning"
    found = doctor(world, world.mount(server, "allow_other", backing=private))
    assert (found["results"]["users"], found["options_to_add"]) == ("failed", "allow_other")
    for fit in shared, world.mount(server, backing=private), world.mount(server, "allow_other", backing=shared):
        assert set(doctor(world, fit)["results"].values()) == {"ok"}


@pytest.mark.parametrize("sshfs", [False, True], ids=["local", "sshfs"])
def test_two_mounts_of_a_volume_pass(world, sshfs):
    assert doctor(world, *world.pair(sshfs=sshfs))["results"] == dict.fromkeys(PAIR_CHECKS, "ok")


def test_two_bare_sshfs_mounts_fail(world):
    results = doctor(world, world.sshfs(""), world.sshfs(""))["results"]
    assert [results[check] for check in ("mounts", "fcntl", "flock", "data", "names")] == ["warning", *4 * ["failed"]]


def test_two_mounts_that_share_no_locks_fail(world):
    results = doctor(world, world.mount(None, "local"), world.mount(None, "local"))["results"]
    assert (results["fcntl"], results["flock"]) == ("failed", "failed")


@pytest.mark.plain_only
def test_two_unrelated_directories_are_told_apart(world):
    assert doctor(world, world.backing, world.directory("other"))["results"]["shared"] == "failed"


def test_missing_hard_links_are_a_warning(world):
    found = doctor(world, world.sshfs(f"{SSHFS_OPTIONS},disable_hardlink"))
    assert found["fit"] and found["results"]["link"] == "warning"


def test_it_says_when_it_cannot_write(world):
    need_root()
    need("mount")
    world.run("mount", "-t", "tmpfs", "-o", "ro", "disk", world.backing, check=True)
    results = doctor(world, world.backing)["results"]
    assert results["write"] == "warning" and "rename" not in results


def test_a_name_stays_text_and_bad_arguments_are_refused(world):
    odd = world.directory(os.fsdecode(b"a\n\x1b\xff"))
    assert doctor(world, odd)["paths"] == [f"{world.root}/a\\x0a\\x1b\\xff"]
    assert world.latchctl("doctor", odd).stdout.startswith(f"{world.root}/a\\x0a\\x1b\\xff\n")
    for paths, status in ([], 2), (3 * [odd], 2), ([odd, world.root / "absent"], 1):
        result = world.latchctl("doctor", *paths)
        assert (result.returncode, result.stdout) == (status, "") and result.stderr
