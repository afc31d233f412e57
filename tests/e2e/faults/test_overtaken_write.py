"""The kernel puts a write into its cache before the daemon has it. A read that overtakes it must leave no old page."""

import os

import pytest

from actors import OK, READ, UNLOCK, WRITE, opened
from harness.rivals import Rivals
from harness.shared_memory import PAGE


def set_time(path, seconds):
    os.utime(path, (seconds, seconds))


@pytest.mark.parametrize("size", [3, PAGE], ids=["part", "page"])
def test_the_next_holder_here_sees_it(world, size):
    hosts = Rivals(world, "attr_timeout=0")
    stored = world.backing / "log"
    stored.write_bytes(b"o" * 2 * PAGE)
    (writer, lock), (reader, log) = opened(hosts.a / "f"), opened(hosts.a / "log")
    out = writer.open(hosts.a / "log")
    assert (writer.lock(lock, WRITE), reader.pread(log, 3, 0)) == (OK, b"ooo")

    hosts.doubt()  # the write waits in the fence
    writer.begin("pwrite", out, b"n" * size, 0)
    assert writer.blocked(0.1)
    set_time(stored, 1)  # the kernel drops its pages for that
    assert reader.pread(log, 3, 0) == b"ooo"
    hosts.link.heal()
    assert (writer.result(), writer.lock(lock, UNLOCK)) == (size, OK)
    set_time(stored, 1)  # as if the write had come within the same tick of the backing's clock

    assert (reader.lock(reader.open(hosts.a / "f"), READ), reader.pread(log, 3, 0)) == (OK, b"nnn")
