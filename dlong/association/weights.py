"""How much each variant counts."""

import numpy as np

from dlong.association.scores import RegionScores

PAPER_RARE_MAF = 0.05


def variant_weights(scheme: str, scores: RegionScores) -> np.ndarray:
    """Return the weights from frequency. For ``balanced``, `balance` must then rescale them."""
    maf = scores.maf
    if scheme == "flat":
        return np.ones(len(maf))
    beta = 25 * (1 - maf) ** 24
    if scheme == "beta":
        return beta
    inverse_sd = 1 / np.sqrt(maf * (1 - maf))
    if scheme == "paper":
        return np.where(maf < PAPER_RARE_MAF, beta, inverse_sd)
    return np.where(_is_rare(scores), beta, inverse_sd / np.pi)


def balance(weights: np.ndarray, unweighted: RegionScores) -> tuple[np.ndarray, np.ndarray]:
    """Rescale so that rare and common variants count equally. Return kernel and burden weights.

    `unweighted` has the least-squares covariance of the genotypes, given the person-level
    covariates, as its V. This is the rescaling of Ionita-Laza et al. (2013).
    """
    weights = weights * unweighted.informative
    halves = [weights * half for half in (_is_rare(unweighted), ~_is_rare(unweighted))]
    if not all(half.any() for half in halves):
        return weights, weights
    kernel, burden = np.zeros(len(weights)), np.zeros(len(weights))
    for half in halves:
        kernel += half / unweighted.squared_norm(half) ** 0.25
        if (variance := half @ unweighted.times(half)) > 0:
            burden += half / np.sqrt(variance)
    return kernel, burden


def _is_rare(scores: RegionScores) -> np.ndarray:
    return scores.maf <= 1 / np.sqrt(2 * len(scores.people.u))
