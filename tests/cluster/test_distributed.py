"""The executor on a cluster. Deaths of real processes are in test_faults.py."""

import gc
import importlib.metadata
import json
import logging
import os
import subprocess
import threading

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, Security, get_worker

from dlong.core.errors import InputError
from dlong.execution import open_executor
from dlong.execution.executor import LocalExecutor
from dlong.files.storage import Location
from dlong.options.cluster import ClusterOptions
from tests.cluster.processes import DEPLOYMENTS, free_port, until


@pytest.fixture(autouse=True)
def without_failed_clients():
    """One that is collected while a later test's client starts deadlocks `distributed`."""
    yield
    gc.collect()


def new_cluster(**keywords):
    settings = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "64GiB"} | keywords
    return LocalCluster(
        **{"protocol": "tcp://"} | settings,
        processes=False,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    )


@pytest.fixture(scope="module")
def cluster():
    with new_cluster() as cluster:
        yield cluster


@pytest.fixture
def executor(cluster):
    with open_executor(ClusterOptions(scheduler=cluster.scheduler_address)) as executor:
        yield executor


def test_items_and_results_are_opaque_and_keep_their_order(executor):
    items = [(len, "abc"), "shared", [1, (2,)], {"a": [3]}, None, b""] * 20
    results = executor.map(lambda shared, item: [shared, item], (max, 1), items, description="")
    assert results == [[(max, 1), item] for item in items]
    assert executor.call(divmod, 7, 2) == (3, 1)


def test_a_relative_path_is_the_drivers_wherever_the_worker_started(
    executor, tmp_path, monkeypatch
):
    def getcwd():
        is_driver = threading.current_thread() is threading.main_thread()
        return str(tmp_path / ("ours" if is_driver else "theirs"))

    monkeypatch.setattr(os, "getcwd", getcwd)
    found = executor.call(lambda: [Location.of(path).url for path in ("a.bed", "/data/a.bed")])
    assert found == [f"{tmp_path}/ours/a.bed", "/data/a.bed"]


def test_persisted_data_has_a_clear_error(cluster):
    with Client(cluster), open_executor(ClusterOptions()) as executor:
        persisted = da.zeros(4, chunks=2).persist()
        with pytest.raises(InputError, match=r"before persist\(\)"):
            executor.call(len, persisted)


def test_slots_and_memory_are_the_workers(executor, cluster):
    assert executor.slots == 2
    assert executor.task_memory == cluster.workers[0].memory_manager.memory_limit // 2


class Counted:
    packed = 0

    def __init__(self):
        self.weights = np.zeros(2_000_000)

    def __getstate__(self):
        Counted.packed += 1
        return self.__dict__


MEETING = threading.Barrier(2)


def meet(shared, _):
    MEETING.wait(60)
    # Unpicklable state must not keep the object from reaching other workers.
    shared.lock = threading.Lock()
    return get_worker().address, id(shared), shared.weights.flags.writeable


@pytest.mark.filterwarnings("error:Sending large graph")
def test_a_large_shared_object_is_sent_once_used_everywhere_and_then_removed(cluster):
    shared = Counted()
    with Client(cluster):
        with open_executor(ClusterOptions()) as executor:
            first = executor.map(meet, shared, range(8), description="")
            executor.map(lambda *_: None, shared, range(2), description="")
        until(lambda: not cluster.scheduler.tasks)
    assert Counted.packed == 1
    assert len(set(first)) == 2 and all(is_writeable for *_, is_writeable in first)


def test_large_arrays_are_sent_again_only_if_they_changed(executor, cluster):
    def total(shared):
        (found,) = executor.map(
            lambda shared, _: sum(map(np.sum, shared)), shared, [0], description=""
        )
        return found, {key for key in cluster.scheduler.tasks if key.startswith("dlong-shared")}

    large, small = np.ones(100_000), np.ones(20_000)
    _, first = total([large])
    found, second = total([large, small])
    assert found == 120_000 and len(first & second) == 1
    large[0] = 2
    assert total([large, small])[0] == 120_001
    until(lambda: not first & set(cluster.scheduler.tasks))


def test_large_items_reach_the_scheduler_in_waves(executor, cluster, monkeypatch):
    monkeypatch.setattr("dlong.execution.cluster.workers.BYTES_IN_A_WAVE", 200_000)
    items, found, held = [np.full(10_000, float(number)) for number in range(9)], {}, []

    def note(position, result):
        found[position] = result
        held.append(sum("dlong-task" in key for key in list(cluster.scheduler.tasks)))

    executor.map_all(lambda _, item: item[0], None, items, "Waves", on_result=note)

    assert found == {number: number for number in range(9)}
    assert max(held) <= 6


def test_what_is_too_large_for_a_worker_stays_on_the_driver(executor):
    executor.task_memory = 1000
    assert executor.sharing(1000) is executor and isinstance(executor.sharing(1001), LocalExecutor)


@pytest.mark.parametrize("kind", [InputError, ZeroDivisionError, RuntimeError])
def test_an_error_in_a_task_arrives_as_itself_and_ends_the_other_tasks(executor, cluster, kind):
    def task(_, item):
        if item == 3:
            raise kind("chunk 3 is missing")

    with pytest.raises(kind, match=r"^chunk 3 is missing") as caught:
        executor.map(task, None, range(50), description="")
    assert type(caught.value) is kind
    until(lambda: len(cluster.scheduler.tasks) == 1)


def test_an_error_that_cannot_be_pickled_arrives_as_its_traceback(executor):
    def task():
        raise KeyError(threading.Lock())

    with pytest.raises(RuntimeError, match=r"(?s)in task.*KeyError"):
        executor.call(task)


def test_the_current_client_is_used_unless_threads_are_asked_for(cluster):
    with Client(cluster) as client:
        with open_executor(ClusterOptions()) as executor:
            assert executor.call(lambda: get_worker().name) in cluster.workers
        with open_executor(ClusterOptions(workers=1)) as executor:
            assert isinstance(executor, LocalExecutor)
        assert client.status == "running"
    with open_executor(ClusterOptions()) as executor:
        assert isinstance(executor, LocalExecutor)


def test_other_versions_on_a_worker_are_refused(cluster, monkeypatch):
    def version(name, real=importlib.metadata.version):
        on_worker = threading.current_thread() is not threading.main_thread()
        return "1.2.3" if on_worker and name == "zarr" else real(name)

    monkeypatch.setattr(importlib.metadata, "version", version)
    with pytest.raises(InputError, match=r"ours: zarr is \d\.\d+ here and 1\.2 there\. "):
        connect(scheduler=cluster.scheduler_address)


def connect(**options):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}),
        open_executor(ClusterOptions(**options)) as executor,
    ):
        return executor.call(abs, -1)


def test_a_scheduler_that_is_not_there_has_a_clear_error(tmp_path):
    with pytest.raises(InputError, match=r"Cannot reach a Dask scheduler at tcp://127\.0\.0\.1"):
        connect(scheduler=f"127.0.0.1:{free_port()}")
    with pytest.raises(InputError, match="not a scheduler's address"):
        connect(scheduler="http://127.0.0.1:1/status")
    with pytest.raises(InputError, match=r"scheduler file .* No such file"):
        connect(scheduler_file=tmp_path / "absent.json")


def test_tls_admits_the_shipped_certificates_and_no_others(tmp_path):
    def certificates(name):
        subprocess.run([DEPLOYMENTS / "tls/make-certificates.sh", tmp_path / name], check=True)
        files = {"tls_ca_file": "ca.pem", "tls_cert": "cert.pem", "tls_key": "key.pem"}
        return {option: str(tmp_path / name / file) for option, file in files.items()}

    ours, theirs = certificates("ours"), certificates("theirs")
    roles = {
        f"tls_{role}_{part}": ours[f"tls_{part}"]
        for role in ("scheduler", "worker", "client")
        for part in ("cert", "key")
    }
    security = Security(require_encryption=True, tls_ca_file=ours["tls_ca_file"], **roles)
    with new_cluster(n_workers=1, protocol="tls://", security=security) as cluster:
        address = cluster.scheduler_address
        (tmp_path / "file").write_text(json.dumps({"address": address}))
        with open_executor(ClusterOptions(scheduler_file=tmp_path / "file", **ours)) as executor:
            assert executor.call(abs, -1) == 1
        for options, message in [
            ({}, "needs --tls-ca-file"),
            (theirs | {"tls_ca_file": ours["tls_ca_file"]}, "Cannot reach"),
            (ours | {"tls_key": theirs["tls_key"]}, "cannot be used"),
            (ours | {"tls_key": "absent.pem"}, "--tls-key: there is no file"),
        ]:
            with pytest.raises(InputError, match=message):
                connect(scheduler=address, **options)
