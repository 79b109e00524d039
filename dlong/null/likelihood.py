"""The REML or ML likelihood, with the mean and the overall scale profiled out.

The covariance is built in three layers, each cheaper than the one before: serial correlation
and noise over visits (W), random effects over people, and a genetic effect over families.
All are relative to the scale ``sigma2_r + sigma2_e``.

A point x has six coordinates. The first four are the arcsinh of standard deviations, so that a
variance of 0 is an ordinary point with no constraint, and a large one moves on a log scale.
"""

from copy import copy
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from scipy import linalg

from dlong.core.jit import vector_kernel
from dlong.null.families import Families, Point
from dlong.null.kalman import Timeline
from dlong.null.mean_model import MeanModel

# A Cholesky factor of the intercept and slope; the genetic SD; an angle whose squared sine is
# the share of noise in W; and the logarithm of -log phi.
INTERCEPT, SHARED_SLOPE, OWN_SLOPE, GENETIC, NOISE, LOG_RATE = range(6)
ALL_NOISE = np.pi / 2
# Beyond this ratio of SDs, cancellation leaves fewer than eight digits.
LARGEST_SD = 1e4
# People whose rows wait in cache for their products to be summed.
BLOCK = 256
NOBODY = np.empty(0, np.int64)


@dataclass(frozen=True)
class VarianceComponents:
    """A point's variances relative to the scale, for standardised time."""

    loadings: np.ndarray
    genetic: float
    noise: float
    log_rate: float


@dataclass(frozen=True, eq=False)
class Solution:
    """Generalised least squares at one point, relative to the scale.

    Attributes
    ----------
    L
        The Cholesky factor of ``[Q y]' Sigma^-1 [Q y]``.
    sums
        Each person's ``Z' Sigma^-1 [Z, varying Q, y]`` without the genetic effect,
        shape (effects, columns, people).
    loss
        The negative log-likelihood, less a constant.
    """

    L: np.ndarray
    sums: np.ndarray
    scale: float
    loss: float

    @property
    def coefficients(self) -> np.ndarray:
        return linalg.solve_triangular(self.L[:-1, :-1], self.L[-1, :-1], lower=True, trans="T")

    @property
    def root_covariance(self) -> np.ndarray:
        """A matrix F such that F F' is the coefficients' covariance, relative to the scale."""
        return linalg.lapack.dtrtri(self.L[:-1, :-1], lower=True)[0].T


class Likelihood:
    """One trait's likelihood, on a standardised time and a standardised least-squares residual.

    The random slope is on time, or `along` another column. A `timeline` at hand saves making one.
    """

    def __init__(
        self,
        design: MeanModel,
        y: np.ndarray,
        *,
        slope: bool,
        reml: bool,
        families: Families | None,
        along: np.ndarray | None = None,
        timeline: Timeline | None = None,
    ) -> None:
        cohort = design.cohort
        self.design, self.y, self.reml, self.families = design, y, reml, families
        self.n_effects = 1 + slope
        self.degrees_of_freedom = cohort.n_obs - reml * design.n_terms
        self.least_squares, residual = design.least_squares(y)
        self.y_scale = float(residual.std()) or 1.0
        self.along = cohort.time if along is None else along
        self.slope_centre, self.slope_scale = self.along.mean(), self.along.std() or 1.0

        self.timeline = timeline if timeline and timeline.time is cohort.time else Timeline(cohort)
        self.log_rates = self.timeline.log_rates
        V = self._arranged([*design.varying.T, residual / self.y_scale])
        # Finite differences return to the same few rates and noises.
        self._filtered = lru_cache(6)(partial(self.timeline.filtered, V, self.n_effects))
        self._related, self.relatives = NOBODY, families
        if families:
            self._related, self.relatives = families.without_singles
        self._alone = np.delete(np.arange(cohort.n_people), self._related)
        self._own_kinship = families.diagonal[self._alone] if families else 0.0

    def _arranged(self, columns: list[np.ndarray]) -> np.ndarray:
        slope = [(self.along - self.slope_centre) / self.slope_scale] if self.n_effects > 1 else []
        return self.timeline.arranged([*slope, *columns])

    def components(self, x: np.ndarray) -> VarianceComponents:
        sd = np.clip(np.sinh(x[:NOISE]), -LARGEST_SD, LARGEST_SD)
        loadings = np.array([[sd[INTERCEPT], 0], [sd[SHARED_SLOPE], sd[OWN_SLOPE]]])
        noise = float(np.sin(x[NOISE]) ** 2)
        log_rate = self.log_rates[1] if noise == 1 else np.clip(x[LOG_RATE], *self.log_rates)
        effects = slice(self.n_effects)
        return VarianceComponents(
            loadings[effects, effects], sd[GENETIC] ** 2, noise, float(log_rate)
        )

    def loss(self, x: np.ndarray) -> float:
        """Return `Solution.loss`, or infinity where the covariance is singular."""
        try:
            with np.errstate(all="ignore"):
                loss = self.solve(x).loss
        except np.linalg.LinAlgError:
            return np.inf
        return loss if np.isfinite(loss) else np.inf

    def among(self, relatives: Families) -> "Likelihood":
        other = copy(self)
        other.relatives = relatives
        return other

    def point(self, x: np.ndarray) -> Point:
        """Return what the `relatives` are asked at x."""
        parts = self.components(x)
        return self._point(parts, self._within_people(parts)[1])

    def _point(self, parts: VarianceComponents, sums: np.ndarray) -> Point:
        d = sums[0, 0, self._related]
        rows = np.empty((len(d), self.design.n_terms + 1))
        _fill_rows(self.design.static, sums[0], self._related, np.sqrt(d), rows)
        return d, parts.genetic, rows

    def _within_people(self, parts: VarianceComponents) -> tuple[np.ndarray, np.ndarray, float]:
        """Return ``V' Sigma^-1 V``, `Solution.sums` and log|Sigma|, without the genetic effect."""
        return _with_effects(parts.loadings, *self._filtered(parts.noise, parts.log_rate))

    def solve(self, x: np.ndarray) -> Solution:
        parts, k, s = self.components(x), self.n_effects, self.design.static.shape[1]
        gram, sums, log_determinant = self._within_people(parts)
        # Between people, the problem has one row for each. Static columns have nothing else.
        d = sums[0, 0, self._alone]
        if parts.genetic:
            inflation = 1 + parts.genetic * self._own_kinship * d
            d, log_determinant = d / inflation, log_determinant + np.log(inflation).sum()
        size = self.design.n_terms + 1
        total = _gram_of_rows(self.design.static, sums[0], self._alone, np.sqrt(d), size)
        if self.relatives:
            related, genetic_part = self.relatives.gram(*self._point(parts, sums))
            total += related
            log_determinant += genetic_part
        total[s:, s:] += gram[k:, k:] - (sums[0, k:] / sums[0, 0]) @ sums[0, k:].T

        L = np.linalg.cholesky(total)
        scale = L[-1, -1] ** 2 / self.degrees_of_freedom
        if self.reml:
            log_determinant += 2 * np.log(np.diagonal(L)[:-1] / np.sqrt(len(self.y))).sum()
        loss = (self.degrees_of_freedom * np.log(scale) + log_determinant) / 2
        return Solution(L, sums, scale, loss)

    def products(self, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return each person's ``V' Sigma^-1 V`` for ``V = [Z, columns]``, as `Solution.sums`."""
        parts, V = self.components(x), self._arranged(list(columns.T))
        filtered = self.timeline.filtered(V, len(V), parts.noise, parts.log_rate)
        return _with_effects(parts.loadings, *filtered)[1]

    def log_likelihood(self, loss: float) -> float:
        """Put back the constants, on the scales of the trait and of X."""
        constant = self.degrees_of_freedom * (1 + np.log(2 * np.pi * self.y_scale**2)) / 2
        if self.reml:
            constant += np.log(np.diagonal(self.design.R) * np.sqrt(len(self.y))).sum()
        return float(-loss - constant)


def _with_effects(
    loadings: np.ndarray, gram: np.ndarray, sums: np.ndarray, log_determinant: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Add a matrix of rank one to each person's covariance for each column of `loadings`."""
    for loading in loadings.T:
        if loading.any():
            taken, sums, log_gain = _sherman_morrison(np.ascontiguousarray(loading), sums)
            gram, log_determinant = gram - taken, log_determinant + log_gain
    return gram, sums, log_determinant


@vector_kernel
def _sherman_morrison(
    loading: np.ndarray, sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return what leaves the total of the products, the new sums, and the gain in log|Sigma|."""
    n_rows, q, n_people = sums.shape
    left, taken, log_gain = np.empty_like(sums), np.zeros((q, q)), 0.0
    along, gain = np.empty((q, BLOCK)), np.empty(BLOCK)
    for start in range(0, n_people, BLOCK):
        n = min(BLOCK, n_people - start)
        along[:], gain[:] = 0.0, 1.0
        for effect, size in enumerate(loading):
            for j in range(q):
                values = sums[effect, j, start : start + n]
                for k in range(n):
                    along[j, k] += size * values[k]
        for effect, size in enumerate(loading):
            for k in range(n):
                gain[k] += size * along[effect, k]
        # Products of eight cannot overflow, and save most of the logarithms.
        for start_of_eight in range(0, BLOCK, 8):
            product = 1.0
            for k in range(8):
                product *= gain[start_of_eight + k]
            log_gain += np.log(product)
        for k in range(n):
            gain[k] = 1 / gain[k]
        for i in range(q):
            for j in range(q):
                dot = 0.0
                for k in range(n):
                    dot += along[i, k] * along[j, k] * gain[k]
                taken[i, j] += dot
                if i < n_rows:
                    values, out = sums[i, j, start : start + n], left[i, j, start : start + n]
                    for k in range(n):
                        out[k] = values[k] - along[i, k] * along[j, k] * gain[k]
    return taken, left, log_gain


@vector_kernel
def _fill_rows(
    static: np.ndarray, sums: np.ndarray, people: np.ndarray, root_d: np.ndarray, rows: np.ndarray
) -> None:
    """A person's row is their weighted mean of ``[Q y]``, times the root of its information."""
    s, skipped = static.shape[1], len(sums) - rows.shape[1]
    for k, person in enumerate(people):
        root, factor = root_d[k], root_d[k] / sums[0, person]
        for j in range(s):
            rows[k, j] = static[person, j] * root
        for j in range(s, rows.shape[1]):
            rows[k, j] = sums[j + skipped, person] * factor


@vector_kernel
def _gram_of_rows(
    static: np.ndarray, sums: np.ndarray, people: np.ndarray, root_d: np.ndarray, size: int
) -> np.ndarray:
    gram, block = np.zeros((size, size)), np.empty((BLOCK, size))
    for start in range(0, len(people), BLOCK):
        rows = block[: min(BLOCK, len(people) - start)]
        _fill_rows(static, sums, people[start : start + BLOCK], root_d[start:], rows)
        gram += rows.T @ rows
    return gram
