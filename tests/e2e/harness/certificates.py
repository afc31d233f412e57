"""TLS certificates for tests."""

from __future__ import annotations

from pathlib import Path

from .basics import need
from .world import World

Files = tuple[Path, Path]  # a certificate and its key


def make_certificate(world: World, name: str, issuer: Files | None = None, host: str = "IP:127.0.0.1") -> Files:
    """A CA or, with an issuer, a certificate for `host`."""
    need("openssl")
    files = world.root / f"{name}.crt", world.root / f"{name}.key"
    signing = ["-CA", issuer[0], "-CAkey", issuer[1], "-addext", f"subjectAltName={host}"] if issuer else []
    world.run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", 2,
              "-subj", f"/O={name}", "-out", files[0], "-keyout", files[1], *signing, check=True)
    return files
