"""Simulated genotypes, as counts of an allele of shape (variants, people)."""

import numpy as np


def independent_genotypes(
    rng: np.random.Generator, frequencies: np.ndarray, n_people: int
) -> np.ndarray:
    """Draw unlinked variants in Hardy-Weinberg proportions, at a cost that follows the carriers."""
    alleles = np.zeros((len(frequencies), 2 * n_people), np.int8)
    for row, copies in zip(alleles, rng.binomial(2 * n_people, frequencies), strict=True):
        row[rng.choice(2 * n_people, copies, replace=False, shuffle=False)] = 1
    return alleles[:, :n_people] + alleles[:, n_people:]
