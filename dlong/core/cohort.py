"""One trait's visits, ready to be fitted."""

from dataclasses import dataclass

import numpy as np

INTERCEPT = "(Intercept)"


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
