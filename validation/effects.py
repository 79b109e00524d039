"""Bias of effects in the trait's units, and coverage of their 95% intervals.

python -m validation.effects [--sets N] [--cohorts N] [--people N] [--seed N]

A twentieth of the people have an effect, and each gene's carriers are drawn from them.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dlong.association.gene import Gene, Row
from dlong.association.trait import TraitScores
from dlong.core.carriers import Carriers
from dlong.core.kinds import LEVEL, TIME, Kind
from dlong.core.minor_alleles import AnalysedPeople
from dlong.core.null_model import NullModel
from dlong.core.variant_sets import VariantSets
from dlong.null.models import fit_null
from dlong.options.model import ModelOptions
from dlong.options.scan import ScanOptions
from validation.null_cohorts import Study, Trait

AFFECTED = 0.05
CARRIERS = (20, 200)
MOST_BIAS, LEAST_COVERAGE = 0.05, 0.93


@dataclass(frozen=True)
class Design:
    """`size` is added to the trait, or to its logarithm if it `multiplies`. Slopes are a year's."""

    is_skewed: bool
    size: float
    multiplies: bool = False
    kind: Kind = LEVEL


DESIGNS = {
    "Gaussian, +1 SD": Design(False, 15),
    "Log-normal, +1 SD": Design(True, 10),
    "Log-normal, doubled": Design(True, np.log(2), multiplies=True),
    "Log-normal, halved": Design(True, -np.log(2), multiplies=True),
    "Gaussian, a slope": Design(False, 1.5, kind=TIME),
    "Log-normal, a slope": Design(True, 0.08, multiplies=True, kind=TIME),
}


def planted(design: Design, people: int, seed: int) -> tuple[NullModel, dict[str, float]]:
    """Fit a cohort whose first people have the effect. Return the true value of some columns."""
    study = Study(Trait(people=people, slope_sd=0.04 * (design.kind == TIME)), seed)
    cohort = study.cohort()
    y = np.exp(0.5 * study.value + 1.5) if design.is_skewed else 100 + 10 * study.value
    effect = design.size * np.ones(len(y))
    if design.kind == TIME:
        effect *= cohort.time - cohort.person_means(cohort.time)[study.person]
    changed = y * np.exp(effect) if design.multiplies else y + effect
    cohort = replace(cohort, y=np.where(study.person < AFFECTED * people, changed, y))
    # Carriers are compared with everybody else, of whom some have the effect too.
    truth = {"beta_allele": design.size * (1 - AFFECTED)}
    if design.multiplies:
        truth = {"percent_allele": 100 * np.expm1(truth["beta_allele"])}
        if design.kind == LEVEL:
            truth["beta_allele"] = np.mean(changed - y) * (1 - AFFECTED)
    return fit_null(cohort, ModelOptions(), with_slope=design.kind == TIME), truth


def rows_of(model: NullModel, carriers: Iterator[np.ndarray]) -> pd.DataFrame:
    """Test a gene for each group of carriers, who are spread over four variants."""
    people, label = AnalysedPeople(np.arange(model.n_people), model.n_people), np.array(["gene"])
    sets = VariantSets(*[label] * 5, np.array([0, 4]), np.arange(4), label)
    kinds = [kind for kind in (LEVEL, TIME) if kind in model.scores]
    trait, rows = TraitScores(people, model.scores), []
    for own in carriers:
        offsets, dose = np.arange(5) * len(own) // 4, np.ones(len(own), np.float32)
        calls = Carriers(offsets, np.sort(own).astype(np.int32), dose, np.zeros(4, np.uint8))
        gene = Gene(sets, 0, people.minor_alleles(calls), trait, ScanOptions())
        rows.append(Row(gene, np.arange(4)).columns(kinds, ["lbt"]))
    return pd.DataFrame(rows)


def accuracy(design: Design, people: int, n_sets: int, seed: int) -> pd.DataFrame:
    """Return the relative bias and the coverage, for each column and number of carriers."""
    (model, truth), rng, found = planted(design, people, seed), np.random.default_rng(seed), []
    for n in CARRIERS:
        draws = (rng.choice(int(AFFECTED * people), n, replace=False) for _ in range(n_sets))
        rows = rows_of(model, draws)
        for name, true in truth.items():
            ends = "allele" if name == "beta_allele" else "percent"
            columns = name, f"lower_{ends}", f"upper_{ends}"
            estimate, lower, upper = (rows[design.kind.column(each)] for each in columns)
            bias, coverage = estimate.mean() / true - 1, np.mean((lower < true) & (true < upper))
            found.append({"column": name, "carriers": n, "bias": bias, "coverage": coverage})
    return pd.DataFrame(found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("sets", 500), ("cohorts", 4), ("people", 100_000), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args, missed = parser.parse_args(), False
    print("| Trait and effect | Column | Carriers | Bias | Coverage |\n|---|---|---:|---:|---:|")
    for name, design in DESIGNS.items():
        # A cohort's genes all draw on the same affected people, and so share one sampling error.
        seeds = range(args.seed, args.seed + args.cohorts)
        found = pd.concat(accuracy(design, args.people, args.sets, seed) for seed in seeds)
        means = found.groupby(["column", "carriers"], sort=False).mean()
        for (column, n), bias, covered in means.itertuples():
            print(f"| {name} | `{column}` | {n} | {bias:+.1%} | {covered:.1%} |", flush=True)
            missed |= abs(bias) > MOST_BIAS or covered < LEAST_COVERAGE
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
