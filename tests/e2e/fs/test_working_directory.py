"""A working directory stays with its directory when another host renames it, and a path does not."""

import os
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
