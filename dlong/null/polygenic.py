"""Leave-one-chromosome-out predictions, as a covariate for each chromosome.

The variance components are fitted once, with the mean prediction as a covariate. That mean holds
every chromosome's own signal, so it enters no score: each chromosome gets its own prediction, and
a scale that reflects how much of the scores' variance this leaves.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from dlong.core.null_model import ChromosomeUpdate, PersonScores
from dlong.null.design import Design, with_term
from dlong.null.regression import standardise
from dlong.null.scores import rescaled

TERM = "(Polygenic prediction)"
# A prediction with less of its variance left than this is a covariate already.
REDUNDANT = 1e-10

# Takes scores and any further covariates, and gives the scores that the tests see.
Finish = Callable[..., PersonScores]


def with_mean_prediction(design: Design, predictions: Mapping[str, np.ndarray]) -> Design:
    mean = sum(predictions.values()) / len(predictions)
    return Design.of(with_term(design.cohort, TERM, np.repeat(mean, design.cohort.visits)))


def dispersion(scores: PersonScores) -> float:
    """Return the scores' sum of squares over its expectation."""
    return float(scores.u @ scores.u / (scores.a.sum() - np.vdot(scores.B, scores.B)))


def chromosome_updates(
    scores: PersonScores, predictions: Mapping[str, np.ndarray], target: float, finish: Finish
) -> dict[str, ChromosomeUpdate]:
    """Add each prediction to the covariates, and rescale the scores to the `target` dispersion."""
    updates = {}
    for chrom, values in predictions.items():
        prediction = standardise(values)
        adjusted = with_covariate(scores, prediction)
        factor = dispersion(adjusted) / target
        u = finish(rescaled(adjusted, factor), prediction).u
        updates[chrom] = ChromosomeUpdate(u, adjusted.B[:, -1].copy(), 1 / factor)
    return updates


def with_covariate(scores: PersonScores, x: np.ndarray) -> PersonScores:
    """Adjust for x. B gains a column, which is 0 if the model explains x already."""
    weighted = scores.times_A(x)
    covariance = weighted - scores.B @ (x @ scores.B)
    variance = x @ covariance
    weight = variance**-0.5 if variance > REDUNDANT * (x @ weighted) else 0.0
    b = covariance * weight
    return replace(
        scores, u=scores.u - b * (x @ scores.u) * weight, B=np.column_stack([scores.B, b])
    )
