"""Turn a cohort into a design with standardized covariates."""

from dataclasses import replace

import numpy as np

from dlong.core.cohort import Cohort
from dlong.core.errors import InputError
from dlong.null.design import Design as LeastSquares
from dlong.null.ranks import normal, normal_response
from dlong.selection.design import Design
from dlong.selection.glm import fit_glm


def covariate_design(cohort: Cohort, binomial: bool, rank: bool = False) -> Design:
    """Return the model without genes. Covariates have mean 0 and SD 1 over the visits.

    A `binomial` trait must be 0 or 1. Any other is made normal if `rank` is set.
    """
    centre, scale = covariate_scales(cohort)
    X = np.ascontiguousarray((cohort.X - centre) / scale)
    no_genes = np.empty((cohort.n_people, 0))
    design = Design(cohort.offsets, cohort.time, _slots(cohort), cohort.y, X, no_genes, binomial)
    _require_residuals(design, cohort)
    return replace(design, y=_rank_normal(cohort)) if rank and not binomial else design


def _rank_normal(cohort: Cohort) -> np.ndarray:
    """Return the rank-normal residual, plus a fit that gives covariates their effects back."""
    basis, ranked = LeastSquares.of(cohort), normal(cohort.y) * cohort.y.std()
    fitted = ranked - basis.least_squares(ranked)[1] + cohort.y.mean()
    return fitted + normal_response(basis, cohort.y)


def covariate_scales(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """Return each term's mean and SD, with 0 and 1 for the intercept."""
    centre, scale = cohort.X.mean(axis=0), cohort.X.std(axis=0)
    centre[0], scale[0] = 0, 1
    return centre, scale


def _slots(cohort: Cohort) -> np.ndarray:
    """Number the visits by exam, which is the paper's transformation matrix, or else by rank.

    Visits at one time share a rank, so the order of their rows cannot matter.
    """
    if cohort.exam is None:
        return np.cumsum(np.diff(cohort.time, prepend=cohort.time[0]) != 0)
    falls = (np.diff(cohort.exam) < 0) & (np.diff(cohort.person) == 0)
    if falls.any():
        raise InputError(
            f"The exam number falls while {cohort.time_name} rises at {falls.sum():,} visits. "
            "Correct the column that --exam names, or leave --exam out to go by time alone."
        )
    return cohort.exam


def _require_residuals(design: Design, cohort: Cohort) -> None:
    glm = fit_glm(design)
    predictor = design.predictor(glm.beta)
    if design.binomial:
        is_exact = np.array_equal(predictor > 0, design.y == 1)
    else:
        is_exact = np.std(design.y - predictor) <= 1e-9 * np.std(design.y)
    if is_exact:
        suspect = cohort.terms[1 + np.abs(glm.beta[1:]).argmax()]
        raise InputError(
            f"The covariates, above all {suspect}, predict {cohort.trait} perfectly"
            f"{' (complete separation)' if design.binomial else ''}, so genes have nothing to "
            "explain. Leave out the covariate that restates the trait."
        )
