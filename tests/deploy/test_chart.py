"""The Helm chart, installed on a real API server. `pods.py` also runs its pods."""

import secrets
import shutil
import tomllib

import pytest
import yaml

from support.kubernetes import CHART, api_server
from toolcell.policy import make_policy

POLICY = '[limits]\nmemory_mb = 256  # "quoted", {{ not a template }}\n'
EVERYTHING = {
    "policy": POLICY,
    "env": [{"name": "OTEL_SERVICE_NAME", "value": "tools"}],
    "runtimeClassName": "kata",
    "privileged": True,
    "replicas": {"min": 3, "max": 3},
    "seccompProfile": {"type": "Localhost", "localhostProfile": "toolcell.json"},
    "ingress": {"host": "tools.invalid", "className": "nginx", "tlsSecretName": "tools"},
    "podAnnotations": {"team": "agents"},
    "tolerations": [{"key": "sandbox", "operator": "Exists"}],
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if not shutil.which("kube-apiserver"):
        pytest.skip("they need Kubernetes and Helm, which `make test` installs with micromamba")
    with api_server(tmp_path_factory.mktemp("cluster")) as started:
        kata = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "kata"}
        started.run("kubectl", "create", "-f-", given=kata | {"metadata": {"name": "kata"}})
        yield started


def installed(cluster, values):
    """What the server stored, by kind, with the pod that it would admit for the Deployment."""
    namespace = f"--namespace=test-{secrets.token_hex(3)}"
    done = cluster.install(values, namespace, "--create-namespace")
    assert (done.returncode, done.stderr) == (0, "")
    kinds = "deploy,service,configmap,hpa,pdb,networkpolicy,ingress"
    found = {each["kind"]: each for each in cluster.get(kinds, namespace)["items"]}
    template = found["Deployment"]["spec"]["template"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "one"}, "spec": template["spec"]}
    cluster.run("kubectl", "create", "-f-", namespace, given=pod)
    return found | {"Pod": cluster.get("pod", "one", namespace)}


def test_by_default_replicas_scale_and_have_no_privilege(cluster):
    found = installed(cluster, {})
    pod = found["Pod"]["spec"]
    assert (pod["hostUsers"], pod["automountServiceAccountToken"]) == (False, False)
    assert pod["containers"][0]["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "procMount": "Unmasked",
        "readOnlyRootFilesystem": True,
    }
    assert pod["terminationGracePeriodSeconds"] > make_policy().pool.drain_seconds + 5
    assert found["HorizontalPodAutoscaler"]["spec"]["minReplicas"] == 2
    labels = found["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert found["Service"]["spec"]["selector"] == labels
    assert found["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"] == labels
    assert found["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert "Ingress" not in found


def test_every_option_reaches_the_server(cluster):
    found = installed(cluster, EVERYTHING)
    pod = found["Pod"]["spec"]
    assert (pod["runtimeClassName"], pod.get("hostUsers")) == ("kata", None)
    assert pod["securityContext"]["seccompProfile"] == EVERYTHING["seccompProfile"]
    assert found["ConfigMap"]["data"] == {"policy.toml": POLICY}
    assert found["Deployment"]["spec"]["replicas"] == 3 and "HorizontalPodAutoscaler" not in found
    assert found["Ingress"]["spec"]["tls"] == [{"hosts": ["tools.invalid"], "secretName": "tools"}]


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replicaCount": 3}, "replicaCount"),
        ({"replicas": {"min": 7}}, "replicas.min"),
        ({"networkPolicy": {"from": []}}, "networkPolicy/from"),
    ],
)
def test_a_wrong_value_is_named(cluster, values, named):
    done = cluster.install(values, "--dry-run=client")
    assert done.returncode and named in done.stderr


def test_the_chart_names_this_version():
    project = tomllib.loads((CHART.parents[2] / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]
    image = yaml.safe_load((CHART / "values.yaml").read_text())["image"]
    assert image == f"toolcell:{project['version']}"
