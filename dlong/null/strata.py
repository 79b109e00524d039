"""Group people whose scores vary alike, for the saddlepoint tails of a binary trait.

Rare variants cluster in groups whose risks differ, so one distribution for everybody would
understate the spread of their scores.
"""

import numpy as np

from dlong.core.kinship import Kinship
from dlong.core.null_model import ScoreStrata
from dlong.null.ranks import normal
from dlong.null.regression import feature_basis, orthonormal_columns, whitener

# A stratum ends once it has this share of the cases, if that is enough to show its distribution,
SHARE_OF_CASES, FEWEST_CASES = 0.1, 5
# or once its variances differ by this factor, so that a small group at high risk is not diluted.
WIDEST_RATIO = 1.5
FEWEST_PEOPLE = 30
TIED = 1e-9
# That the strata need no evening counts as much as this many cases.
PRIOR_CASES = 5


def score_strata(
    u: np.ndarray,
    features: np.ndarray,
    attendance: np.ndarray | None = None,
    among: np.ndarray | None = None,
) -> ScoreStrata:
    """Stratify by the predicted variance, and remove the features' effect on the mean.

    Parameters
    ----------
    features
        Shape (people, k): what a test is adjusted for.
    attendance
        Shape (people,) or (people, k): the logarithm of visits, and the like. It predicts the
        variance too, but its effect on the mean stays in the scores.
    among
        A mask of the people who say anything. The others get a stratum of their own, with no score.
    """
    residual, stratum = np.zeros(len(u)), np.zeros(len(u), np.int32)
    chosen = slice(None) if among is None else among
    attendance = np.empty((len(u), 0)) if attendance is None else attendance.reshape(len(u), -1)
    residual[chosen], stratum[chosen] = _stratify(u[chosen], features[chosen], attendance[chosen])
    if among is not None:
        stratum[among] += 1
    return ScoreStrata(residual, stratum)


def family_history(scores: np.ndarray, kinship: Kinship) -> np.ndarray:
    """Sum each person's relatives' scores, without their own.

    Relatives share rare alleles and are cases together. Among people with a like history, that
    is no longer a surprise.
    """
    ends = kinship.first, kinship.second
    first, second = (
        np.bincount(own, kinship.relationship * scores[other], len(scores))
        for own, other in (ends, ends[::-1])
    )
    return first + second


def _stratify(
    u: np.ndarray, features: np.ndarray, attendance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    F = feature_basis(np.column_stack([features, attendance]))
    squares = u**2 / np.mean(u**2)
    effective_cases = len(u) / np.mean(squares**2)
    variance = fitted_variance(squares, F)
    stratum = _cut(variance, effective_cases)
    # Without a case, scores differ only through the covariates, which a variant may well follow.
    has_case = (np.bincount(stratum, squares) > 0.25 * len(u) / effective_cases)[stratum]
    trend = _attendance_trend(u, features, attendance, variance * has_case)
    return _even(u, trend, F, stratum, has_case, effective_cases), stratum


def _attendance_trend(
    u: np.ndarray, features: np.ndarray, attendance: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Return what attendance adds to the features' fit of the scores' mean.

    Attendance is a collider: where sicker people visit more, the carriers of a gene that only
    brings people to the clinic are healthier than others with as many visits. So this part of the
    scores must stay. A small change in log odds moves a score in proportion to its variance.
    """
    if not attendance.size:
        return np.zeros(len(u))

    def fitted(columns: np.ndarray) -> np.ndarray:
        F = orthonormal_columns(feature_basis(columns), variance)
        return variance * (F @ ((u * (variance > 0)) @ F))

    s = np.column_stack([normal(column) for column in attendance.T])
    return fitted(np.column_stack([features, attendance, s, s * s])) - fitted(features)


def _even(
    u: np.ndarray,
    trend: np.ndarray,
    F: np.ndarray,
    stratum: np.ndarray,
    used: np.ndarray,
    n_cases: float,
) -> np.ndarray:
    """Make the scores' variance, and their mean beyond `trend`, unrelated to F within the strata.

    A stratum holds few cases. By chance a group can have more than its share of them, and the
    strata would then understate the variance of every variant that is private to that group.
    """
    sizes = np.bincount(stratum)

    def means(values: np.ndarray) -> np.ndarray:
        return (np.bincount(stratum, values) / sizes)[stratum]

    within = np.column_stack([used * (column - means(column)) for column in F.T])
    # F has unit variances, so a direction that the strata explain leaves only rounding errors.
    basis = within @ whitener(within.T @ within / len(u), 1e-9, size=1.0)

    def residual(x: np.ndarray) -> np.ndarray:
        return used * (x - means(x)) - basis @ (x @ basis) / len(x)

    # Rescaling the cases' scores costs power. The ridge is in F's own units, so it spares them
    # wherever the strata already tell people apart.
    ridge = PRIOR_CASES * (u @ u) / n_cases * np.eye(F.shape[1])
    x, beta = residual(u - trend), np.zeros(F.shape[1])
    for _ in range(3):
        squares = (x + trend) ** 2
        variance = means(squares)
        information = (within.T * variance) @ within + ridge
        step = np.linalg.solve(information, (squares - variance) @ within - ridge @ beta)
        x, beta = residual(x * np.exp(-np.clip(within @ step, -0.5, 0.5) / 2)), beta + step
    return x + trend


def fitted_variance(squares: np.ndarray, F: np.ndarray) -> np.ndarray:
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


def _cut(fitted: np.ndarray, n_cases: float) -> np.ndarray:
    """Number the strata from the largest variance down. Equal values stay together."""
    key = np.sort(-fitted)
    cases = np.append(0, np.cumsum(key)) * n_cases / key.sum()
    quota = max(SHARE_OF_CASES * n_cases, FEWEST_CASES)
    start, limits = 0, []
    # The people who are left at the end expect less than one case between them.
    while cases[start] < n_cases - 1:
        full = np.searchsorted(cases, cases[start] + quota * (1 + TIED))
        unlike = np.searchsorted(key, key[start] / WIDEST_RATIO)
        stop = max(min(full, unlike), start + FEWEST_PEOPLE)
        if stop + FEWEST_PEOPLE > len(key):
            break
        before, after = np.searchsorted(key, key[stop] * np.array([1 + TIED, 1 - TIED]))
        start = before if before >= start + FEWEST_PEOPLE else after
        limits.append(key[start - 1])
    return np.searchsorted(limits, -fitted).astype(np.int32)
