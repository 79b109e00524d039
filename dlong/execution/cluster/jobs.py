"""Start workers as jobs of Slurm, PBS, SGE or LSF, and replace the jobs that end."""

import getpass
import importlib.util
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import dask
from distributed import Client

from dlong.core.errors import InputError
from dlong.execution.cluster.job_settings import DEFAULT_WORKERS, cluster_arguments, read_job_config
from dlong.execution.cluster.workers import ClusterExecutor
from dlong.execution.progress import periodically
from dlong.options.cluster import ClusterOptions

# The command that lists a user's jobs, each line starting with a job's number.
LIST_JOBS = {
    "slurm": ("squeue", "--all", "--noheader", "--format=%i", "--user"),
    "pbs": ("qstat", "-u"),
    "sge": ("qstat", "-u"),
    "lsf": ("bjobs", "-w", "-u"),
}
POLL_SECONDS = 15.0
# With no worker alive, this many jobs in a row may end without ever having sent one.
MAX_BARREN_JOBS = 3


@contextmanager
def executor_on_jobs(options: ClusterOptions) -> Iterator[ClusterExecutor]:
    with (
        _started(options) as (client, slots),
        closing(ClusterExecutor(client, options.quiet, slots)) as executor,
    ):
        yield executor


@contextmanager
def _started(options: ClusterOptions) -> Iterator[tuple[Client, int]]:
    queue, workers = str(options.cluster), options.workers or DEFAULT_WORKERS
    cluster_class = _cluster_class(queue)
    config = read_job_config(options)
    settings = {
        f"jobqueue.{queue}": config,
        # Other users of a login node can reach its loopback, so the scheduler serves no page there.
        "distributed.scheduler.http.routes": [],
        # It would take the null model off each idle worker, which would then fetch it again.
        "distributed.scheduler.active-memory-manager.start": False,
    }
    with dask.config.set(settings), _private_folder(config["shared-temp-directory"]) as folder:
        arguments = cluster_arguments(config, workers, folder)
        count = math.ceil(workers / arguments["cores"])
        with (
            _new_cluster(cluster_class, arguments) as cluster,
            closing(Client(cluster, set_as_default=False)) as client,
            Jobs(cluster, client, queue, count).kept_running(),
        ):
            yield client, count * arguments["cores"]


class Jobs:
    """Keeps a number of jobs in the queue.

    dask-jobqueue's own `scale` hides a refused submission, and does not replace a job that was
    cancelled or reached its wall time.
    """

    def __init__(self, cluster: Any, client: Client, queue: str, count: int) -> None:
        self._cluster, self._client, self._queue, self._count = cluster, client, queue, count
        self._jobs: dict[str, Any] = {}
        self._submitted = 0
        self._have_connected: set[str] = set()
        self._barren = 0
        self._failure: InputError | None = None

    @contextmanager
    def kept_running(self) -> Iterator[None]:
        try:
            self._submit_missing()
            with periodically(self._tend, POLL_SECONDS, POLL_SECONDS):
                yield
        except Exception:
            if self._failure:
                raise self._failure from None
            raise
        finally:
            for job in self._jobs.values():
                self._cluster.sync(job.close)

    def _submit_missing(self) -> None:
        spec = self._cluster.new_spec
        while len(self._jobs) < self._count:
            name = f"job{self._submitted}"
            self._submitted += 1
            job = spec["cls"](self._cluster.scheduler_address, name=name, **spec["options"])
            self._jobs[name] = job
            try:
                self._cluster.sync(job.start)
            except RuntimeError as error:
                del self._jobs[name]
                # Sites limit the jobs that one user may queue; those accepted can do the work.
                if self._jobs or self._have_connected:
                    return
                reason = str(error).rpartition("stderr:")[2].strip()
                raise InputError(
                    f"{self._queue} refused a worker's job: {reason}\n"
                    "Set the queue, account, cores, memory and walltime with --cluster-config."
                ) from error

    def _tend(self) -> None:
        if self._failure:
            return
        # A busy queueing system fails to answer now and then; the next round asks again.
        with suppress(OSError, subprocess.SubprocessError, InputError):
            self._replace_ended_jobs()

    def _replace_ended_jobs(self) -> None:
        workers = self._client.sync(self._client.scheduler.identity)["workers"].values()
        # The workers of a job with several processes are named job0-0, job0-1 and so on.
        connected = {str(worker["name"]).partition("-")[0] for worker in workers}
        self._have_connected |= connected
        if absent := self._jobs.keys() - connected:
            listed = _listed_jobs(self._queue)
            for name in absent:
                if self._jobs[name].job_id not in listed:
                    self._cluster.sync(self._jobs.pop(name).close)
                    self._barren += name not in self._have_connected
        if connected:
            self._barren = 0
        self._submit_missing()
        if self._barren >= MAX_BARREN_JOBS or not self._jobs:
            logs = self._cluster.new_spec["options"]["log_directory"]
            self._failure = InputError(
                f"The jobs of {self._queue} are refused, or end without starting a worker. Read "
                f"their logs in {logs}. The nodes need this Python environment, that folder and a "
                "route to this machine (`interface` in --cluster-config)."
            )
            self._client.close()


def _listed_jobs(queue: str) -> set[str]:
    command = [*LIST_JOBS[queue], getpass.getuser()]
    listing = subprocess.run(command, capture_output=True, text=True, timeout=60)
    # LSF reports an empty list as an error.
    if "No unfinished job" not in listing.stderr:
        listing.check_returncode()
    return set(re.findall(r"^\s*(\d+)", listing.stdout, re.MULTILINE))


def import_jobqueue() -> ModuleType:
    """On import, dask-jobqueue makes Ctrl-C exit with status 0, which would pass for success."""
    if not all(importlib.util.find_spec(name) for name in ("dask_jobqueue", "cryptography")):
        raise InputError("--cluster needs two packages: `pip install dask-jobqueue cryptography`.")
    if "dask_jobqueue" not in sys.modules:
        if threading.current_thread() is not threading.main_thread():
            raise InputError("Import dask_jobqueue in the main thread first: it fails in others.")
        on_interrupt = signal.getsignal(signal.SIGINT)
        importlib.import_module("dask_jobqueue")
        signal.signal(signal.SIGINT, on_interrupt)
    return sys.modules["dask_jobqueue"]


def _cluster_class(queue: str) -> Any:
    jobqueue = import_jobqueue()
    if not shutil.which(LIST_JOBS[queue][0]):
        raise InputError(
            f"--cluster {queue} needs its commands, and {LIST_JOBS[queue][0]} is not on the PATH. "
            "Run dlong on a machine that can submit jobs."
        )
    return getattr(jobqueue, f"{queue.upper()}Cluster")


def _new_cluster(cluster_class: Any, arguments: dict[str, Any]) -> Any:
    try:
        return cluster_class(**arguments)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"dask-jobqueue refused the cluster's settings: {error}") from error


@contextmanager
def _private_folder(parent: str | None) -> Iterator[Path]:
    """Make a folder that the nodes can see. After a failure, its logs stay."""
    root = Path(os.path.expandvars(parent or "~/.cache/dlong")).expanduser().absolute()
    try:
        root.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="jobs-", dir=root))
    except OSError as error:
        raise InputError(
            f"Cannot write to {root}: {error.strerror}. Set `shared-temp-directory` in "
            "--cluster-config to a folder that the nodes can see."
        ) from error
    has_failed = False
    try:
        yield folder
    except Exception:
        has_failed = True
        raise
    finally:
        for path in folder.iterdir():
            if path.suffix == ".pem" or not has_failed:
                # NFS refuses to remove a log that a job still has open.
                with suppress(OSError):
                    path.unlink()
        with suppress(OSError):
            folder.rmdir()
