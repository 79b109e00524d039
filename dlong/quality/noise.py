"""Keep a threshold above what chance gives when the variants are few."""

import numpy as np
from scipy.special import ndtri

# The SD of a normal distribution, in median absolute deviations.
SD_PER_MAD = 1.4826


def robust_sd(values: np.ndarray) -> np.ndarray:
    return SD_PER_MAD * np.median(np.abs(values - np.median(values, axis=0)), axis=0)


def reach_of_noise(first: np.ndarray, second: np.ndarray, chance: float) -> float:
    """Return the error of a whole-panel estimate that is exceeded with this chance.

    `first` and `second` estimate the same things from the two halves of the panel. Their
    difference is free of the truth, and has twice the error, linkage included.
    """
    difference = first - second
    difference = difference[np.isfinite(difference)]
    return float(-ndtri(chance) * robust_sd(difference) / 2) if len(difference) else np.inf
