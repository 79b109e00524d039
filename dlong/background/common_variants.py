"""The common variants of the autosomes, at two bits a call: held in memory, or else streamed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dlong.core.carriers import CarrierReader
from dlong.core.chromosomes import is_autosome
from dlong.core.jit import count_bits, kernel
from dlong.execution.checkpoints import NOT_KEPT, Checkpoints
from dlong.execution.executor import Executor
from dlong.genotypes.batches import BATCH_BYTES, row_batches
from dlong.genotypes.catalog import Genotypes
from dlong.genotypes.readers import packed_calls

COMMON_MAF, COMMON_MAC, LEAST_CALL_RATE = 0.01, 10, 0.9
# Of a larger file, such as imputed genomes, this many evenly spread variants are looked at.
MOST_SURVEYED = 2_000_000
MOST_HELD_BYTES = 2**31
NOT_AUTOSOMES, MOST_CHROMOSOMES = ["X", "Y", "Z", "W", "MT", "0"], 100


@dataclass(eq=False)
class TwoBitCalls:
    """Reads some people's calls in the code of a .bed, and holds on to what it has room for.

    Person i has the column ``columns[i]``. Moving columns costs more than a sweep over them, so
    the file's own order stays unless most of its samples are unwanted.
    """

    reader: CarrierReader
    n_samples: int
    samples: np.ndarray
    room: int = 0
    _held: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        # A worker reads for itself, which is faster than being sent the calls.
        return vars(self) | {"room": 0, "_held": {}}

    @property
    def _is_compact(self) -> bool:
        return 2 * len(self.samples) < self.n_samples

    @property
    def columns(self) -> np.ndarray:
        return np.arange(len(self.samples)) if self._is_compact else self.samples

    @property
    def n_columns(self) -> int:
        return len(self.samples) if self._is_compact else self.n_samples

    def read(self, batch: int, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the calls of these rows of one batch, in order."""
        # A resumed run has not surveyed the batch, and holds it now.
        if not self._holds(batch, rows) and len(rows) * -(-self.n_columns // 4) <= self.room:
            self.hold(batch, rows, list(self.stream(rows)))
        if self._holds(batch, rows):
            held_rows, packed = self._held[batch]
            yield packed if len(rows) == len(packed) else packed[held_rows.searchsorted(rows)]
        else:
            yield from self.stream(rows)

    def stream(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return map(self.in_columns, packed_calls(self.reader, rows, self.n_samples))

    def _holds(self, batch: int, rows: np.ndarray) -> bool:
        return batch in self._held and bool(np.isin(rows, self._held[batch][0]).all())

    def in_columns(self, packed: np.ndarray) -> np.ndarray:
        return take_columns(packed, self.samples) if self._is_compact else packed

    def hold(self, batch: int, rows: np.ndarray, pieces: list[np.ndarray]) -> None:
        if (size := sum(piece.nbytes for piece in pieces)) <= self.room:
            self.room -= size - (self._held[batch][1].nbytes if batch in self._held else 0)
            self._held[batch] = rows, np.concatenate(pieces)


@dataclass(frozen=True, eq=False)
class CommonVariants:
    """Well-called common variants, and their calls.

    Attributes
    ----------
    table
        A row for each, in the file's order: its ``row`` of the genotypes, ``chrom``,
        ``position``, the ``batch`` that it is read with, and its doses' ``mean`` and ``variance``.
    """

    calls: TwoBitCalls
    table: pd.DataFrame

    def __len__(self) -> int:
        return len(self.table)

    @property
    def n_people(self) -> int:
        return len(self.calls.samples)


def evenly(values: np.ndarray, at_most: int) -> np.ndarray:
    number = min(at_most, len(values))
    return values[np.arange(number) * len(values) // max(number, 1)]


def autosomal_rows(genotypes: Genotypes) -> np.ndarray:
    """Leave out unplaced contigs, and all but the largest scaffolds of a draft genome."""
    variants = genotypes.variants
    is_usable = variants["usable"] & ~variants["repeat"]
    sizes = variants["chrom"][is_usable].value_counts().drop(NOT_AUTOSOMES, errors="ignore")
    numbered = sizes[np.array([is_autosome(name) for name in sizes.index], bool)]
    chosen = numbered if numbered.sum() > sizes.sum() / 2 else sizes
    return np.flatnonzero(is_usable & variants["chrom"].isin(chosen.index[:MOST_CHROMOSOMES]))


def find_common_variants(
    genotypes: Genotypes,
    samples: np.ndarray,
    rows: np.ndarray,
    executor: Executor,
    *,
    least_maf: float = COMMON_MAF,
    hold: bool = True,
    checkpoints: Checkpoints = NOT_KEPT,
) -> CommonVariants:
    """Count these rows' calls in these samples, who are the people of all that follows."""
    room = min(MOST_HELD_BYTES, executor.task_memory // 2) if hold else 0
    calls = TwoBitCalls(genotypes.reader, len(genotypes.samples), samples, room)
    if genotypes.entries is not None:
        rows = rows[genotypes.entries[rows] >= least_maf * LEAST_CALL_RATE * len(samples)]
    parts = list(enumerate(row_batches(evenly(rows, MOST_SURVEYED), genotypes)))
    shared, saved = (calls, least_maf), checkpoints.about("common variants", samples, parts)
    found = executor.map_all(_survey, shared, parts, "Finding common variants", checkpoints=saved)
    counts = np.concatenate([np.empty((0, 3), np.int64), *found])
    rows = np.concatenate([rows[:0], *(part for _, part in parts)])
    batch = np.repeat(np.arange(len(parts)), [len(part) for _, part in parts])

    is_common = _is_common(counts, len(samples), least_maf)
    shares = counts[is_common] / counts[is_common].sum(axis=1, keepdims=True)
    mean = shares @ [0, 1, 2]
    table = genotypes.variants[["chrom", "position"]].iloc[rows[is_common]]
    table = table.assign(
        row=rows[is_common],
        batch=batch[is_common],
        mean=mean,
        variance=shares @ [0, 1, 4] - mean**2,
    )
    return CommonVariants(calls, table.sort_values("row", ignore_index=True))


def _is_common(counts: np.ndarray, n_people: int, least_maf: float) -> np.ndarray:
    called = counts.sum(axis=1)
    mac = counts[:, 1] + 2 * counts[:, ::2].min(axis=1)
    is_frequent = mac >= np.maximum(COMMON_MAC, 2 * least_maf * called)
    return is_frequent & (called >= LEAST_CALL_RATE * n_people) & (counts.max(axis=1) < called)


def _survey(shared: tuple[TwoBitCalls, float], part: tuple[int, np.ndarray]) -> np.ndarray:
    """Count the people with 0, 1 and 2 ALT alleles."""
    (calls, least_maf), (batch, rows) = shared, part
    mask = mask_of(calls.columns, calls.n_columns)
    counts, is_common, pieces = [], [], []
    for packed in calls.stream(rows):
        counts.append(count_doses(packed, mask))
        is_common.append(_is_common(counts[-1], len(calls.samples), least_maf))
        if calls.room >= BATCH_BYTES:
            pieces.append(packed[is_common[-1]])
    if len(pieces) == len(counts):
        calls.hold(batch, rows[np.concatenate(is_common)], pieces)
    return np.concatenate(counts)


def mask_of(columns: np.ndarray, n_columns: int) -> np.ndarray:
    """Mark the columns that `count_doses` counts."""
    is_person = np.zeros((-(-n_columns // 32) * 32, 2), bool)
    is_person[columns, 0] = True
    return np.packbits(is_person, bitorder="little").view(np.uint64)


def take_columns(packed: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Gather two-bit columns, in this order."""
    padded = np.pad(columns, (0, -len(columns) % 4))
    taken = np.empty((len(packed), len(padded) // 4), np.uint8)
    _gather(packed, (padded // 4).astype(np.uint32), (padded % 4 * 2).astype(np.uint8), taken)
    return taken


@kernel
def _gather(packed: np.ndarray, byte: np.ndarray, shift: np.ndarray, taken: np.ndarray) -> None:
    for j in range(len(packed)):
        row = packed[j]
        for k in range(taken.shape[1]):
            four = 0
            for lane in range(4):
                at = np.uint64(4 * k + lane)
                four |= (row[np.uint64(byte[at])] >> shift[at] & 3) << 2 * lane
            taken[j, k] = four


@kernel
def count_doses(packed: np.ndarray, mask: np.ndarray) -> np.ndarray:
    counts, words = np.empty((len(packed), 3), np.int64), np.zeros(len(mask), np.uint64)
    as_bytes = words.view(np.uint8)
    for j in range(len(packed)):
        for k in range(packed.shape[1]):
            as_bytes[k] = packed[j, k]
        none = one = two = 0
        for k in range(len(mask)):
            low, high = words[k], words[k] >> np.uint64(1)
            none += count_bits(high & low & mask[k])
            one += count_bits(high & ~low & mask[k])
            two += count_bits(~high & ~low & mask[k])
        counts[j, 0], counts[j, 1], counts[j, 2] = none, one, two
    return counts
