"""A real Kubernetes API server of the tests' own, on 127.0.0.1."""

import json
import os
import secrets
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.server import eventually

CHART = Path(__file__).parents[2] / "deploy/helm/toolcell"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.config = folder / "kubeconfig"
        self._env = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": self.config}

    def start(self, program, *arguments):
        log = self._stack.enter_context((self.folder / f"{program}.log").open("w"))
        process = subprocess.Popen([program, *arguments], stdout=log, stderr=log, env=self._env)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)

    def attempt(self, *command, given=None):
        text = None if given is None else json.dumps(given)
        return subprocess.run(command, env=self._env, input=text, capture_output=True, text=True)

    def run(self, *command, given=None):
        done = self.attempt(*command, given=given)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, *what):
        return json.loads(self.run("kubectl", "get", *what, "--output=json"))

    def install(self, values, *options):
        command = ("helm", "upgrade", "--install", "toolcell", str(CHART), "--values=-")
        return self.attempt(*command, *options, given=values)


@contextmanager
def api_server(folder):
    with ExitStack() as stack:
        cluster, token = Cluster(folder, stack), secrets.token_hex(16)
        store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        port, key = free_port(), folder / "accounts.key"
        key.write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        server = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": f"{folder}/apiserver.crt",
        }
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        cluster.config.write_text(json.dumps(settings))
        cluster.start(
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        cluster.start(
            "kube-apiserver",
            f"--etcd-servers={store}",
            f"--cert-dir={folder}",
            f"--secure-port={port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # which would refuse a loopback address
            "--kubelet-preferred-address-types=InternalIP",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--token-auth-file={folder}/tokens",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://cluster.invalid",
            "--disable-admission-plugins=ServiceAccount",
            "--allow-privileged",
        )
        eventually(lambda: not cluster.attempt("kubectl", "get", "--raw=/readyz").returncode, 180)
        yield cluster
