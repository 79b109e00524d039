"""Combine the cohorts' evidence on rows. Arrays of evidence have the shape (members, rows).

Each cohort's own p-value is carried to the same quantile of a simple distribution, and the sum is
referred to the sum of those. So whatever kept a cohort's test calibrated carries over.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc, chdtri, gammaln

from dlong.association.draws import Atoms, Draws, Terms
from dlong.association.row_evidence import COUNTS, ESTIMATES, MOST_DF, is_stand_in
from dlong.association.tail import LOG_10, mixture_log_sf, normal_log_p
from dlong.core.variant_sets import offsets_of

_FIELDS = ("mlog10p_lskat", "mlog10p_lbt", "p_heterogeneity", "n_cohorts", "n_variants", *COUNTS)
POOLED = np.dtype([(name, float) for name in (*_FIELDS, *(n for pair in ESTIMATES for n in pair))])
# With less skewness than this in its people's scores, a cohort's burden counts as normal.
LEAST_SKEWNESS, MANY_DRAWS = 0.5, 1e6


def has_burden(evidence: np.ndarray) -> np.ndarray:
    return np.isfinite(evidence["z"]) & (evidence["variance"] > 0)


def has_kernel(evidence: np.ndarray) -> np.ndarray:
    return (evidence["mlog10p_kernel"] >= 0) & (
        evidence["kernel_scale"] * evidence["kernel_df"] > 0
    )


def withhold_lone_stand_ins(evidence: np.ndarray) -> None:
    """A smaller row adds to the other cohorts' evidence, but is not itself a test of this one."""
    stands_in = is_stand_in(evidence)
    evidence[stands_in & ~((evidence["carriers"] > 0) & ~stands_in).any(axis=0)] = np.nan


def burden_log_p(evidence: np.ndarray, skewness: Sequence[float]) -> np.ndarray:
    """Test the sum of the cohorts' scores ``z sqrt(variance)``.

    Where cases are rare, a large score is nearly always positive, and adding such z as if they were
    normal would overstate the sum. Each score is then a number of yes-or-no draws.
    """
    used = has_burden(evidence)
    z, variance = np.where(used, evidence["z"], 0), np.where(used, evidence["variance"], 0)
    with np.errstate(invalid="ignore"):
        log_p = normal_log_p((z * np.sqrt(variance)).sum(axis=0) / np.sqrt(variance.sum(axis=0)))
    is_skewed, several = np.abs(skewness) >= LEAST_SKEWNESS, used.sum(axis=0) > 1
    if not (is_skewed.any() and several.any()):
        return log_p
    row, member = np.nonzero(used.T & several[:, None])
    count = np.where(is_skewed[member], np.fmax(evidence["n_draws"][member, row], 1), MANY_DRAWS)
    own, weight = z[member, row], np.sqrt(variance[member, row] / count)
    draws = Draws([Atoms.with_skewness(each) for each in skewness])
    each = Terms(np.arange(len(row) + 1), member, weight, count)
    scores = np.bincount(row, draws.quantiles(own, normal_log_p(own), each), len(log_p))
    together = each._replace(offsets=offsets_of(used.sum(axis=0)[several]))
    log_p[several] = draws.log_p(scores[several], together)
    return log_p


def kernel_log_p(evidence: np.ndarray) -> np.ndarray:
    """Test the sum of the cohorts' kernel statistics, which lets a variant's effect differ."""
    used, scale = has_kernel(evidence), evidence["kernel_scale"]
    own = np.where(used, -LOG_10 * evidence["mlog10p_kernel"], 0)
    df = np.where(used, evidence["kernel_df"].clip(1, MOST_DF), 1).astype(int)
    total = np.where(used, scale * _chi_square(own, df), 0).sum(axis=0)
    # Carriers whose scores cannot vary have a p of 1, and no scale.
    is_tested = used | (evidence["mlog10p_kernel"] == 0)
    log_p = np.where(is_tested.any(axis=0), own.sum(axis=0), np.nan)
    for row in np.flatnonzero(used.sum(axis=0) > 1):
        members = used[:, row]
        log_p[row] = mixture_log_sf(total[row], scale[members, row].repeat(df[members, row]))
    return log_p


def _chi_square(log_p: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Invert the tail. Where p underflows, the first two terms of its expansion are enough."""
    x, is_far = chdtri(df, np.exp(log_p.clip(min=-700))), log_p < -700
    half, a = x[is_far] / 2, df[is_far] / 2
    for _ in range(8):
        half = (a - 1) * np.log(half) - gammaln(a) - np.log1p((1 - a) / half) - log_p[is_far]
    x[is_far] = 2 * half
    return x


def described(evidence: np.ndarray, is_binary: bool) -> np.ndarray:
    """Return `POOLED` records with all but the two tests: counts, effects and heterogeneity."""
    found, has_z = np.full(evidence.shape[1], np.nan, POOLED), has_burden(evidence)
    used = has_z | has_kernel(evidence) | (evidence["carriers"] > 0)
    found["n_cohorts"] = used.sum(axis=0)
    for name in ("carriers", "case_carriers"):
        found[name] = np.where(used, evidence[name], 0).sum(axis=0)
    least = np.where(is_stand_in(evidence), evidence["carriers"], evidence["mac"])
    found["mac"] = np.where(used, least, 0).sum(axis=0)
    z, variance = np.where(has_z, evidence["z"], 0), np.where(has_z, evidence["variance"], 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Cochran's Q, on the scale that was tested.
        q = (z**2).sum(axis=0) - (z * np.sqrt(variance)).sum(axis=0) ** 2 / variance.sum(axis=0)
        df = has_z.sum(axis=0) - 1
        found["p_heterogeneity"] = np.where(df > 0, chdtrc(df.clip(min=1), q.clip(min=0)), math.nan)
        for beta, se in ESTIMATES:
            # A skewed trait's standard error grows with its effect, so it would bias the weights.
            weight = np.where(has_z, evidence[se] ** -2, 0) if is_binary else variance
            share = weight / weight.sum(axis=0)
            found[beta] = (share * np.where(has_z, evidence[beta], 0)).sum(axis=0)
            found[se] = np.linalg.norm(share * np.where(has_z, evidence[se], 0), axis=0)
    return found
