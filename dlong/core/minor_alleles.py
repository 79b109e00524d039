"""Turn calls into counts of the minor allele among the people of one analysis."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from dlong.core.carriers import Carriers
from dlong.core.jit import kernel, vector_kernel

# Sparse columns over people: offsets, person and value.
Columns = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class MinorAlleles:
    """The sparse matrix G, people by variants, by columns.

    Attributes
    ----------
    offsets, person, dose
        Variant j has entries ``offsets[j]:offsets[j + 1]``, in no stated order. `dose` is
        float64, and holds twice the frequency where the call is missing.
    called
        bool, shape (entries,): False where the dose was imputed.
    maf, mac, call_rate
        float64, shape (variants,), over the analysed people. Haploid calls count once.
    minor_is_ref
        bool, shape (variants,).
    """

    offsets: np.ndarray
    person: np.ndarray
    dose: np.ndarray
    called: np.ndarray
    maf: np.ndarray
    mac: np.ndarray
    call_rate: np.ndarray
    minor_is_ref: np.ndarray

    @property
    def n_variants(self) -> int:
        return len(self.maf)

    def between(self, start: int, stop: int) -> "MinorAlleles":
        """Return a view of consecutive variants."""
        entries, variants = slice(self.offsets[start], self.offsets[stop]), slice(start, stop)
        return MinorAlleles(
            self.offsets[start : stop + 1] - self.offsets[start],
            *(values[entries] for values in (self.person, self.dose, self.called)),
            *(values[variants] for values in self._by_variant()),
        )

    def take(self, variants: np.ndarray) -> "MinorAlleles":
        """Return these variants, given as ascending, distinct positions."""
        if len(variants) == self.n_variants:
            return self
        columns = _take(self.offsets, self.person, self.dose, self.called, variants)
        return MinorAlleles(*columns, *(values[variants] for values in self._by_variant()))

    @cached_property
    def as_called(self) -> "MinorAlleles":
        """The same variants without their imputed entries, which can be nearly all."""
        if self.called.all():
            return replace(self)  # Itself would be a cycle, which only the collector frees.
        kept = self.called.nonzero()[0]
        entries = self.person.take(kept), self.dose.take(kept), np.ones(len(kept), bool)
        return MinorAlleles(kept.searchsorted(self.offsets), *entries, *self._by_variant())

    def without_people(self, is_dropped: np.ndarray) -> "MinorAlleles":
        """Set the doses of the people in a mask to 0. Frequencies and counts stay as they are."""
        kept = ~is_dropped[self.person]
        return replace(self, dose=self.dose * kept, called=self.called & kept)

    def _by_variant(self) -> tuple[np.ndarray, ...]:
        return self.maf, self.mac, self.call_rate, self.minor_is_ref

    @classmethod
    def concatenate(cls, parts: Sequence["MinorAlleles"]) -> "MinorAlleles":
        if len(parts) == 1:
            return parts[0]
        sizes = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        rest = (np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)[1:])
        return cls(np.cumsum(sizes), *rest)

    def to_dense(self, n_people: int) -> np.ndarray:
        """Return G, of shape (people, variants)."""
        return _to_dense(self.offsets, self.person, self.dose, n_people).T

    def times(self, weights: np.ndarray, n_people: int) -> np.ndarray:
        """Return G w: each person's weighted sum over the variants."""
        weights = np.ascontiguousarray(weights, float)
        return _times(self.offsets, self.person, self.dose, weights, n_people)

    def transposed_times(self, by_person: np.ndarray) -> np.ndarray:
        """Return G'x."""
        return column_products(self.offsets, self.person, self.dose, by_person)

    def carriers(self, variants: np.ndarray, n_people: int) -> tuple[np.ndarray, np.ndarray]:
        """Return who carries any of these variants, as a mask, and how many carry each.

        A carrier has a called dose of one half or more.
        """
        called = self.as_called
        return _carriers(called.offsets, called.person, called.dose, variants, n_people)


class AnalysedPeople:
    """The genotyped samples that one analysis uses, in the order of its cohort."""

    def __init__(self, sample_of_person: np.ndarray, n_samples: int) -> None:
        self.n_people = len(sample_of_person)
        self.sample_of_person = sample_of_person.astype(np.int32)
        self.person_of_sample = np.full(n_samples, -1, np.int32)
        self.person_of_sample[sample_of_person] = np.arange(self.n_people)
        self._diploid = self._own_ploidy(np.full((1, n_samples), 2))

    def _own_ploidy(self, ploidy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return patterns with -1 for other samples, and their numbers of alleles and of people."""
        own = np.where(self.person_of_sample >= 0, ploidy.astype(np.int8), np.int8(-1))
        return own, own.sum(axis=1, where=own > 0, dtype=np.int64), (own > 0).sum(axis=1)

    def minor_alleles(self, carriers: Carriers, max_maf: float = 0.5) -> MinorAlleles:
        """Count, flip and impute. Monomorphic variants and those above `max_maf` get no entries."""
        if carriers.ploidy is None or carriers.pattern is None:
            ploidy, pattern = self._diploid, np.zeros(carriers.n_variants, np.uint8)
        else:
            ploidy, pattern = self._own_ploidy(carriers.ploidy), carriers.pattern
        calls = carriers.offsets, carriers.sample, carriers.dose, carriers.background
        maf, mac, call_rate, minor_is_ref, listed = _count(
            *calls, self.person_of_sample, self.n_people, pattern, *ploidy
        )
        wanted = (mac > 0) & (maf <= max_maf)
        # The unlisted samples carry the minor allele only if it is their usual call.
        fills = wanted & (minor_is_ref == (carriers.background == 0))
        capacity = int(np.where(fills, self.n_people, listed)[wanted].sum())
        columns = _orient(
            *calls, self.person_of_sample, self.n_people, maf, minor_is_ref, wanted, fills, capacity
        )
        return MinorAlleles(*columns, maf, mac, call_rate, minor_is_ref)


@kernel
def _count(
    offsets: np.ndarray,
    sample: np.ndarray,
    dose: np.ndarray,
    background: np.ndarray,
    person_of_sample: np.ndarray,
    n_people: int,
    pattern: np.ndarray,
    ploidy: np.ndarray,
    pattern_alleles: np.ndarray,
    pattern_people: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """`ploidy` is by sample, and -1 for those who are not analysed."""
    n_variants = len(background)
    maf, mac, call_rate = np.zeros(n_variants), np.zeros(n_variants), np.zeros(n_variants)
    minor_is_ref, listed = np.zeros(n_variants, np.bool_), np.zeros(n_variants, np.int64)
    for j in range(n_variants):
        copies, usual = ploidy[pattern[j]], float(background[j])
        unusual, lost, missing, entries = 0.0, 0, 0, 0
        span = slice(offsets[j], offsets[j + 1])
        samples, doses = sample[span], dose[span]
        # Unsigned places spare numba its check for negative ones, in the scan's longest loops.
        for e in range(len(samples)):
            own = copies[np.uint32(samples[e])]
            entries += own >= 0
            if np.isnan(doses[e]):
                lost += max(own, 0)
                missing += own > 0
            elif own > 0:
                unusual += abs(doses[e] - usual) * 0.5 * own
        alleles = float(pattern_alleles[pattern[j]] - lost)
        mac[j] = min(unusual, alleles - unusual)
        maf[j] = mac[j] / alleles if alleles else 0.0
        call_rate[j], listed[j] = 1 - missing / max(pattern_people[pattern[j]], 1), entries
        minor_is_ref[j] = (2 * unusual > alleles) == (usual == 0)
        if alleles and 2 * unusual == alleles:
            minor_is_ref[j] = _break_tie(samples, doses, usual, person_of_sample, n_people)
    return maf, mac, call_rate, minor_is_ref, listed


@kernel
def _break_tie(
    sample: np.ndarray, dose: np.ndarray, usual: float, person_of_sample: np.ndarray, n_people: int
) -> bool:
    """At frequency one half, count the allele that the first homozygous person lacks.

    Unlike "count ALT", this gives the same burden whichever allele a file lists first.
    """
    doses = _fill(sample, dose, usual, person_of_sample, n_people)
    for value in doses:
        if value < 1 or value > 1:
            return value > 1
    return False


@kernel
def _fill(
    sample: np.ndarray, dose: np.ndarray, usual: float, person_of_sample: np.ndarray, n_people: int
) -> np.ndarray:
    doses = np.full(n_people, usual)
    for e in range(len(sample)):
        if person_of_sample[sample[e]] >= 0:
            doses[person_of_sample[sample[e]]] = dose[e]
    return doses


@kernel
def _orient(
    offsets: np.ndarray,
    sample: np.ndarray,
    dose: np.ndarray,
    background: np.ndarray,
    person_of_sample: np.ndarray,
    n_people: int,
    maf: np.ndarray,
    minor_is_ref: np.ndarray,
    wanted: np.ndarray,
    fills: np.ndarray,
    capacity: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    starts = np.zeros(len(maf) + 1, np.int64)
    people, doses = np.empty(capacity, np.int32), np.empty(capacity)
    called = np.empty(capacity, np.bool_)
    at = 0
    for j in range(len(maf)):
        major, imputed = 2.0 if minor_is_ref[j] else 0.0, 2 * maf[j]
        span = slice(offsets[j], offsets[j + 1])
        if fills[j]:
            full = _fill(sample[span], dose[span], float(background[j]), person_of_sample, n_people)
            for person in range(n_people):
                if full[person] != major:
                    people[at], called[at] = person, not np.isnan(full[person])
                    doses[at] = abs(full[person] - major) if called[at] else imputed
                    at += 1
        elif wanted[j]:
            samples, given = sample[span], dose[span]
            for e in range(len(samples)):
                person, to = person_of_sample[np.uint32(samples[e])], np.uint64(at)
                if person >= 0:
                    people[to], called[to] = person, not np.isnan(given[e])
                    doses[to] = imputed if np.isnan(given[e]) else abs(given[e] - major)
                    at += 1
        starts[j + 1] = at
    return starts, people[:at], doses[:at], called[:at]


@kernel
def _take(
    offsets: np.ndarray,
    person: np.ndarray,
    dose: np.ndarray,
    called: np.ndarray,
    variants: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    starts = np.zeros(len(variants) + 1, np.int64)
    for k, j in enumerate(variants):
        starts[k + 1] = starts[k] + offsets[j + 1] - offsets[j]
    first, stop = (offsets[variants[0]], offsets[variants[-1] + 1]) if len(variants) else (0, 0)
    # Variants above a limit on frequency have no entries, so the rest are often in one piece.
    if stop - first == starts[-1]:
        return starts, person[first:stop], dose[first:stop], called[first:stop]
    people, doses = np.empty(starts[-1], np.int32), np.empty(starts[-1])
    is_called = np.empty(starts[-1], np.bool_)
    for k, j in enumerate(variants):
        for step in range(starts[k + 1] - starts[k]):
            to, source = np.uint64(starts[k] + step), np.uint64(offsets[j] + step)
            people[to], doses[to], is_called[to] = person[source], dose[source], called[source]
    return starts, people, doses, is_called


@kernel
def _to_dense(
    offsets: np.ndarray, person: np.ndarray, dose: np.ndarray, n_people: int
) -> np.ndarray:
    columns = np.zeros((len(offsets) - 1, n_people))
    for j in range(len(offsets) - 1):
        for e in range(offsets[j], offsets[j + 1]):
            columns[j, person[e]] = dose[e]
    return columns


@kernel
def _times(
    offsets: np.ndarray, person: np.ndarray, dose: np.ndarray, weights: np.ndarray, n_people: int
) -> np.ndarray:
    totals = np.zeros(n_people)
    for j in range(len(weights)):
        span, weight = slice(offsets[j], offsets[j + 1]), weights[j]
        people, doses = person[span], dose[span]
        for e in range(len(people) if weight else 0):
            totals[np.uint32(people[e])] += weight * doses[e]
    return totals


@vector_kernel
def column_products(
    offsets: np.ndarray, person: np.ndarray, dose: np.ndarray, by_person: np.ndarray
) -> np.ndarray:
    """Multiply each of some `Columns` by a vector over people."""
    totals = np.empty(len(offsets) - 1)
    for j in range(len(totals)):
        total = 0.0
        for e in range(offsets[j], offsets[j + 1]):
            total += dose[e] * by_person[person[e]]
        totals[j] = total
    return totals


@kernel
def _carriers(
    offsets: np.ndarray,
    person: np.ndarray,
    dose: np.ndarray,
    variants: np.ndarray,
    n_people: int,
) -> tuple[np.ndarray, np.ndarray]:
    is_carrier, counts = np.zeros(n_people, np.bool_), np.zeros(len(variants), np.int64)
    for k in range(len(variants)):
        count = 0
        for e in range(offsets[variants[k]], offsets[variants[k] + 1]):
            carries = dose[e] >= 0.5
            is_carrier[person[e]] |= carries
            count += carries
        counts[k] = count
    return is_carrier, counts
