"""One trait's visits, ready to be fitted."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

INTERCEPT = "(Intercept)"
# Times closer than this share of the study's span differ only by rounding.
SAME_TIME = 1e-11


@dataclass(frozen=True, eq=False)
class Cohort:
    """Visits sorted by person (in order of ID), then by time.

    Attributes
    ----------
    sample_id
        Text, shape (people,). ``FID_IID`` if `with_family_id`, otherwise the IID.
    offsets
        int64, shape (people + 1,). Person i has visits ``offsets[i]:offsets[i + 1]``.
    time, y
        float64, shape (visits,). Time is in the user's unit, or in years for dates.
    X
        float64, shape (visits, terms), of full rank. The first column is the intercept.
    terms
        A name for each column of X, as R spells them: ``(Intercept)``, ``age``, ``sitenorth``.
    time_terms
        The terms that are functions of time alone.
    exam
        int64, shape (visits,): each visit's number in a planned schedule, if there is one.
    unit
        The unit of `y`, such as ``mg/dL``. It is empty if the table does not say.
    free_curve
        Whether the fit may put a curve in the place of the term for time.
    treatments, modifiers
        By name, float64 of shape (visits,): the marks of ``--treated``, and the columns of
        ``--interaction``. They are not among the terms unless they are covariates too. Only a
        modifier can be NaN.
    side_names
        What 0 and 1 stand for, in each modifier that had labels.
    """

    trait: str
    sample_id: np.ndarray
    offsets: np.ndarray
    time: np.ndarray
    y: np.ndarray
    X: np.ndarray
    terms: tuple[str, ...]
    time_terms: tuple[str, ...] = ()
    time_name: str = "time"
    with_family_id: bool = False
    exam: np.ndarray | None = None
    unit: str = ""
    free_curve: bool = False
    treatments: dict[str, np.ndarray] = field(default_factory=dict)
    modifiers: dict[str, np.ndarray] = field(default_factory=dict)
    side_names: dict[str, tuple[str, str]] = field(default_factory=dict)

    @property
    def n_people(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_obs(self) -> int:
        return len(self.y)

    @property
    def visits(self) -> np.ndarray:
        """Each person's number of visits."""
        return np.diff(self.offsets)

    @property
    def person(self) -> np.ndarray:
        """The person of each visit."""
        return np.repeat(np.arange(self.n_people), self.visits)

    def person_sums(self, values: np.ndarray) -> np.ndarray:
        """Sum a vector or the rows of a matrix over each person's visits."""
        return np.add.reduceat(values, self.offsets[:-1], axis=0)

    def person_means(self, values: np.ndarray) -> np.ndarray:
        return (self.person_sums(values).T / self.visits).T

    def split_design(self) -> "SplitDesign":
        varies = varies_within_people(self, self.X)
        return SplitDesign(varies, self.X[self.offsets[:-1]][:, ~varies], self.X[:, varies])


class SplitDesign(NamedTuple):
    """X, with the columns that are constant within people kept once for each person."""

    varies: np.ndarray
    by_person: np.ndarray
    by_visit: np.ndarray

    def joined(self, visits: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(visits), len(self.varies)))
        rows[:, ~self.varies] = self.by_person
        X = np.repeat(rows, visits, axis=0)
        X[:, self.varies] = self.by_visit
        return X

    def times(self, beta: np.ndarray, visits: np.ndarray) -> np.ndarray:
        constant = np.repeat(self.by_person @ beta[~self.varies], visits)
        return constant + np.dot(self.by_visit, beta[self.varies])

    def columns(self, visits: np.ndarray) -> Iterator[np.ndarray]:
        by_person, by_visit = iter(self.by_person.T), iter(self.by_visit.T)
        for varies in self.varies:
            yield next(by_visit) if varies else np.repeat(next(by_person), visits)


def varies_within_people(cohort: Cohort, values: np.ndarray) -> np.ndarray:
    """Say for each column of `values`, (visits, k), whether it changes within anybody."""
    changed = values[1:] != values[:-1]
    changed[cohort.offsets[1:-1] - 1] = False
    # NumPy reduces long rows far faster than short ones.
    n_whole, k = len(changed) // 256 * 256, values.shape[1]
    folded = changed[:n_whole].reshape(n_whole // 256, 256 * k).any(axis=0).reshape(256, k)
    return folded.any(axis=0) | changed[n_whole:].any(axis=0)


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
        treatments={name: means(x) for name, x in cohort.treatments.items()},
        modifiers={name: means(x) for name, x in cohort.modifiers.items()},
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
        exam=None if cohort.exam is None else cohort.exam[rows],
        treatments={name: x[rows] for name, x in cohort.treatments.items()},
        modifiers={name: x[rows] for name, x in cohort.modifiers.items()},
    )
