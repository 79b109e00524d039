"""Each person's score for a constant effect, from a fitted mixed model."""

from dataclasses import replace

import numpy as np

from dlong.core.null_model import PersonScores
from dlong.null.families import Families, split_diagonal
from dlong.null.mixed_model import MixedModel


def effect_sums(model: MixedModel, effect: int) -> np.ndarray:
    """Return each person's ``z' Sigma^-1 Q`` without the genetic effect, relative to the scale.

    z is the column of ones (`effect` 0) or of standardised time (1).
    """
    sums = model.solution.sums[effect]
    varying = sums[model.likelihood.n_effects : -1].T
    return np.column_stack([model.design.static * sums[0][:, None], varying])


def effect_scores(model: MixedModel, effect: int) -> np.ndarray:
    """Return each person's ``z' Sigma^-1 (y - X beta)`` without the genetic effect."""
    solution = model.solution
    relative = solution.sums[effect, -1] - effect_sums(model, effect) @ solution.coefficients
    return relative * model.likelihood.y_scale / model.scale


def level_scores(model: MixedModel) -> PersonScores:
    """Return u, A and B for the trait as it was fitted."""
    B = effect_sums(model, 0) @ model.solution.root_covariance / np.sqrt(model.scale)
    scores = PersonScores(effect_scores(model, 0), model.solution.sums[0, 0] / model.scale, B)
    sigma2_g = model.variances()["sigma2_g"]
    if model.likelihood.families is None or not sigma2_g:
        return scores
    return with_relatives(scores, model.likelihood.families, sigma2_g)


def with_relatives(scores: PersonScores, families: Families, sigma2_g: float) -> PersonScores:
    """Turn ``D v`` into ``A v``, for u and for each column of B."""
    d = scores.a
    A = families.information(d, sigma2_g)
    inverse = np.divide(1, d, out=np.zeros(len(d)), where=d > 0)
    a, related = split_diagonal(A)
    return PersonScores(A @ (scores.u * inverse), a, A @ (scores.B * inverse[:, None]), related)


def rescaled(scores: PersonScores, factor: float) -> PersonScores:
    """Return the scores under a covariance of the trait that is `factor` times as large."""
    related = scores.related and replace(scores.related, value=scores.related.value / factor)
    return PersonScores(scores.u / factor, scores.a / factor, scores.B / np.sqrt(factor), related)
