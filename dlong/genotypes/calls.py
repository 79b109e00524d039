"""Calls and dosages as VCF Zarr codes them, held only where they differ from the usual call."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dlong.core.carriers import Carriers
from dlong.core.errors import InputError
from dlong.core.jit import kernel, uint64

NOT_CALLED, PADDING = -1, -2
# A piece has about this many calls while it is dense, and otherwise so many entries or records.
PIECE_CALLS, PIECE_ENTRIES, PIECE_RECORDS = 1 << 21, 1 << 21, 2048
# How many records are looked at on opening, to learn what kind of calls a file has.
FIRST_RECORDS = 8
# How far a dosage may lie from a whole number and still give a call, as in PLINK 2.
HARD_CALL_DISTANCE = 0.1
# Dosages summed from rounded probabilities can pass 2 by a little.
MAX_DOSE = 2.01
# The usual call is guessed from so many samples. A wrong guess costs only time.
GLANCED_SAMPLES = 32
# The two alleles of a call with 0, 1 or 2 ALT alleles, and of a missing one.
_PAIR_OF_COUNT = np.array([[0, 0], [0, 1], [1, 1], [-1, -1]], np.int8).view(np.int16).ravel()


@dataclass(frozen=True)
class HalfCalls:
    """Sample i's half call at row j is a haploid call if ``is_haploid[kind[j], i]``."""

    is_haploid: np.ndarray
    kind: np.ndarray


@dataclass(frozen=True, eq=False)
class Calls:
    """Some records' calls. Unlike `Carriers`, they keep all that a store does.

    Attributes
    ----------
    offsets, sample
        As in `Carriers`, by record.
    usual
        int8, shape (records,): 0 or 1. A sample without an entry has two copies of this allele,
        and the dosages of that call.
    genotype
        int8, shape (entries, 2): allele numbers, `NOT_CALLED` or `PADDING`.
    dosage
        float32, shape (entries, ALT alleles). From 0 to 1 for a haploid call, and NaN or
        negative where there is none: the call then stands in.
    phased, usual_phased
        bool, by entry and by record. None if nothing is phased.
    tally
        Shape (records, `call_filter.OUTCOMES`), if a call filter was applied.
    """

    name: str
    n_samples: int
    offsets: np.ndarray
    sample: np.ndarray
    usual: np.ndarray
    genotype: np.ndarray
    dosage: np.ndarray | None = None
    phased: np.ndarray | None = None
    usual_phased: np.ndarray | None = None
    tally: np.ndarray | None = None

    @classmethod
    def of_genotypes(
        cls,
        name: str,
        n_alts: np.ndarray,
        genotype: np.ndarray,
        dosage: np.ndarray | None = None,
        phased: np.ndarray | None = None,
        tally: np.ndarray | None = None,
    ) -> "Calls":
        """Build from dense arrays, by record and sample."""
        pairs = np.ascontiguousarray(genotype).view(np.int16).reshape(genotype.shape[:2])
        pairs.flags.writeable = False  # One signature, so that the kernel compiles once.
        usual = _is_usual(pairs, _PAIR_OF_COUNT[2]).astype(np.int8)
        if dosage is None and phased is None:
            offsets, sample, listed = _unusual_pairs(pairs, _PAIR_OF_COUNT[2 * usual])
            entries = offsets, sample, usual, listed.view(np.int8).reshape(-1, 2)
            return cls(name, pairs.shape[1], *entries, tally=tally)
        differs = pairs != _PAIR_OF_COUNT[2 * usual, None]
        if dosage is not None:
            differs |= _dosage_differs(dosage, usual, n_alts)
        usual_phased = None
        if phased is not None:
            differs |= phased != (usual_phased := _is_usual(phased, True))[:, None]
        places, offsets, sample = _entries(differs)
        return cls(
            name,
            pairs.shape[1],
            offsets,
            sample,
            usual,
            pairs.take(places).view(np.int8).reshape(-1, 2),
            None if dosage is None else dosage.reshape(pairs.size, -1).take(places, axis=0),
            None if phased is None else phased.take(places),
            usual_phased,
            tally,
        )

    @classmethod
    def of_dosages(
        cls, name: str, n_alts: np.ndarray, dosage: np.ndarray, haploid: np.ndarray | None = None
    ) -> "Calls":
        """Build from dense dosages alone, which are rounded to give the calls."""
        usual = _is_usual(dosage[..., 0], 2).astype(np.int8)
        differs = _dosage_differs(dosage, usual, n_alts)
        places, offsets, sample = _entries(differs if haploid is None else differs | haploid)
        given = dosage.reshape(differs.size, -1).take(places, axis=0)
        is_haploid = None if haploid is None else haploid.take(places)
        return cls.of_unusual_dosages(
            name, dosage.shape[1], offsets, sample, usual, given, is_haploid
        )

    @classmethod
    def of_unusual_dosages(
        cls,
        name: str,
        n_samples: int,
        offsets: np.ndarray,
        sample: np.ndarray,
        usual: np.ndarray,
        dosage: np.ndarray,
        is_haploid: np.ndarray | None = None,
    ) -> "Calls":
        genotype = _rounded(
            dosage, np.zeros(len(sample), bool) if is_haploid is None else is_haploid
        )
        return cls(name, n_samples, offsets, sample, usual, genotype, dosage)

    def __len__(self) -> int:
        return len(self.usual)

    def calls(self) -> "Calls":
        return self

    def between(self, start: int, stop: int) -> "Calls":
        entries, records = slice(self.offsets[start], self.offsets[stop]), slice(start, stop)
        offsets = self.offsets[start : stop + 1] - self.offsets[start]
        parts = dict.fromkeys(("sample", "genotype", "dosage", "phased"), entries)
        parts |= dict.fromkeys(("usual", "usual_phased", "tally"), records)
        taken = {n: v[part] for n, part in parts.items() if (v := getattr(self, n)) is not None}
        return replace(self, offsets=offsets, **taken)

    def carriers(
        self, record: np.ndarray, allele: np.ndarray, halves: HalfCalls
    ) -> Iterator[Carriers]:
        dosage = np.empty((0, 0), np.float32) if self.dosage is None else self.dosage
        firsts, sizes = self.offsets[record], np.diff(self.offsets)[record]
        usual_dose = 2 * (self.usual[record] == allele).astype(np.uint8)
        for rows in (slice(*span) for span in bounded_spans(sizes)):
            starts = np.concatenate([[0], np.cumsum(sizes[rows])])
            where = firsts[rows], starts, self.sample, self.n_samples, usual_dose[rows]
            dose, counts, background, largest = _doses(
                *where, self.genotype, dosage, allele[rows], halves.is_haploid, halves.kind[rows]
            )
            if largest > MAX_DOSE:
                raise InputError(
                    f"{self.name} has a dosage above 2, or above 1 for a haploid call. "
                    "Correct it, or use the calls with --hard-calls."
                )
            for start, stop in bounded_spans(counts):
                offsets = np.concatenate([[0], np.cumsum(counts[start:stop])])
                listed = _listed(*where, dose, background, start, stop, offsets[-1])
                yield Carriers(offsets, *listed, background[start:stop])


@dataclass(frozen=True, eq=False)
class ListedCalls:
    """Biallelic records of unphased, diploid calls, of which their carriers say everything."""

    listed: Carriers
    n_samples: int

    def __len__(self) -> int:
        return self.listed.n_variants

    def between(self, start: int, stop: int) -> "ListedCalls":
        own, offsets = self.listed, self.listed.offsets[start : stop + 1]
        entries = slice(offsets[0], offsets[-1])
        parts = own.sample[entries], own.dose[entries], own.background[start:stop]
        return ListedCalls(Carriers(offsets - offsets[0], *parts), self.n_samples)

    def carriers(
        self, record: np.ndarray, allele: np.ndarray, halves: HalfCalls
    ) -> Iterator[Carriers]:
        # Each record has one row, so the rows wanted are all the records.
        yield self.listed

    def calls(self) -> Calls:
        own = self.listed
        usual, pairs = own.background.view(np.int8) // 2, _pairs(own.dose).view(np.int8)
        return Calls("", self.n_samples, own.offsets, own.sample, usual, pairs.reshape(-1, 2))


def bounded_spans(counts: np.ndarray) -> Iterator[tuple[int, int]]:
    """Cut rows with these numbers of entries into spans of at most `PIECE_ENTRIES`, or one row."""
    ends, start = np.cumsum(counts), 0
    while start < len(counts):
        limit = ends[start] - counts[start] + PIECE_ENTRIES
        stop = max(start + 1, int(np.searchsorted(ends, limit, side="right")))
        yield start, stop
        start = stop


def _is_usual(values: np.ndarray, candidate: object) -> np.ndarray:
    glanced = values[:, :: max(values.shape[1] // GLANCED_SAMPLES, 1)]
    return 2 * (glanced == candidate).sum(axis=1) > glanced.shape[1]


def _dosage_differs(dosage: np.ndarray, usual: np.ndarray, n_alts: np.ndarray) -> np.ndarray:
    differs = dosage[..., 0] != np.float32(2) * usual[:, None]
    for record in np.flatnonzero(n_alts > 1):
        differs[record] |= (dosage[record, :, 1 : n_alts[record]] != 0).any(axis=1)
    return differs


def _entries(differs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the entries' places in the flattened array, the records' offsets, and the samples."""
    places, firsts = np.flatnonzero(differs), np.arange(len(differs) + 1) * differs.shape[1]
    offsets = np.searchsorted(places, firsts)
    return places, offsets, (places - np.repeat(firsts[:-1], np.diff(offsets))).astype(np.int32)


@kernel
def _unusual_pairs(
    pairs: np.ndarray, usual: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the offsets, samples and calls of the entries. Four calls are compared at once."""
    offsets, n_words = np.zeros(len(pairs) + 1, np.int64), pairs.shape[1] // 4
    # Only the part that is written takes memory. A spare place saves a branch.
    sample, marked = np.empty(pairs.size + 1, np.int32), np.empty(n_words + 1, np.uint32)
    listed, at = np.empty(len(sample), np.int16), 0
    for j in range(len(pairs)):
        row, n_marked = pairs[j], 0
        words, usual_word = row[: 4 * n_words].view(np.int64), usual[j] * 0x0001_0001_0001_0001
        for k in range(n_words):
            marked[uint64(n_marked)] = k
            n_marked += words[k] != usual_word
        marked[n_marked] = n_words
        for word in marked[: n_marked + 1]:
            for i in range(4 * word, min(4 * word + 4, len(row))):
                sample[uint64(at)], listed[uint64(at)] = i, row[uint64(i)]
                at += row[uint64(i)] != usual[j]
        offsets[j + 1] = at
    return offsets, sample[:at].copy(), listed[:at].copy()


@kernel
def _pairs(dose: np.ndarray) -> np.ndarray:
    pairs = np.empty(len(dose), np.int16)
    for e in range(len(dose)):
        pairs[e] = _PAIR_OF_COUNT[np.uint8(dose[e] if dose[e] >= 0 else 3)]
    return pairs


@kernel
def _rounded(dosage: np.ndarray, is_haploid: np.ndarray) -> np.ndarray:
    """Turn dosages into calls, which are missing where a dosage is far from a whole number."""
    genotype = np.empty((len(dosage), 2), np.int8)
    for e in range(len(dosage)):
        first = second = total = 0
        is_sure = np.True_
        for alt in range(dosage.shape[1]):
            known = min(dosage[e, alt], np.float32(3)) if dosage[e, alt] >= 0 else np.float32(0)
            count = int(np.rint(known))
            is_sure &= abs(known - np.float32(count)) <= np.float32(HARD_CALL_DISTANCE)
            total += count
            first = alt + 1 if count > 1 else second if count else first
            second = alt + 1 if count else second
        # Only a called allele shows that the dosage beside it is on the haploid scale.
        if not (dosage[e, 0] >= 0 and (is_haploid[e] or (is_sure and total <= 2))):
            first = second = NOT_CALLED
        genotype[e, 0] = second if is_haploid[e] else first
        genotype[e, 1] = PADDING if is_haploid[e] else second
    return genotype


@kernel
def _doses(
    firsts: np.ndarray,
    starts: np.ndarray,
    sample: np.ndarray,
    n_samples: int,
    usual_dose: np.ndarray,
    genotype: np.ndarray,
    dosage: np.ndarray,
    allele: np.ndarray,
    half_is_haploid: np.ndarray,
    kind: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Count `allele[j]` at the entries from `firsts[j]` on, into ``starts[j]:starts[j + 1]``.

    Also return each row's number of `Carriers`' entries, its background, and the largest dosage.
    """
    dose, largest = np.empty(starts[-1], np.float32), np.float32(0)
    counts, background = np.empty(len(firsts), np.int64), np.empty(len(firsts), np.uint8)
    for j in range(len(firsts)):
        row, is_haploid = dose[starts[j] : starts[j + 1]], half_is_haploid[kind[j]]
        calls, who = genotype[firsts[j] :], sample[firsts[j] :]
        n_usual = n_samples - len(row)
        _count_allele(calls, who, allele[j], is_haploid, n_usual * (int(usual_dose[j]) - 1), row)
        if dosage.shape[1]:
            for e in range(len(row)):
                given = dosage[firsts[j] + e, allele[j] - 1]
                # A lone "." is also how some programs write a missing diploid call.
                if calls[e, 1] == PADDING and (calls[e, 0] >= 0 or is_haploid[who[e]]):
                    given += given
                if given >= 0:
                    row[e], largest = min(given, np.float32(2)), max(largest, given)
        none, both = (0, n_usual) if usual_dose[j] else (n_usual, 0)
        for e in range(len(row)):
            none += row[e] == 0
            both += row[e] == 2
        counts[j], background[j] = n_samples - max(none, both), 2 * (both > none)
    return dose, counts, background, float(largest)


@kernel
def _count_allele(
    calls: np.ndarray,
    who: np.ndarray,
    counted: int,
    is_haploid: np.ndarray,
    lead: int,
    dose: np.ndarray,
) -> None:
    """A diploid half call is a heterozygote if it shows the unusual allele, and else missing.

    `lead` is by how many the allele's homozygotes outnumber the others, among the other calls.
    """
    has_halves = False
    for e in range(len(dose)):
        larger, smaller = max(calls[e, 0], calls[e, 1]), min(calls[e, 0], calls[e, 1])
        is_single = (smaller == PADDING) | ((smaller == NOT_CALLED) & is_haploid[who[e]])
        smaller = larger if is_single else smaller
        count = np.int32(larger == counted) + np.int32(smaller == counted)
        dose[e] = np.float32(np.nan) if smaller < 0 else np.float32(count)
        has_halves |= (smaller < 0) & (larger >= 0)
    if has_halves:
        for e in range(len(dose)):
            lead += 2 * (dose[e] == 2) - (dose[e] >= 0)
        for e in range(len(dose)):
            shown = max(calls[e, 0], calls[e, 1])
            if np.isnan(dose[e]) and shown >= 0 and (shown == counted) != (lead > 1):
                dose[e] = 1


@kernel
def _listed(
    firsts: np.ndarray,
    starts: np.ndarray,
    sample: np.ndarray,
    n_samples: int,
    usual_dose: np.ndarray,
    dose: np.ndarray,
    background: np.ndarray,
    start: int,
    stop: int,
    n_entries: int,
) -> tuple[np.ndarray, np.ndarray]:
    """List who differs from the background. A spare place at the end saves a branch."""
    samples, doses = np.empty(n_entries + 1, np.int32), np.empty(n_entries + 1, np.float32)
    at = 0
    for j in range(start, stop):
        row, who = dose[starts[j] : starts[j + 1]], sample[firsts[j] :]
        if usual_dose[j] != background[j]:
            whole = np.full(n_samples, usual_dose[j], np.float32)
            for e in range(len(row)):
                whole[who[e]] = row[e]
            row, who = whole, np.arange(n_samples).astype(np.int32)
        for e in range(len(row)):
            samples[at], doses[at] = who[e], row[e]
            at += row[e] != background[j]
    return samples[:-1], doses[:-1]
