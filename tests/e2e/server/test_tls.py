"""Which https servers a mount trusts."""

import pytest

from actors import BUSY, OK, WRITE, opened
from harness.certificates import make_certificate


@pytest.fixture
def authority(world):
    return make_certificate(world, "ca")


def tls_server(world, authority, host="IP:127.0.0.1"):
    certificate, key = make_certificate(world, "server", authority, host)
    return world.server("--tls-cert", certificate, "--tls-key", key)


def test_a_bare_address_means_https_with_a_cafile(world, authority):
    server = tls_server(world, authority)
    (p, f), (q, g) = (opened(world.mount(address, f"cafile={authority[0]}") / "f")
                      for address in (server.url, server.address))
    assert (p.lock(f, WRITE), q.lock(g, WRITE)) == (OK, BUSY)


@pytest.mark.parametrize("host", ["DNS:other.invalid", "IP:127.0.0.2"])
def test_a_certificate_for_another_name_is_refused(world, authority, host):
    line = world.refusal(tls_server(world, authority, host), f"cafile={authority[0]}")
    assert "cannot trust the certificate" in line and "subject name" in line


def test_only_the_named_authority_is_trusted(world, authority):
    server = tls_server(world, authority)
    assert "cannot trust the certificate" in world.refusal(server, f"cafile={make_certificate(world, 'other')[0]}")
    assert "cannot trust the certificate" in world.refusal(server)


def test_there_is_no_falling_back_to_plain_http(world, authority, server):
    assert "http or https" in world.refusal(server.address, f"cafile={authority[0]}")
    assert "http or https" in world.refusal(tls_server(world, authority).address)
