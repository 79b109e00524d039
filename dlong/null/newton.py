"""Minimise a smooth function of a few coordinates by Newton's method in a trust region."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

Loss = Callable[[np.ndarray], float]

# Balances the truncation and rounding errors of central differences.
STEP = 1e-4
# A full Newton step this short leaves an error of about its square.
LAST_STEP = 5e-4
MAX_ITERATIONS = 150
LARGEST_RADIUS = 2.0


@dataclass(frozen=True, eq=False)
class Minimum:
    x: np.ndarray
    loss: float
    converged: bool = True


def minimise(
    loss: Loss,
    x: np.ndarray,
    directions: Callable[[np.ndarray], np.ndarray],
    *,
    rounding: float,
    tolerance: float = 0.0,
) -> Minimum:
    """Descend from x to a local minimum, leaving saddle points by their negative curvature.

    Parameters
    ----------
    directions
        Gives the directions in which a point may move, as rows. The loss should change its
        curvature over about their length.
    rounding
        The rounding error of the loss.
    tolerance
        A gain that is not worth another step.
    """
    value, radius = loss(x), 1.0
    for _ in range(MAX_ITERATIONS):
        if not len(axes := directions(x)):
            return Minimum(x, value)
        gradient, hessian = _derivatives(loss, x, value, axes)
        if not np.isfinite(hessian).all():
            break
        curvature, vectors = np.linalg.eigh(hessian)
        slope = gradient @ vectors
        # Along a ridge the measured curvature is rounding, of either sign.
        flat = rounding / STEP**2
        curvature[np.abs(curvature) < flat] = flat
        newton = np.where(curvature > 0, -slope / curvature, np.where(slope > 0, -np.inf, np.inf))
        while True:
            step = np.clip(newton, -radius, radius)
            expected = -(slope + curvature * step / 2) @ step
            trial = x + vectors @ step @ axes
            gain = value - (reached := loss(trial))
            if expected <= max(tolerance, 10 * rounding) or np.abs(newton).max() < LAST_STEP:
                return Minimum(trial, reached) if gain > -10 * rounding else Minimum(x, value)
            if gain < expected / 4:
                radius = np.abs(step).max() / 3
            elif gain > expected * 3 / 4:
                radius = min(2 * radius, LARGEST_RADIUS)
            if gain > 0:
                x, value = trial, reached
                break
    return Minimum(x, value, converged=False)


def _derivatives(
    loss: Loss, x: np.ndarray, value: float, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    steps = STEP * axes
    up, down = np.array([(loss(x + step), loss(x - step)) for step in steps]).T - value
    with np.errstate(invalid="ignore"):
        hessian = np.diag(up + down)
        for i, j in combinations(range(len(steps)), 2):
            hessian[i, j] = hessian[j, i] = loss(x + steps[i] + steps[j]) - value - up[i] - up[j]
        return (up - down) / (2 * STEP), hessian / STEP**2
