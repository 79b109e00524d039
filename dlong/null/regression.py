"""Weighted least squares over people, for columns that may be redundant."""

import numpy as np

# Directions with less than this share of the largest sum of squares are left out.
REDUNDANT = 1e-11


def orthonormal_columns(W: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return F, with the span of W and ``F' diag(weights) F = I``.

    W's columns must be on comparable scales.
    """
    values, vectors = np.linalg.eigh((W.T * weights) @ W)
    kept = values > REDUNDANT * values[-1]
    return W @ (vectors[:, kept] / np.sqrt(values[kept]))


def standardise(values: np.ndarray) -> np.ndarray:
    """Give a mean of 0 and an SD of 1, or 0 throughout to a constant."""
    centred = values - values.mean()
    spread = centred.std()
    return centred / spread if spread > 1e-12 * np.abs(values).max() else np.zeros(len(values))
