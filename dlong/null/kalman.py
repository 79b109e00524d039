"""Whiten columns against serial correlation plus noise, in one pass over the visits."""

import numpy as np

from dlong.core.jit import vector_kernel

# Visits whose whitened values wait in cache for their products to be summed.
BLOCK = 512


@vector_kernel
def filter_columns(
    columns: np.ndarray, offsets: np.ndarray, fade: np.ndarray, noise: float, n_effects: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Run a Kalman filter for ``W = (1 - noise) phi^|s - t| + noise I`` within each person.

    Parameters
    ----------
    columns
        V, shape (visits, q). Its first `n_effects` columns are Z, those of the random effects.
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
            if n_effects == 2:
                for j in range(q):
                    total[1, j] += innovation[1, k] * weight[k] * innovation[j, k]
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
