"""Merge and select a cohort's visits."""

from dataclasses import replace

import numpy as np

from dlong.core.cohort import Cohort

# Times closer than this share of the study's span differ only by rounding.
SAME_TIME = 1e-11


def gaps(cohort: Cohort) -> np.ndarray:
    """Return the time since the previous visit: infinite at a person's first, 0 for a tie."""
    gap = np.diff(cohort.time, prepend=0.0)
    gap[gap <= SAME_TIME * np.ptp(cohort.time)] = 0
    gap[cohort.offsets[:-1]] = np.inf
    return gap


def merge_visits(cohort: Cohort, starts: np.ndarray) -> Cohort:
    """Average runs of consecutive visits. `starts` must include each person's first."""
    counts = np.diff(starts, append=cohort.n_obs)

    def means(values: np.ndarray) -> np.ndarray:
        # Averaging the departures from the first keeps a constant exactly constant.
        first = values[starts]
        departure = np.add.reduceat(values - np.repeat(first, counts), starts)
        return first + departure / counts

    return replace(
        cohort,
        offsets=np.searchsorted(starts, cohort.offsets),
        time=means(cohort.time),
        y=means(cohort.y),
        X=np.column_stack([means(column) for column in cohort.X.T]),
        exam=None,
    )


def select_visits(cohort: Cohort, kept: np.ndarray) -> Cohort:
    """Keep the visits that a mask marks, and the people who have any."""
    counts = cohort.person_sums(kept.astype(np.int64))
    rows = np.flatnonzero(kept)
    return replace(
        cohort,
        sample_id=cohort.sample_id[counts > 0],
        offsets=np.r_[0, np.cumsum(counts[counts > 0])],
        time=cohort.time[rows],
        y=cohort.y[rows],
        X=cohort.X[rows],
        exam=None,
    )
