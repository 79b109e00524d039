"""Effects in the trait's units, with intervals, beside p-values that come from its ranks.

Generalised least squares is unbiased under any working covariance. So the fitted model's weights,
applied to the trait or to its logarithm, estimate an effect on that scale: ``g'u / g'Qg``.
Only the variance needs care. Every function here takes arrays, with an entry for each column g.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dlong.association.gram import relatives_of
from dlong.core.jit import AHEAD, prefetch, vector_kernel
from dlong.core.minor_alleles import Columns
from dlong.core.null_model import LOG, TRAIT, PersonScores

Z_95 = 1.959963984540054
# To first order, the square of Student's 97.5% quantile is that of Z_95 times 1 + STUDENT / df.
STUDENT = (Z_95**2 + 1) / 2


class Estimate(NamedTuple):
    beta: np.ndarray
    se: np.ndarray

    def with_interval(self) -> np.ndarray:
        """Return the estimate, and the lower and upper ends of its 95% interval."""
        return np.array([self.beta, self.beta - Z_95 * self.se, self.beta + Z_95 * self.se])


def estimates(
    people: PersonScores,
    S: Mapping[str, np.ndarray],
    variance: np.ndarray,
    among_carriers: Mapping[str, np.ndarray] | None = None,
    spread: np.ndarray | float = 1.0,
) -> dict[str, Estimate]:
    """Estimate effects from ``S = g'u`` on each scale, and ``variance = g'Qg``.

    The standard error is the larger of the model's and, if it is given, the sandwich that
    `carriers_dispersions` gives. `spread` is from `carriers_spread`.
    """
    found = {}
    for scale, dispersion in people.dispersions.items():
        wild = 0 if among_carriers else people.wild_dispersions[scale]
        modelled = (dispersion + wild) * (spread**2 if scale == TRAIT else 1)
        largest = np.fmax(modelled, among_carriers[scale] if among_carriers else 0)
        found[scale] = Estimate(S[scale] / variance, np.sqrt(largest / variance))
    return found


def carriers_spread(
    level: PersonScores, S: Mapping[str, np.ndarray], variance: np.ndarray
) -> np.ndarray | float:
    """Return how many times as widely carriers vary as others do, from their level's scores.

    Where a trait is skewed, higher values vary more. Twenty carriers are too few to show that:
    those who lack a high value look both low and alike.
    """
    if LOG not in S:
        return 1.0
    return np.exp(level.spread_power * np.maximum(S[LOG] / variance, 0))


def carriers_dispersions(
    people: PersonScores,
    carriers: Columns,
    S: Mapping[str, np.ndarray],
    C: np.ndarray,
    variance: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return the carriers' squared residuals ``u - beta Qg``, over what the model expects.

    `carriers` is sparse (offsets, person, dose), and ``C = g'B``. Wild values count where they
    are a carrier's, and otherwise as far as they move the fitted mean.
    """
    on_scales = np.array([S[scale] for scale in people.scales]).reshape(-1, len(variance))
    squares = _residual_squares(
        *carriers, on_scales, C, variance, people.rows, *relatives_of(people)
    )
    exposure, found = np.minimum(np.einsum("jk,jk->j", C, C) / variance, 1), {}
    for scale, own in zip(people.scales, squares, strict=True):
        of_others = people.dispersions[scale] + exposure * people.wild_dispersions[scale]
        found[scale] = np.fmax(own, of_others)
    return found


def effect_columns(
    tested: Estimate, on_scales: Mapping[str, Estimate], rank_sd: float, is_binary: bool
) -> dict[str, np.ndarray]:
    """Name the effects of one allele. `rank_sd` is the SD of the ranked trait, or NaN."""
    shown = on_scales.get(TRAIT, tested)
    names = "beta_allele", "lower_allele", "upper_allele"
    found = dict(zip(names, shown.with_interval(), strict=True)) | {"se_allele": shown.se}
    with np.errstate(over="ignore"):
        if is_binary:
            return found | {"odds_ratio": np.exp(tested.beta)}
        if LOG in on_scales:
            names = "percent_allele", "lower_percent", "upper_percent"
            found |= zip(names, 100 * np.expm1(on_scales[LOG].with_interval()), strict=True)
    return found | {"beta_sd": tested.beta / rank_sd, "se_sd": tested.se / rank_sd}


@vector_kernel
def _residual_squares(
    offsets: np.ndarray,
    person: np.ndarray,
    dose: np.ndarray,
    S: np.ndarray,
    C: np.ndarray,
    variance: np.ndarray,
    rows: np.ndarray,
    pair_offsets: np.ndarray,
    relative: np.ndarray,
    pair_value: np.ndarray,
) -> np.ndarray:
    """Take S and return the dispersions by scale and column; NaN where carriers are too few."""
    found, g = np.zeros(S.shape), np.zeros(len(pair_offsets))
    width, first_of_B = rows.shape[1], 2 + len(S)
    for j in range(len(variance)):
        entries, c = range(offsets[j], offsets[j + 1]), C[j]
        weights, squared_weights, fitted = 0.0, 0.0, 0.0
        for e in entries if len(g) else range(0):
            g[person[e]] = dose[e]
        for e in entries:
            later = person[min(e + AHEAD, len(person) - 1)] * width
            for k in range(0, min(width, 32), 8):
                prefetch(rows, later + k)
            i, square = person[e], dose[e] ** 2
            # Row i of Qg, and the diagonal of Q = A - BB'.
            Qg, own, b = rows[i, 0] * dose[e], rows[i, 0], rows[i, first_of_B:]
            for k in range(len(b)):
                Qg -= b[k] * c[k]
                own -= b[k] * b[k]
            if len(g):
                for pair in range(pair_offsets[i], pair_offsets[i + 1]):
                    Qg += pair_value[pair] * g[relative[pair]]
            weights += square * own
            squared_weights += (square * own) ** 2
            fitted += square * Qg**2
            for scale in range(len(S)):
                found[scale, j] += (
                    square * (rows[i, 2 + scale] - S[scale, j] / variance[j] * Qg) ** 2
                )
        for e in entries if len(g) else range(0):
            g[person[e]] = 0
        df, expected = weights**2 / squared_weights - 1, weights - fitted / variance[j]
        # With few degrees of freedom the model's variance is the better guard, so they get a floor.
        for scale in range(len(S)):
            found[scale, j] *= (1 + STUDENT / max(df, 10.0)) / expected if df > 0.5 else np.nan
    return found
