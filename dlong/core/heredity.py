"""What the rest of the genome says of a cohort's people."""

from dataclasses import dataclass

import numpy as np

from dlong.core.kinship import Kinship

# The least kinship of each degree lies halfway, on a log scale, to the next.
DUPLICATE, FIRST_DEGREE, SECOND_DEGREE, THIRD_DEGREE = 2 ** -np.arange(1.5, 5)
DEGREES = {
    "twins or duplicates": DUPLICATE,
    "first degree": FIRST_DEGREE,
    "second degree": SECOND_DEGREE,
    "more distant": 0.0,
}


@dataclass(frozen=True, eq=False)
class Predictions:
    """dlong's own polygenic prediction of one kind of score.

    Attributes
    ----------
    parts
        Each chromosome's part of each person's predicted ``u / a``.
    explained
        The share of the scores' variance that it predicted in people who were held out.
    """

    parts: dict[str, np.ndarray]
    explained: float

    @property
    def total(self) -> np.ndarray:
        return sum(self.parts.values(), np.zeros(1))


@dataclass(frozen=True, eq=False)
class Relationships:
    """The full relationship matrix, as the sum over chromosomes of ``X X'``.

    A chromosome's standardised doses X are ``basis @ loadings[chrom].T``, and `basis` has the
    shape (people, rank).
    """

    basis: np.ndarray
    loadings: dict[str, np.ndarray]

    def as_kinship(self) -> Kinship:
        """Return every pair, over all chromosomes."""
        loadings = np.vstack(list(self.loadings.values())).astype(float)
        K = self.basis @ (loadings.T @ loadings / len(loadings)) @ self.basis.T
        first, second = np.triu_indices(len(K), 1)
        return Kinship(first, second, K[first, second], K.diagonal().copy())
