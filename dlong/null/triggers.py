"""Regression to the mean, where a reading decides whether a drug is started.

The reading before such a step is high by chance, and the earlier ones are low. By how much depends
on where a person's values lie, so a gene for the level would pass for a slope or a response. But a
person's residuals are otherwise exchangeable: given the set of them, each is the one before a step
in proportion to the chance of a step that it brings. That gives every visit an expected residual.
"""

from dataclasses import dataclass

import numpy as np

from dlong.core.cohort import Cohort

# The chance of a step is estimated in quantiles of the readings, with this many steps in each.
STEPS_PER_BIN, MOST_BINS = 30, 20
LEAST_CHANCE = 1e-4
# Each round takes out most of the bias that is left, and adds noise.
ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Trigger:
    """Masks of the visits that a step could follow, that one did follow, and that came after."""

    cohort: Cohort
    at_risk: np.ndarray
    is_step: np.ndarray
    is_after: np.ndarray

    @classmethod
    def of(cls, cohort: Cohort, x: np.ndarray) -> "Trigger":
        """A step is a move of x away from the value that people usually begin with."""
        is_after = x != np.quantile(x[cohort.offsets[:-1]], 0.5, method="lower")
        at_risk = ~is_after & (np.diff(cohort.person, append=-1) == 0)
        return cls(cohort, at_risk, at_risk & np.roll(is_after, -1), is_after)

    def bias(self, y: np.ndarray, residual: np.ndarray, own_share: float) -> np.ndarray:
        """Return each visit's expected residual, about the person's mean.

        This share of each person's own response to the step is taken out first. With all of it, a
        real response keeps its size. With none, the least bias is left where there is no response.
        """
        cohort, at_risk, bias = self.cohort, self.at_risk, np.zeros(len(y))
        if (n_bins := min(self.is_step.sum() // STEPS_PER_BIN, MOST_BINS)) < 2:
            return bias
        fitted = self._mean(y - residual, at_risk)
        readings = (fitted + residual)[at_risk]
        edges = np.quantile(readings, np.arange(1, n_bins) / n_bins)
        place = edges.searchsorted(readings)
        counts = np.bincount(place)
        knots, chances = (
            np.bincount(place, each)[counts > 0] / counts[counts > 0]
            for each in (readings, self.is_step[at_risk])
        )
        chances = chances.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
        # Residuals about their own mean vary too little, by one degree of freedom.
        widening = (cohort.visits / np.maximum(cohort.visits - 1, 1))[cohort.person]
        for _ in range(ROUNDS):
            own = residual - own_share * self._response(residual - bias)
            chance = np.interp(fitted + own, knots, chances)
            own = own - cohort.person_means(own)[cohort.person]
            bias = np.where(self.is_step, self._mean(own, chance), self._mean(own, 1 - chance))
            bias *= at_risk * widening
        return bias

    def _response(self, values: np.ndarray) -> np.ndarray:
        after = self.is_after
        return after * (self._mean(values, after) - self._mean(values, ~after))

    def _mean(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return, at each visit, its person's weighted mean, or 0 if they have no weight."""
        sums, totals = (self.cohort.person_sums(x * weights) for x in (values, 1.0))
        return np.repeat(sums / np.where(totals > 0, totals, 1), self.cohort.visits)
