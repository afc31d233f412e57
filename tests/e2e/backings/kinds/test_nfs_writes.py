"""Small writes that are gathered on their way to NFS."""

import os

from actors import OK, UNLOCK, WRITE, opened
from harness import wait_until
from harness.rivals import Rivals
from harness.shares import Share, slow

pytestmark = slow


def test_gathered_writes_show_here_at_once_and_are_published_and_fenced(world):
    """One test, as each share and mount is slow to start."""
    share = Share(world, "nfs", "-o", "vers=3,nolock,lookupcache=positive")
    hosts = Rivals(world, "write_delay=60", lease=5, backing=share.a, other_backing=share.b)
    p, f = opened(hosts.a / "f")
    log = p.open(hosts.a / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def on_server():
        return [(share.export / name).read_bytes() for name in ("f", "log")]

    assert (p.lock(f, WRITE), p.write(log, b"a"), p.write(log, b"b"), on_server()) == (OK, 1, 1, [b"", b""])
    assert (p.pwrite(f, b"one", 0), on_server()) == (3, [b"", b"ab"])
    assert (p.stat(hosts.a / "f").st_size, p.write(log, b"c"), p.lock(f, UNLOCK)) == (3, 1, OK)
    assert on_server() == [b"one", b"abc"]

    assert (p.lock(f, WRITE), p.write(log, b"d")) == (OK, 1)
    hosts.doubt()
    wait_until(lambda: on_server() == [b"one", b"abcd"], "the publish on entering doubt")
    hosts.link.heal()

    q, g = opened(hosts.a / "f")
    assert (p.close(f), q.lock(g, WRITE, wait=True), q.write(q.open(hosts.a / "log"), b"stale")) == (OK, OK, 5)
    hosts.a.pause()
    hosts.take()
    hosts.a.resume()
    assert q.call("mkdir", hosts.a / "d") == "EIO"
    hosts.a.wait_for_log("writes to /log have not reached the backing")
    assert on_server() == [b"one", b"abcd"]
