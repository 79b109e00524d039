"""Whiten each person's visits against ``W = (1 - noise) phi^|s - t| + noise I``.

A Kalman filter must take one person's visits in turn. So it takes many people abreast, and the
processor does their arithmetic together.
"""

from functools import cached_property

import numpy as np

from dlong.core.cohort import Cohort, gaps
from dlong.core.jit import kernel, vector_kernel

ABREAST = 256


class Timeline:
    """A cohort's gaps between visits, and the order in which the filter meets the visits.

    In each group of `ABREAST` people, those with the longest records come first. A step takes the
    next visit of all who have one.
    """

    def __init__(self, cohort: Cohort) -> None:
        self.time, gap = cohort.time, gaps(cohort)
        is_move = (gap > 0) & np.isfinite(gap)
        self.moves, self.spans = gap[is_move], cohort.person_sums(np.where(is_move, gap, 0))
        self.typical_lag = float(np.average(self.spans, weights=cohort.visits)) / 3 or 1.0
        # Outside these rates, phi^gap is 1 or 0 to every digit that matters.
        self.log_rates = np.log([1e-9, 40 / self.moves.min()]) if len(self.moves) else np.zeros(2)
        self.log_rates[0] -= np.log(cohort.time.std() or 1.0)
        self._people, self._order = _abreast(np.array(cohort.offsets, np.int64))
        self._visits, self._gap = cohort.visits[self._people].astype(np.int64), gap[self._order]

    @cached_property
    def short_move(self) -> float:
        return float(np.quantile(self.moves, 0.005))

    def arranged(self, columns: list[np.ndarray]) -> np.ndarray:
        """Return 1 and these columns as `filtered` takes them."""
        V = np.ones((1 + len(columns), len(self._order)))
        for row, column in zip(V[1:], columns, strict=True):
            np.take(column, self._order, out=row, mode="clip")
        return V

    def filtered(
        self, V: np.ndarray, n_effects: int, noise: float, log_rate: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Return ``V'W^-1 V``, each person's ``Z'W^-1 V``, and ``log|W|``.

        Z is the first `n_effects` columns of V. People's have shape (n_effects, columns, people).
        """
        rate = np.exp(log_rate)
        return _filter(V, self._gap, self._people, self._visits, rate, noise, n_effects)


@kernel
def _abreast(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order of the people, and that of the visits."""
    visits = offsets[1:] - offsets[:-1]
    people, order, filled = np.empty(len(visits), np.int64), np.empty(offsets[-1], np.int64), 0
    for first in range(0, len(visits), ABREAST):
        group = first + np.argsort(-visits[first : first + ABREAST], kind="mergesort")
        people[first : first + len(group)] = group
        for step in range(visits[group[0]]):
            for person in group:
                if visits[person] <= step:
                    break
                order[filled] = offsets[person] + step
                filled += 1
    return people, order


@kernel
def _fade(gap: np.ndarray, rate: float, fade: np.ndarray) -> None:
    """Fill in ``1 - exp(-rate gap)``. The library's expm1 takes one value at a time.

    A series gives ``m = expm1(x)`` for a small x, and ``m (m + 2)`` then doubles x.
    """
    for k in range(len(gap)):
        x = max(-rate * gap[k], -40.0) / 512
        m = 1 / 720 + x * (1 / 5040 + x * (1 / 40320 + x * (1 / 362880)))
        m = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * m)))))
        for _ in range(9):
            m *= m + 2
        fade[k] = -m


@vector_kernel
def _filter(
    V: np.ndarray,
    gap: np.ndarray,
    people: np.ndarray,
    visits: np.ndarray,
    rate: float,
    noise: float,
    n_effects: int,
) -> tuple[np.ndarray, np.ndarray, float]:
    q = len(V)
    gram, sums = np.zeros((q, q)), np.empty((n_effects, q, len(people)))
    state, error = np.zeros((q, ABREAST)), np.empty((q, ABREAST))
    total = np.zeros((n_effects, q, ABREAST))
    fade, weight, gain = np.empty(ABREAST), np.empty(ABREAST), np.zeros(ABREAST)
    # A logarithm for each visit would cost more than the rest of the filter.
    product, log_determinant, start = np.ones(ABREAST), 0.0, 0
    for first in range(0, len(people), ABREAST):
        size = n = min(ABREAST, len(people) - first)
        state[:], total[:], gain[:] = 0.0, 0.0, 0.0
        group_gram = np.zeros((q, q))
        for step in range(visits[first]):
            while visits[first + n - 1] <= step:
                n -= 1
            _fade(gap[start : start + n], rate, fade)
            n_tiny = 0
            for k in range(n):
                decay = 1 - fade[k]
                prior = decay * decay * gain[k] * noise + (1 - noise) * fade[k] * (1 + decay)
                weight[k] = 1 / (prior + noise)
                gain[k] = prior * weight[k]
                product[k] *= prior + noise
                n_tiny += product[k] < 1e-200
            if n_tiny:
                log_determinant += np.log(product).sum()
                product[:] = 1.0
            for j in range(q):
                values = V[j, start : start + n]
                for k in range(n):
                    predicted = (1 - fade[k]) * state[j, k]
                    error[j, k] = values[k] - predicted
                    state[j, k] = predicted + gain[k] * (values[k] - predicted)
                for i in range(n_effects if j >= n_effects else j + 1):
                    for k in range(n):
                        total[i, j, k] += error[i, k] * error[j, k] * weight[k]
                for i in range(n_effects, j + 1):
                    dot = 0.0
                    for k in range(n):
                        dot += error[i, k] * error[j, k] * weight[k]
                    group_gram[i, j] += dot
            start += n
        for i in range(n_effects):
            for j in range(q):
                own = total[min(i, j), max(i, j)]
                for k in range(size):
                    sums[i, j, people[first + k]] = own[k]
                if j >= i:
                    group_gram[i, j] = own.sum()
        gram += group_gram
    for i in range(q):
        gram[i + 1 :, i] = gram[i, i + 1 :]
    return gram, sums, log_determinant + np.log(product).sum()
