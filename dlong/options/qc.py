"""Options of quality control. The defaults are those of the LSKAT paper's Framingham analysis."""

from dataclasses import dataclass

from dlong.core.errors import InputError
from dlong.options.base import Options, flag, option, option_of
from dlong.options.report import ReportOptions

RANGES = {
    "sample_call_rate": (0, 1),
    "variant_call_rate": (0, 1),
    "self_kinship": (0.5, 1),
    "outlier_sd": (0, 100),
    "hwe": (0, 1),
    "mac": (0, 1e9),
    "pcs": (0, 50),
    "pc_maf": (0.001, 0.5),
    "ld_r2": (0.01, 1),
}


@dataclass(frozen=True, kw_only=True)
class QcOptions(Options):
    """Quality control."""

    sample_call_rate: float = option(0.95, "keep people whose call rate is above this")
    self_kinship: float = option(0.525, "keep people whose self-kinship is below this; 1 keeps all")
    outlier_sd: float = option(6, "drop people this far out on a component; 0 keeps all")
    variant_call_rate: float = option(0.9, "keep variants whose call rate is above this")
    hwe: float = option(1e-6, "keep variants whose Hardy-Weinberg p is above this; 0 keeps all")
    mac: float = option(0, "keep variants with this many minor alleles or more; the paper has 4")
    pcs: int = option(10, "principal components to write")
    pc_maf: float = option(0.01, "least minor allele frequency for components and kinship")
    ld_r2: float = option(0.2, "prune their variants to a squared correlation of at most this")
    relatives: bool = option(True, "write a kinship table and an unrelated subset")
    report: bool = option_of(ReportOptions, "report")
    min_cell: int = option_of(ReportOptions, "min_cell")

    def validate(self) -> None:
        ReportOptions(min_cell=self.min_cell)
        for name, (low, high) in RANGES.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise InputError(f"{flag(name)} must be from {low:g} to {high:g}, not {value:g}.")
