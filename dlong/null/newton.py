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
# After a full step this short, whose gain was foreseen this well, the curvature can serve again.
SHORT_STEP, FORESEEN = 0.02, 0.02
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
    is_costly: bool = False,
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
    is_costly
        Whether to save evaluations near the minimum, which leaves errors of about 1e-5 in x.
    """
    value, radius, earlier = loss(x), 1.0, None
    for _ in range(MAX_ITERATIONS):
        if earlier:
            axes, hessian = earlier
            up = np.array([loss(x + STEP * axis) for axis in axes]) - value
            gradient = up / STEP - np.diagonal(hessian) * STEP / 2
        elif len(axes := directions(x)):
            gradient, hessian = _derivatives(loss, x, value, axes)
        else:
            return Minimum(x, value)
        if not (np.isfinite(hessian).all() and np.isfinite(gradient).all()):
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
            if earlier:
                break
        is_close = np.abs(newton).max() < SHORT_STEP and abs(gain / expected - 1) < FORESEEN
        earlier = (axes, hessian) if is_costly and is_close else None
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
