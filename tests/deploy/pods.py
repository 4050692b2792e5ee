"""Runs the chart's pods on a one-node cluster in namespaces of its own. It needs root.

`make pods` runs this. The node has Debian's containerd, which is too old to give a pod a user
namespace, so there the chart is installed with `privileged: true`. Podman runs the default pod.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import yaml

from support.docker_engine import private_engine
from support.docker_stand_ins import PROJECT, make_stand_ins
from support.kubernetes import CHART, api_server, free_port
from support.postgres import Postgres
from support.server import User, eventually, ok, refused

PROGRAMS = Path(shutil.which("kubelet")).parents[1]
NODE = "10.88.0.1"  # the address of the bridge that `node.sh` makes
IMAGE, PAUSE = "local.invalid/toolcell:test", "local.invalid/pause:test"
VALUES = {
    "image": IMAGE,
    "privileged": True,
    "replicas": {"min": 2, "max": 2},
    "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}},
}


def save_images(folder):
    with private_engine() as engine:
        base = make_stand_ins(engine)["TOOLCELL_BASE_IMAGE"]
        images = engine.client.images
        recipe, arguments = "images/service.Dockerfile", {"BASE_IMAGE": base}
        images.build(path=str(PROJECT), dockerfile=recipe, tag=IMAGE, buildargs=arguments, rm=True)
        idle = engine.client.containers.create(base, "true")
        idle.commit(*PAUSE.split(":"), changes='ENTRYPOINT ["sh", "-c", "sleep infinity & wait"]')
        docker = ["docker", f"--host={engine.url}", f"--config={folder}"]
        subprocess.run([*docker, "save", f"--output={folder}/images.tar", IMAGE, PAUSE], check=True)


def start_node(cluster, folder):
    (folder / "cni").mkdir()
    bridge = {"type": "bridge", "bridge": "pods"}
    bridge["ipam"] = {"type": "host-local", "subnet": f"{NODE[:-1]}0/24"}
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
    (folder / "cni/pods.conflist").write_text(json.dumps(network))
    (folder / "containerd.toml").write_text(f"""
        version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE}"
        restrict_oom_score_adj = true
        cni = {{ bin_dir = "{PROGRAMS}/lib/cni", conf_dir = "{folder}/cni" }}
    """)
    cluster.start("containerd", f"--config={folder}/containerd.toml")
    load = ("ctr", "--namespace=k8s.io", "images", "import", f"{folder}/images.tar")
    eventually(lambda: os.path.exists("/run/containerd/containerd.sock"))
    cluster.run(*load)
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "protectKernelDefaults": True,
        "makeIPTablesUtilChains": False,
        "failSwapOn": False,
        "resolvConf": "",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "1%"},
    }
    (folder / "kubelet.json").write_text(json.dumps(settings))
    access = f"--kubeconfig={cluster.config}"
    cluster.start("kubelet", access, f"--config={folder}/kubelet.json", f"--node-ip={NODE}")
    for program in ("kube-scheduler", "kube-controller-manager"):
        cluster.start(program, access, "--leader-elect=false", "--secure-port=0")


def install(cluster, values):
    done = cluster.install(values, "--wait", "--timeout=5m")
    assert not done.returncode, done.stderr + cluster.run("kubectl", "describe", "nodes,pods")


def serving(cluster):
    pods = (each["metadata"] for each in cluster.get("pods")["items"])
    return [each["name"] for each in pods if "deletionTimestamp" not in each]


@contextmanager
def visit(cluster, pod, token):
    port = free_port()
    cluster.start("kubectl", "port-forward", pod, f"{port}:8750")
    eventually(lambda: f":{port} ->" in (cluster.folder / "kubectl.log").read_text())
    with User(f"http://127.0.0.1:{port}", token) as user:
        yield user


def check(cluster):
    postgres = Postgres(also_on=NODE)
    secret = {
        "TOOLCELL_DATABASE": postgres.new_database().replace("127.0.0.1", NODE),
        "TOOLCELL_SECRET_KEY": os.urandom(32).hex(),
    }
    literals = (f"--from-literal={name}={value}" for name, value in secret.items())
    cluster.run("kubectl", "create", "secret", "generic", "toolcell", *literals)
    install(cluster, VALUES)
    command = ("kubectl", "exec", "deploy/toolcell", "--", "toolcell")
    token = cluster.run(*command, "token", "create", "--role", "agent", "--name", "bot").strip()

    first, second = serving(cluster)
    with visit(cluster, first, token) as one, visit(cluster, second, token) as other:
        one.add("import pandas\ndef total() -> int: return int(pandas.Series([1, 2]).sum())")
        assert ok(other.call("total"))["result"] == 3
        refused(other.run("open('/data/policy.toml')"), "jail_violation")
        print("A tool that one replica took runs in the other's jail, which holds.")

        with ThreadPoolExecutor() as threads:
            slow = threads.submit(one.run, "import time\ntime.sleep(12)\n7", timeout_ms=20_000)
            time.sleep(1)
            cluster.run("kubectl", "delete", "pod", first)
            assert ok(slow.result())["result"] == 7
        print("A replica that is deleted finishes its call.")

    install(cluster, VALUES | {"policy": "limits.result_mb = 1"})
    replaced = serving(cluster)
    assert len(replaced) == 2 and second not in replaced
    with visit(cluster, replaced[0], token) as agent:
        assert ok(agent.call("total"))["result"] == 3
        refused(agent.run("['x' * 99] * 20_000"), "resource_limit")
    print("A new policy replaces the replicas, and holds.")

    def ready():
        return cluster.get("deploy", "toolcell")["status"].get("readyReplicas", 0)

    postgres.crash()
    eventually(lambda: ready() == 0, 90)
    postgres.start()
    eventually(lambda: ready() == 2, 90)
    assert serving(cluster) == replaced
    cluster.run(*command, "audit", "verify")
    print("Without PostgreSQL they are not ready; with it they are again, and the record verifies.")
    postgres.remove()


def check_default_rights(cluster):
    folder = cluster.folder
    (folder / "storage.conf").write_text("""
        [storage]
        driver = "overlay"
        graphroot = "/var/lib/containers/storage"
        runroot = "/run/containers/storage"
    """)
    shutil.copytree(PROGRAMS / "etc/containers", folder / ".config/containers")
    (folder / "subuid").write_text("containers:1000000:200000\n")
    (folder / "containers.conf").write_text(f"""
        # Podman does not read a pod's seccompProfile.
        containers = {{ seccomp_profile = "unconfined", default_ulimits = [] }}
        engine = {{ cgroup_manager = "cgroupfs", events_logger = "file", infra_image = "{PAUSE}" }}
    """)
    for name in ("subuid", "subgid"):
        cluster.run("mount", "--bind", f"{folder}/subuid", f"/etc/{name}")
    settings = f"CONTAINERS_CONF={folder}/containers.conf"
    podman = ("env", settings, f"CONTAINERS_STORAGE_CONF={folder}/storage.conf", "podman")
    cluster.run(*podman, "load", f"--input={folder}/images.tar")
    chart = cluster.run("helm", "template", "toolcell", str(CHART), f"--set=image={IMAGE}")
    kinds = {each["kind"]: each for each in yaml.safe_load_all(chart)}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "toolcell"}}
    secret["stringData"] = {"TOOLCELL_DATABASE": "", "TOOLCELL_SECRET_KEY": "for this check"}
    (folder / "pod.yaml").write_text(
        yaml.safe_dump_all([secret, kinds["ConfigMap"], kinds["Deployment"]])
    )
    options = ("--network=none", "--start=false", "--userns=auto:size=65536")  # a kubelet's size
    cluster.run(*podman, "kube", "play", *options, f"{folder}/pod.yaml")
    tops = ("/run/containers", "/var/lib/containers")  # closed to the pod's own root
    cluster.run("find", *tops, "-maxdepth", "4", "-type", "d", "-exec", "chmod", "a+x", "{}", "+")
    cluster.run(*podman, "pod", "start", "toolcell-pod")
    inside = (*podman, "exec", "toolcell-pod-toolcell")
    status = cluster.run(*inside, "cat", "/proc/self/status", "/proc/self/uid_map")
    assert all(each in status for each in ("CapBnd:\t" + "0" * 16, "NoNewPrivs:\t1", "1000000"))
    run = (*inside, "toolcell", "run", "-c", "6 * 7")
    eventually(lambda: cluster.attempt(*run).stdout.strip() == "42", 60)
    print("With the chart's default rights, under Podman, a replica runs code in its jail.")


def main(folder=None):
    if folder:
        with api_server(Path(folder)) as cluster:
            start_node(cluster, Path(folder))
            check(cluster)
            return check_default_rights(cluster)
    with tempfile.TemporaryDirectory(prefix="toolcell-node-", dir="/tmp") as folder:
        save_images(folder)
        node = Path(__file__).with_name("node.sh")
        return subprocess.call(["sh", node, folder, sys.executable, __file__, folder])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
