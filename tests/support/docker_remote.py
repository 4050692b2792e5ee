"""Doors on 127.0.0.1 that make the tests' Docker engine look like one on another host."""

import datetime
import ipaddress
import socket
import ssl
import threading
from contextlib import contextmanager, suppress

import certifi
import paramiko
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from toolcell.runners.jail.launchers.docker_stream import relay


@contextmanager
def _door(serve):
    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _forward(client, engine_path):
    engine = socket.socket(socket.AF_UNIX)
    engine.connect(engine_path)
    relay(engine, client)


@contextmanager
def over_tls(engine_path, folder):
    """Yields the variables that lead a client to the engine, with one certificate for all roles."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=engine")
    now = datetime.datetime.now(datetime.UTC)
    hour = datetime.timedelta(hours=1)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - hour, now + hour)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    for file in ("ca.pem", "cert.pem", "key.pem"):
        (folder / file).write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem")
    with _door(lambda c: _forward(context.wrap_socket(c, server_side=True), engine_path)) as port:
        yield {
            "DOCKER_HOST": f"tcp://127.0.0.1:{port}",
            "DOCKER_TLS_VERIFY": "1",
            "DOCKER_CERT_PATH": str(folder),
            "REQUESTS_CA_BUNDLE": certifi.where(),  # set on many machines, and not the engine's CA
        }


@contextmanager
def over_ssh(engine_path, home):
    """Yields the variables that lead a client to the engine, with its keys in a home of its own."""
    key = paramiko.ECDSAKey.generate()

    class Server(paramiko.ServerInterface):
        def get_allowed_auths(self, username):
            return "publickey"

        def check_auth_publickey(self, username, offered):
            return paramiko.AUTH_SUCCESSFUL if offered == key else paramiko.AUTH_FAILED

        def check_channel_request(self, kind, channel_id):
            return paramiko.OPEN_SUCCEEDED

        def check_channel_exec_request(self, channel, command):
            threading.Thread(target=_forward, args=(channel, engine_path), daemon=True).start()
            return command == b"docker system dial-stdio"

    def serve(client):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = paramiko.Transport(client)
        transport.add_server_key(key)
        transport.start_server(server=Server())

    with _door(serve) as port:
        (home / ".ssh").mkdir()
        key.write_private_key_file(home / ".ssh/id_ecdsa")
        known = f"[127.0.0.1]:{port} {key.get_name()} {key.get_base64()}\n"
        (home / ".ssh/known_hosts").write_text(known)
        yield {"DOCKER_HOST": f"ssh://tester@127.0.0.1:{port}", "HOME": str(home)}
