"""Each person's score for gene by time, from change within the person alone.

Index 0 is the column of ones and 1 is time. With ``c = A01 / A00``, the contrast ``u1 - c u0``
has variance ``a = A11 - c A01``, and no constant effect enters it, the genetic one included.
"""

import numpy as np

from dlong.core.null_model import PersonScores
from dlong.null.mixed_model import MixedModel
from dlong.null.ranks import even, normal
from dlong.null.regression import orthonormal_columns
from dlong.null.resemblance import related_scores
from dlong.null.scores import effect_scores

# Below this share of A11, the contrast's variance is lost in cancellation.
CANCELLED = 1e-10
# People with a slope that the covariates must leave over.
SPARE_PEOPLE = 3


def slope_scores(model: MixedModel, level: PersonScores, rank: bool) -> PersonScores | None:
    """Return scores for one unit of the user's time, or None if too few people have a slope.

    `level` holds the level scores before they are ranked.
    """
    design, likelihood = model.design, model.likelihood
    sums = model.solution.sums
    c = sums[0, 1] / sums[0, 0]
    a = sums[1, 1] - c * sums[0, 1]
    sloped = (likelihood.spans > 0) & (a > CANCELLED * sums[1, 1])
    if not sloped.any():
        return None
    a = np.where(sloped, a, 0) * likelihood.time_scale**2 / model.scale
    W = np.column_stack([design.person_means[:, ~design.is_time], c])
    F = orthonormal_columns(W, a)
    if sloped.sum() < F.shape[1] + SPARE_PEOPLE:
        return None

    contrast = (effect_scores(model, 1) - c * effect_scores(model, 0)) * likelihood.time_scale
    z = np.divide(contrast, np.sqrt(a), out=np.zeros(len(a)), where=sloped)
    P = F * np.sqrt(a)[:, None]
    if rank:
        own_level = normal((level.u / np.sqrt(level.a))[sloped])
        C = np.column_stack([W[sloped], own_level])
        z[sloped] = even((z - P @ (z @ P))[sloped], a[sloped], a[sloped], C)
        if likelihood.families:
            # Slopes are heritable too, which the model's constant genetic effect leaves out.
            return related_scores(z, a, F, likelihood.families)
    return PersonScores(np.sqrt(a) * (z - P @ (z @ P)), a, F * a[:, None])
