"""Scores for a gene that changes the course of a binary trait.

Each person gets a free intercept, as in conditional logistic regression. A constant effect then
drops out, and only people who were seen both with and without the trait are informative.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit

from dlong.core.cohort import Cohort
from dlong.core.null_model import PersonScores, ScoreStrata
from dlong.null.binomial_strata import orthonormal, score_strata, with_intercept
from dlong.null.design import Design
from dlong.null.families import split_diagonal
from dlong.null.regression import standardise
from dlong.null.visits import gaps

# With fewer, the covariates' own slopes would use up the information.
FEWEST_CHANGERS = 50


def changers(cohort: Cohort, y: np.ndarray) -> np.ndarray:
    """Mark the people who were seen with and without the trait, and at two times."""
    share, gap = cohort.person_means(y), gaps(cohort)
    return (share > 0) & (share < 1) & (cohort.person_sums((gap > 0).astype(int)) > 1)


def changers_needed(cohort: Cohort) -> int:
    return max(FEWEST_CHANGERS, 3 * len(cohort.terms))


def slope_scores(
    design: Design, y: np.ndarray, logit: np.ndarray, K: sparse.csr_array | None
) -> PersonScores | None:
    """Return scores for a change in log odds with time, given each visit's fixed `logit`.

    Return None if too few people change.
    """
    cohort = design.cohort
    if (changes := changers(cohort, y)).sum() < changers_needed(cohort):
        return None
    rows = changes[cohort.person]
    visits = cohort.visits[changes]
    u, a, centre = _within_people(cohort.time[rows], y[rows], logit[rows], visits)
    share = cohort.person_means(y)[changes]
    # A constant effect moves the share of visits as a case, so nothing may depend on that.
    features = np.column_stack(
        [design.person_means[changes], standardise(centre), share, share**2, np.log(visits)]
    )
    W = orthonormal(np.sqrt(a)[:, None] * with_intercept(features))
    z = u / np.sqrt(a) - W @ (u / np.sqrt(a) @ W)
    R = _correlation(z, None if K is None else K[changes][:, changes])
    whitened = W @ np.linalg.inv(np.linalg.cholesky(W.T @ (R @ W))).T
    B = np.sqrt(a)[:, None] * (R @ whitened)
    u = np.sqrt(a) * z - B @ (z @ whitened)
    dispersion = u @ u / (a.sum() - np.vdot(B, B))
    strata = score_strata(u / dispersion, np.column_stack([features, np.log(a)]))
    # Multiplying by `spread` puts the people who change back among everybody.
    spread = sparse.eye_array(cohort.n_people, format="csc")[:, np.flatnonzero(changes)]
    root = spread @ sparse.diags_array(np.sqrt(a / dispersion))
    diagonal, related = split_diagonal(sparse.csr_array(root @ R @ root.T))
    stratum = (spread @ (strata.stratum + 1)).astype(np.int32)
    return PersonScores(
        spread @ u / dispersion,
        diagonal,
        np.ascontiguousarray(spread @ B / np.sqrt(dispersion)),
        related,
        ScoreStrata(spread @ strata.residual, stratum),
    )


def _within_people(
    time: np.ndarray, y: np.ndarray, logit: np.ndarray, visits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each person's slope score, its variance given their total, and their mean time."""
    person = np.repeat(np.arange(len(visits)), visits)
    cases = np.bincount(person, y)
    logit = np.clip(logit - (np.bincount(person, logit) / visits)[person], -8, 8)
    low, high = np.full(len(visits), -25.0), np.full(len(visits), 25.0)
    intercept = np.log(cases / (visits - cases))
    for _ in range(60):
        mu = expit(logit + intercept[person])
        w = mu * (1 - mu)
        gap, information = cases - np.bincount(person, mu), np.bincount(person, w)
        if np.abs(gap).max() < 1e-10:
            break
        low, high = np.where(gap > 0, intercept, low), np.where(gap < 0, intercept, high)
        intercept = intercept + gap / information
        intercept = np.where((low <= intercept) & (intercept <= high), intercept, (low + high) / 2)
    centre = np.bincount(person, w * time) / information
    elapsed = time - centre[person]
    # Conditioning on the total draws the cases without replacement.
    a = np.bincount(person, w * elapsed**2) * visits / (visits - 1)
    return np.bincount(person, elapsed * (y - mu)), a, centre


def _correlation(z: np.ndarray, K: sparse.csr_array | None) -> sparse.csr_array:
    """Estimate the correlation of standardised scores as a multiple of the relationships."""
    identity = sparse.eye_array(len(z), format="csr")
    if K is None:
        return identity
    root = sparse.diags_array(K.diagonal() ** -0.5)
    pairs = sparse.csr_array(root @ K @ root - identity)
    if (size := pairs.multiply(pairs).sum()) < 1e-12:
        return identity
    return identity + np.clip(z @ (pairs @ z) / size / np.mean(z**2), 0, 0.95) * pairs
