"""Refuse traits that no Gaussian model can describe."""

import numpy as np

from dlong.core.cohort import Cohort
from dlong.core.errors import InputError
from dlong.null.design import Design

# People, and visits, beyond the number of terms that they must pay for.
SPARE = 3
# A residual SD below this share of the trait's is rounding.
PERFECT_FIT = 1e-8


def check_varies(cohort: Cohort) -> None:
    low, high = cohort.y.min(), cohort.y.max()
    if high - low <= 1e-14 * abs(high):
        raise InputError(
            f"{cohort.trait} is {high:g} at all {cohort.n_obs:,} analysed visits, so there is "
            "nothing to test. Check --trait, and the people and visits that were kept."
        )


def check_values(cohort: Cohort) -> None:
    check_varies(cohort)
    y, low, high = cohort.y, cohort.y.min(), cohort.y.max()
    if cohort.n_obs > 2 and np.all((y == low) | (y == high)):
        raise InputError(
            f"{cohort.trait} has only two values, {low:g} and {high:g}. Add --family binomial: "
            "the tests for quantitative traits give false positives on a yes/no outcome."
        )


def check_size(design: Design) -> None:
    cohort = design.cohort
    people, visits = design.static.shape[1] + SPARE, design.n_terms + SPARE
    if cohort.n_people < people or cohort.n_obs < visits:
        raise InputError(
            f"{cohort.trait} has too few people: {cohort.n_people:,}, with {cohort.n_obs:,} "
            f"visits. Its mean model of {len(cohort.terms):,} terms needs at least {people:,} "
            f"people and {visits:,} visits. Use fewer covariates, and check that no text "
            "covariate has a level for each person."
        )


def check_residual(design: Design) -> None:
    y = design.cohort.y
    if design.least_squares(y)[1].std() <= PERFECT_FIT * y.std() + 1e-15 * abs(y.mean()):
        raise InputError(
            f"The covariates fit {design.cohort.trait} perfectly, which leaves nothing to test. "
            "Remove the covariate that is the trait itself, or those that it was computed from."
        )
