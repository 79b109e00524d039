"""The mean model, in a basis that is well conditioned whatever the covariates' scales."""

import weakref
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from dlong.core.cohort import SAME_TIME, Cohort
from dlong.core.errors import InputError

# A column is redundant if the earlier ones leave less than this share of its spread.
REDUNDANT = 1e-11
# A spread below this share of a column's mean is rounding.
ROUNDING = 1e-14

# An entry lives as long as the X that it came from.
_BASES: dict[tuple, tuple[np.ndarray, ...]] = {}
# People, and visits, beyond the number of terms that they must pay for.
SPARE = 3
# A residual SD below this share of the trait's is rounding.
PERFECT_FIT = 1e-8
# A modifier is taken as constant unless it changes in this share of the people who ever have an
# unusual value. A few people's sex is recorded both ways, and few people start a rare drug.
CHANGERS = 0.1


@dataclass(frozen=True, eq=False)
class MeanModel:
    """An orthogonal basis Q of X, with a mean square of 1 over the visits.

    Attributes
    ----------
    static
        The columns that are constant within people, shape (people, s). The first is 1.
    varying
        The others, shape (visits, v). Functions of time come last.
    terms, R
        ``X[:, terms] = Q R``, with R upper triangular. Redundant terms are left out.
    """

    cohort: Cohort
    static: np.ndarray
    varying: np.ndarray
    terms: np.ndarray
    R: np.ndarray

    @classmethod
    def of(cls, cohort: Cohort) -> "MeanModel":
        """Orthogonalise X, once for all the traits that share the array."""
        key = id(cohort.X), hash(cohort.offsets.tobytes()), cohort.terms, cohort.time_terms
        if key not in _BASES:
            _BASES[key] = cls._basis(cohort)
            weakref.finalize(cohort.X, _BASES.pop, key, None)
        return cls(cohort, *_BASES[key])

    @staticmethod
    def _basis(cohort: Cohort) -> tuple[np.ndarray, ...]:
        varies, by_person, by_visit = cohort.split_design()
        share = cohort.visits / cohort.n_obs

        static_terms = np.flatnonzero(~varies)[1:]
        values = by_person[:, 1:].copy()
        mean = share @ values
        values -= mean
        floor = _floor(np.sqrt(share @ values**2), mean)
        kept, R_static = _triangle(values * np.sqrt(share)[:, None], floor)
        static = np.column_stack([np.ones(len(share)), values[:, kept] @ _inverse(R_static)])
        static_terms, static_mean = static_terms[kept], mean[kept]

        is_time = np.isin(cohort.terms, cohort.time_terms)
        terms = np.r_[np.flatnonzero(varies & ~is_time), np.flatnonzero(varies & is_time)]
        values = by_visit.T[np.searchsorted(np.flatnonzero(varies), terms)]
        mean = values.mean(axis=1)
        values -= mean[:, None]
        floor = _floor(np.sqrt(np.einsum("ij,ij->i", values, values) / cohort.n_obs), mean)
        shared = static.T @ cohort.person_sums(values.T) / cohort.n_obs
        values -= np.repeat(shared.T @ static.T, cohort.visits, axis=1)
        shared[0] += mean
        kept, R_varying = _triangle(values.T / np.sqrt(cohort.n_obs), floor)
        varying = (_inverse(R_varying).T @ values[kept]).T

        R = linalg.block_diag(1.0, R_static, R_varying)
        s = static.shape[1]
        R[0, 1:s], R[:s, s:] = static_mean, shared[:, kept]
        return np.ascontiguousarray(static), varying, np.r_[0, static_terms, terms[kept]], R

    @property
    def n_terms(self) -> int:
        return len(self.terms)

    @cached_property
    def person_means(self) -> np.ndarray:
        """Each person's mean of Q, shape (people, terms)."""
        return np.column_stack([self.static, self.cohort.person_means(self.varying)])

    @property
    def is_time(self) -> np.ndarray:
        """Which columns of Q the functions of time added."""
        return np.isin(self.cohort.terms, self.cohort.time_terms)[self.terms]

    def columns(self) -> np.ndarray:
        """Return Q, shape (visits, terms), in C order."""
        return np.ascontiguousarray(np.hstack([self.static[self.cohort.person], self.varying]))

    def times(self, on_basis: np.ndarray) -> np.ndarray:
        """Multiply Q by coefficients."""
        static, varying = np.split(on_basis, [self.static.shape[1]])
        product = np.repeat(self.static @ static, self.cohort.visits)
        for column, coefficient in zip(self.varying.T, varying, strict=True):
            product += coefficient * column
        return product

    def least_squares(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients of y on Q, and its residual."""
        cohort, mean = self.cohort, y.mean()
        residual = y - mean
        static = cohort.person_sums(residual) @ self.static / len(y)
        varying = residual @ self.varying / len(y)
        residual -= self.times(np.r_[static, varying])
        static[0] += mean
        return np.r_[static, varying], residual

    def _by_term(self, values: np.ndarray) -> dict[str, float]:
        """Name a value for each of `terms`, in the order of the user's terms."""
        order = np.argsort(self.terms)
        return {self.cohort.terms[self.terms[k]]: float(values[k]) for k in order}

    def coefficients(self, on_basis: np.ndarray) -> dict[str, float]:
        """Turn coefficients of Q into those of the user's terms."""
        return self._by_term(linalg.solve_triangular(self.R, on_basis))

    def standard_errors(self, root: np.ndarray) -> dict[str, float]:
        """Return those of the user's terms, if Q's coefficients have covariance ``root root'``."""
        return self._by_term(np.linalg.norm(linalg.solve_triangular(self.R, root), axis=1))

    def has_time(self) -> bool:
        """Say whether the mean follows time, under any name."""
        return bool(self.cohort.time_terms) or self.spans(self.cohort.time)

    def spans(self, x: np.ndarray) -> bool:
        return bool(self.least_squares(x)[1].std() <= 1e-8 * x.std())


def with_term(cohort: Cohort, name: str, values: np.ndarray) -> Cohort:
    """Add a column to the mean model."""
    while name in cohort.terms:
        name += "_"
    return replace(cohort, X=np.column_stack([cohort.X, values]), terms=(*cohort.terms, name))


def of_full_rank(cohort: Cohort) -> Cohort:
    """Drop the terms that the others determine."""
    kept = np.sort(MeanModel.of(cohort).terms)
    if len(kept) == len(cohort.terms):
        return cohort
    terms = tuple(cohort.terms[k] for k in kept)
    time_terms = tuple(term for term in cohort.time_terms if term in terms)
    return replace(cohort, X=cohort.X[:, kept], terms=terms, time_terms=time_terms)


def filled(cohort: Cohort, modifier: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a modifier without gaps, and a mask of the people who have any value of it.

    A gap gets the person's mean, where it says nothing of their response, or else everybody's.
    """
    x = cohort.modifiers[modifier]
    counts = cohort.person_sums(1 * ~np.isnan(x))
    known, largest = counts > 0, np.fmax.reduceat(x, cohort.offsets[:-1])
    if not known.any() or counts.sum() == len(x):
        return x, known
    # Averaging the departures from one value keeps a constant exactly constant.
    departure = cohort.person_sums(np.nan_to_num(x - largest[cohort.person]))
    means = largest + departure / np.maximum(counts, 1)
    means[~known] = means[known].mean()
    return np.where(np.isnan(x), means[cohort.person], x), known


def exposures(cohort: Cohort) -> dict[str, np.ndarray]:
    """Return the treatments and modifiers that change within people: a gene may act on each."""
    found = {name: x for name, x in cohort.treatments.items() if changes_within(cohort, x).any()}
    for name in cohort.modifiers:
        x, known = filled(cohort, name)
        unusual = known & (cohort.person_sums(1 * (x != np.median(x))) > 0)
        if changes_within(cohort, x).sum() > CHANGERS * unusual.sum():
            found[name] = x
    return found


def changes(cohort: Cohort, x: np.ndarray) -> np.ndarray:
    """Return x less its value at the person's first visit, so that a constant is exactly 0."""
    return x - np.repeat(x[cohort.offsets[:-1]], cohort.visits)


def changes_within(cohort: Cohort, x: np.ndarray) -> np.ndarray:
    """Mark the people in whom x changes by more than rounding."""
    return cohort.person_sums(1 * (np.abs(changes(cohort, x)) > SAME_TIME * np.ptp(x))) > 0


def with_exposures(design: MeanModel) -> MeanModel:
    """Add time and the `exposures` to a mean that lacks them, for tests of change within people."""
    cohort = design.cohort
    if not design.has_time():
        cohort = with_term(cohort, cohort.time_name, cohort.time)
        cohort = replace(cohort, time_terms=(cohort.terms[-1],))
    for name, x in exposures(cohort).items():
        if not design.spans(x):
            cohort = with_term(cohort, name, x)
    return design if cohort is design.cohort else MeanModel.of(cohort)


def _floor(spread: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return REDUNDANT * spread + ROUNDING * np.abs(mean)


def _triangle(values: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns that add more than their `floor` to the earlier ones, and their R."""
    kept = np.arange(values.shape[1])
    if not len(kept):
        return kept, np.empty((0, 0))
    R = np.zeros((len(kept), len(kept)))
    R[: len(values)] = np.linalg.qr(values, mode="r")
    while (redundant := np.abs(np.diagonal(R)) <= floor[kept]).any():
        first = np.argmax(redundant)
        kept, R = np.delete(kept, first), linalg.qr(np.delete(R, first, axis=1), mode="r")[0][:-1]
    return kept, R * np.sign(np.diagonal(R))[:, None]


def _inverse(R: np.ndarray) -> np.ndarray:
    return linalg.lapack.dtrtri(R)[0] if len(R) else R


def check_varies(cohort: Cohort) -> None:
    low, high = cohort.y.min(), cohort.y.max()
    if high - low <= 1e-14 * abs(high):
        raise InputError(
            f"{cohort.trait} is {high:g} at all {cohort.n_obs:,} analysed visits, so there is "
            "nothing to test. Check --trait, and the people and visits that were kept."
        )


def check_values(cohort: Cohort) -> None:
    check_varies(cohort)
    y, low, high = cohort.y, cohort.y.min(), cohort.y.max()
    if cohort.n_obs > 2 and np.all((y == low) | (y == high)):
        raise InputError(
            f"{cohort.trait} has only two values, {low:g} and {high:g}. Add --family binomial: "
            "the tests for quantitative traits give false positives on a yes/no outcome."
        )


def check_size(design: MeanModel) -> None:
    cohort = design.cohort
    people, visits = design.static.shape[1] + SPARE, design.n_terms + SPARE
    if cohort.n_people < people or cohort.n_obs < visits:
        raise InputError(
            f"{cohort.trait} has too few people: {cohort.n_people:,}, with {cohort.n_obs:,} "
            f"visits. Its mean model of {len(cohort.terms):,} terms needs at least {people:,} "
            f"people and {visits:,} visits. Use fewer covariates, and check that no text "
            "covariate has a level for each person."
        )


def check_residual(design: MeanModel) -> None:
    y = design.cohort.y
    if design.least_squares(y)[1].std() <= PERFECT_FIT * y.std() + 1e-15 * abs(y.mean()):
        raise InputError(
            f"The covariates fit {design.cohort.trait} perfectly, which leaves nothing to test. "
            "Remove the covariate that is the trait itself, or those that it was computed from."
        )
