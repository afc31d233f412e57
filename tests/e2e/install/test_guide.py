"""The two-host guide, run as typed on two machines in network namespaces."""

import re

import pytest

from harness import SOURCE, TOOLS, need, wait_until
from harness.machine import Machine

pytestmark = pytest.mark.plain_only


def guide():
    """Yields (host names, commands) for each block of the README's section."""
    section = re.search(r"^## Two hosts\n(.*?)^## ", (SOURCE / "README.md").read_text(), re.M | re.S)[1]
    for block in re.findall(r"```sh\n(.*?)```", section, re.S):
        yield re.match(r"# On (.*)", block)[1].split(" and "), block


def test_the_guide_works_as_typed(world, installed):
    need("systemd-sysusers", "chattr")
    network = world.network()
    machines = {name: Machine(world, installed, name, network.host()) for name in ("alpha", "beta")}
    addresses = "".join(f"{machine.host.ip} {name}\n" for name, machine in machines.items())
    for name, machine in machines.items():
        (machine / "etc/hosts").write_text(f"127.0.0.1 localhost\n{addresses}")
        machine.run(f"""mkdir -p /srv/shared; mount --bind {world.backing} /srv/shared
                        ln -s {TOOLS}/stand-in /usr/local/bin/systemctl; ln -s {TOOLS}/stand-in /usr/local/bin/scp
                        ln -s {world.directory("parcels")} /run/parcels""")

    said = ""
    for names, commands in guide():
        for name in names:
            machines[name].run(f"if test -d /run/parcels/{name}; then cp -a /run/parcels/{name}/* /; fi")
            said = machines[name].run(commands).stdout
            if commands.endswith("&\n"):  # a person takes a moment to change terminals
                wait_until(lambda: "job.lock" in machines[name].run("latchctl locks /mnt/shared").stdout)

    assert said.startswith("the lock is taken\n") and re.search(r"alpha .*flock .*job\.lock", said)
    bare = machines["beta"].run("umount /mnt/shared; flock /mnt/shared/job.lock true", check=False)
    assert bare.returncode != 0 and "Operation not permitted" in bare.stderr
    keyless = machines["beta"].run("mkdir /mnt/other; latchfs /srv/shared /mnt/other -o server=alpha:7390", check=False)
    assert keyless.returncode == 32 and "key" in keyless.stderr
