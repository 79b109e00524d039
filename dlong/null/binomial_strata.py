"""Group people whose scores vary alike, for the saddlepoint tails of a binary trait.

Rare variants cluster in groups whose risks differ, so one distribution for everybody would
understate the spread of their scores.
"""

import numpy as np

from dlong.core.null_model import ScoreStrata

MOST_STRATA = 10
# Fewer cases than this in a stratum would not show its distribution.
CASES_A_STRATUM = 5


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """Return a basis of the columns' span, which may have a lower dimension."""
    gram = columns.T @ columns
    sizes = np.sqrt(np.diagonal(gram))
    sizes[sizes == 0] = 1
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
    kept = values > 1e-9
    return columns @ (vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None])


def with_intercept(features: np.ndarray) -> np.ndarray:
    """Return a column of ones and the centred features that vary by more than rounding."""
    varies = np.ptp(features, axis=0) > 1e-10 * np.abs(features).max(axis=0)
    return np.column_stack([np.ones(len(features)), (features - features.mean(axis=0))[:, varies]])


def score_strata(u: np.ndarray, features: np.ndarray) -> ScoreStrata:
    """Stratify by the variance that the features predict, and remove their effect on the mean."""
    F = orthonormal(with_intercept(features)) * np.sqrt(len(u))
    squares = u**2 / np.mean(u**2)
    effective_cases = len(u) / np.mean(squares**2)
    n_strata = int(np.clip(effective_cases // CASES_A_STRATUM, 1, MOST_STRATA))
    stratum = _cut(_fitted_variance(squares, F), n_strata)
    basis = orthonormal(np.column_stack([F, stratum[:, None] == np.unique(stratum)]))
    return ScoreStrata(u - basis @ (u @ basis), stratum)


def _fitted_variance(squares: np.ndarray, F: np.ndarray) -> np.ndarray:
    """Poisson regression. The unit ridge keeps a group without cases finite."""
    beta, fitted = np.zeros(F.shape[1]), np.ones(len(F))
    for _ in range(100):
        information = (F.T * fitted) @ F + np.eye(len(beta))
        step = np.linalg.solve(information, (squares - fitted) @ F - beta)
        change = F @ step
        beta += step * 2 / max((np.log(fitted) + change).max() - np.log(fitted.max()), 2)
        fitted = np.exp(np.maximum(F @ beta, -50))
        if np.abs(change).max() < 1e-7:
            break
    return fitted


def _cut(fitted: np.ndarray, n_strata: int) -> np.ndarray:
    """Cut into strata of equal fitted total. People with the same features stay together."""
    ordered = np.sort(fitted)
    totals = np.cumsum(ordered)
    limits = ordered[np.searchsorted(totals, totals[-1] * np.arange(1, n_strata) / n_strata)]
    # A limit that many people share closes the stratum below them as well as theirs.
    shared = np.searchsorted(ordered, limits * (1 + 1e-9)) - np.searchsorted(
        ordered, limits * (1 - 1e-9)
    )
    below = limits[shared > 0.02 * len(fitted)] * (1 - 1e-9)
    cuts = np.sort(np.concatenate([limits * (1 + 1e-9), below]))
    return np.unique(np.searchsorted(cuts, fitted), return_inverse=True)[1].astype(np.int32)
