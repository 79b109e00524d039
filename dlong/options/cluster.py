"""Options that say where the work runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from dlong.core.errors import InputError
from dlong.options.base import Options, flag, option
from dlong.options.object_storage import parse_storage_options, refuse_credentials_in

MAX_WORKERS = 10_000


@dataclass(frozen=True, kw_only=True)
class ClusterOptions(Options):
    """Where the work runs."""

    workers: int | None = option(
        None, "local threads (default: the cores we may use), or cores to ask of --cluster (16)"
    )
    scheduler: str | None = option(None, "address of a Dask scheduler", metavar="ADDRESS")
    scheduler_file: str | None = option(None, "file that a Dask scheduler wrote", metavar="FILE")
    tls_ca_file: str | None = option(None, "certificate of the cluster's authority", metavar="FILE")
    tls_cert: str | None = option(None, "our certificate for the scheduler", metavar="FILE")
    tls_key: str | None = option(None, "its key, if that is in another file", metavar="FILE")
    cluster: Literal["slurm", "pbs", "sge", "lsf"] | None = option(
        None, "start workers as jobs in this queueing system"
    )
    cluster_config: str | None = option(
        None, "dask-jobqueue settings for --cluster: queue, account, memory", metavar="YAML"
    )
    storage_options: tuple[str, ...] = option(
        (), "settings for object storage, such as requester_pays=true", metavar="KEY=VALUE,..."
    )
    quiet: bool = option(False, "show no progress")

    def __post_init__(self) -> None:
        # pandas, xarray and fsspec have taught Python's users to give a dictionary.
        if isinstance(given := self.storage_options, Mapping):
            words = tuple(f"{key}={value}" for key, value in given.items())
            object.__setattr__(self, "storage_options", words)
        super().__post_init__()

    def validate(self) -> None:
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise InputError(f"--workers must be from 1 to {MAX_WORKERS:,}, not {self.workers}.")
        places = self._given("scheduler", "scheduler_file", "cluster")
        if len(places) > 1:
            raise InputError(f"{' and '.join(places)} each say where to run. Give only one.")
        connects = self._given("scheduler", "scheduler_file")
        if connects and self.workers:
            raise InputError(f"With {connects[0]} the cluster has its own workers. Drop --workers.")
        if self.cluster_config and not self.cluster:
            raise InputError("--cluster-config needs --cluster, such as --cluster slurm.")
        if tls := self._given("tls_ca_file", "tls_cert", "tls_key"):
            if not connects:
                raise InputError(f"{tls[0]} needs --scheduler or --scheduler-file.")
            if not (self.tls_ca_file and self.tls_cert):
                raise InputError("TLS needs both --tls-ca-file and --tls-cert.")
            if any("\n" in (getattr(self, name) or "") for name in ("tls_cert", "tls_key")):
                raise InputError("--tls-cert and --tls-key take paths, not the files' content.")
        if self.scheduler:
            refuse_credentials_in(f"tcp://{self.scheduler.rpartition('://')[2]}", "--scheduler")
        parse_storage_options(self.storage_options)

    def _given(self, *names: str) -> list[str]:
        return [flag(name) for name in names if getattr(self, name)]
