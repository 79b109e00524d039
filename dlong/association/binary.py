"""Tests for a binary trait, whose scores are far from normal.

Each genotype column c becomes the normal deviate z that has its saddlepoint p-value, and gets
the variance ``d = f sum c_i^2 var(x_i)``. The share ``f = c'Qc / sum c_i^2 a_i`` carries over what
covariates and relatives do to the model's variance. The kernel statistic is ``sum d z^2``.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import ndtri_exp

from dlong.association.saddlepoint import ScoreDistribution
from dlong.association.scores import COLLINEAR, RegionScores, region_scores
from dlong.association.skato import skato_log_p
from dlong.association.spectrum import exact_mixture
from dlong.association.tail import Mixture, normal_log_p
from dlong.core.jit import kernel
from dlong.core.minor_alleles import Columns, MinorAlleles
from dlong.core.null_model import PersonScores, ScoreStrata

# The kernel pools variants up to this minor allele count: alone, their scores are too discrete.
POOLED_MAC = 10
# Of the log odds of the heaviest carrier. It keeps the effect finite when no carrier is a case.
EFFECT_PRIOR_SD = 4.0
# Where covariates take more of a column's variance than this, as a variant in LD with a known one
# does, the tail depends on which carriers are left. Such a column is replaced by its residual.
MOST_GAIN = 1.2

_distributions: WeakKeyDictionary[ScoreStrata, ScoreDistribution] = WeakKeyDictionary()


class Deviates(NamedTuple):
    """For each column: z, its score's variance d, and on request the log odds with their SE."""

    z: np.ndarray
    variance: np.ndarray
    effect: np.ndarray
    se: np.ndarray


def deviates(
    people: PersonScores, columns: Columns, model_variance: np.ndarray, prior_sd: float = 0.0
) -> Deviates:
    """Calibrate sparse columns (offsets, person, value), whose ``c'Qc`` is given."""
    assert people.strata is not None
    if (scores := _distributions.get(people.strata)) is None:
        scores = ScoreDistribution(people.strata.residual, people.strata.stratum)
        _distributions[people.strata] = scores
    found, gain = _deviates(people, scores, columns, model_variance, prior_sd)
    if people.strata.shrunk is not None:
        return found
    offsets, person, value = columns
    suspects = np.flatnonzero(gain > MOST_GAIN)
    if people.related is not None:
        # The part of the gain that is due to relatives does not count, nor does the intercept.
        explained = _explained(*columns, people.B, people.B.sum(axis=0), suspects)
        suspects = suspects[explained > (MOST_GAIN - 1) * model_variance[suspects]]
    for j in suspects:
        entries = slice(offsets[j], offsets[j + 1])
        column = _residual_column(people, person[entries], value[entries])
        again, _ = _deviates(people, scores, column, model_variance[j : j + 1], prior_sd)
        for results, result in zip(found, again, strict=True):
            results[j] = result[0]
    return found


def _deviates(
    people: PersonScores,
    scores: ScoreDistribution,
    columns: Columns,
    model_variance: np.ndarray,
    prior_sd: float,
) -> tuple[Deviates, np.ndarray]:
    """Also return the gain: the variance that the saddlepoint assumed, over d."""
    tails = scores.tails(*columns, prior_sd)
    a = people.strata.shrunk if people.strata else None
    modelled, observed = _independent_variances(
        *columns, people.a if a is None else a, scores.stratum, scores.variances
    )
    variance = _ratio(model_variance * observed, modelled)
    # Rescaling z, not the score, cannot push a score beyond what its carriers could give.
    gain = _ratio(tails.variance, variance)
    z = -ndtri_exp(tails.log_p - math.log(2)) * np.sqrt(gain) * np.sign(tails.score)
    return Deviates(z, variance, tails.tilt * gain, np.sqrt(_ratio(gain, tails.information))), gain


def _residual_column(people: PersonScores, person: np.ndarray, value: np.ndarray) -> Columns:
    """Return ``c - A^-1 B B'c``, the part of a column that the covariates leave."""
    n = len(people.u)
    image, inverse_a = people.B @ (value @ people.B[person]), _ratio(np.ones(n), people.a)
    fitted = image * inverse_a
    if people.related is not None:
        from scipy.sparse.linalg import LinearOperator, cg

        A = LinearOperator((n, n), people.times_A, dtype=float)
        jacobi = LinearOperator((n, n), inverse_a.__mul__, dtype=float)
        fitted = cg(A, image, fitted, rtol=1e-8, maxiter=200, M=jacobi)[0]
    column = np.bincount(person, value, n) - fitted
    kept = np.flatnonzero(people.a).astype(np.int32)
    return np.array([0, len(kept)]), kept, column[kept]


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)


class SaddlepointTails:
    """Natural logarithms of p-values, with the methods of `lskat.NormalTails`."""

    def __init__(self, scores: RegionScores, weights: np.ndarray) -> None:
        self.scores, self.weights = scores, weights
        self.method = "saddlepoint+lanczos" if scores.is_large else "saddlepoint"
        self._burdens: dict[bytes, Deviates] = {}
        self._kernel: tuple[float, Mixture] | None = None
        self._n_columns = 0

    def burden(self, weights: np.ndarray, variance: float) -> float:
        return float(normal_log_p(self._burden(weights, variance).z[0]))

    def effect(self, weights: np.ndarray, variance: float) -> tuple[float, float]:
        """Estimate log odds by tilting: score over variance overshoots where cases are rare."""
        burden = self._burden(weights, variance)
        effect, se = float(burden.effect[0]), float(burden.se[0])
        return (effect, se) if se else (math.nan, math.nan)

    def observed_variance(self, weights: np.ndarray, variance: float) -> float:
        """Return the burden's variance in its carriers' strata. The model's rises with cases."""
        return float(self._burden(weights, variance).variance[0])

    def variants(self, chosen: np.ndarray) -> np.ndarray:
        alleles = self.scores.alleles.take(chosen)
        found = deviates(self.scores.people, _columns(alleles), self.scores.variance[chosen])
        return normal_log_p(found.z)

    def variant_effects(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        columns, variance = _columns(self.scores.alleles.take(chosen)), self.scores.variance[chosen]
        found = deviates(self.scores.people, columns, variance, EFFECT_PRIOR_SD)
        return np.where(found.se, found.effect, np.nan), np.where(found.se, found.se, np.nan)

    def kernel(self) -> tuple[float, Mixture]:
        if self._kernel is None:
            self._kernel = self._pooled_kernel()
        return self._kernel

    def skato(self) -> float:
        q_kernel, mixture = self.kernel()
        z = self._burden(self.weights, self.weights @ self.scores.times(self.weights)).z[0]
        # The mixture's first coordinate is the burden over the root of the number of columns.
        q_burden = z**2 * self._n_columns * mixture.diagonal[0]
        return skato_log_p(mixture, self._n_columns, q_kernel, q_burden) if q_kernel else 0.0

    def _burden(self, weights: np.ndarray, variance: float) -> Deviates:
        if (key := weights.tobytes()) not in self._burdens:
            column = self._sum_of_variants(weights)
            self._burdens[key] = deviates(
                self.scores.people, column, np.array([variance]), EFFECT_PRIOR_SD
            )
        return self._burdens[key]

    def _sum_of_variants(self, weights: np.ndarray) -> Columns:
        everything = np.array([0, len(weights)])
        n_people = len(self.scores.people.u)
        return weighted_sums(*_columns(self.scores.alleles), weights, everything, n_people)

    def _pooled_kernel(self) -> tuple[float, Mixture]:
        """The first column pools the rarest variants; it is empty if there are none."""
        scores, weights = self.scores, self.weights
        pooled = weights * (scores.mac <= POOLED_MAC)
        single = np.flatnonzero(weights != pooled)
        with_pooled = scores.times(pooled)
        variance = np.append(pooled @ with_pooled, scores.variance[single])
        offsets, person, dose = self._sum_of_variants(pooled)
        # Only the entries of these alleles are read, so the pool borrows placeholder counts.
        zero = np.zeros(1)
        pool = MinorAlleles(offsets, person, dose, dose > 0, zero, zero, zero, zero > 0)
        alleles = MinorAlleles.concatenate([pool, scores.alleles.take(single)])
        found = deviates(scores.people, _columns(alleles), variance)
        weight = np.append(variance[0] > COLLINEAR * pooled**2 @ scores.unadjusted, weights[single])
        scale = weight * np.sqrt(_ratio(found.variance, variance))
        self._n_columns = len(scale)
        q = float(weight**2 @ (found.variance * found.z**2))
        if scores.is_large:
            return q, region_scores(alleles, scores.people).mixture(scale)
        V = np.empty((len(scale), len(scale)))
        V[0] = V[:, 0] = np.append(variance[0], with_pooled[single])
        V[1:, 1:] = scores.V[np.ix_(single, single)]
        return q, exact_mixture(V, scale)


def _columns(alleles: MinorAlleles) -> Columns:
    return alleles.offsets, alleles.person, alleles.dose


@kernel
def weighted_sums(
    offsets: np.ndarray,
    person: np.ndarray,
    dose: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
    n_people: int,
) -> Columns:
    """Sum weighted columns ``groups[g]:groups[g + 1]`` into one that lists each person once."""
    starts = np.zeros(len(groups), np.int64)
    capacity = min(len(person), n_people * (len(groups) - 1))
    people, sums, at = np.empty(capacity, np.int32), np.empty(capacity), 0
    for g in range(len(groups) - 1):
        # A hash table of the people seen, so that a rare gene costs nothing for the others.
        size = 2
        while size < min(2 * (offsets[groups[g + 1]] - offsets[groups[g]]), n_people):
            size *= 2
        place = np.full(size, -1, np.int64)
        for j in range(groups[g], groups[g + 1]):
            if weights[j] == 0:
                continue
            for e in range(offsets[j], offsets[j + 1]):
                slot = person[e] & (size - 1)
                while place[slot] >= 0 and people[place[slot]] != person[e]:
                    slot = (slot + 1) & (size - 1)
                if place[slot] < 0:
                    place[slot], people[at], sums[at] = at, person[e], 0.0
                    at += 1
                sums[place[slot]] += weights[j] * dose[e]
        starts[g + 1] = at
    return starts, people[:at], sums[:at]


@kernel
def _independent_variances(
    offsets: np.ndarray,
    person: np.ndarray,
    value: np.ndarray,
    a: np.ndarray,
    stratum: np.ndarray,
    variances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each score's variance if people were independent: by the model, and as observed."""
    modelled, observed = np.zeros(len(offsets) - 1), np.zeros(len(offsets) - 1)
    for j in range(len(modelled)):
        for e in range(offsets[j], offsets[j + 1]):
            modelled[j] += value[e] ** 2 * a[person[e]]
            observed[j] += value[e] ** 2 * variances[stratum[person[e]]]
    return modelled, observed


@kernel
def _explained(
    offsets: np.ndarray,
    person: np.ndarray,
    value: np.ndarray,
    B: np.ndarray,
    ones: np.ndarray,
    chosen: np.ndarray,
) -> np.ndarray:
    """Return ``|B'c|^2`` for the chosen columns, less the part along `ones`, which is B'1."""
    C = np.zeros((len(chosen), B.shape[1]))
    for row, j in enumerate(chosen):
        for e in range(offsets[j], offsets[j + 1]):
            for k in range(B.shape[1]):
                C[row, k] += value[e] * B[person[e], k]
    return (C * C).sum(axis=1) - (C * ones).sum(axis=1) ** 2 / (ones * ones).sum()
