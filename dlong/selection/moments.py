"""The quadratic inference function near one set of coefficients.

With ``S = diag(sqrt(v))``, Pearson residuals e and basis matrices Ma, summed over people:

    g      = stack over a of D' S Ma e
    G      = stack over a of D' S Ma S D         the expected -dg/db
    C      = sum of g_i g_i'                     the empirical covariance of g
    Cmodel = D' S Ma R Mb S D                    its covariance under the fitted R
    Q      = g' W g,  with W an inverse of B = (1 - alpha) C + alpha Cmodel
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import solve_triangular

from dlong.core.jit import kernel
from dlong.selection.covariance import ResidualCovariance
from dlong.selection.design import Design, Sums
from dlong.selection.sums import (
    expand_product,
    expand_vector,
    inverse_root,
    inverse_scale,
    person_products,
)

# The two blocks of moments are nearly collinear for terms that do not change with time.
RIDGE = 0.01
CLASSIC_RANK_TOLERANCE = 1e-10
# C is trusted only as far as there are more than this many people for each moment.
PEOPLE_PER_MOMENT = 10


@dataclass(frozen=True)
class Working:
    """The working correlation, and the weight of the moments.

    `correlation` is ``independence``, ``exchangeable``, ``ar1``, or ``fitted`` for the inverse
    of R as the second basis matrix. `weight` is ``model`` (alpha = 1), ``shrunk`` (alpha falls
    as people outnumber moments) or ``classic`` (the pseudo-inverse of C, with no ridge).
    """

    correlation: str
    weight: str

    @property
    def n_bases(self) -> int:
        return 1 if self.correlation == "independence" else 2

    def alpha(self, design: Design) -> float:
        if self.weight == "shrunk":
            return min(1, PEOPLE_PER_MOMENT * self.n_bases * design.n_terms / design.n_people)
        return float(self.weight == "model")


@dataclass(frozen=True, eq=False)
class Quadratic:
    """``Q(b + step) = value - 2 score' step + step' H step``, to second order.

    `score` is G'Wg, `H` is G'WG, and `score_covariance` is G'WBWG: H without the ridge.
    `rank` counts the moments that W weighs.
    """

    value: float
    score: np.ndarray
    H: np.ndarray
    score_covariance: np.ndarray
    rank: int


def quadratic(
    design: Design, predictor: np.ndarray, R: ResidualCovariance, working: Working
) -> Quadratic:
    g, G, B = moment_sums(design, predictor, R, working)
    if working.weight == "classic":
        root = inverse_root(B, CLASSIC_RANK_TOLERANCE)
        g, G = g @ root, root.T @ G
        return Quadratic(g @ g, g @ G, H := G.T @ G, H, len(g))
    # Where nobody has two neighbouring visits, the second block is 0 and gets no weight.
    scale = inverse_scale(B)
    factor = np.linalg.cholesky(B * scale * scale[:, None] + RIDGE * np.eye(len(g)))
    g = solve_triangular(factor, scale * g, lower=True)
    G = solve_triangular(factor, scale[:, None] * G, lower=True)
    WG, H = solve_triangular(factor, G, lower=True, trans="T"), G.T @ G
    return Quadratic(g @ g, g @ G, H, H - RIDGE * WG.T @ WG, int(np.count_nonzero(scale)))


def moment_sums(
    design: Design, predictor: np.ndarray, R: ResidualCovariance, working: Working
) -> Sums:
    """Return g, G and B."""
    sums = partial(_block_sums, R=R, correlation=working.correlation, alpha=working.alpha(design))
    g, G, upper = design.total(sums, predictor)
    return g, G, np.triu(upper) + np.triu(upper, 1).T


def _block_sums(
    block: Design, predictor: np.ndarray, R: ResidualCovariance, correlation: str, alpha: float
) -> Sums:
    s, e = block.residuals(predictor)
    bases, k = _bases(block, s[:, None] * block.X, R, correlation), block.n_terms
    by_person = [person_products(block.offsets, e, basis) for basis in bases]
    g = np.concatenate([expand_vector(block, sums) for sums in by_person])
    G = np.vstack([expand_product(block, basis, bases[0]) for basis in bases])
    B = np.zeros((len(g), len(g)))
    if alpha < 1:
        each = np.hstack([part for sums in by_person for part in (sums, sums[:, :1] * block.Z)])
        B += (1 - alpha) * (each.T @ each)
    if alpha > 0:
        covaried = [R.times(block, basis) for basis in bases]
        for a, b in combinations_with_replacement(range(len(bases)), 2):
            product = expand_product(block, bases[a], covaried[b], is_symmetric=a == b)
            B[a * k : (a + 1) * k, b * k : (b + 1) * k] += alpha * product
    return g, G, B


def _bases(
    block: Design, SX: np.ndarray, R: ResidualCovariance, correlation: str
) -> list[np.ndarray]:
    """Return ``Ma S X`` for each basis matrix."""
    if correlation == "independence":
        return [SX]
    if correlation == "fitted":
        return [SX, R.solve(block, SX)]
    slot = block.slot if correlation == "ar1" else np.zeros_like(block.slot)
    return [SX, _neighbour_sums(block.offsets, slot, SX)]


@kernel
def _neighbour_sums(offsets: np.ndarray, slot: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum, for each visit, the person's other rows whose slot is within 1 of its own."""
    sums, window = np.empty(values.shape), np.zeros(values.shape[1])
    for i in range(len(offsets) - 1):
        low = offsets[i]
        for t in range(offsets[i], offsets[i + 1]):
            if t == offsets[i] or slot[t] != slot[t - 1]:
                while slot[low] < slot[t] - 1:
                    low += 1
                window[:] = 0
                for u in range(low, offsets[i + 1]):
                    if slot[u] > slot[t] + 1:
                        break
                    for j in range(len(window)):
                        window[j] += values[u, j]
            for j in range(len(window)):
                sums[t, j] = window[j] - values[t, j]
    return sums
