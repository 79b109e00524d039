"""Ancestry and relatives from rare alleles, for exomes that come without common variants.

With R the sparse matrix of people by the rare alleles that they carry, ``R R'`` counts the alleles
that two people share. Relatives share many. Ancestries share some, and hardly any with each other.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dlong.background.common_variants import evenly
from dlong.background.components import MOST_COMPONENTS, Components, leading_axes, signs
from dlong.core.carriers import CarrierReader
from dlong.core.heredity import THIRD_DEGREE
from dlong.core.kinship import Kinship
from dlong.core.minor_alleles import AnalysedPeople
from dlong.execution.checkpoints import NOT_KEPT, Checkpoints
from dlong.execution.executor import Executor
from dlong.genotypes.batches import row_batches
from dlong.genotypes.catalog import Genotypes

RARE_MAF, VARIANTS_READ, VARIANTS_A_PERSON, MOST_ALLELES_A_PERSON = 0.01, 300_000, 10, 200
# A step needs this many alleles of the typical person, in this many stretches of the genome.
FEWEST_ALLELES, FEWEST_STRETCHES, STRETCH = 8, 6, 20_000_000
# Alleles with few carriers mark families, and those with more mark populations.
CARRIERS_IN_A_FAMILY, CARRIERS_IN_A_POPULATION = (5, 50), 6
# Alleles of one haplotype travel together, so relatives must share some in several stretches.
SHARED_STRETCHES = 3
# One small family gives an axis up to this many times what chance does.
CONFIRMED, POWER_STEPS = 4, 3
PEOPLE_IN_A_TASK = 4096


@dataclass(frozen=True, eq=False)
class RareAlleles:
    """`carried` is R, by columns, and `stretch` numbers each column's part of the genome."""

    carried: sparse.csc_array
    stretch: np.ndarray

    def with_carriers(self, fewest: int, most: float) -> "RareAlleles | None":
        """Return None if too few alleles have that many carriers."""
        n_carriers = np.diff(self.carried.indptr)
        chosen = np.flatnonzero((fewest <= n_carriers) & (n_carriers <= most))
        some = RareAlleles(self.carried[:, chosen], self.stretch[chosen])
        is_enough = np.median(some.carried.sum(axis=1)) >= FEWEST_ALLELES
        return some if is_enough and len(np.unique(some.stretch)) >= FEWEST_STRETCHES else None


def read_rare_alleles(
    genotypes: Genotypes,
    samples: np.ndarray,
    rows: np.ndarray,
    executor: Executor,
    checkpoints: Checkpoints = NOT_KEPT,
) -> RareAlleles:
    rows = evenly(rows, max(VARIANTS_READ, VARIANTS_A_PERSON * len(samples)))
    people, parts = AnalysedPeople(samples, len(genotypes.samples)), row_batches(rows, genotypes)
    shared = genotypes.reader, people, MOST_ALLELES_A_PERSON * len(samples) / len(rows)
    saved = checkpoints.about("rare alleles", samples, parts)
    found = executor.map_all(_read, shared, parts, "Reading rare variants", checkpoints=saved)
    variants = genotypes.variants.iloc[np.concatenate(parts)]
    places = variants.groupby(["chrom", variants["position"] // STRETCH], observed=True)
    return RareAlleles(sparse.hstack(found, format="csc"), places.ngroup().to_numpy())


def _read(
    shared: tuple[CarrierReader, AnalysedPeople, float], rows: np.ndarray
) -> sparse.csc_array:
    """Return R, emptying the commonest columns until the mean one has `room`."""
    reader, people, room = shared
    pieces = []
    for carriers in reader.stream(rows):
        alleles = people.minor_alleles(carriers, RARE_MAF)
        is_carried = (alleles.called & (alleles.dose > 0.5)).astype(np.float32)
        shape = people.n_people, alleles.n_variants
        pieces.append(sparse.csc_array((is_carried, alleles.person, alleles.offsets), shape))
        pieces[-1].eliminate_zeros()
    R = sparse.hstack(pieces, format="csc")
    sizes = np.diff(R.indptr)
    order = np.argsort(sizes, kind="stable")
    fits = np.empty(len(rows), bool)
    fits[order] = np.cumsum(sizes[order]) <= room * len(rows)
    R.data *= np.repeat(fits, sizes)
    R.eliminate_zeros()
    return R


def shared_allele_kinship(alleles: RareAlleles, executor: Executor) -> Kinship | None:
    """Estimate kinship as the alleles that two people share, over the sum of their own."""
    n_people = alleles.carried.shape[0]
    rare = alleles.with_carriers(1, np.clip(n_people / 400, *CARRIERS_IN_A_FAMILY))
    if rare is None:
        return None
    R = rare.carried.tocsr()
    shared = R, rare.carried.T, rare.stretch, R.sum(axis=1)
    starts = range(0, n_people, PEOPLE_IN_A_TASK)
    executor = executor.sharing(2 * (R.data.nbytes + R.indices.nbytes))
    found = executor.map_all(_sharing_pairs, shared, starts, "Finding relatives")
    return Kinship.of_pairs(np.concatenate(found), n_people)


def _sharing_pairs(
    shared: tuple[sparse.csr_array, sparse.csr_array, np.ndarray, np.ndarray], start: int
) -> np.ndarray:
    R, carriers, stretch, own = shared
    counts = (R[start : start + PEOPLE_IN_A_TASK] @ carriers).tocoo()
    first, second = start + counts.row, counts.col
    kinship = counts.data / (own[first] + own[second])
    is_near = (first < second) & (counts.data >= SHARED_STRETCHES) & (kinship >= THIRD_DEGREE)
    pairs = np.column_stack([first, second, kinship])[is_near]
    both = R[first[is_near]].multiply(R[second[is_near]]).tocoo()
    pair = np.unique(np.column_stack([both.row, stretch[both.col]]), axis=0)[:, 0]
    return pairs[np.bincount(pair, minlength=len(pairs)) >= SHARED_STRETCHES]


def shared_allele_components(alleles: RareAlleles) -> Components | None:
    """Find axes by correspondence analysis, and confirm them on the other half of the genome.

    A person's score is the mean of their alleles', so it does not depend on how many they carry.
    """
    if (frequent := alleles.with_carriers(CARRIERS_IN_A_POPULATION, np.inf)) is None:
        return None
    R, is_first = frequent.carried, np.unique(frequent.stretch, return_inverse=True)[1] % 2 == 0
    first, root = _balanced(R[:, np.flatnonzero(is_first)])
    scores = leading_axes(first, min(MOST_COMPONENTS, R.shape[0] // 10)) / root[:, None]
    second, root = _balanced(R[:, np.flatnonzero(~is_first)])
    axes = _orthonormal(scores * root[:, None], root)
    by_chance = second.multiply(second).sum(axis=0) @ axes**2
    scores = (axes / root[:, None])[:, ((second @ axes) ** 2).sum(axis=0) > CONFIRMED * by_chance]
    whole, root = _balanced(R)
    axes = scores * root[:, None]
    for _ in range(POWER_STEPS):
        axes = _orthonormal(whole.T @ (whole @ axes), root)
    scores = axes / root[:, None] * np.sqrt(root @ root)
    share = ((whole @ axes) ** 2).sum(axis=0) / (whole.data @ whole.data)
    return Components(np.empty((0, len(share))), scores * signs(scores), share)


def _balanced(R: sparse.csc_array) -> tuple[sparse.csr_array, np.ndarray]:
    """Return R' over the roots of its sums by allele and by person, and the latter roots."""
    # Without the half, people with one allele would make axes of their own.
    root = np.sqrt(R.sum(axis=1) + np.float32(0.5))
    by_allele = sparse.diags_array(R.sum(axis=0) ** np.float32(-0.5))
    return sparse.csr_array(by_allele @ R.T @ sparse.diags_array(1 / root)), root


def _orthonormal(axes: np.ndarray, constant: np.ndarray) -> np.ndarray:
    """Orthogonalise in order, and leave out what all people have in common."""
    basis, triangle = np.linalg.qr(np.column_stack([constant, axes]).astype(float))
    is_new = np.abs(np.diagonal(triangle))[1:] > 0.3 * np.linalg.norm(axes, axis=0)
    return basis[:, 1:][:, is_new]
