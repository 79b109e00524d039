"""Every test of one set of variants against one set of scores."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from dlong.association.binary import SaddlepointTails
from dlong.association.combine import cauchy
from dlong.association.scores import COLLINEAR, RegionScores
from dlong.association.skato import skato_log_p
from dlong.association.tail import LOG_10, Mixture, normal_log_p

# ACAT-V tests variants up to this minor allele count as one burden (Liu et al. 2019).
ACATV_BURDEN_MAC = 10


class NormalTails:
    """Natural logarithms of p-values, for scores that are normal under the null."""

    def __init__(self, scores: RegionScores, weights: np.ndarray) -> None:
        self.scores, self.weights = scores, weights
        self.method = "lanczos" if scores.is_large else "exact"
        self._kernel: tuple[float, Mixture] | None = None

    def burden(self, weights: np.ndarray, variance: float) -> float:
        """Test ``weights @ S``, whose variance is given and positive."""
        return float(normal_log_p(weights @ self.scores.S / math.sqrt(variance)))

    def effect(self, weights: np.ndarray, variance: float) -> tuple[float, float]:
        """Return the effect of a unit of that burden, and its standard error."""
        return float(weights @ self.scores.S) / variance, variance**-0.5

    def variants(self, chosen: np.ndarray) -> np.ndarray:
        """Test each of these informative variants alone."""
        return normal_log_p(self.scores.S[chosen] / np.sqrt(self.scores.variance[chosen]))

    def variant_effects(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the effect of one allele of each, and its standard error."""
        variance = self.scores.variance[chosen]
        return self.scores.S[chosen] / variance, variance**-0.5

    def kernel(self) -> tuple[float, Mixture]:
        """Return the kernel statistic and its null distribution."""
        if self._kernel is None:
            weighted = self.weights * self.scores.S
            self._kernel = float(weighted @ weighted), self.scores.mixture(self.weights)
        return self._kernel

    def skato(self) -> float:
        """Called only where the burden has a variance."""
        q_kernel, mixture = self.kernel()
        q_burden = float(self.weights @ self.scores.S) ** 2
        return skato_log_p(mixture, len(self.scores), q_kernel, q_burden)


Tails = NormalTails | SaddlepointTails


def tails_for(scores: RegionScores, weights: np.ndarray) -> Tails:
    return (NormalTails if scores.people.strata is None else SaddlepointTails)(scores, weights)


def run_tests(
    scores: RegionScores,
    weights: np.ndarray,
    tests: Collection[str] = ("lskat", "lbt", "omnibus"),
    burden_weights: np.ndarray | None = None,
) -> dict[str, Any]:
    """Return result columns, with p-values as ``mlog10p_*``. What cannot be tested is left out."""
    informative = scores.informative
    weights = weights * informative
    if not weights.any():
        return {"status": "zero_weights" if informative.any() else "collinear"}
    tails = tails_for(scores, weights)
    row: dict[str, Any] = {"status": "ok", "p_method": tails.method}
    log_p: dict[str, float] = {}
    if "lskat" in tests:
        q, mixture = tails.kernel()
        row["q_lskat"], log_p["lskat"] = float(np.sum((weights * scores.S) ** 2)), mixture.log_sf(q)
        if "liu" in tests:
            log_p["lskat_liu"] = mixture.liu_log_sf(q)
    if "lbt" in tests:
        burden = weights if burden_weights is None else burden_weights * informative
        if variance := burden_variance(scores, burden):
            row["q_lbt"] = float(burden @ scores.S) ** 2
            row["beta_lbt"], row["se_lbt"] = tails.effect(burden, variance)
            log_p["lbt"] = tails.burden(burden, variance)
        else:
            row["status"] = "burden_collinear"
        if variance := burden_variance(scores, informative.astype(float)):
            row["beta_allele"], row["se_allele"] = tails.effect(informative.astype(float), variance)
    if "omnibus" in tests:
        log_p["omnibus"] = cauchy([log_p[test] for test in ("lskat", "lbt") if test in log_p])
    if "skato" in tests and burden_variance(scores, weights):
        log_p["skato"] = tails.skato()
    if "acatv" in tests and (parts := _acatv_parts(tails)):
        log_p["acatv"] = cauchy(*parts)
    return row | {f"mlog10p_{test}": abs(value) / LOG_10 for test, value in log_p.items()}


def burden_variance(scores: RegionScores, weights: np.ndarray) -> float:
    """Return the variance of ``weights @ S``, or 0 if the covariates explain that burden."""
    variance = float(weights @ scores.times(weights))
    return variance if variance > COLLINEAR * (weights**2 @ scores.unadjusted) else 0.0


def _acatv_parts(tails: Tails) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the log p-values that ACAT-V combines, and their weights."""
    scores, weights = tails.scores, tails.weights
    pooled = (weights != 0) & (scores.mac <= ACATV_BURDEN_MAC)
    single = np.flatnonzero((weights != 0) & ~pooled)
    log_p, sizes, maf = tails.variants(single), np.abs(weights[single]), scores.maf[single]
    if pooled.any() and (variance := burden_variance(scores, weights * pooled)):
        log_p = np.append(log_p, tails.burden(weights * pooled, variance))
        sizes = np.append(sizes, np.abs(weights[pooled]).mean())
        maf = np.append(maf, scores.maf[pooled].mean())
    return (log_p, sizes**2 * maf * (1 - maf)) if len(log_p) else None
