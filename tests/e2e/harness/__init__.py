"""Real servers, mounts and networks for tests. Start with `World`, which the `world` fixture provides.

    def test_a_lock_survives_a_restart(world):
        server = world.server(lease=2)
        a, b = world.pair("nodelegate", server=server)
        (p, f), (q, g) = opened(a / "f"), opened(b / "f")       # from actors, in tests/tools
        assert p.lock(f, WRITE) == OK
        server.restart()
        assert q.lock(g, WRITE) == BUSY

Run with: LATCHFS_BUILD=build/plain /usr/bin/python3 -m pytest tests/e2e/FOLDER/test_NAME.py
"""

from .basics import (SLACK, SOURCE, TOOLS, build_dir, cannot_run, free_port, need, need_root, program, sanitizer,
                     wait_until)
from .daemons import Mount, Server, Sshfs
from .faultfs import Fault, Faultfs
from .mounts import force_unmount, is_mounted
from .network import Host, Network
from .process import Process, threads_asleep_in
from .proxy import Proxy
from .world import SSHFS_OPTIONS, World

__all__ = [
    "SLACK", "SOURCE", "SSHFS_OPTIONS", "TOOLS", "Fault", "Faultfs", "Host", "Mount", "Network", "Process", "Proxy",
    "Server", "Sshfs", "World", "build_dir", "cannot_run", "force_unmount", "free_port", "is_mounted", "need",
    "need_root", "program", "sanitizer", "threads_asleep_in", "wait_until",
]
