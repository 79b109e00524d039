"""Cut the sets into batches of neighbours, by cost and by memory."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dlong.association.scores import DENSE_LIMIT, FORMED_LIMIT
from dlong.association.spectrum import LANCZOS_STEPS
from dlong.core.variant_sets import VariantSets
from dlong.genotypes.catalog import Genotypes

SHORTEST_BATCH, LONGEST_BATCH = 0.05, 10.0
# Dask deals tasks out evenly only if they are more than twice its threads.
BATCHES_A_SLOT, FEWEST_BATCHES_A_SLOT = 32, 3
# A batch may be longer, while the work that is left would fill so many like it on every slot.
BATCHES_AHEAD = 4
# What a task costs the scheduler and the driver, which take one at a time.
SECONDS_A_TASK = 2e-3
# Seconds of one core, measured on the hardware of docs/reference/performance.md.
SECONDS_A_SET = 1.5e-3
SECONDS_AN_ENTRY = 4e-8
SECONDS_AN_INDEX_ENTRY = 5e-9
SECONDS_A_DENSE_CALL = 2e-9
SECONDS_A_PACKED_CALL = 1e-10
BYTES_AN_ENTRY = 40
# The share of samples with an entry, where no index says.
USUAL_DENSITY = 0.005
# Of a batch of single variants: its calls at two bits each, and its length.
BATCH_BYTES, BATCH_VARIANTS = 2**25, 20_000


@dataclass(frozen=True, eq=False)
class Batch:
    """Some sets, and their positions among all sets. It pickles small, to keep graphs small."""

    positions: np.ndarray
    sets: VariantSets

    @classmethod
    def of(cls, sets: VariantSets, positions: np.ndarray) -> "Batch":
        return cls(positions, sets.take(positions))

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = {name: getattr(self.sets, name) for name in ("category", "weight", "frequency")}
        arrays["variant"] = np.diff(self.sets.variant, prepend=0)
        packed = {
            name: (values.dtype.str, zlib.compress(values.tobytes(), 1))
            for name, values in arrays.items()
            if values is not None
        }
        emptied: dict[str, Any] = dict.fromkeys(packed)
        return _unpack, (self.positions, replace(self.sets, **emptied), packed)


def _unpack(
    positions: np.ndarray, sets: VariantSets, packed: dict[str, tuple[str, bytes]]
) -> Batch:
    arrays: dict[str, Any] = {
        name: np.frombuffer(zlib.decompress(content), dtype).copy()
        for name, (dtype, content) in packed.items()
    }
    arrays["variant"] = np.cumsum(arrays["variant"])
    return Batch(positions, replace(sets, **arrays))


def plan_batches(
    sets: VariantSets, genotypes: Genotypes, slots: int, task_memory: int, kernels: float = 1
) -> list[Batch]:
    """Batch the sets that have variants. A batch stays on one chromosome; costly ones come first.

    `kernels` is the number of kernel tests that a set costs: 0 for sums over its carriers.
    """
    filled = np.flatnonzero(sets.sizes)
    order = filled[np.lexsort((sets.variant[sets.offsets[filled]], sets.chrom[filled].astype(str)))]
    seconds = set_seconds(sets, genotypes, kernels)
    memory = BYTES_AN_ENTRY * set_entries(sets, genotypes)
    total = seconds[order].sum()
    # The last batch keeps the other slots waiting, and every batch keeps the scheduler busy.
    balanced = min(np.sqrt(SECONDS_A_TASK * total), total / (FEWEST_BATCHES_A_SLOT * slots))
    target = np.clip(max(total / (BATCHES_A_SLOT * slots), balanced), SHORTEST_BATCH, LONGEST_BATCH)
    if (blocks := genotypes.block_starts) is not None:
        # Neighbouring batches both decode the chunk that lies between them.
        chunk = reading_seconds(genotypes).sum() / max(len(blocks), 1)
        target = max(target, min(8 * chunk, total / (2 * slots)))
    groups: list[list[int]] = []
    cost = held = length = 0.0
    left = total
    for index in order:
        cost, held = cost + seconds[index], held + memory[index]
        is_full = cost - seconds[index] / 2 > length or held > task_memory / 2
        if not groups or is_full or sets.chrom[index] != sets.chrom[groups[-1][0]]:
            groups.append([])
            cost, held = seconds[index], memory[index]
            length = max(target, min(left / (BATCHES_AHEAD * slots), LONGEST_BATCH))
        groups[-1].append(index)
        left -= seconds[index]
    groups.sort(key=lambda group: -seconds[group].sum())
    return [Batch.of(sets, np.array(group)) for group in groups]


def set_entries(sets: VariantSets, genotypes: Genotypes) -> np.ndarray:
    """Return the carriers and missing calls of each set: known from an index, or guessed."""
    if genotypes.entries is None:
        return sets.sizes * (USUAL_DENSITY * len(genotypes.samples))
    return _sums_by_set(genotypes.entries, sets)


def set_seconds(sets: VariantSets, genotypes: Genotypes, kernels: float = 1) -> np.ndarray:
    """Estimate each set's cost, with this many kernel tests of its full size."""
    sizes, entries = sets.sizes.astype(float), set_entries(sets, genotypes)
    # In small cohorts variants are correlated by chance, and the whole matrix is reduced.
    is_small = len(genotypes.samples) < 20_000
    exact = is_small * 5e-11 * sizes**3 + 1.5e-8 * sizes**2
    approximate = 3e-9 * LANCZOS_STEPS * entries + 3e-9 * sizes**2
    is_large = sizes > (DENSE_LIMIT if is_small else FORMED_LIMIT)
    testing = SECONDS_A_SET + np.where(is_large, approximate, exact)
    reading = _sums_by_set(reading_seconds(genotypes), sets)
    return reading + max(kernels, 1) * SECONDS_AN_ENTRY * entries + kernels * testing


def reading_seconds(genotypes: Genotypes) -> np.ndarray:
    """Estimate what each variant costs to read."""
    if genotypes.entries is not None:
        return SECONDS_AN_INDEX_ENTRY * genotypes.entries
    a_call = SECONDS_A_PACKED_CALL if genotypes.block_starts is None else SECONDS_A_DENSE_CALL
    return np.full(len(genotypes.variants), a_call * len(genotypes.samples))


def _sums_by_set(by_variant: np.ndarray, sets: VariantSets) -> np.ndarray:
    totals = np.concatenate([[0.0], np.cumsum(by_variant[sets.variant])])
    return np.diff(totals[sets.offsets])


def row_batches(
    rows: np.ndarray, genotypes: Genotypes, n_bytes: int = BATCH_BYTES
) -> list[np.ndarray]:
    """Split ascending rows between chromosomes, and between chunks of storage if there are any."""
    size = int(np.clip(4 * n_bytes // len(genotypes.samples), 1, BATCH_VARIANTS))
    cuts = rows[size::size]
    if (starts := genotypes.block_starts) is not None:
        cuts = starts[np.searchsorted(starts, cuts, side="right") - 1]
    chrom = genotypes.variants["chrom"].cat.codes.to_numpy()[rows]
    parts = np.split(rows, np.searchsorted(rows, cuts))
    chroms = np.split(chrom, np.searchsorted(rows, cuts))
    return [
        part[own == code]
        for part, own in zip(parts, chroms, strict=True)
        for code in np.unique(own)
    ]
