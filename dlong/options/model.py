"""Options of the null model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from dlong.core.adjustment import STEPS, Step
from dlong.core.errors import InputError
from dlong.options.base import (
    Converted,
    GenotypeSources,
    Options,
    Tabular,
    option,
)

Covariance = Literal[
    "intercept+serial", "intercept", "serial", "intercept+slope", "intercept+slope+serial", "auto"
]


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    """The null model."""

    transform: Literal["rank", "none"] = option(
        "rank", "transform of the trait (rank keeps p-values honest on skewed ones)"
    )
    method: Literal["reml", "ml"] = option("reml", "how the variance components are estimated")
    covariance: Covariance = option(
        "intercept+serial", "what makes a person's visits alike (auto fits each and chooses)"
    )
    criterion: Literal["bic", "aic"] = option("bic", "how --covariance auto chooses")
    family: Literal["gaussian", "binomial"] = option(
        "gaussian", "kind of trait (binomial if it has two values)"
    )
    kinship: Tabular = option(None, "related pairs, or a relationship matrix", metavar="FILE")
    kinship_scale: Literal["auto", "kinship", "relationship"] = option(
        "auto", "whether parent and child have 0.25 (kinship) or 0.5 (relationship)"
    )
    kinship_min: float | None = option(
        None, "ignore pairs whose kinship coefficient is below this (default: 0.025)"
    )
    pred: Tabular = option(None, "REGENIE's leave-one-chromosome-out predictions", metavar="FILE")

    def validate(self) -> None:
        if self.kinship_min is not None and not 0 <= self.kinship_min <= 0.5:
            raise InputError(
                f"--kinship-min must be between 0 and 0.5, not {self.kinship_min:g}. "
                "It is a kinship coefficient: third-degree relatives start at 0.0442."
            )


Adjust = Literal[Step, "none"]


@dataclass(frozen=True, kw_only=True)
class BackgroundOptions(Options):
    """Ancestry, relatives and the polygenic background."""

    adjust: Converted[str | Iterable[Adjust], tuple[Adjust, ...]] = option(
        STEPS, "what to work out from the genotypes; --kinship and --pred replace their step"
    )
    array: GenotypeSources = option(
        (),
        "genome-wide common variants for --adjust (default: those of --geno)",
        metavar="FILE",
        many=True,
    )

    @property
    def steps(self) -> tuple[str, ...]:
        return tuple(step for step in STEPS if step in self.adjust)

    def validate(self) -> None:
        if "none" in self.adjust and self.steps:
            raise InputError(f"--adjust is none or a list of steps, not none and {self.steps[0]}.")


@dataclass(frozen=True, kw_only=True)
class StudyOptions(Options):
    """Many traits."""

    study: Tabular = option(
        None,
        "table or YAML with each trait's own options, such as family, covar and treated",
        metavar="FILE",
    )
