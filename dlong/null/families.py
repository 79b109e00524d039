"""Split a relationship matrix into families, and add a genetic effect to people's scores.

With D the diagonal information of unrelated people, a genetic variance `sigma2_g` gives
``A = (D^-1 + sigma2_g K)^-1 = D^1/2 H^-1 D^1/2``, where ``H = I + sigma2_g D^1/2 K D^1/2``.
H is block diagonal, and stays positive definite for twins and for people with D = 0.
"""

import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from dlong.core.account import Count, Message
from dlong.core.errors import InputError
from dlong.core.jit import kernel, vector_kernel
from dlong.core.kinship import Kinship
from dlong.core.null_model import RelatedPairs
from dlong.null.cholesky import factorise, invert_from_factor
from dlong.null.sketch import LargeFamilies, Sketch

Fit = TypeVar("Fit")
# The d, sigma2_g and rows that `Families.gram` takes.
Point = tuple[np.ndarray, float, np.ndarray]

# A family is a dense block: this size needs about 4 GB.
LARGEST_FAMILY = 10_000
# Above the first size LAPACK beats a plain loop. Above the second, fits work on a sketch.
SMALL_FAMILY, LARGE_FAMILY = 64, 200
# Above this size, negative eigenvalues are found in single precision.
HUGE_FAMILY = 2000
# In standard errors. A sketch's error is a few hundredths of the distance from its point.
NEAR, MOST_SKETCHES = 0.1, 8
# Entries of H^-1 below this are rounding, and would fill the block of a sprawling family.
NEGLIGIBLE = 1e-14
# Eigenvalues this close to 0 belong to twins, and need no repair.
EIGENVALUE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class FamilyGroup:
    """Families of one size: `members` is (families, size), and `K` (families, size, size)."""

    members: np.ndarray
    K: np.ndarray
    _latest: threading.local = field(default_factory=threading.local)

    @property
    def size(self) -> int:
        return self.members.shape[1]

    def H(self, w: np.ndarray) -> np.ndarray:
        """`w` is ``sigma2_g d``, for everybody."""
        root = np.sqrt(w[self.members])
        H = self.K * root[:, :, None]
        H *= root[:, None, :]
        H.reshape(len(H), -1)[:, :: self.size + 1] += 1
        return H

    def factors(self, w: np.ndarray) -> np.ndarray:
        """Return H's Cholesky factors, in the lower triangles. Each thread keeps its latest."""
        latest, own = vars(self._latest), w[self.members]
        if not latest or not np.allclose(own, latest["w"], rtol=1e-14, atol=0):
            latest.clear()
            latest.update(w=own, L=_factorised(self.H(w)))
        return latest["L"]

    def inverses(self, w: np.ndarray) -> np.ndarray:
        """Return H^-1, in the lower triangles."""
        if self.size <= SMALL_FAMILY:
            return _inverted(self.H(w))
        blocks = self.factors(w)
        vars(self._latest).clear()
        for L in blocks:
            invert_from_factor(L)
        return blocks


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
        groups = _groups(kinship)
        n_repaired = sum(_repair(group) for group in groups)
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
                latest = fit(replace(self, groups=groups, sketch=sketch), latest)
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
                log_determinant += _whiten_small(group.members, group.K, root_w, rows)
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
            blocks = _correlations(group.members, place, A.indptr, A.indices, A.data, scale)
            return _inverted(blocks)

        return self._assemble(map(invert, self.groups), scale)

    def _assemble(self, blocks: Iterable[np.ndarray], scale: np.ndarray) -> sparse.csr_array:
        """Join each group's lower triangles, with each row and column multiplied by its `scale`."""
        assert self.sketch is None
        n, parts = len(scale), list(zip(self.groups, blocks, strict=True))
        offsets = np.zeros(n + 1, np.int64)
        for group, lower in parts:
            _count_entries(group.members, lower, offsets[1:])
        offsets = np.cumsum(offsets)
        filled, person = offsets[:-1].copy(), np.empty(offsets[-1], np.int32)
        value = np.empty(len(person))
        for group, lower in parts:
            _copy_entries(group.members, lower, scale, filled, person, value)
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


def _groups(kinship: Kinship) -> tuple[FamilyGroup, ...]:
    n_people = len(kinship.diagonal)
    if not kinship.relationship.all():
        kinship = kinship.take(kinship.relationship != 0)
    first, second, value = kinship.first, kinship.second, kinship.relationship
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), (n_people, n_people))
    family = connected_components(graph, directed=False)[1]
    size = np.bincount(family)[family]
    if size.max() > LARGEST_FAMILY:
        raise InputError(
            f"The kinship links {size.max():,} people into one family, and the largest that dlong "
            f"takes has {LARGEST_FAMILY:,}. Drop distant pairs with --kinship-min (0.0442 keeps "
            "third-degree relatives, 0.0884 second-degree ones)."
        )
    order = np.lexsort((family, size))
    place = np.empty(n_people, np.int64)
    groups, size_of_pair = [], size.astype(np.int16)[first]
    for people in np.split(order, np.flatnonzero(np.diff(size[order])) + 1):
        n = size[people[0]]
        place[people] = np.arange(len(people))
        pairs = np.flatnonzero(size_of_pair == n)
        K = np.zeros((len(people), n))
        _place_pairs(K, place, place % n, pairs, first, second, value)
        K[place[people], place[people] % n] = kinship.diagonal[people]
        groups.append(FamilyGroup(people.reshape(-1, n), K.reshape(-1, n, n)))
    return tuple(groups)


def _repair(group: FamilyGroup) -> int:
    """Replace each indefinite block by the nearest semidefinite one, and count them."""
    if group.size <= SMALL_FAMILY:
        indefinite = np.linalg.eigvalsh(group.K)[:, 0] < -EIGENVALUE_TOLERANCE
    else:
        indefinite = np.array([not _is_semidefinite(K) for K in group.K])
    for family in np.flatnonzero(indefinite):
        K = group.K[family].astype(np.float32 if group.size > HUGE_FAMILY else float)
        values, vectors = linalg.eigh(K.T, subset_by_value=(-np.inf, 0), overwrite_a=True)
        excess = vectors * np.sqrt(-values, dtype=float)
        group.K[family] += excess @ excess.T
    return int(indefinite.sum())


def _is_semidefinite(K: np.ndarray) -> bool:
    shifted = K.copy()
    shifted.flat[:: len(K) + 1] += EIGENVALUE_TOLERANCE
    return linalg.lapack.dpotrf(shifted.T, overwrite_a=True)[1] == 0


def _factorised(blocks: np.ndarray) -> np.ndarray:
    for block in blocks:
        factorise(block)
    return blocks


def _inverted(blocks: np.ndarray) -> np.ndarray:
    """Invert a stack of positive definite matrices, into lower triangles. It is overwritten."""
    if blocks.shape[1] <= SMALL_FAMILY:
        return 1 / blocks if blocks.shape[1] == 1 else np.linalg.inv(blocks)
    for L in _factorised(blocks):
        invert_from_factor(L)
    return blocks


@kernel
def _place_pairs(
    K: np.ndarray,
    row: np.ndarray,
    column: np.ndarray,
    pairs: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    value: np.ndarray,
) -> None:
    for pair in pairs:
        one, other = first[pair], second[pair]
        K[row[one], column[other]] = K[row[other], column[one]] = value[pair]


@kernel
def _correlations(
    members: np.ndarray,
    place: np.ndarray,
    offsets: np.ndarray,
    person: np.ndarray,
    value: np.ndarray,
    scale: np.ndarray,
) -> np.ndarray:
    """Return these families' blocks of a sparse matrix, scaled to a diagonal of 1."""
    blocks = np.zeros((*members.shape, members.shape[1]))
    for family in range(len(members)):
        for i, one in enumerate(members[family]):
            for entry in range(offsets[one], offsets[one + 1]):
                other = person[entry]
                blocks[family, i, place[other]] = value[entry] * scale[one] * scale[other]
            blocks[family, i, i] = 1
    return blocks


@kernel
def _count_entries(members: np.ndarray, lower: np.ndarray, counts: np.ndarray) -> None:
    for family in range(len(members)):
        for i, one in enumerate(members[family]):
            for j in range(i + 1):
                if abs(lower[family, i, j]) > NEGLIGIBLE:
                    counts[one] += 1
                    counts[members[family, j]] += j < i


@kernel
def _copy_entries(
    members: np.ndarray,
    lower: np.ndarray,
    scale: np.ndarray,
    filled: np.ndarray,
    person: np.ndarray,
    value: np.ndarray,
) -> None:
    for family in range(len(members)):
        for i, one in enumerate(members[family]):
            for j, other in enumerate(members[family]):
                entry = lower[family, max(i, j), min(i, j)]
                if abs(entry) > NEGLIGIBLE:
                    person[filled[one]] = other
                    value[filled[one]] = entry * (scale[one] * scale[other])
                    filled[one] += 1


@vector_kernel
def _whiten_small(
    members: np.ndarray, K: np.ndarray, root_w: np.ndarray, rows: np.ndarray
) -> float:
    size = members.shape[1]
    L = np.empty((size, size))
    log_determinant = 0.0
    for family in range(len(members)):
        for i in range(size):
            person = members[family, i]
            pivot = 1 + root_w[person] ** 2 * K[family, i, i]
            for j in range(i):
                relative = members[family, j]
                entry = root_w[person] * root_w[relative] * K[family, i, j]
                for k in range(j):
                    entry -= L[i, k] * L[j, k]
                entry /= L[j, j]
                L[i, j] = entry
                pivot -= entry * entry
                for column in range(rows.shape[1]):
                    rows[person, column] -= entry * rows[relative, column]
            L[i, i] = np.sqrt(pivot)
            reciprocal = 1 / L[i, i]
            for column in range(rows.shape[1]):
                rows[person, column] *= reciprocal
            log_determinant += np.log(pivot)
    return log_determinant
