"""Find genes whose variants shift a trait that was measured many times, or change its course."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `dlong --help` loads no numerical library.
_HOMES = {
    "InputError": "dlong.core.errors",
    "NullModel": "dlong.core.null_model",
    "check": "dlong.api.checking",
    "demo": "dlong.api.demonstrating",
    "fit": "dlong.api.fitting",
    "fit_qif": "dlong.api.selecting",
    "gene_details": "dlong.api.detailing",
    "gene_scores": "dlong.api.scoring",
    "gene_table": "dlong.api.results",
    "import_genotypes": "dlong.api.importing",
    "load_null": "dlong.api.fitting",
    "load_results": "dlong.api.results",
    "merge": "dlong.api.merging",
    "qc": "dlong.api.quality",
    "run": "dlong.api.scanning",
    "scan": "dlong.api.scanning",
    "select": "dlong.api.selecting",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("report", "simulate"):
        return import_module(f"dlong.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'dlong' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "report", "simulate"]
