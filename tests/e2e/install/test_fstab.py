"""latchfs as a helper of mount(8), installed on a machine of its own."""

import os
import socket

import pytest

from harness import wait_until
from harness.machine import Machine

AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"


@pytest.fixture
def machine(world, installed):
    machine = Machine(world, installed)
    machine.run("mkdir -p /srv/shared /mnt/shared")
    return machine


def fstab(machine, *lines):
    (machine / "etc/fstab").write_bytes("".join(f"{line}\n" for line in lines).encode())


def unmount(machine, command="umount /mnt/shared"):
    """Waits for the daemon to end, so that a sanitizer gets to report."""
    machine.run(f"{command}; while grep -qs latchfs /proc/[0-9]*/comm; do sleep 0.02; done")


@pytest.mark.parametrize("kind", ["latchfs", "fuse.latchfs"])
def test_one_line_mounts_once_with_an_empty_environment(machine, server, kind):
    fstab(machine, f"/srv/shared /mnt/shared {kind} server={server.address},defaults,noexec,allow_other,_netdev,nofail,"
                   "x-systemd.mount-timeout=30 0 0")
    # The substitution ends only when the daemon has let go of every pipe.
    assert machine.run('said=$(env -i /usr/bin/mount -a 2>&1 3>&1); mount -a; printf %s "$said"').stdout == ""
    [mount] = machine.mounts_on("/mnt/shared")
    assert (mount["source"], mount["type"]) == ("/srv/shared", "fuse.latchfs")
    assert {"rw", "nosuid", "nodev", "noexec", "allow_other"} <= mount["options"]
    assert machine.run("flock /mnt/shared/f echo hi > /mnt/shared/g; cat /srv/shared/g").stdout == "hi\n"
    unmount(machine)


@pytest.mark.plain_only
def test_a_line_saved_on_windows_with_a_space_in_its_path(machine):
    fstab(machine, "\ufeff# shares\r", "\r", " /srv/a\\040b,c\t/mnt/shared  latchfs local,ro 0 0 \r")
    machine.run("mkdir '/srv/a b,c'; mount /mnt/shared 2>/dev/null")
    assert machine.run("findmnt -no SOURCE /mnt/shared").stdout == "/srv/a b,c\n"
    assert "Read-only" in machine.run("touch /mnt/shared/f", check=False).stderr


@pytest.mark.plain_only
def test_flags_and_exit_codes_are_those_of_mount(machine, server):
    def mount(words):
        result = machine.run(f"mount -t latchfs {words}", check=False)
        return result.returncode, result.stdout + result.stderr

    places = f"/srv/shared /mnt/shared -o server={server.address}"
    assert mount(f"-f {places}") == (0, "")
    assert mount(f"-f {places},timout=1") == (1, "latchfs: error: unknown option 'timout'; did you mean 'timeout'?\n")
    assert mount(f"-f {places},keyfile=/absent")[0] == 32
    assert not machine.mounts_on("/mnt/shared") and not os.listdir(machine / "srv/shared")
    status, said = mount(f"-snv {places},frobnicate")
    assert status == 0 and "mounted volume" in said
    status, said = mount(places)
    assert status == 32 and "already mounted" in said
    remount = machine.run("mount -o remount,allow_other /mnt/shared", check=False)
    assert remount.returncode == 1 and "unmount it and mount it again" in remount.stderr
    assert len(machine.mounts_on("/mnt/shared")) == 1


@pytest.mark.plain_only
def test_it_mounts_into_another_namespace(machine):
    found = machine.run("""mkfifo /run/ready; unshare --mount sh -c 'echo > /run/ready; exec sleep 100' &
                           read < /run/ready
                           mount.latchfs /srv/shared /mnt/shared -N $! -o local
                           findmnt -N $! -no TARGET -t fuse.latchfs""")
    assert found.stdout == "/mnt/shared\n" and not machine.mounts_on("/mnt/shared")


@pytest.mark.plain_only
def test_mount_fuse3_cannot_turn_setuid_on(machine):
    machine.run("mount.fuse3 /srv/shared /mnt/shared -t latchfs -o local")
    assert {"nosuid", "nodev"} <= machine.mounts_on("/mnt/shared")[0]["options"]
    unmount(machine)
    machine.run("mount -t latchfs /srv/shared /mnt/shared -o local,allow_suid,allow_dev")
    assert not {"nosuid", "nodev"} & machine.mounts_on("/mnt/shared")[0]["options"]


def test_a_backing_that_fstab_lists_must_be_mounted(machine):
    fstab(machine, "disk /srv tmpfs noauto 0 0", "/srv/shared /mnt/shared latchfs local 0 0")
    refused = machine.run("mount /mnt/shared", check=False)
    assert refused.returncode == 32 and "/srv, which /etc/fstab lists but is not mounted" in refused.stderr
    doctor = machine.run("latchctl doctor /srv/shared", check=False)
    assert doctor.returncode == 1 and "lists /srv, which is not mounted" in doctor.stdout
    assert not os.listdir(machine / "srv/shared") and not machine.mounts_on("/mnt/shared")
    machine.run("mount /srv; mkdir /srv/shared; mount /mnt/shared; test -f /srv/shared/.latchfs")
    unmount(machine)


def test_a_mount_waits_for_a_late_server(world, machine):
    server = world.server(start=False)
    fstab(machine, f"/srv/shared /mnt/shared latchfs server={server.address},startwait=100 0 0")
    mount = world.spawn(*machine.command("mount /mnt/shared"))
    mount.wait_for_log("waiting up to 100 s")
    assert not machine.mounts_on("/mnt/shared")
    server.start()
    assert mount.wait() == 0
    machine.run("flock /mnt/shared/f true")
    unmount(machine)


@pytest.mark.plain_only
def test_the_daemon_gives_up_with_its_caller(world, machine):
    address = world.server(start=False).address
    machine.run(f"""latchfs /srv/shared /mnt/shared -o server={address},startwait=1000 2> /run/said &
                    until grep -qs waiting /run/said; do sleep 0.02; done""")
    unmount(machine, "kill $(grep -l latchfs /proc/[0-9]*/comm | cut -d/ -f3 | sort -n | head -n 1)")
    assert not machine.mounts_on("/mnt/shared")


@pytest.mark.plain_only
@pytest.mark.parametrize("user, point", [("", "/mnt/shared"), ("", "/srv/shared"), (AS_NOBODY, "/mnt/shared")],
                         ids=["root", "covering", "user"])
def test_mounting_again_clears_a_dead_mount(machine, server, user, point):
    fstab(machine, f"/srv/shared {point} latchfs server={server.address},user 0 0")
    machine.run(f"""chown 65534 /srv/shared /mnt/shared; {user} mount {point}; {user} touch {point}/kept
                    daemon=$(grep -l latchfs /proc/[0-9]*/comm | cut -d/ -f3); kill -KILL $daemon
                    while test -e /proc/$daemon; do sleep 0.02; done""")
    assert "cleared a dead mount" in machine.run(f"{user} mount {point}").stderr
    assert machine.run(f"{user} flock {point}/kept ls -A {point}").stdout == "kept\n"
    unmount(machine, f"{user} umount {point}")
    assert not machine.mounts_on(point)


@pytest.mark.plain_only
def test_a_dead_mount_stays_while_an_old_holder_could_write_through_a_new_one(machine, server):
    fstab(machine, f"/srv/shared /mnt/shared latchfs server={server.address} 0 0")
    refused = machine.run("""mount /mnt/shared; exec 9>/mnt/shared/job.lock; flock 9
                             daemon=$(grep -l latchfs /proc/[0-9]*/comm | cut -d/ -f3); kill -KILL $daemon
                             while test -e /proc/$daemon; do sleep 0.02; done
                             mount /mnt/shared 9>&-""", check=False)
    assert refused.returncode == 32 and "end them" in refused.stderr and "fusermount3 -uz" in refused.stderr
    assert "cleared a dead mount" in machine.run("mount /mnt/shared").stderr
    unmount(machine, "umount /mnt/shared")


@pytest.mark.plain_only
def test_the_daemon_logs_to_syslog(machine):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        syslog.bind(str(machine / "dev/log"))
        syslog.settimeout(30)
        machine.run("mount -t latchfs /srv/shared /mnt/shared -o local")
        line = wait_until(lambda: (line := syslog.recv(4096).decode()) and "mounted" in line and line)
    assert line.startswith("<30>") and "mounted /srv/shared on /mnt/shared" in line
