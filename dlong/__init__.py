"""Find genes whose variants shift a trait that was measured many times, or change its course."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Imported on first use, so that `dlong --help` loads no numerical library.
_HOMES = {
    "InputError": "dlong.core.errors",
    "NullModel": "dlong.core.null_model",
    "carriers": "dlong.api.single_genes",
    "check": "dlong.api.preview",
    "demo": "dlong.api.demonstration",
    "fit": "dlong.api.null_models",
    "fit_qif": "dlong.api.joint_selection",
    "gene": "dlong.api.single_genes",
    "gene_details": "dlong.api.single_genes",
    "gene_scores": "dlong.api.score_matrix",
    "gene_table": "dlong.api.scan_output",
    "import_genotypes": "dlong.api.genotype_import",
    "load_null": "dlong.api.null_models",
    "load_results": "dlong.api.scan_output",
    "merge": "dlong.api.merger",
    "meta": "dlong.api.meta_analysis",
    "qc": "dlong.api.quality",
    "run": "dlong.api.gene_tests",
    "scan": "dlong.api.gene_tests",
    "select": "dlong.api.joint_selection",
}


if TYPE_CHECKING:
    from dlong import report as report
    from dlong import simulate as simulate
    from dlong.api.demonstration import demo as demo
    from dlong.api.gene_tests import run as run
    from dlong.api.gene_tests import scan as scan
    from dlong.api.genotype_import import import_genotypes as import_genotypes
    from dlong.api.joint_selection import fit_qif as fit_qif
    from dlong.api.joint_selection import select as select
    from dlong.api.merger import merge as merge
    from dlong.api.meta_analysis import meta as meta
    from dlong.api.null_models import fit as fit
    from dlong.api.null_models import load_null as load_null
    from dlong.api.preview import check as check
    from dlong.api.quality import qc as qc
    from dlong.api.scan_output import gene_table as gene_table
    from dlong.api.scan_output import load_results as load_results
    from dlong.api.score_matrix import gene_scores as gene_scores
    from dlong.api.single_genes import carriers as carriers
    from dlong.api.single_genes import gene as gene
    from dlong.api.single_genes import gene_details as gene_details
    from dlong.core.errors import InputError as InputError
    from dlong.core.null_model import NullModel as NullModel
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name in ("report", "simulate"):
            return import_module(f"dlong.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'dlong' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*_HOMES, "report", "simulate"]
