"""The dense blocks of families of one size: building, repairing and factorising them."""

import threading
from dataclasses import dataclass, field

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from dlong.core.errors import InputError
from dlong.core.jit import kernel, vector_kernel
from dlong.core.kinship import Kinship
from dlong.null.cholesky import factorise, invert_from_factor

# A family is a dense block: this size needs up to 11 GB.
LARGEST_FAMILY = 10_000
# Above this size LAPACK beats a plain loop.
SMALL_FAMILY = 64
# Above this size, negative eigenvalues are found in single precision.
HUGE_FAMILY = 2000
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
            return inverted(self.H(w))
        blocks = self.factors(w)
        vars(self._latest).clear()
        for L in blocks:
            invert_from_factor(L)
        return blocks


def family_groups(kinship: Kinship) -> tuple[FamilyGroup, ...]:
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


def repair(group: FamilyGroup) -> int:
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


def inverted(blocks: np.ndarray) -> np.ndarray:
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
def correlations(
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
def count_entries(members: np.ndarray, lower: np.ndarray, counts: np.ndarray) -> None:
    for family in range(len(members)):
        for i, one in enumerate(members[family]):
            for j in range(i + 1):
                if abs(lower[family, i, j]) > NEGLIGIBLE:
                    counts[one] += 1
                    counts[members[family, j]] += j < i


@kernel
def copy_entries(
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
def whiten_small(members: np.ndarray, K: np.ndarray, root_w: np.ndarray, rows: np.ndarray) -> float:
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
