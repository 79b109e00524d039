"""Turn filesets' calls into `Carriers`, and several filesets' into one sequence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dlong.core.carriers import CarrierReader, Carriers
from dlong.io.genotypes.fileset import (
    Alleles,
    CallSource,
    Fileset,
    HalfCalls,
    Piece,
    Runs,
    by_block,
)
from dlong.io.genotypes.sex_chromosomes import haploid_half_calls, kinds_of


@dataclass(frozen=True, eq=False)
class CallReader:
    calls: CallSource
    alleles: Alleles
    kinds: Runs
    x_copies: np.ndarray

    @classmethod
    def of(cls, fileset: Fileset, x_copies: np.ndarray) -> "CallReader":
        kinds = Runs.of(kinds_of(fileset.variants))
        return cls(fileset.calls, Alleles.of(fileset.variants), kinds, x_copies)

    def stream(self, variants: np.ndarray) -> Iterator[Carriers]:
        records, firsts = np.unique(self.alleles.record(variants), return_index=True)
        edges, at = np.r_[firsts, len(variants)], 0
        for piece in self.calls.pieces(records) if len(records) else ():
            yield from self.carriers(piece, variants[edges[at] : edges[at + len(piece)]])
            at += len(piece)

    def carriers(self, piece: Piece, rows: np.ndarray) -> Iterator[Carriers]:
        """Count these rows, which belong to the piece's records and leave none of them out."""
        record = self.alleles.record(rows)
        within = np.cumsum(np.diff(record, prepend=record[0]) > 0)
        halves = HalfCalls(haploid_half_calls(self.x_copies), self.kinds[rows])
        return piece.carriers(within, rows - self.alleles.first_row(record) + 1, halves)


@dataclass(frozen=True, eq=False)
class JoinedReader:
    """Reader k has the rows from `starts[k]` on, and its samples go to `places[k]`."""

    readers: Sequence[CarrierReader]
    starts: np.ndarray
    places: Sequence[np.ndarray | None]

    def stream(self, variants: np.ndarray) -> Iterator[Carriers]:
        for k, rows in by_block(variants, self.starts):
            for piece in self.readers[k].stream(rows - self.starts[k]):
                yield moved(piece, self.places[k])


def moved(piece: Carriers, places: np.ndarray | None) -> Carriers:
    """Renumber the samples: sample i becomes `places[i]`."""
    if places is None:
        return piece
    sample = places[piece.sample]
    variant = np.repeat(np.arange(piece.n_variants), np.diff(piece.offsets))
    order = np.argsort(variant * len(places) + sample)
    return Carriers(
        piece.offsets, sample[order].astype(np.int32), piece.dose[order], piece.background
    )
