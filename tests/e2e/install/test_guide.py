"""The README's two hosts and the manual's everyday jobs, run as typed on two machines in network namespaces."""

import json
import re

import pytest

from harness import SOURCE, TOOLS, need, wait_until
from harness.machine import Machine

pytestmark = pytest.mark.plain_only

# The stand-in starts the service and copies a directory. These add what the manual asks for later.
SYSTEMCTL = """#!/bin/bash -e
stop() { kill $MAINPID; while test -e /proc/$MAINPID/exe; do sleep 0.02; done; rm /run/notify; }
start() { /run/stand-ins/systemctl enable --now latchd; pgrep --newest --uid latchd > /run/latchd.pid; }
test ! -e /run/latchd.pid || export MAINPID=$(cat /run/latchd.pid)
case "$*" in
"enable --now latchd" | "start latchd") start ;;
"stop latchd") stop ;;
"restart latchd") stop; start ;;
"reload latchd")
    set -a; . /etc/default/latchd
    runuser -u latchd -- sh -ec "$(sed -n 's/^ExecReload=//p' /usr/local/lib/systemd/system/latchd.service)" ;;
*) /run/stand-ins/systemctl "$@" ;;
esac
"""
SCP = """#!/bin/bash -e
test "$1" = -p || exec /run/stand-ins/scp "$@"
mkdir -p "/run/parcels/${3/:/}"; cp -p "$2" "/run/parcels/${3/:/}"
"""


def blocks(page, heading):
    """(host names, commands) for each shell block between that heading and the next."""
    text = (SOURCE / page).read_text()
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^##|\Z)", text, re.M | re.S)[1]
    found = re.findall(r"```sh\n(# On (.*?)\n.*?)```", section, re.S)
    assert found and len(found) == section.count("```sh")
    return [(names.split(" and "), commands) for commands, names in found]


class Site:
    """alpha and beta, with latchfs installed and one directory at /srv/shared."""

    def __init__(self, world, installed):
        need("systemd-sysusers", "chattr", "pgrep", "runuser")
        network, parcels = world.network(), world.directory("parcels")
        self.machines = {name: Machine(world, installed, name, network.host()) for name in ("alpha", "beta")}
        self.alpha, self.beta = self.machines.values()
        addresses = "".join(f"{machine.host.ip} {name}\n" for name, machine in self.machines.items())
        for machine in self.machines.values():
            (machine / "etc/hosts").write_text(f"127.0.0.1 localhost\n{addresses}")
            machine.run(f"""mkdir -p /srv/shared /run/stand-ins; mount --bind {world.backing} /srv/shared
                            ln -s {parcels} /run/parcels""")
            for name, script in ("systemctl", SYSTEMCTL), ("scp", SCP):
                (machine / f"run/stand-ins/{name}").symlink_to(TOOLS / "stand-in")
                (machine / f"usr/local/bin/{name}").write_text(script)
                (machine / f"usr/local/bin/{name}").chmod(0o755)

    def type(self, *steps):
        """Runs each block on its hosts, and returns what the last one printed."""
        for names, commands in steps:
            for name in names:
                parcel = f"/run/parcels/{name}"
                self.machines[name].run(f"if test -d {parcel}; then cp -a {parcel}/* /; rm -r {parcel}; fi")
                # bash -e goes on after a failure on the left of &&.
                said = self.machines[name].run(re.sub(r"(?m)^(.* && .*)$", r"\1 || exit", commands)).stdout
                if commands.endswith("&\n"):  # a person takes a moment to change terminals
                    wait_until(lambda: "job.lock" in self.machines[name].run("latchctl locks /mnt/shared").stdout)
        return said

    def ask(self, command):
        return json.loads(self.alpha.run(f"latchctl --json {command}").stdout)

    def await_health(self):
        for machine in self.machines.values():
            wait_until(lambda: machine.run("latchctl status /mnt/shared", check=False).returncode == 0, "health")

    def check_lock_stands(self):
        """The README's job still has its lock, and both mounts work."""
        self.await_health()
        assert self.beta.run("flock -n -E 75 /mnt/shared/job.lock true", check=False).returncode == 75
        assert self.ask("status /mnt/shared")["mount"]["counters"]["lost_locks"] == 0


def set_up_two_hosts(site):
    said = site.type(*blocks("README.md", "Two hosts"))
    assert said.startswith("the lock is taken\n") and re.search(r"alpha .*flock .*job\.lock", said)
    keyless = site.beta.run("mkdir /mnt/other; latchfs /srv/shared /mnt/other -o server=alpha:7390", check=False)
    assert keyless.returncode == 32 and "key" in keyless.stderr


def find_a_blocker(site):
    of_file, of_all, _ = blocks("docs/troubleshooting.md", "My job is stuck")
    site.beta.run("flock /mnt/shared/job.lock true & echo $! > /run/waiter.pid")
    wait_until(lambda: "waiting" in site.type(of_file), "the job to wait")
    as_nobody = of_file[0], f"runuser -u nobody -- bash -ec '{of_file[1]}'"
    sample = re.search(r"^ +(HOST .*)", (SOURCE / "docs/troubleshooting.md").read_text(), re.M)[1]
    for step in as_nobody, of_all:
        said = site.type(step)
        assert said.splitlines()[0].split() == sample.split()
        holder = re.search(r"^alpha +(\d+) +root .* held .* sleep 60$", said, re.M)[1]
        assert re.search(rf"^beta .* waiting .* alpha:{holder}\(flock\)", said, re.M)
    site.beta.run("kill $(cat /run/waiter.pid)")


def rotate_the_key(site):
    accept, use, check, *retire = blocks("docs/security.md", "Rotating a key")
    site.alpha.run("cp -p /etc/latchfs/key /root/retired.key")
    new_id = re.search(r"id is (\w{8})", site.type(accept))[1]
    site.type(use)
    wait_until(lambda: site.type(check).count(new_id) == 2, "both mounts to use the new key")
    site.type(*retire)
    wait_until(lambda: site.alpha.run("latchctl --key-file /root/retired.key sessions", check=False).returncode == 4)
    site.check_lock_stands()


def add_an_admin_key(site):
    assert site.alpha.run("latchctl evict beta", check=False).returncode == 4
    site.type(*blocks("docs/security.md", "Adding an admin key"))
    site.check_lock_stands()


def put_the_marker_back(site):
    marker = (site.alpha / "srv/shared/.latchfs").read_text()
    site.alpha.run("rm /srv/shared/.latchfs")
    site.type(*blocks("docs/backups.md", "If the marker was removed"))
    assert (site.alpha / "srv/shared/.latchfs").read_text() == marker
    site.check_lock_stands()
    site.type(*blocks("docs/backups.md", "Copies"))
    assert (site.alpha / "srv/staging/.latchfs").read_text() != marker


def adopt_the_service(site):
    # The server will grant nothing for one lease, which no mount's may exceed.
    site.alpha.run("""sed -i 's/"$/ --lease 2"/' /etc/default/latchd; systemctl restart latchd""")
    site.await_health()
    options = (site.alpha / "etc/default/latchd").read_text()
    site.alpha.run("rm /var/lib/latchfs/state; systemctl restart latchd")
    assert site.beta.run("latchctl status /mnt/shared", check=False).returncode == 1
    site.type(*blocks("docs/failures.md", "Lost state"))
    assert (site.alpha / "etc/default/latchd").read_text() == options
    site.await_health()


def restore_a_backup(site):
    site.alpha.run("cd /mnt/shared; mkdir data; echo good > data/changed; echo kept > data/removed")
    site.type(*blocks("docs/backups.md", "Backing up"))
    site.alpha.run("cd /mnt/shared; echo spoilt > data/changed; rm data/removed")
    site.type(*blocks("docs/backups.md", "Restoring"))
    assert site.alpha.run("cd /mnt/shared; flock restored.lock cat data/*").stdout == "good\nkept\n"


def evict_a_host(site):
    site.beta.run("flock /mnt/shared/stuck.lock sleep 60 &")
    wait_until(lambda: site.ask("locks /mnt/shared/stuck.lock")["locks"], "beta to take the lock")
    site.type(blocks("docs/troubleshooting.md", "My job is stuck")[-1])
    site.alpha.run("flock /mnt/shared/stuck.lock true")


def test_the_manual_works_as_typed(world, installed):
    """One site goes through it all, as each job builds on the README's."""
    site = Site(world, installed)
    for job in (set_up_two_hosts, find_a_blocker, rotate_the_key, add_an_admin_key, put_the_marker_back,
                adopt_the_service, restore_a_backup, evict_a_host):
        job(site)

    bare = site.beta.run("umount --lazy /mnt/shared; flock /mnt/shared/job.lock true", check=False)
    assert bare.returncode != 0 and "Operation not permitted" in bare.stderr
