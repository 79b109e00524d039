"""Adjustments that serve every kind of score: for its scale, a covariate, and relatives."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from scipy import linalg

from dlong.core.null_model import TRAIT, PersonScores
from dlong.null.families import Families, Point, split_diagonal
from dlong.null.newton import minimise
from dlong.null.regression import orthonormal_columns

# Leaves the best-measured person a trace of variance of their own.
LARGEST_SHARE = 0.999
# A few twins who are all controls look perfectly correlated. Their scores would then have a far
# larger variance than the rest of their stratum, and the saddlepoint would give p-values near 0.
DISCRETE_SHARE = 0.5
# People with an estimate of their own that the covariates must leave over.
SPARE_PEOPLE = 3


def rescaled(scores: PersonScores, factor: float) -> PersonScores:
    """Return the scores under a covariance of the trait that is `factor` times as large."""
    related = scores.related and replace(scores.related, value=scores.related.value / factor)
    scales = {name: u / factor for name, u in scores.scales.items()}
    B = scores.B / np.sqrt(factor)
    return PersonScores(scores.u / factor, scores.a / factor, B, related, scales=scales)


def dispersion(scores: PersonScores) -> float:
    """Return the scores' sum of squares over its expectation."""
    return scores.dispersion(scores.u)


def with_relatives(scores: PersonScores, families: Families, sigma2_g: float) -> PersonScores:
    """Turn ``D v`` into ``A v``, for u on each scale and for each column of B."""
    d = scores.a
    A = families.information(d, sigma2_g)
    inverse = np.divide(1, d, out=np.zeros(len(d)), where=d > 0)
    a, related = split_diagonal(A)
    scales = {name: A @ (u * inverse) for name, u in scores.scales.items()}
    B = A @ (scores.B * inverse[:, None])
    return PersonScores(A @ (scores.u * inverse), a, B, related, scales=scales)


def regression_scores(
    y: np.ndarray, F: np.ndarray, families: Families | None, largest_share: float = LARGEST_SHARE
) -> PersonScores:
    """Return the scores of one value a person, given the orthonormal covariates F."""
    residual, ones = y - F @ (y @ F), np.ones(len(y))
    if families:
        return related_scores(residual, ones, F, families, largest_share)
    return rescaled(PersonScores(residual, ones, F), residual @ residual / (len(y) - F.shape[1]))


def own_scores(
    estimate: np.ndarray,
    scales: Mapping[str, np.ndarray],
    used: np.ndarray,
    a: np.ndarray,
    W: np.ndarray,
    families: Families | None,
    evened: Callable[[np.ndarray], np.ndarray] | None,
) -> PersonScores | None:
    """Turn people's own estimates of something, such as their slopes, into scores.

    Arrays have a row for each person whom `used` marks. Return None if those are too few.

    Parameters
    ----------
    estimate, scales, a
        The estimate for the fitted trait, those on other scales, and the first's inverse variance.
    W
        The covariates.
    evened
        Takes standardised residuals, and makes them normal. Relatives' are then correlated.
    """

    def everybody(values: np.ndarray) -> np.ndarray:
        spread = np.zeros((len(used), *values.shape[1:]))
        spread[used] = values
        return spread

    if not used.any() or len(a) < (F := orthonormal_columns(W, a)).shape[1] + SPARE_PEOPLE:
        return None
    z = np.sqrt(a) * (estimate - F @ ((a * estimate) @ F))
    z, a, F = map(everybody, (evened(z) if evened else z, a, F))
    if families and evened and z.any():
        scores = related_scores(z, a, F, families)
    else:
        u, B = np.sqrt(a) * z, F * a[:, None]
        scores = PersonScores(u - B @ (u @ F), a, B)
    on_scales = {name: scores.times_Q(everybody(values)) for name, values in scales.items()}
    return replace(scores, scales=on_scales | ({} if evened else {TRAIT: scores.u}))


def related_scores(
    z: np.ndarray,
    a: np.ndarray,
    F: np.ndarray,
    families: Families,
    largest_share: float = LARGEST_SHARE,
) -> PersonScores:
    """Fit ``z = sqrt(a) F beta + error`` by REML, and return the scores for ``sqrt(a) G``.

    The errors have one variance, and relatives i and j the correlation
    ``tau sqrt(a_i a_j) K_ij``. F must satisfy ``F' diag(a) F = I``. At most `largest_share`
    of anybody's variance is genetic.
    """
    root_a, spread = np.sqrt(a), np.sqrt(np.mean(z * z))
    columns = np.column_stack([F * root_a[:, None], z / spread])
    degrees_of_freedom = np.count_nonzero(a) - F.shape[1]
    heritable = a * families.diagonal

    def own_shares(x: np.ndarray) -> tuple[float, np.ndarray]:
        tau = np.sin(x[0]) ** 2 * largest_share / heritable.max()
        return tau, 1 - tau * heritable

    def point(x: np.ndarray) -> Point:
        tau, own = own_shares(x)
        return a / own, tau, np.ascontiguousarray(columns / np.sqrt(own)[:, None])

    def solve(among: Families, x: np.ndarray) -> tuple[np.ndarray, float]:
        gram, log_determinant = among.gram(*point(x))
        log_determinant += np.log(own_shares(x)[1]).sum()
        log_L = np.log(np.diagonal(L := np.linalg.cholesky(gram)))
        return L, log_determinant / 2 + log_L[:-1].sum() + degrees_of_freedom * log_L[-1]

    def fit(among: Families, start: np.ndarray) -> np.ndarray:
        rounding = 1e-14 * (len(z) + 100)
        x = minimise(lambda x: solve(among, x)[1], start, lambda _: np.eye(1), rounding=rounding).x
        return x if abs(np.sin(x[0])) > 1e-4 else np.zeros(1)

    best = families.settle(fit, point, np.array([0.5]))
    (tau, own), L = own_shares(best), solve(families, best)[0]
    B = linalg.solve_triangular(L[:-1, :-1], F.T * (a / own), lower=True).T
    u = spread * (columns[:, -1] * root_a / own - B @ L[-1, :-1])
    scores = with_relatives(PersonScores(u, a / own, B), families, tau)
    return rescaled(scores, (spread * L[-1, -1]) ** 2 / degrees_of_freedom)
