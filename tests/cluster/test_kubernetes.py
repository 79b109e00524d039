"""A real Kubernetes API server, on loopback, judges the manifests. No pod is run."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack

import pytest
import yaml

from tests.cluster.processes import (
    DEPLOYMENTS,
    SERVICES,
    accepts,
    environment,
    free_port,
    listening,
    program,
    running,
    succeeds,
    until,
)

pytestmark = pytest.mark.system

MANIFESTS = DEPLOYMENTS / "kubernetes"
CRDS = SERVICES / "operator/dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex()
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    key = folder / "accounts.key"
    assert succeeds("openssl", "genrsa", "-out", key, "2048")
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    etcd = [
        *(f"--data-dir={folder}/etcd", f"--initial-cluster=default={peer}"),
        *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
        *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
    ]
    port = free_port()
    server = [
        *(f"--etcd-servers={store}", f"--cert-dir={folder}", f"--secure-port={port}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
        *(f"--token-auth-file={folder}/tokens", "--service-account-issuer=https://127.0.0.1"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
    ]
    client = [
        *(program("kubectl"), f"--kubeconfig={os.devnull}", f"--cache-dir={folder}/cache"),
        *(f"--server=https://127.0.0.1:{port}", f"--token={token}"),
        f"--certificate-authority={folder}/apiserver.crt",
    ]

    def kubectl(*words, text=None):
        return subprocess.run([*client, *words], input=text, capture_output=True, text=True)

    with running(program("etcd"), *etcd), running(program("kube-apiserver"), *server):
        until(lambda: accepts(port) and kubectl("get", "--raw=/readyz").returncode == 0)
        for words in [
            ("apply", "--server-side", "-f", CRDS),
            ("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all"),
            ("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted"),
            ("apply", "--validate=strict", "-f", MANIFESTS / "base.yaml"),
        ]:
            assert (done := kubectl(*words)).returncode == 0, done.stderr
        yield kubectl


def complaints(kubectl, text):
    done = kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", text=text)
    assert done.returncode == 0 or done.stderr
    return done.stderr


def documents(name):
    return list(yaml.safe_load_all((MANIFESTS / name).read_text()))


@pytest.mark.parametrize(
    ("name", "field"),
    [("base.yaml", "policyTypes"), ("cluster.yaml", "envFrom"), ("job.yaml", "restartPolicy")],
)
def test_the_manifests_pass_strict_validation_and_a_misspelling_does_not(kubectl, name, field):
    text = (MANIFESTS / name).read_text()
    assert complaints(kubectl, text) == ""
    assert "unknown field" in complaints(kubectl, text.replace(field, field + "x"))


def test_the_operators_pods_are_restricted_and_under_the_network_policy(kubectl):
    (cluster,), (job,) = documents("cluster.yaml"), documents("job.yaml")
    covered = documents("base.yaml")[-1]["spec"]["podSelector"]["matchLabels"]
    assert cluster["metadata"]["labels"] == job["metadata"]["labels"] == covered

    parts = [*cluster["spec"].values(), *job["spec"]["cluster"]["spec"].values()]
    for part in [*parts, job["spec"]["job"]]:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": part["spec"]}
        assert complaints(kubectl, json.dumps(pod)) == ""


def test_the_jobs_commands_work_as_processes_on_loopback(study, tmp_path):
    subprocess.run([DEPLOYMENTS / "tls/make-certificates.sh", tmp_path / "tls"], check=True)
    spec, port = documents("job.yaml")[0]["spec"], free_port()
    settings = documents("base.yaml")[1]["data"]
    env = environment(**{k: v.replace("/tls/", f"{tmp_path}/tls/") for k, v in settings.items()})

    def command(part):
        words = " ".join(part["spec"]["containers"][0]["args"])
        return words.replace("dlong-run-scheduler:8786", f"127.0.0.1:{port}").split()

    ours = [
        *(flag for flag in study.flags if not flag.startswith("--null")),
        *(f"--pheno={study.folder}/pheno.tsv", "--trait=y", "--covariance=intercept"),
    ]
    # The example's bucket is replaced, so nothing reaches for S3.
    driver = [word for word in command(spec["job"]) if "s3://" not in word and "ldl" not in word]
    pods = spec["cluster"]["spec"]
    with ExitStack() as stack:
        started = [
            stack.enter_context(running(*words, "--host=127.0.0.1", env=env))
            for words in ([*command(pods["scheduler"]), f"--port={port}"], command(pods["worker"]))
        ]
        subprocess.run([*driver, *ours, f"--out={tmp_path}/out"], env=env, check=True, timeout=300)
        assert {found.ip for each in started for found in listening(each.pid)} == {"127.0.0.1"}
    study.assert_local_results(tmp_path / "out")
