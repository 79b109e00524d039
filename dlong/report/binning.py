"""Means within bins, each over more than a few people."""

from dataclasses import dataclass

import numpy as np

_ENOUGH_FOR_EDGES = 50_000


@dataclass(frozen=True, eq=False)
class BinnedMeans:
    """For each bin that can be shown: the means of x and y, and y's standard error.

    `complete` says that no bin with people in it was withheld.
    """

    x: np.ndarray
    y: np.ndarray
    se: np.ndarray
    complete: bool


def equal_count_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Return the inner edges of bins with about equal counts. Tied values share a bin."""
    if len(values) > _ENOUGH_FOR_EDGES:
        values = np.random.default_rng(0).choice(values, _ENOUGH_FOR_EDGES)
    return np.unique(np.quantile(values, np.arange(1, bins) / bins, method="lower"))


def binned_means(
    person: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    edges: np.ndarray,
    min_cell: int,
    binary: bool = False,
) -> BinnedMeans:
    """Average y within bins of x, over people: a person's own values in a bin count once.

    `person` is ascending. A bin needs more than `min_cell` people and, if y is `binary`, as many
    with each outcome, because a proportion and its interval give the count away.
    """
    bins = len(edges) + 1
    bin_of = np.zeros(len(x), np.uint8)
    for edge in edges:  # With so few edges, this is several times quicker than a search.
        bin_of += x > edge
    cell, n_cells = bin_of * np.int64(person[-1] + 1) + person, bins * (person[-1] + 1)
    # These have a row for each bin and a column for each person, with 0 where there is no value.
    size, sum_x, sum_y = (np.bincount(cell, v, n_cells).reshape(bins, -1) for v in (None, x, y))
    people, share = np.count_nonzero(size, axis=1), 1 / np.maximum(size, 1)
    shown = people > max(min_cell, 1)
    if binary and min_cell:
        for has_outcome in (sum_y > 0, sum_y < size):
            shown &= np.count_nonzero(has_outcome, axis=1) > min_cell
    n = np.maximum(people, 2)
    own_y = sum_y * share
    mean_x, mean_y = np.einsum("bp,bp->b", sum_x, share) / n, own_y.sum(axis=1) / n
    variance = np.maximum(np.einsum("bp,bp->b", own_y, own_y) - n * mean_y**2, 0) / (n - 1)
    complete = bool(np.all(shown | (people == 0)))
    return BinnedMeans(mean_x[shown], mean_y[shown], np.sqrt(variance / n)[shown], complete)
