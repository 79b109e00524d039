"""Options of gene selection, and of the gene scores that it works on."""

from dataclasses import dataclass
from typing import Literal

from dlong.core.errors import InputError
from dlong.options.base import Options, Source, option

Correlation = Literal["ar1", "exchangeable", "independence", "fitted"]
Weight = Literal["model", "shrunk", "classic"]

DEFAULT_GAMMA, SCREENING_GAMMA = 0.5, 1.0
MAX_SUBSAMPLES = 1000


@dataclass(frozen=True, kw_only=True)
class GeneScoreOptions(Options):
    """Gene scores."""

    pathway: Source | None = option(
        None, "use only these genes: a list, or a GMT file", metavar="FILE"
    )
    pathway_name: str | None = option(None, "the entry of the GMT file", metavar="NAME")
    min_mac: float = option(1, "least minor allele count of a variant")
    max_maf: float = option(0.5, "inclusive limit on a variant's minor allele frequency")
    min_call_rate: float = option(0, "least share of the analysed people with a call")

    def validate(self) -> None:
        if self.pathway_name is not None and self.pathway is None:
            raise InputError("--pathway-name names an entry of a GMT file: give that as --pathway.")
        if not 0 < self.max_maf <= 0.5:
            raise InputError(
                f"--max-maf takes one frequency above 0 and up to 0.5, not {self.max_maf:g}."
            )
        if not 0 <= self.min_call_rate <= 1:
            raise InputError(f"--min-call-rate must be from 0 to 1, not {self.min_call_rate:g}.")
        if self.min_mac < 0:
            raise InputError("--min-mac cannot be negative.")


@dataclass(frozen=True, kw_only=True)
class QifOptions(Options):
    """The marginal model."""

    family: Literal["gaussian", "binomial"] = option(
        "gaussian", "binomial for a trait with two values"
    )
    correlation: Correlation = option(
        "ar1", "working correlation of a person's visits; fitted suits irregular ones"
    )
    qif_weight: Weight | None = option(
        None, "classic is the paper's (default: model with the guards, otherwise shrunk)"
    )


@dataclass(frozen=True, kw_only=True)
class SelectionOptions(QifOptions):
    """Selection."""

    gamma: str = option(
        "auto", "0 is the paper's BIQIF; auto is 0.5, or 1 beyond 200 genes", metavar="NUMBER"
    )
    guards: bool = option(True, "keep a few extreme carriers from getting a gene selected")
    transform: Literal["rank", "none"] | None = option(
        None, "for a quantitative trait (default: rank with the guards, otherwise none)"
    )
    penalize_covariates: bool = option(False, "select among the covariates too, as the paper does")
    subsamples: int | None = option(
        None, "half-samples for selection frequencies (default: 50, or 0 beyond 100,000 visits)"
    )
    seed: int = option(0, "seed of the half-samples")

    @property
    def ranks(self) -> bool:
        """Whether the trait is rank-transformed."""
        wanted = self.guards if self.transform is None else self.transform == "rank"
        return wanted and self.family == "gaussian"

    @property
    def gamma_is_auto(self) -> bool:
        return self.gamma.strip().lower() == "auto"

    def gamma_for(self, screening: bool) -> float:
        if self.gamma_is_auto:
            return SCREENING_GAMMA if screening else DEFAULT_GAMMA
        return float(self.gamma)

    def validate(self) -> None:
        try:
            is_valid = 0 <= self.gamma_for(screening=False) <= 10
        except ValueError:
            is_valid = False
        if not is_valid:
            raise InputError(f"--gamma must be auto or a number from 0 to 10, not {self.gamma!r}.")
        if not 0 <= (self.subsamples or 0) <= MAX_SUBSAMPLES:
            raise InputError(
                f"--subsamples must be from 0 to {MAX_SUBSAMPLES:,}, not {self.subsamples}."
            )
        if self.seed < 0:
            raise InputError("--seed cannot be negative.")
