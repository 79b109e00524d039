"""Worker processes on one machine."""

import pandas as pd
import pytest

import dlong
from dlong.core.jit import cache_folder
from tests.cluster.processes import (
    DEPLOYMENTS,
    environment,
    listening_until_exit,
    running,
    scheduler,
)

pytestmark = pytest.mark.system


def test_worker_processes_listen_on_loopback_only_and_give_the_local_results(study, tmp_path):
    (tmp_path / "temp").mkdir()
    script = DEPLOYMENTS / "machine/with-workers.sh"
    env = environment(WORKERS=2, TMPDIR=tmp_path / "temp")
    # Compiled code is kept under TMPDIR.
    env["NUMBA_CACHE_DIR"] = cache_folder()
    with running(script, "scan", *study.flags, "-o", tmp_path / "out", env=env) as driver:
        sockets = listening_until_exit(driver)
        assert driver.returncode == 0

    # The scheduler, two nannies and two workers, at least.
    assert len(sockets) >= 5 and {found.ip for found in sockets} == {"127.0.0.1"}
    assert list((tmp_path / "temp").rglob("*.pem")) == []
    study.assert_local_results(tmp_path / "out")


def test_select_gives_the_local_results_on_worker_processes(study, tmp_path):
    files = {"geno": "geno.bed", "pheno": "pheno.tsv", "regions": "regions.tsv"}
    inputs = {option: study.folder / name for option, name in files.items()}
    local = dlong.select(**inputs, trait="y", workers=1)
    with scheduler(tmp_path) as cluster, cluster.worker("--no-nanny"):
        remote = dlong.select(**inputs, trait="y", scheduler_file=cluster.file)

    assert local["qif_estimate"].notnull().any()
    pd.testing.assert_frame_equal(remote.to_dataframe(), local.to_dataframe(), rtol=1e-9)
