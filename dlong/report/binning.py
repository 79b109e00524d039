"""Means within bins, each over more than a few people."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class BinnedMeans:
    """For each bin that can be shown: its index, the means of x and y, and y's standard error.

    `complete` says that no bin with people in it was withheld.
    """

    index: np.ndarray
    x: np.ndarray
    y: np.ndarray
    se: np.ndarray
    complete: bool


def equal_count_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Return the inner edges of bins with about equal counts. Tied values share a bin."""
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
    cell = person * bins + np.searchsorted(edges, x)
    size = np.bincount(cell)
    used = np.flatnonzero(size)
    own_x, own_y = (np.bincount(cell, values)[used] / size[used] for values in (x, y))
    bin_of = used % bins
    people = np.bincount(bin_of, minlength=bins)
    shown = people > max(min_cell, 1)
    if binary and min_cell:
        for has_outcome in (own_y > 0, own_y < 1):
            shown &= np.bincount(bin_of, has_outcome, bins) > min_cell
    n = np.maximum(people, 2)
    mean_x, mean_y = (np.bincount(bin_of, own, bins) / n for own in (own_x, own_y))
    variance = np.bincount(bin_of, (own_y - mean_y[bin_of]) ** 2, bins) / (n - 1)
    kept = (values[shown] for values in (np.arange(bins), mean_x, mean_y, np.sqrt(variance / n)))
    index, mean_x, mean_y, se = kept
    return BinnedMeans(index, mean_x, mean_y, se, bool(np.all(shown | (people == 0))))
