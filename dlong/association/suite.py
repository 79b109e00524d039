"""Every test of one set of variants against one set of scores."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from dlong.association.combinations import cauchy
from dlong.association.lskat import Tails, lbt, lskat, tails_for
from dlong.association.scale_guard import burden_on_scales, kernel_on_scales, shows_slope
from dlong.association.scores import RegionScores
from dlong.association.tail import LOG_10

# ACAT-V tests variants up to this minor allele count as one burden (Liu et al. 2019).
ACATV_BURDEN_MAC = 10


def run_tests(
    scores: RegionScores,
    weights: np.ndarray,
    tests: Collection[str] = ("lskat", "lbt", "omnibus"),
    burden_weights: np.ndarray | None = None,
    on_every_scale: bool = False,
    tails: Tails | None = None,
) -> dict[str, Any]:
    """Return result columns, with p-values as ``mlog10p_*``. What cannot be tested is left out.

    The status is ``ok`` only if LSKAT and LBT, as far as they were asked for, gave a p-value.
    Effects are on the scale that was tested. `on_every_scale` applies the guard on scale.
    """
    informative = scores.informative
    weights = weights * informative
    if not weights.any():
        return {"status": "zero_weights" if informative.any() else "collinear"}
    tails = tails or tails_for(scores, weights)
    row: dict[str, Any] = {"status": "ok"}
    log_p: dict[str, float] = {}
    if "lskat" in tests:
        row["q_lskat"], log_p["lskat"] = lskat(scores, weights, tails)
        if "liu" in tests:
            q, mixture = tails.kernel()
            log_p["lskat_liu"] = mixture.liu_log_sf(q)
    burden = weights if burden_weights is None else burden_weights * informative
    if "lbt" in tests:
        if statistic := lbt(scores, burden, tails):
            row["q_lbt"], log_p["lbt"] = statistic
            row["beta_lbt"], row["se_lbt"] = tails.effect(burden, scores.burden_variance(burden))
        else:
            row["status"] = "burden_collinear"
        if variance := scores.burden_variance(informative.astype(float)):
            row["beta_allele"], row["se_allele"] = tails.effect(informative.astype(float), variance)
    if math.isnan(log_p.get("lskat", 0) + log_p.get("lbt", 0)):
        return {"status": "not_computable"}
    has_slope = shows_slope(scores, weights, row.get("beta_allele", 0))
    if on_every_scale or has_slope:
        row["scale_guard"] = _guard(log_p, scores, weights, burden, has_slope)
    if "omnibus" in tests:
        log_p["omnibus"] = cauchy([log_p[test] for test in ("lskat", "lbt") if test in log_p])
    if "skato" in tests and scores.burden_variance(weights):
        log_p["skato"] = tails.skato()
    if "acatv" in tests and (parts := _acatv_parts(tails)):
        log_p["acatv"] = cauchy(*parts)
    row["p_method"] = tails.method
    return row | {f"mlog10p_{test}": abs(value) / LOG_10 for test, value in log_p.items()}


def _guard(
    log_p: dict[str, float],
    scores: RegionScores,
    weights: np.ndarray,
    burden: np.ndarray,
    has_slope: bool,
) -> str:
    """Raise each test's log p to its largest on any scale. Say what raised the strongest."""
    cause, least = "", 0.0
    for test, on_scales, w in (
        ("lskat", kernel_on_scales, weights),
        ("lbt", burden_on_scales, burden),
    ):
        if test in log_p:
            found = {"": log_p[test]} | on_scales(scores, w, has_slope)
            weakest = max(found, key=found.__getitem__)
            if log_p[test] < least:
                cause, least = weakest, log_p[test]
            log_p[test] = found[weakest]
    return cause


def _acatv_parts(tails: Tails) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the log p-values that ACAT-V combines, and their weights."""
    scores, weights = tails.scores, tails.weights
    pooled = (weights != 0) & (scores.mac <= ACATV_BURDEN_MAC)
    single = np.flatnonzero((weights != 0) & ~pooled)
    log_p, sizes, maf = tails.variants(single), np.abs(weights[single]), scores.maf[single]
    if pooled.any() and (variance := scores.burden_variance(weights * pooled)):
        log_p = np.append(log_p, tails.burden(weights * pooled, variance))
        sizes = np.append(sizes, np.abs(weights[pooled]).mean())
        maf = np.append(maf, scores.maf[pooled].mean())
    return (log_p, sizes**2 * maf * (1 - maf)) if len(log_p) else None
