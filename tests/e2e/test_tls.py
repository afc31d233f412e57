"""https between a mount and latchd."""

import shutil
import signal

import pytest

from actors import BUSY, OK, WRITE, opened
from harness import need, wait_until

LOOPBACK = "IP:127.0.0.1"


class Authority:
    def __init__(self, world, name):
        need("openssl")
        self.world, self.directory = world, world.directory(name)
        self.file, self._key = self._request("ca")

    def _request(self, name, *flags):
        certificate, key = self.directory / f"{name}.crt", self.directory / f"{name}.key"
        self.world.run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                       "-subj", f"/CN={self.directory.name} {name}", "-out", certificate, "-keyout", key, *flags,
                       check=True)
        return certificate, key

    def issue(self, name):
        """Returns the files of a server's certificate and of its private key."""
        return self._request("server", "-CA", self.file, "-CAkey", self._key, "-addext", f"subjectAltName={name}",
                             "-addext", "basicConstraints=CA:FALSE")


def tls_server(world, files, *flags):
    return world.server("--tls-cert", files[0], "--tls-key", files[1], *flags)


def test_locks_hold_over_tls_with_a_key(world):
    authority, key = Authority(world, "ca"), world.key()
    server = tls_server(world, authority.issue(LOOPBACK), "--key-file", key)
    (p, f), (q, g) = (opened(world.mount(address, f"cafile={authority.file}", f"keyfile={key}") / "f")
                      for address in (server.url, server.address))
    assert (p.lock(f, WRITE), q.lock(g, WRITE)) == (OK, BUSY)
    assert (p.close(f), q.lock(g, WRITE, wait=True)) == (OK, OK)


@pytest.mark.parametrize("name", ["DNS:other.invalid", "IP:127.0.0.2"])
def test_a_certificate_for_another_name_is_refused(world, name):
    authority = Authority(world, "ca")
    line = world.refusal(tls_server(world, authority.issue(name)), f"cafile={authority.file}")
    assert "cannot trust the certificate" in line and "subject name" in line


def test_only_the_named_authority_is_trusted(world):
    server = tls_server(world, Authority(world, "ca").issue(LOOPBACK))
    assert "cannot trust the certificate" in world.refusal(server, f"cafile={Authority(world, 'other').file}")
    assert "cannot trust the certificate" in world.refusal(server)


def test_there_is_no_falling_back_to_plain_http(world, server):
    authority = Authority(world, "ca")
    assert "http or https" in world.refusal(server.address, f"cafile={authority.file}")
    assert "http or https" in world.refusal(tls_server(world, authority.issue(LOOPBACK)).address)


def test_a_new_certificate_is_served_after_sighup_and_no_lock_is_lost(world):
    old, new = Authority(world, "old"), Authority(world, "new")
    files, new_files = old.issue(LOOPBACK), new.issue(LOOPBACK)
    trusted = world.root / "both.crt"
    trusted.write_text(old.file.read_text() + new.file.read_text())
    server = tls_server(world, files)
    holder, f = opened(world.mount(server, f"cafile={trusted}", "nodelegate") / "f")
    assert holder.lock(f, WRITE) == OK

    shutil.copy(new_files[0], files[0])
    server.signal(signal.SIGHUP)
    server.wait_for_log("the old one stays in use")
    assert wait_until(server.ready)
    assert "cannot trust" in world.refusal(server, f"cafile={new.file}")

    shutil.copy(new_files[1], files[1])
    server.signal(signal.SIGHUP)
    server.wait_for_log("reloaded")
    assert "cannot trust" in world.refusal(server, f"cafile={old.file}")
    rival, g = opened(world.mount(server, f"cafile={new.file}") / "f")
    assert (rival.lock(g, WRITE), holder.close(f), rival.lock(g, WRITE, wait=True)) == (BUSY, OK, OK)
