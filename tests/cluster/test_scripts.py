"""What the deployment files ask of programs that are replaced here by stand-ins."""

import subprocess

import pytest

from tests.cluster.processes import DEPLOYMENTS, environment


@pytest.fixture
def run(tmp_path):
    """Run a script, with shell one-liners in place of the named programs."""

    def run(*command, programs, **variables):
        for name, line in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
            (tmp_path / name).chmod(0o700)
        env = environment(**variables)
        env["PATH"] = f"{tmp_path}:{env['PATH']}"
        return subprocess.run(command, env=env, cwd=tmp_path, timeout=60).returncode

    return run


def test_an_array_is_merged_only_if_every_scan_wrote_results(run, tmp_path):
    sbatch = 'echo "$@" > flags; [ -e scan ] || cat > scan; echo 7'
    assert run(DEPLOYMENTS / "slurm/array.sh", "out", programs={"sbatch": sbatch}) == 0
    assert "--dependency afterok:7 --kill-on-invalid-dep=yes" in (tmp_path / "flags").read_text()
    for status, succeeds in [(0, True), (3, True), (2, False)]:
        job = {"CHROMOSOMES": 1, "SLURM_ARRAY_TASK_ID": 0, "programs": {"dlong": f"exit {status}"}}
        assert (run("bash", "scan", "out", **job) == 0) == succeeds


def test_one_machine_gets_a_worker_a_core_whatever_openmp_is_told(run, tmp_path):
    script = DEPLOYMENTS / "machine/with-workers.sh"
    programs = {
        "nproc": "echo ${OMP_NUM_THREADS:-64}",
        "dask": 'echo "$@" > "$1"',
        "dlong": "until [ -s worker ]; do sleep 0.01; done",
    }
    assert run(script, programs=programs, OMP_NUM_THREADS=1, WORKERS="") == 0
    assert "--nworkers 64 " in (tmp_path / "worker").read_text()
    assert run(script, programs=programs, WORKERS="all") == 2


def test_the_image_gets_every_file_of_the_package():
    root = DEPLOYMENTS.parent
    lines = (DEPLOYMENTS / "Dockerfile.dockerignore").read_text().splitlines()
    sent = {path for line in lines if line.startswith("!") for path in root.glob(line[1:])}
    package = {path for path in root.glob("dlong/**/*.*") if "__pycache__" not in path.parts}
    assert package - sent == set()
