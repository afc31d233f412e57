"""A working directory stays with its directory when another host renames it, and a path does not."""

import os
import time
from pathlib import Path

import pytest

from actors import OK, Actor
from harness import need_root


@pytest.fixture(params=["attr_timeout=60", "attr_timeout=0,allow_other"])
def mount(request, world):
    need_root()
    (world.backing / "project/src").mkdir(parents=True)
    (world.backing / "project/src/f").write_text("old")
    return world.mount(None, "local", request.param)


def working_in(path):
    actor = Actor()
    assert actor.call(os.chdir, path) == OK
    return actor


@pytest.mark.parametrize("renamed", ["project", "project/src"])
def test_it_survives_a_rename_of_itself_or_of_a_parent(world, mount, renamed):
    actor = working_in(mount / "project/src")
    steps = [((Path.read_text, Path("f")), "old"), ((os.listdir, "."), ["f"]), ((os.mkdir, "d"), OK),
             ((Path.read_text, Path("f")), "old"), ((Path.write_text, Path("g"), "new"), 3), ((os.unlink, "f"), OK)]
    place = world.backing / renamed
    for number, (call, result) in enumerate(steps):
        (world.backing / f"attic{number}").mkdir()
        place = place.rename(world.backing / f"attic{number}/moved")
        assert actor.call(*call) == result
    assert sorted(os.listdir(place / "src" if renamed == "project" else place)) == ["d", "g"]


def test_a_path_leads_to_the_successor_and_the_working_directory_does_not(world, mount):
    actor = working_in(mount / "project/src")
    os.rename(world.backing / "project/src", world.backing / "project/src.old")
    (world.backing / "project/src").mkdir()
    (mount / "project/src/by_path").touch()
    assert actor.call(Path.touch, Path("by_directory")) == OK
    assert os.listdir(world.backing / "project/src") == ["by_path"]
    assert sorted(os.listdir(world.backing / "project/src.old")) == ["by_directory", "f"]


def test_a_directory_that_has_left_the_backing_is_out_of_reach(world, mount):
    actor = working_in(mount / "project/src")
    os.rename(world.backing / "project", world.root / "outside")
    assert (actor.call(Path.read_text, Path("f")), actor.mkdir("d")) == ("ESTALE", "ESTALE")


def replace_by_successor(world, renamed):
    (world.backing / "private").mkdir(0o700)
    os.rename(world.backing / renamed, world.backing / "private/moved")
    (world.backing / "project/src").mkdir(parents=True)
    (world.backing / "project/src/f").write_text("new")


@pytest.mark.parametrize("renamed", ["project", "project/src"])
def test_a_path_leads_to_the_successor_after_the_working_directory_has_been_found(world, mount, renamed):
    actor = working_in(mount / "project/src")
    assert (mount / "project/src/f").read_text() == "old"
    replace_by_successor(world, renamed)
    assert actor.call(Path.read_text, Path("f")) == "old"
    assert (mount / "project/src/f").read_text() == "new"


@pytest.mark.parametrize("first_request", ["acl", "revalidation", "attributes"])
def test_a_path_leads_to_the_successor_whichever_request_meets_the_rename(world, first_request):
    need_root()
    (world.backing / "project/src").mkdir(parents=True)
    (world.backing / "project/src/f").write_text("old")
    if first_request == "revalidation":  # the kernel does not cache the names of a file that has two
        os.link(world.backing / "project/src/f", world.backing / "link")
    mount = world.mount(None, "local", "attr_timeout=60", "allow_other")
    actor = Actor()
    if first_request == "acl":  # the kernel reads none for the owner
        assert actor.call(os.setuid, 60001) == OK
    assert (mount / "project/src/f").read_text() == "old"
    if first_request == "attributes":  # the kernel drops them when an open finds them changed
        os.utime(world.backing / "project/src/f", (1, 2))
        os.close(os.open(mount / "project/src/f", os.O_RDONLY))
    replace_by_successor(world, "project/src")
    assert actor.call(Path.read_text, mount / "project/src/f") == "new"


def test_a_descriptor_of_a_renamed_directory_can_be_entered_once_its_name_has_lapsed(world):
    need_root()
    (world.backing / "d").mkdir()
    mount = world.mount(None, "local", "attr_timeout=0.01")
    actor = Actor()
    fd = actor.open(mount / "d", os.O_PATH)
    os.rename(world.backing / "d", world.backing / "e")
    time.sleep(1.1)
    assert actor.call(os.fchdir, fd) == OK
