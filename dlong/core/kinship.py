"""Related pairs among a cohort's people."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Kinship:
    """A sparse relationship matrix K, on the scale where parent and child have 0.5.

    Attributes
    ----------
    first, second
        int64, shape (pairs,): positions among the cohort's people, with first < second.
        Each pair is listed once.
    relationship
        float64, shape (pairs,): twice the kinship coefficient.
    diagonal
        float64, shape (people,): 1 without inbreeding.
    """

    first: np.ndarray
    second: np.ndarray
    relationship: np.ndarray
    diagonal: np.ndarray
