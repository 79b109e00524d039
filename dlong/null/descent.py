"""Descend to a local optimum, in coordinates that keep the likelihood's valleys straight.

Slow serial correlation and the genetic effect both trade against the intercept. In the
likelihood's own coordinates that makes a narrow, bent valley, along which Newton's method crawls.
The pooled coordinates hold the three as one variance between people, so the valley is an axis.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dlong.null.likelihood import GENETIC, INTERCEPT, LOG_RATE, NOISE, Likelihood
from dlong.null.newton import Minimum, minimise
from dlong.null.structures import Structure

# The pooled coordinates have a kink where the intercept's variance reaches 0. This share of
# the pooled variance is clear of it.
CLEAR_OF_KINK = 0.01


def free_coordinates(structure: Structure) -> np.ndarray:
    return np.flatnonzero(
        [
            structure.intercept,
            structure.slope,
            structure.slope and structure.own_slope,
            structure.genetic,
            structure.serial and structure.noise,
            structure.serial and structure.decay,
        ]
    )


def rounding(likelihood: Likelihood) -> float:
    """Return the rounding error of the loss."""
    return 1e-15 * (len(likelihood.y) + 100)


def descend(
    likelihood: Likelihood, structure: Structure, x: np.ndarray, tolerance: float = 0.0
) -> Minimum:
    """Move the structure's coordinates until a step gains less than `tolerance`."""
    run = partial(
        minimise,
        directions=partial(_directions, free_coordinates(structure)),
        rounding=rounding(likelihood),
        # The step after a gain this small leaves errors of about 1e-8 in the variances.
        tolerance=max(tolerance, 1e-11 * len(likelihood.y)),
    )
    if structure.intercept and (structure.genetic or (structure.serial and structure.decay)):
        chart = _Pooled(likelihood)
        found = run(lambda pooled: likelihood.loss(chart.split(pooled)), chart.pool(x))
        x = chart.split(found.x)
        if (
            found.converged
            and chart.intercept_variance(found.x) > CLEAR_OF_KINK * np.sinh(found.x[INTERCEPT]) ** 2
        ):
            return replace(found, x=x)
    return run(likelihood.loss, x)


def _directions(free: np.ndarray, x: np.ndarray) -> np.ndarray:
    lengths = np.ones(len(x))
    # With close visits, a small share of noise acts on a log scale.
    lengths[NOISE] = np.clip(5 * abs(np.sin(x[NOISE])), 0.02, 1)
    return np.diag(lengths)[free]


@dataclass(frozen=True)
class _Pooled:
    """Coordinates relative to the noise plus the serial variance that fades within a record."""

    likelihood: Likelihood

    def pool(self, x: np.ndarray) -> np.ndarray:
        fading, noise = self._fading(x), np.sin(x[NOISE]) ** 2
        within = noise + (1 - noise) * fading
        sd = np.sinh(x[:NOISE]) / np.sqrt(within)
        lasting = (1 - noise) * (1 - fading) / within
        between = sd[INTERCEPT] ** 2 + sd[GENETIC] ** 2 + lasting
        sd[INTERCEPT] = np.copysign(np.sqrt(between), sd[INTERCEPT])
        return np.r_[np.arcsinh(sd), np.arcsin(np.sqrt(noise / within)), x[LOG_RATE]]

    def split(self, pooled: np.ndarray) -> np.ndarray:
        noise, sd = np.sin(pooled[NOISE]) ** 2, np.sinh(pooled[:NOISE])
        serial = (1 - noise) / self._fading(pooled)
        sd[INTERCEPT] = np.copysign(np.sqrt(max(self.intercept_variance(pooled), 0)), sd[INTERCEPT])
        angle = np.arctan2(np.sqrt(noise), np.sqrt(serial))
        return np.r_[np.arcsinh(sd / np.sqrt(serial + noise)), angle, pooled[LOG_RATE]]

    def intercept_variance(self, pooled: np.ndarray) -> float:
        lasting = (1 - np.sin(pooled[NOISE]) ** 2) * (1 / self._fading(pooled) - 1)
        return np.sinh(pooled[INTERCEPT]) ** 2 - np.sinh(pooled[GENETIC]) ** 2 - lasting

    def _fading(self, x: np.ndarray) -> float:
        rate = np.exp(np.clip(x[LOG_RATE], *self.likelihood.log_rates))
        return -np.expm1(-rate * self.likelihood.typical_lag)
