"""Products with the full design ``D = [X, Z[person]]``, without repeating Z over visits.

A gene's column of D is the intercept's column times the person's score. So whatever is summed
for the intercept, person by person, gives every gene's sum by one product with Z.
"""

import numpy as np

from dlong.core.jit import kernel
from dlong.selection.design import Design

# A term with less than this share of its information left, given others, adds nothing new.
COLLINEAR = 1e-8


def expand_vector(design: Design, by_person: np.ndarray) -> np.ndarray:
    """Turn each person's ``X'r``, of shape (people, covariates), into the total ``D'r``."""
    return np.concatenate([by_person.sum(axis=0), by_person[:, 0] @ design.Z])


def expand_product(
    design: Design, left: np.ndarray, right: np.ndarray, is_symmetric: bool = True
) -> np.ndarray:
    """Return ``(L D)' (M D)`` from ``L X`` and ``M X``, where L and M act within people."""
    q, Z = design.n_covariates, design.Z
    product = np.empty((design.n_terms, design.n_terms))
    product[:q, :q] = left.T @ right
    if Z.shape[1]:
        first_rows = person_products(design.offsets, left[:, 0].copy(), right)
        product[:q, q:] = first_rows.T @ Z
        product[q:, :q] = product[:q, q:].T
        if not is_symmetric:
            product[:q, q:] = person_products(design.offsets, right[:, 0].copy(), left).T @ Z
        product[q:, q:] = _weighted_gram(Z, first_rows[:, :1])
    return product


def _weighted_gram(Z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if weights.min() < 0:
        return Z.T @ (weights * Z)
    # BLAS computes half of a matrix's product with itself.
    root = np.sqrt(weights) * Z
    return root.T @ root


def inverse_root(matrix: np.ndarray, tolerance: float = 1e-12) -> np.ndarray:
    """Return L, of as many columns as the rank, such that ``L L'`` is a pseudo-inverse.

    The symmetric matrix is scaled to unit diagonal, so that the units of terms do not matter.
    Eigenvalues below `tolerance` times the largest are dropped.
    """
    scale = inverse_scale(matrix)
    values, vectors = np.linalg.eigh(matrix * scale * scale[:, None])
    kept = values > tolerance * values[-1]
    return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])


def inverse_scale(matrix: np.ndarray) -> np.ndarray:
    """Return one over the root of the diagonal, or 0 where that is 0."""
    diagonal = matrix.diagonal()
    return np.where(diagonal > 0, diagonal, np.inf) ** -0.5


@kernel
def person_products(offsets: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each person's weighted sum of the rows of `values`."""
    sums = np.zeros((len(offsets) - 1, values.shape[1]))
    for i in range(len(offsets) - 1):
        for t in range(offsets[i], offsets[i + 1]):
            for j in range(values.shape[1]):
                sums[i, j] += weights[t] * values[t, j]
    return sums
