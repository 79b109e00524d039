"""Each person's score for a constant effect, from a fitted mixed model."""

import numpy as np

from dlong.core.null_model import PersonScores
from dlong.null.adjustments import with_relatives
from dlong.null.mixed_model import MixedModel


def level_scores(model: MixedModel) -> PersonScores:
    """Return u, A and B for the trait as it was fitted, and u on its other scales."""
    solution, scales = model.solution, {name: _u(each) for name, each in model.scales.items()}
    B = _sums(model) @ solution.root_covariance / np.sqrt(model.scale)
    scores = PersonScores(_u(model), solution.sums[0, 0] / model.scale, B, scales=scales)
    sigma2_g = model.variances()["sigma2_g"]
    if model.likelihood.families is None or not sigma2_g:
        return scores
    return with_relatives(scores, model.likelihood.families, sigma2_g)


def _sums(model: MixedModel) -> np.ndarray:
    """Return each person's ``1' Sigma^-1 Q`` without the genetic effect, relative to the scale."""
    sums = model.solution.sums[0]
    varying = sums[model.likelihood.n_effects : -1].T
    return np.column_stack([model.design.static * sums[0][:, None], varying])


def _u(model: MixedModel) -> np.ndarray:
    """Return each person's ``1' Sigma^-1 (y - X beta)`` without the genetic effect."""
    sums, design = model.solution.sums[0], model.design
    static, varying = np.split(model.solution.coefficients, [design.static.shape[1]])
    fitted = sums[0] * (design.static @ static) + varying @ sums[model.likelihood.n_effects : -1]
    relative = sums[-1] - fitted
    return relative * model.likelihood.y_scale / model.scale
