"""Test every variant alone. Batches end as compressed text, and wait among the checkpoints."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from dlong.association.dense_sums import CodedDoses, Dosages
from dlong.association.gene import Fate
from dlong.association.trait import TraitScores
from dlong.association.variant_tests import VariantTests
from dlong.background.common_variants import TwoBitCalls, count_doses, mask_of
from dlong.core.carriers import Carriers
from dlong.core.chromosomes import in_order, is_autosome
from dlong.core.errors import InputError
from dlong.core.minor_alleles import MinorAlleles
from dlong.execution.checkpoints import Checkpoints
from dlong.execution.executor import Executor, Lost
from dlong.genotypes.batches import row_batches
from dlong.genotypes.catalog import Genotypes
from dlong.genotypes.packed import packed_carriers
from dlong.genotypes.readers import packed_or_carriers
from dlong.outputs.gwas_ssf import COUNTS, SsfLayout
from dlong.scanner.tasks import ScanContext

# The calls that a task holds, while one trait after another is tested on them.
HELD_BYTES = 2**27
# Two-bit calls are gathered up to so many variants, which share the cost of the lookup tables.
PIECE_VARIANTS = 1000
# A batch that kills its workers is cut into so many parts, so many times.
PARTS, ROUNDS = 16, 2

Piece = np.ndarray | Carriers


class VariantContext(NamedTuple):
    """What every batch shares. `layouts` has one for each trait."""

    scan: ScanContext
    layouts: list[SsfLayout]
    n_samples: int


@dataclass(eq=False)
class VariantScan:
    """Some traits against some rows of the genotypes.

    Attributes
    ----------
    fates
        For each trait, how many variants had each `Fate`. ``UNREAD`` counts the collinear ones.
    n_lost
        The variants that kept killing workers.
    """

    context: VariantContext
    genotypes: Genotypes
    executor: Executor
    checkpoints: Checkpoints
    fates: np.ndarray = field(init=False)
    n_lost: int = 0
    _finished: list[np.ndarray] = field(default_factory=list)

    def run(self, rows: np.ndarray) -> None:
        """The batches depend on the genotypes alone, so that any workers can resume them."""
        pending = row_batches(rows, self.genotypes, HELD_BYTES)
        for attempt in range(ROUNDS + 1):
            lost = self._map(pending, is_last=attempt == ROUNDS)
            pending = [
                part for each in lost for part in np.array_split(each, min(PARTS, len(each)))
            ]
        self.n_lost = sum(map(len, pending))

    def texts(self) -> Iterator[list[bytes]]:
        """Yield each trait's lines of one batch after another, and add up `fates`."""
        chrom, n_traits = self.genotypes.variants["chrom"], len(self.context.layouts)
        order = in_order(chrom.cat.categories)
        self.fates = np.zeros((n_traits, len(Fate)), np.int64)
        for rows in sorted(self._finished, key=lambda r: (order.index(chrom.iloc[r[0]]), r[0])):
            if (saved := self.checkpoints.get(_name(rows))) is None:
                raise InputError("A finished batch was lost from the output folder. Run again.")
            arrays = np.load(io.BytesIO(saved))
            self.fates += arrays["fates"]
            yield [arrays[f"arr_{trait}"].tobytes() for trait in range(n_traits)]

    def _map(self, every: list[np.ndarray], is_last: bool) -> list[np.ndarray]:
        pending: list[np.ndarray] = []
        lost: list[np.ndarray] = []
        for rows in every:
            if self.checkpoints.get(_name(rows)):
                self._finished.append(rows)
            else:
                is_split = not is_last and self.checkpoints.get(f"split {_name(rows)}")
                (lost if is_split else pending).append(rows)

        def keep(index: int, result: bytes | Lost) -> None:
            rows = pending[index]
            if isinstance(result, Lost):
                self.checkpoints.put(f"split {_name(rows)}", b"1")
                lost.append(rows)
            else:
                self.checkpoints.put(_name(rows), result)
                self._finished.append(rows)

        described = self.genotypes.variants[["chrom", "position", "id", "ref", "alt"]]
        items = [_Batch(rows, described.iloc[rows]) for rows in pending]
        self.executor.map(
            scan_variants, self.context, items, description="Testing variants", on_result=keep
        )
        return lost


class _Batch(NamedTuple):
    rows: np.ndarray
    variants: pd.DataFrame


def _name(rows: np.ndarray) -> str:
    return f"variants {rows[0]} {len(rows)}"


def scan_variants(context: VariantContext, batch: _Batch) -> bytes:
    """Return each trait's lines and its count of fates, as plain arrays."""
    chrom, traits = batch.variants["chrom"].iloc[0], context.scan.traits
    texts, fates = [b""] * len(traits), np.zeros((len(traits), len(Fate)), np.int64)
    start, tester = 0, None
    for held in _held(_pieces(context, batch.rows, chrom)):
        for place, trait in enumerate(traits):
            # One trait's columns are as large as the calls, so only the last ones are kept.
            if tester is None or len(traits) > 1:
                tester = _Tester(context, trait.for_chromosome(chrom))
            counts, results = map(np.concatenate, zip(*map(tester.test, held), strict=True))
            fate = tester.fates(counts)
            is_tested = np.isfinite(results["mlog10p"][:, 0] + results["se_allele"][:, 0])
            fate[(fate == Fate.USED) & ~is_tested] = Fate.UNREAD
            fates[place] += np.bincount(fate, minlength=len(Fate))
            variants = batch.variants.iloc[start : start + len(counts)][is_tested]
            texts[place] += context.layouts[place].lines(
                variants, counts[is_tested], results[is_tested]
            )
        start += len(counts)
    content = io.BytesIO()
    np.savez(content, *(np.frombuffer(text, np.uint8) for text in texts), fates=fates)
    return content.getvalue()


def _pieces(context: VariantContext, rows: np.ndarray, chrom: str) -> Iterator[Piece]:
    """Yield two-bit calls, many variants at a time, or carriers where two bits do not suffice."""
    reader, waiting = context.scan.reader, list[np.ndarray]()
    for piece in packed_or_carriers(reader, rows) if is_autosome(chrom) else reader.stream(rows):
        if not isinstance(piece, Carriers):
            waiting.append(piece)
        is_full = sum(map(len, waiting)) >= min(PIECE_VARIANTS, 2 * HELD_BYTES / context.n_samples)
        if waiting and (isinstance(piece, Carriers) or is_full):
            yield waiting[0] if len(waiting) == 1 else np.concatenate(waiting)
            waiting = []
        if isinstance(piece, Carriers):
            yield piece
    if waiting:
        yield np.concatenate(waiting)


def _held(pieces: Iterator[Piece]) -> Iterator[Sequence[Piece]]:
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        size += 2 * piece.dose.nbytes if isinstance(piece, Carriers) else piece.nbytes
        if size > HELD_BYTES:
            yield held
            held, size = [], 0
    if held:
        yield held


class _Tester:
    """Counts one trait's alleles, and sends each variant that has enough to its kernel."""

    def __init__(self, context: VariantContext, trait: TraitScores) -> None:
        self.options, self.people = context.scan.options, trait.people
        self.calls = TwoBitCalls(
            context.scan.reader, context.n_samples, trait.people.sample_of_person
        )
        self._mask = mask_of(self.calls.samples, context.n_samples)
        kinds = context.layouts[0].kinds
        self.tests = VariantTests(trait, kinds, self.calls.columns, self.calls.n_columns)

    def fates(self, counts: np.ndarray) -> np.ndarray:
        fates = np.full(len(counts), Fate.USED)
        fates[counts["mac"] < self.options.single_min_mac] = Fate.TOO_RARE
        fates[counts["call_rate"] < self.options.min_call_rate] = Fate.LOW_CALL_RATE
        fates[counts["mac"] == 0] = Fate.MONOMORPHIC
        return fates

    def test(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        """Return the piece's `COUNTS` and results."""
        return self._of_carriers(piece) if isinstance(piece, Carriers) else self._of_calls(piece)

    def _of_calls(self, packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        doses = count_doses(packed, self._mask)
        counts: np.ndarray = np.zeros(len(packed), COUNTS)
        counts["n"], alt = doses.sum(axis=1), doses @ [0, 1, 2]
        counts["frequency"] = alt / np.maximum(2 * counts["n"], 1)
        counts["mac"] = np.minimum(alt, 2 * counts["n"] - alt)
        counts["call_rate"] = counts["n"] / self.people.n_people
        results, is_left = self.tests.untested(len(packed)), self.fates(counts) == Fate.USED
        n_carriers = doses[:, 1] + doses[:, ::2].min(axis=1)
        if len(common := np.flatnonzero(is_left & self.tests.is_common(n_carriers))):
            calls = self.calls.in_columns(packed if len(common) == len(packed) else packed[common])
            coded = CodedDoses(calls, counts["frequency"][common])
            results[common], is_left[common] = self.tests.by_dense_sums(coded)
        rest = np.flatnonzero(is_left)
        for carriers in packed_carriers(packed[rest], self.calls.n_samples):
            own, rest = np.split(rest, [carriers.n_variants])
            results[own] = self.tests.by_carriers(self.people.minor_alleles(carriers))
        return counts, results

    def _of_carriers(self, carriers: Carriers) -> tuple[np.ndarray, np.ndarray]:
        alleles, tests = self.people.minor_alleles(carriers), self.tests
        counts = self._counts(carriers, alleles)
        results, is_left = tests.untested(len(counts)), self.fates(counts) == Fate.USED
        # Spreading entries out costs more than two-bit calls do, so it pays later.
        is_dense = np.diff(alleles.offsets) > tests.n_places / 8
        is_dense &= tests.is_common(counts["mac"] / 2)
        if len(common := np.flatnonzero(is_left & is_dense)):
            doses = Dosages(alleles.take(common), tests.place, tests.n_places)
            results[common], is_left[common] = tests.by_dense_sums(doses)
        if len(rest := np.flatnonzero(is_left)):
            results[rest] = tests.by_carriers(alleles.take(rest))
        return counts, results

    def _counts(self, carriers: Carriers, alleles: MinorAlleles) -> np.ndarray:
        counts, n_people = np.zeros(alleles.n_variants, COUNTS), self.people.n_people
        if carriers.ploidy is not None:
            with_copies = np.count_nonzero(carriers.ploidy[:, self.people.sample_of_person], axis=1)
            n_people = with_copies[carriers.pattern]
        counts["mac"], counts["call_rate"] = alleles.mac, alleles.call_rate
        counts["frequency"] = np.where(alleles.minor_is_ref, 1 - alleles.maf, alleles.maf)
        counts["n"] = np.rint(alleles.call_rate * n_people)
        return counts
