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

from dlong.core.cohort import gaps
from dlong.core.jit import vector_kernel
from dlong.null.families import Families, Point
from dlong.null.mean_model import MeanModel

# A Cholesky factor of the intercept and slope; the genetic SD; an angle whose squared sine is
# the share of noise in W; and the logarithm of -log phi.
INTERCEPT, SHARED_SLOPE, OWN_SLOPE, GENETIC, NOISE, LOG_RATE = range(6)
ALL_NOISE = np.pi / 2
# Beyond this ratio of SDs, cancellation leaves fewer than eight digits.
LARGEST_SD = 1e4
# Visits whose whitened values wait in cache for their products to be summed.
BLOCK = 512


@dataclass(frozen=True)
class Components:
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

    The random slope is on time, or `along` another column.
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
    ) -> None:
        cohort = design.cohort
        self.design, self.y, self.reml, self.families = design, y, reml, families
        self.n_effects = 1 + slope
        self.degrees_of_freedom = cohort.n_obs - reml * design.n_terms
        self.least_squares, residual = design.least_squares(y)
        self.y_scale = float(residual.std()) or 1.0
        self.along = cohort.time if along is None else along
        self.slope_centre, self.slope_scale = self.along.mean(), self.along.std() or 1.0

        columns = np.ones((cohort.n_obs, self.n_effects + design.varying.shape[1] + 1))
        if slope:
            columns[:, 1] = (self.along - self.slope_centre) / self.slope_scale
        columns[:, self.n_effects : -1] = design.varying
        columns[:, -1] = residual / self.y_scale

        self._rows = np.empty((cohort.n_people, design.n_terms + 1))
        gap = gaps(cohort)
        is_move = (gap > 0) & np.isfinite(gap)
        self.moves = moves = gap[is_move]
        self.spans = cohort.person_sums(np.where(is_move, gap, 0))
        self.typical_lag = float(np.average(self.spans, weights=cohort.visits)) / 3 or 1.0
        # Outside these rates, phi^gap is 1 or 0 to every digit that matters.
        self.log_rates = np.log([1e-9, 40 / moves.min()]) if len(moves) else np.zeros(2)
        self.log_rates[0] -= np.log(cohort.time.std() or 1.0)
        # Finite differences return to the same few rates and noises.
        fade = lru_cache(3)(partial(_fade, gap))
        offsets = np.array(cohort.offsets, np.int64)
        n_effects = self.n_effects
        self._filtered = lru_cache(6)(
            lambda noise, log_rate: filter_columns(
                columns, offsets, fade(log_rate), noise, n_effects
            )
        )

    def components(self, x: np.ndarray) -> Components:
        sd = np.clip(np.sinh(x[:NOISE]), -LARGEST_SD, LARGEST_SD)
        loadings = np.array([[sd[INTERCEPT], 0], [sd[SHARED_SLOPE], sd[OWN_SLOPE]]])
        noise = float(np.sin(x[NOISE]) ** 2)
        log_rate = self.log_rates[1] if noise == 1 else np.clip(x[LOG_RATE], *self.log_rates)
        effects = slice(self.n_effects)
        return Components(loadings[effects, effects], sd[GENETIC] ** 2, noise, float(log_rate))

    def loss(self, x: np.ndarray) -> float:
        """Return `Solution.loss`, or infinity where the covariance is singular."""
        try:
            with np.errstate(all="ignore"):
                loss = self.solve(x).loss
        except np.linalg.LinAlgError:
            return np.inf
        return loss if np.isfinite(loss) else np.inf

    def among(self, families: Families) -> "Likelihood":
        other = copy(self)
        other.families = families
        return other

    def point(self, x: np.ndarray) -> Point:
        """Return what the families are asked at x."""
        parts = self.components(x)
        return self._within_people(parts)[1][0, 0], parts.genetic, self._rows.copy()

    def _within_people(self, parts: Components) -> tuple[np.ndarray, np.ndarray, float]:
        """Fill `_rows`. Return the products that they leave, `Solution.sums` and log|Sigma|."""
        k = self.n_effects
        gram, sums, log_determinant = self._filtered(parts.noise, parts.log_rate)
        for loading in parts.loadings.T:
            if loading.any():
                taken, gain = _random_effect(loading, sums)
                gram, sums = gram - taken @ taken.T, sums - taken[:k, None] * taken
                log_determinant += np.log(gain).sum()

        # Between people, the problem has one row for each. Static columns have nothing else.
        root_d, s = np.sqrt(sums[0, 0]), self.design.static.shape[1]
        varying = sums[0, k:] / root_d
        rows = self._rows
        np.multiply(self.design.static, root_d[:, None], out=rows[:, :s])
        rows[:, s:] = varying.T
        return gram[k:, k:] - varying @ varying.T, sums, log_determinant

    def solve(self, x: np.ndarray) -> Solution:
        parts, s = self.components(x), self.design.static.shape[1]
        within, sums, log_determinant = self._within_people(parts)
        if self.families:
            total, between = self.families.gram(sums[0, 0], parts.genetic, self._rows)
            log_determinant += between
        else:
            total = self._rows.T @ self._rows
        total[s:, s:] += within

        L = np.linalg.cholesky(total)
        scale = L[-1, -1] ** 2 / self.degrees_of_freedom
        if self.reml:
            log_determinant += 2 * np.log(np.diagonal(L)[:-1] / np.sqrt(len(self.y))).sum()
        loss = (self.degrees_of_freedom * np.log(scale) + log_determinant) / 2
        return Solution(L, sums, scale, loss)

    def products(self, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return each person's ``V' Sigma^-1 V`` for ``V = [Z, columns]``, as `Solution.sums`."""
        parts, cohort = self.components(x), self.design.cohort
        Z = np.ones(cohort.n_obs), (self.along - self.slope_centre) / self.slope_scale
        V, fade = (
            np.column_stack([*Z[: self.n_effects], columns]),
            _fade(gaps(cohort), parts.log_rate),
        )
        sums = filter_columns(V, np.array(cohort.offsets, np.int64), fade, parts.noise, V.shape[1])[
            1
        ]
        for loading in parts.loadings.T:
            taken = _random_effect(loading, sums)[0]
            sums -= taken[:, None] * taken
        return sums

    def log_likelihood(self, loss: float) -> float:
        """Put back the constants, on the scales of the trait and of X."""
        constant = self.degrees_of_freedom * (1 + np.log(2 * np.pi * self.y_scale**2)) / 2
        if self.reml:
            constant += np.log(np.diagonal(self.design.R) * np.sqrt(len(self.y))).sum()
        return float(-loss - constant)


def _random_effect(loading: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add a matrix of rank one to each person's covariance, by Sherman and Morrison's rule.

    Return the vector whose outer product leaves their sums, and their determinant's factor.
    """
    k = len(loading)
    taken = loading[0] * sums[0] if k == 1 else np.tensordot(loading, sums[:k], 1)
    gain = 1 + np.dot(loading, taken[:k])
    taken /= np.sqrt(gain)
    return taken, gain


def _fade(gap: np.ndarray, log_rate: float) -> np.ndarray:
    fade = gap * -np.exp(log_rate)
    np.expm1(fade, out=fade)
    return np.negative(fade, out=fade)


@vector_kernel
def filter_columns(
    columns: np.ndarray, offsets: np.ndarray, fade: np.ndarray, noise: float, n_effects: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Run a Kalman filter for ``W = (1 - noise) phi^|s - t| + noise I`` within each person.

    Parameters
    ----------
    columns
        V, shape (visits, q). Its first `n_effects` columns are Z, and the very first is 1.
    fade
        ``1 - phi^gap`` since the previous visit, and 1 at a person's first.

    Returns
    -------
    ``V'W^-1 V``; each person's ``Z'W^-1 V``, shape (n_effects, q, people); and ``log|W|``.
    """
    n_visits, q = columns.shape
    gram, sums = np.zeros((q, q)), np.empty((n_effects, q, len(offsets) - 1))
    state, total = np.zeros(q), np.zeros((n_effects, q))
    innovation, weight = np.empty((q, BLOCK)), np.empty(BLOCK)
    variance, product, log_determinant, person = 0.0, 1.0, 0.0, 0
    for start in range(0, n_visits, BLOCK):
        size = min(BLOCK, n_visits - start)
        for k in range(size):
            visit = start + k
            decay = 1 - fade[visit]
            prior = decay * decay * variance + (1 - noise) * fade[visit] * (1 + decay)
            weight[k] = 1 / (prior + noise)
            gain = prior * weight[k]
            variance = gain * noise
            # A logarithm for each visit would cost more than the rest of the filter.
            product *= prior + noise
            if product < 1e-200:
                log_determinant += np.log(product)
                product = 1.0
            ones = (1 - decay * state[0]) * weight[k]
            for j in range(q):
                predicted = decay * state[j]
                error = columns[visit, j] - predicted
                state[j] = predicted + gain * error
                innovation[j, k] = error
                total[0, j] += ones * error
            for effect in range(1, n_effects):
                for j in range(q):
                    total[effect, j] += innovation[effect, k] * weight[k] * innovation[j, k]
            if visit + 1 == offsets[person + 1]:
                for effect in range(n_effects):
                    for j in range(q):
                        sums[effect, j, person] = total[effect, j]
                        total[effect, j] = 0.0
                person += 1
        for i in range(q):
            for j in range(i + 1):
                dot = 0.0
                for k in range(size):
                    dot += innovation[i, k] * innovation[j, k] * weight[k]
                gram[i, j] += dot
                gram[j, i] = gram[i, j]
    return gram, sums, log_determinant + np.log(product)
