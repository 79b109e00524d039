"""Split a relationship matrix into families, and add a genetic effect to people's scores.

With D the diagonal information of unrelated people, a genetic variance `sigma2_g` gives
``A = (D^-1 + sigma2_g K)^-1 = D^1/2 H^-1 D^1/2``, where ``H = I + sigma2_g D^1/2 K D^1/2``.
H is block diagonal, and stays positive definite for twins and for people with D = 0.
"""

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import linalg, sparse

from dlong.core.account import Count, Message
from dlong.core.kinship import Kinship
from dlong.core.null_model import RelatedPairs
from dlong.null.family_blocks import (
    SMALL_FAMILY,
    FamilyGroup,
    copy_entries,
    correlations,
    count_entries,
    family_groups,
    inverted,
    repair,
    whiten_small,
)
from dlong.null.sketch import LargeFamilies, Sketch, SketchError

Fit = TypeVar("Fit")
# The d, sigma2_g and rows that `Families.gram` takes.
Point = tuple[np.ndarray, float, np.ndarray]

# Above this size, fits work on a sketch.
LARGE_FAMILY = 200
# In standard errors. A sketch's error is a few hundredths of the distance from its point.
NEAR, MOST_SKETCHES = 0.1, 8


@dataclass(frozen=True, eq=False)
class Families:
    """Everybody, in connected families. A person without relatives is a family of one.

    Each block of K is positive semidefinite: `n_repaired` families had their negative
    eigenvalues set to 0. A `sketch` takes the place of the groups of large families.
    """

    groups: tuple[FamilyGroup, ...]
    diagonal: np.ndarray
    n_repaired: int
    sketch: Sketch | None = None

    @classmethod
    def of(cls, kinship: Kinship) -> "Families":
        groups = family_groups(kinship)
        n_repaired = sum(repair(group) for group in groups)
        diagonal = np.empty(len(kinship.diagonal))
        for group in groups:
            diagonal[group.members] = np.diagonal(group.K, axis1=1, axis2=2)
        return cls(groups, diagonal, n_repaired)

    @property
    def has_relatives(self) -> bool:
        return self.groups[-1].size > 1

    @property
    def has_large(self) -> bool:
        return self.groups[-1].size > LARGE_FAMILY

    @cached_property
    def without_singles(self) -> tuple[np.ndarray, "Families"]:
        """The people with relatives, family by family, and their families in that numbering."""
        related = [group for group in self.groups if group.size > 1]
        people = np.concatenate([group.members.ravel() for group in related])
        place = np.empty(len(self.diagonal), np.int64)
        place[people] = np.arange(len(people))
        groups = tuple(replace(group, members=place[group.members]) for group in related)
        return people, Families(groups, self.diagonal[people], self.n_repaired)

    def notes(self) -> list[str]:
        """Describe the families to the user."""
        if not self.has_relatives:
            return ["No two analysed people are related, so the model has no genetic term."]
        related = [group.members for group in self.groups if group.size > 1]
        notes: list[str] = [
            Message(
                "People with relatives: {n_people}. Families: {n_families}, the largest of "
                "{largest} people.",
                n_people=Count.people(sum(members.size for members in related)),
                n_families=Count.people(sum(map(len, related))),
                largest=Count.people(self.groups[-1].size),
            )
        ]
        if self.n_repaired:
            notes.append(
                Message(
                    "In {n} of the families the relationship matrix was not positive "
                    "semidefinite, as is usual after a threshold. Negative eigenvalues were set "
                    "to 0.",
                    n=Count.people(self.n_repaired),
                )
            )
        return notes

    def settle(
        self, fit: Callable[["Families", Fit], Fit], point_of: Callable[[Fit], Point], start: Fit
    ) -> Fit:
        """Return ``fit(self, start)``, with few factorisations of large families.

        Each fit is made on a sketch at the last one's point, until it stays near that point.
        """
        if self.has_large:
            groups = tuple(group for group in self.groups if group.size <= LARGE_FAMILY)
            latest, point = start, point_of(start)
            for number in range(MOST_SKETCHES):
                sketch = Sketch.at(self._large, *point)
                sketch = sketch.calibrated() if number else sketch
                try:
                    latest = fit(replace(self, groups=groups, sketch=sketch), latest)
                except SketchError:
                    break
                point = point_of(latest)
                if number and sketch.distance(*point[:2]) < NEAR:
                    return latest
        return fit(self, start)

    @cached_property
    def _large(self) -> LargeFamilies:
        large = [group for group in self.groups if group.size > LARGE_FAMILY]
        members = [group.members.ravel() for group in large]
        return LargeFamilies.of(members, [K for group in large for K in group.K])

    def gram(self, d: np.ndarray, sigma2_g: float, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """Return ``rows' H^-1 rows`` and log|H|. `rows`, (people, k) in C order, is overwritten."""
        if not sigma2_g:
            return rows.T @ rows, 0.0
        gram, log_determinant, root_w = np.zeros(()), 0.0, np.sqrt(w := sigma2_g * d)
        if self.sketch:
            members = self.sketch.families.members
            gram, log_determinant = self.sketch.gram(d, sigma2_g, rows[members])
            rows[members] = 0
        for group in self.groups:
            if group.size <= SMALL_FAMILY:
                log_determinant += whiten_small(group.members, group.K, root_w, rows)
                continue
            for members, L in zip(group.members, group.factors(w), strict=True):
                rows[members] = linalg.solve_triangular(
                    L, rows[members], lower=True, check_finite=False
                )
                log_determinant += 2 * np.log(np.diagonal(L)).sum()
        return gram + rows.T @ rows, log_determinant

    def times_K(self, x: np.ndarray) -> np.ndarray:
        """Multiply columns, (people, k), by K."""
        product = x * self.diagonal[:, None]
        for group in self.groups:
            if group.size > 1:
                product[group.members] = group.K @ x[group.members]
        if self.sketch:
            members = self.sketch.families.members
            product[members] = self.sketch.times(x[members])
        return product

    def times_A(self, d: np.ndarray, sigma2_g: float, x: np.ndarray) -> np.ndarray:
        """Multiply columns, (people, k), by A."""
        root_d, w = np.sqrt(d)[:, None], sigma2_g * d
        x = root_d * x
        solved = x / (1 + w * self.diagonal)[:, None]
        for group in self.groups:
            if group.size > SMALL_FAMILY:
                for members, L in zip(group.members, group.factors(w), strict=True):
                    solved[members] = linalg.cho_solve((L.T, False), x[members], check_finite=False)
            elif group.size > 1:
                solved[group.members] = np.linalg.solve(group.H(w), x[group.members])
        if self.sketch:
            members = self.sketch.families.members
            solved[members] = self.sketch.solve(d, sigma2_g, x[members])
        return root_d * solved

    def traces(self, d: np.ndarray, sigma2_g: float) -> tuple[float, float]:
        """Return those of A and of A K."""
        if not sigma2_g:
            return d.sum(), d @ self.diagonal
        shrinkage = np.empty(len(d))
        for group in self.groups:
            shrinkage[group.members] = 1 - np.diagonal(group.inverses(sigma2_g * d), 0, 1, 2)
        if self.sketch:
            shrinkage[self.sketch.families.members] = self.sketch.shrinkage(d, sigma2_g)
        return d @ (1 - shrinkage), shrinkage.sum() / sigma2_g

    def relationships(self) -> sparse.csr_array:
        """Return K."""
        return self._assemble((group.K for group in self.groups), np.ones(len(self.diagonal)))

    def information(self, d: np.ndarray, sigma2_g: float) -> sparse.csr_array:
        """Return A."""
        if not sigma2_g:
            return sparse.diags_array(d, format="csr")
        return self._assemble((group.inverses(sigma2_g * d) for group in self.groups), np.sqrt(d))

    def inverse(self, A: sparse.csr_array) -> sparse.csr_array:
        """Invert a matrix that is 0 between families, among the people whose row is not 0."""
        root_a = np.sqrt(A.diagonal())
        scale = np.divide(1, root_a, out=np.zeros(len(root_a)), where=root_a > 0)
        place = np.empty(len(scale), np.int64)

        def invert(group: FamilyGroup) -> np.ndarray:
            place[group.members] = np.arange(group.size)
            blocks = correlations(group.members, place, A.indptr, A.indices, A.data, scale)
            return inverted(blocks)

        return self._assemble(map(invert, self.groups), scale)

    def _assemble(self, blocks: Iterable[np.ndarray], scale: np.ndarray) -> sparse.csr_array:
        """Join each group's lower triangles, with each row and column multiplied by its `scale`."""
        assert self.sketch is None
        n, parts = len(scale), list(zip(self.groups, blocks, strict=True))
        offsets = np.zeros(n + 1, np.int64)
        for group, lower in parts:
            count_entries(group.members, lower, offsets[1:])
        offsets = np.cumsum(offsets)
        filled, person = offsets[:-1].copy(), np.empty(offsets[-1], np.int32)
        value = np.empty(len(person))
        for group, lower in parts:
            copy_entries(group.members, lower, scale, filled, person, value)
        return _matrix(RelatedPairs(offsets, person, value))


# The latest kinship's, since a model's steps ask several times and a repair can take a minute.
_LATEST: weakref.WeakKeyDictionary[Kinship, Families] = weakref.WeakKeyDictionary()


def related_families(kinship: Kinship | None) -> tuple[Families | None, list[str]]:
    """Return the families, or None if nobody has a relative, and what to tell the user."""
    if kinship is None:
        return None, []
    if (families := _LATEST.get(kinship)) is None:
        _LATEST.clear()
        families = _LATEST[kinship] = Families.of(kinship)
    return families if families.has_relatives else None, families.notes()


def split_diagonal(A: sparse.csr_array) -> tuple[np.ndarray, RelatedPairs | None]:
    """Return A as `PersonScores` holds it."""
    a = A.diagonal()
    rest = sparse.csr_array(A - sparse.diags_array(a))
    if not rest.nnz:
        return a, None
    person = rest.indices.astype(np.int32, copy=False)
    return a, RelatedPairs(rest.indptr.astype(np.int64), person, rest.data)


def joined_diagonal(a: np.ndarray, related: RelatedPairs) -> sparse.csr_array:
    """Undo `split_diagonal`."""
    return sparse.csr_array(_matrix(related) + sparse.diags_array(a))


def _matrix(entries: RelatedPairs) -> sparse.csr_array:
    # With offsets of 64 bits, SciPy would copy the people to match.
    offsets = entries.offsets.astype(np.int32 if len(entries.value) < 2**31 else np.int64)
    return sparse.csr_array((entries.value, entries.person, offsets), (len(offsets) - 1,) * 2)
