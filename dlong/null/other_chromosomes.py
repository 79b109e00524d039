"""Take from people's scores what the chromosomes that are not being tested say of them.

Both ways work on finished scores, of any kind. With ``Q = A - BB'``, these are ``u = Q z`` for
each person's own estimate z.
"""

from dataclasses import replace

import numpy as np
import scipy
from scipy import sparse

from dlong.core.chromosomes import ANY_OTHER
from dlong.core.heredity import Predictions, Relationships
from dlong.core.null_model import ChromosomeUpdate, PersonScores
from dlong.null.adjustments import related_scores
from dlong.null.families import Families, joined_diagonal
from dlong.null.regression import REDUNDANT, feature_basis, orthonormal_columns, whitener
from dlong.null.strata import fitted_variance

# A direction of the matrix is dropped if it would lose less than this share of its variance.
LEAST_SHRINKAGE = 0.02
# Of the genetic variance over the rest.
LOG_RATIOS = (-10.0, 8.0)


def unmixed(scores: PersonScores, families: Families | None) -> PersonScores:
    """Return the scores of each person alone, as if their relatives had not been seen."""
    if scores.related is None or families is None or scores.strata is not None:
        return PersonScores(scores.u, scores.a, scores.B, scales=scores.scales)
    covariance = families.inverse(joined_diagonal(scores.a, scores.related))
    a = np.divide(1, covariance.diagonal(), out=np.zeros(len(scores.a)), where=scores.a > 0)
    own = sparse.diags_array(a) @ covariance
    scales = {name: own @ u for name, u in scores.scales.items()}
    return PersonScores(own @ scores.u, a, own @ scores.B, scales=scales)


def without_predictions(
    scores: PersonScores, predictions: Predictions, families: Families | None
) -> PersonScores:
    """Subtract, for each chromosome, the prediction p from all the others.

    No coefficient is fitted to p, which holds a little of the person's own value. For the same
    reason it holds a little of a gene's effect. The factor ``k = E(z'Qz) / z'Q(z - p)`` gives that
    back, so that a score over its variance still estimates the effect.
    """
    total = predictions.total
    if scores.strata is None:
        scores = _reweighted(scores, total * (1 - 1 / len(predictions.parts)), families)
    own = unmixed(scores, families)
    z = np.divide(own.u, own.a, out=np.zeros(len(total)), where=own.a > 0)
    n_free = np.count_nonzero(scores.a) - scores.B.shape[1]
    expected = scores.a.sum() - np.vdot(scores.B, scores.B)

    def update(prediction: np.ndarray) -> ChromosomeUpdate:
        fall = scores.times_Q(prediction)
        u, strata = scores.u - fall, scores.strata
        # A binary trait's z has no model for its spread, so k is only the ratio to that of z.
        k = (n_free if strata is None else z @ scores.u) / (z @ u)
        before = expected if strata is None else scores.u @ scores.u
        strata = strata and replace(strata, residual=k * (strata.residual - fall))
        return ChromosomeUpdate(k * u, np.empty((len(u), 0)), k * k * (u @ u) / before, strata)

    updates = {chrom: update(total - part) for chrom, part in predictions.parts.items()}
    return replace(scores, chromosomes=updates | {ANY_OTHER: update(total)})


def _reweighted(
    scores: PersonScores, prediction: np.ndarray, families: Families | None
) -> PersonScores:
    """Return the scores of the same z, under the covariance of what a prediction leaves of it.

    Relatives are then less alike. And predictions are better in large ancestries than in small
    ones, whose private variants would otherwise get too small a variance.
    """
    own = unmixed(scores, families)
    is_used = own.a > 0
    inverse = np.divide(1, own.a, out=np.zeros(len(own.a)), where=is_used)
    X, residual = own.B * inverse[:, None], own.u * inverse - prediction
    F = orthonormal_columns(X, own.a)
    residual -= F @ ((own.a * residual) @ F)
    squares, a = (own.a * residual**2)[is_used], own.a.copy()
    features = feature_basis(np.column_stack([X[is_used], np.log(a[is_used])]))
    a[is_used] /= fitted_variance(squares / squares.mean(), features) * squares.mean()
    F = orthonormal_columns(X, a)
    weights = PersonScores(a, a, F * a[:, None])
    if families is not None:
        weights = related_scores(np.sqrt(a) * residual, a, F, families)

    def reweigh(u: np.ndarray) -> np.ndarray:
        return weights.times_Q(u * inverse)

    scales = {name: reweigh(u) for name, u in own.scales.items()}
    return replace(
        scores, u=reweigh(own.u), a=weights.a, B=weights.B, related=weights.related, scales=scales
    )


def with_matrix(
    scores: PersonScores, matrix: Relationships, leaves_out: bool = True
) -> tuple[PersonScores, float]:
    """Give z a genetic term from the other chromosomes' variants, with its variance by REML.

    `scores` have no relatives. Also return the share of the variance that all chromosomes take.
    With ``y = sqrt(a) z``, and l and W the eigenvalues and vectors of its relationships,

        Var(y) = s (I + r W diag(l) W'),    B gains  sqrt(a) W diag(r l / (1 + r l))^(1/2).
    """
    root = np.sqrt(scores.a)
    inverse = np.divide(1, root, out=np.zeros(len(root)), where=root > 0)
    y, covariates = scores.u * inverse, orthonormal_columns(scores.B * inverse[:, None], root > 0)
    basis = root[:, None] * matrix.basis
    basis -= covariates @ (covariates.T @ basis)
    frame = basis @ whitener(basis.T @ basis, REDUNDANT)
    rotation = (basis.T @ frame).astype(np.float32)
    parts = {}
    for chrom, loadings in matrix.loadings.items():
        parts[chrom] = (loadings := loadings @ rotation).T @ loadings
    whole, n_free = (
        np.sum(list(parts.values()), axis=0),
        np.count_nonzero(root) - covariates.shape[1],
    )

    def update(relationships: np.ndarray) -> tuple[ChromosomeUpdate, float]:
        values, vectors = np.linalg.eigh(relationships.astype(float))
        values = np.maximum(values, 0) * n_free / values.sum()
        along = (y @ frame) @ vectors

        def variance(ratio: float) -> float:
            return (y @ y - along**2 @ (ratio * values / (1 + ratio * values))) / n_free

        def deviance(log_ratio: float) -> float:
            ratio = np.exp(log_ratio)
            return n_free * np.log(variance(ratio)) + np.log1p(ratio * values).sum()

        ratio = np.exp(scipy.optimize.minimize_scalar(deviance, bounds=LOG_RATIOS).x)
        shrinkage = ratio * values / (1 + ratio * values)
        kept = shrinkage > LEAST_SHRINKAGE
        b = frame @ (vectors[:, kept] * np.sqrt(shrinkage[kept]))
        left = y - b @ (y @ b)
        scale = n_free / (y @ left)
        b, strata = (root[:, None] * b).astype(np.float32), scores.strata
        if strata is not None:
            residual = strata.residual - b @ ((strata.residual * inverse**2) @ b)
            strata = replace(strata, residual=scale * residual)
        return ChromosomeUpdate(scale * root * left, b, scale, strata), ratio / (1 + ratio)

    updates = {chrom: update(whole - part)[0] for chrom, part in parts.items() if leaves_out}
    updates[ANY_OTHER], share = update(whole)
    return replace(scores, chromosomes=updates), float(share)
