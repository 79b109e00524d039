"""A gene's covariance where missing calls far outnumber carriers.

G'AG costs a product for each pair of a person's entries. With 2% of calls missing, nearly every
pair is of two imputed doses, each twice a tiny frequency. Off the diagonal, such products move the
kernel's tail only at the second order, so they are computed only for the variants that feel them.
"""

import numpy as np

from dlong.association.triangles import off_diagonal_sums
from dlong.core.minor_alleles import MinorAlleles

# The share of the kernel statistic's variance that missing calls may leave unaccounted for, at the
# very worst. Where variants fail independently, it is less by the share of calls that are missing.
UNFELT = 1e-7
# Fewer missing calls than this cost next to nothing.
FEWEST_MISSING = 20_000


def are_many(alleles: MinorAlleles, n_people: int) -> bool:
    """Say whether such pairs would make up most of the work."""
    n_called = len(alleles.as_called.person)
    return len(alleles.called) - n_called > max(FEWEST_MISSING, n_people, 2 * n_called)


def felt_by(V: np.ndarray, w: np.ndarray, on_diagonal: np.ndarray) -> np.ndarray:
    """Return the variants among which V must have those products too, under these weights.

    `on_diagonal` has what they add to each variant's own variance.
    """
    # By Cauchy and Schwarz, entry jk lacks at most lack_j lack_k: if the same people miss both.
    lack = np.sqrt(on_diagonal)
    x = w**2 * lack
    errors = x * (4 * off_diagonal_sums(V, x, False) + 2 * lack * (x @ lack))
    order = np.argsort(errors, kind="stable")
    is_felt = np.cumsum(errors[order]) >= UNFELT * np.sum((w**2 * V.diagonal()) ** 2)
    return np.sort(order[is_felt])
