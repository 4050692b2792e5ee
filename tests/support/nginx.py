"""nginx on 127.0.0.1 with a certificate of its own, configured as the manual says."""

import datetime
import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.server import eventually

MANUAL = Path(__file__).parents[2] / "docs" / "operations.md"


@contextmanager
def https_proxy(folder, servers, *, without=()):
    """Gives its URL. Requests go to each server in turn. `without` names directives to drop."""
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "These tests need nginx."
    _write_certificate(folder)
    site = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.S)[1]
    for directive in without:
        site = re.sub(rf"{directive} .*", "", site)
    upstream = "".join(f"server 127.0.0.1:{server.port};" for server in servers)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    site = site.replace("server 127.0.0.1:8750;", upstream)
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    alone = "daemon off; master_process off; pid nginx.pid; events {}"
    (folder / "nginx.conf").write_text(f"{alone} http {{ access_log off; {scratch} {site} }}")
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:  # it writes its pid once it listens
            eventually(lambda: nginx.poll() is not None or (folder / "nginx.pid").exists())
            assert nginx.poll() is None, "nginx did not start."
            yield f"https://127.0.0.1:{port}"
        finally:
            nginx.kill()


def _write_certificate(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "toolcell.crt").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    (folder / "toolcell.key").write_bytes(secret)
