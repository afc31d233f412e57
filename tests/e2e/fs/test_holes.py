"""Stores to a mapping are data, also while they are only in the kernel's cache."""

import contextlib
import mmap
import os

import pytest

from harness import TOOLS

SIZE, STORED_AT = 1 << 20, 1 << 19


@contextlib.contextmanager
def sparse_file_with_a_store(path):
    with open(path, "w+b") as file:
        file.truncate(SIZE)
        with mmap.mmap(file.fileno(), SIZE) as mapping:
            mapping[STORED_AT:STORED_AT + 6] = b"stored"
            yield file.fileno()


@pytest.mark.parametrize("whence, start, found", [
    pytest.param(os.SEEK_DATA, 0, STORED_AT, id="SEEK_DATA"),
    pytest.param(os.SEEK_HOLE, STORED_AT, STORED_AT + mmap.PAGESIZE, id="SEEK_HOLE"),
])
def test_a_seek_finds_a_store(world, server, whence, start, found):
    with sparse_file_with_a_store(world.mount(server) / "f") as fd:
        assert os.lseek(fd, start, whence) == found


def test_tar_keeps_a_store_to_a_file_that_had_no_blocks(world, server):
    a = world.mount(server)
    with sparse_file_with_a_store(a / "f") as fd:
        assert os.fstat(fd).st_blocks > 0
        world.run("tar", "--sparse", "-C", a, "-cf", world.root / "f.tar", "f", check=True)
    assert world.run("tar", "-xOf", world.root / "f.tar", check=True).stdout.strip("\0") == "stored"


def test_one_host_agrees_with_a_local_directory(world, server):
    """Copies, punches, truncates, appends and seeks, all beside dirty pages."""
    a = world.mount(server)
    result = world.run(TOOLS / "modelcheck", "--seed", 1, "--steps", 3000, a, a, check=True)
    assert result.stdout == "seed 1: 3000 steps passed\n"
