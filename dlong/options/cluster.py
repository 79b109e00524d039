"""Options that say where the work runs."""

from dataclasses import dataclass

from dlong.core.errors import InputError
from dlong.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class ClusterOptions(Options):
    """Where the work runs."""

    workers: int | None = option(None, "local threads (default: the cores we may use)")
    scheduler: str | None = option(None, "address of a Dask scheduler", metavar="ADDRESS")
    storage_options: tuple[str, ...] = option((), "key=value settings for object storage")
    quiet: bool = option(False, "show no progress bars")

    def validate(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers must be at least 1, not {self.workers}.")
