"""Calls in the two-bit code of a .bed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dlong.core.carriers import Carriers
from dlong.core.jit import count_bits, kernel, uint64
from dlong.genotypes.calls import Calls, HalfCalls, ListedCalls, bounded_spans

HOM_ALT, MISSING, HET, HOM_REF = range(4)
DOSE_OF_CODE = np.array([2, np.nan, 1, 0], np.float32)
# Small enough to stay in the processor's cache between counting and listing.
PACKED_BYTES = 1 << 22

_LOW_BITS = np.uint64(0x5555555555555555)


def row_bytes(n_samples: int) -> int:
    return (n_samples + 3) // 4


@dataclass(frozen=True)
class PackedCalls:
    """Biallelic records, as uint8 of shape (records, `row_bytes`)."""

    packed: np.ndarray
    n_samples: int

    def __len__(self) -> int:
        return len(self.packed)

    def between(self, start: int, stop: int) -> "PackedCalls":
        return PackedCalls(self.packed[start:stop], self.n_samples)

    def carriers(
        self, record: np.ndarray, allele: np.ndarray, halves: HalfCalls
    ) -> Iterator[Carriers]:
        # Each record has one row, so the rows wanted are all the records.
        return packed_carriers(self.packed, self.n_samples)

    def listed(self) -> ListedCalls:
        counted = count_unusual(self.packed, self.n_samples, True)
        return ListedCalls(_carriers(self.packed, self.n_samples, *counted), self.n_samples)

    def calls(self) -> Calls:
        return self.listed().calls()


def packed_carriers(packed: np.ndarray, n_samples: int) -> Iterator[Carriers]:
    counts, background = count_unusual(packed, n_samples, True)
    for start, stop in bounded_spans(counts):
        yield _carriers(packed[start:stop], n_samples, counts[start:stop], background[start:stop])


def _carriers(
    packed: np.ndarray, n_samples: int, counts: np.ndarray, background: np.ndarray
) -> Carriers:
    offsets = np.concatenate([[0], np.cumsum(counts)])
    sample, dose = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32)
    list_unusual(packed, n_samples, background, sample, dose)
    return Carriers(offsets, sample, dose, background)


def pack_carriers(carriers: Carriers, n_samples: int) -> Iterator[np.ndarray]:
    """Undo `packed_carriers`, rounding dosages."""
    size = max(1, PACKED_BYTES // row_bytes(n_samples))
    for start in range(0, carriers.n_variants, size):
        background = carriers.background[start : start + size]
        packed = np.empty((len(background), row_bytes(n_samples)), np.uint8)
        packed[:] = np.where(background, HOM_ALT, HOM_REF)[:, None] * 0b01010101
        _set_codes(carriers.offsets[start:], carriers.sample, carriers.dose, packed)
        yield packed


@kernel
def _set_codes(
    offsets: np.ndarray, sample: np.ndarray, dose: np.ndarray, packed: np.ndarray
) -> None:
    for j in range(len(packed)):
        row, usual = packed[j], packed[j, 0] & 3
        for e in range(uint64(offsets[j]), uint64(offsets[j + 1])):
            # No branch, which would be mispredicted. NaN fails every comparison, and gives MISSING.
            code = MISSING + (dose[e] <= 0.5) + (dose[e] < 1.5) - (dose[e] >= 1.5)
            row[uint64(sample[e] >> 2)] ^= (code ^ usual) << 2 * (sample[e] & 3)


@kernel
def count_unusual(
    packed: np.ndarray, n_samples: int, alt_may_be_usual: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's number of entries in `Carriers`, and its background."""
    counts, background = np.empty(len(packed), np.int64), np.zeros(len(packed), np.uint8)
    n_words = n_samples // 32
    for j in range(len(packed)):
        words = packed[j, : 8 * n_words].view(np.uint64)
        hom_ref = hom_alt = 0
        for k in range(n_words):
            hom_ref += count_bits(words[k] & (words[k] >> np.uint64(1)) & _LOW_BITS)
        # Where REF homozygotes are the majority, the others need not be told apart.
        if 2 * hom_ref < n_samples:
            for k in range(n_words):
                hom_alt += count_bits(~(words[k] | (words[k] >> np.uint64(1))) & _LOW_BITS)
        for i in range(32 * n_words, n_samples):
            code = (packed[j, i >> 2] >> (2 * (i & 3))) & 3
            hom_ref += code == HOM_REF
            hom_alt += code == HOM_ALT
        hom_alt *= alt_may_be_usual
        counts[j], background[j] = n_samples - max(hom_ref, hom_alt), 2 * (hom_alt > hom_ref)
    return counts, background


@kernel
def list_unusual(
    packed: np.ndarray,
    n_samples: int,
    background: np.ndarray,
    sample: np.ndarray,
    dose: np.ndarray,
) -> None:
    n_words, at = n_samples // 32, np.uint64(0)
    unusual = np.empty(n_words + 1, np.uint32)
    for j in range(len(packed)):
        words = packed[j, : 8 * n_words].view(np.uint64)
        usual_code = HOM_ALT if background[j] else HOM_REF
        usual = np.uint64(0) if background[j] else ~np.uint64(0)
        # Finding the words first, without a branch, avoids a misprediction for each carrier.
        n_unusual = np.uint64(0)
        for k in range(n_words):
            unusual[n_unusual] = k
            n_unusual += np.uint64(words[k] != usual)
        for k in unusual[:n_unusual]:
            word = words[k]
            differ = ((word ^ usual) | ((word ^ usual) >> np.uint64(1))) & _LOW_BITS
            while differ:
                bit: np.uint64 = trailing_zeros(differ)  # type: ignore[call-arg]
                sample[at] = np.uint64(32) * k + (bit >> np.uint64(1))
                dose[at] = DOSE_OF_CODE[(word >> bit) & np.uint64(3)]
                differ &= differ - np.uint64(1)
                at += np.uint64(1)
        for i in range(32 * n_words, n_samples):
            code = (packed[j, i >> 2] >> (2 * (i & 3))) & 3
            if code != usual_code:
                sample[at], dose[at] = i, DOSE_OF_CODE[code]
                at += np.uint64(1)


@kernel
def pack_counts(counts: np.ndarray) -> np.ndarray:
    """Pack int8 ALT counts of shape (variants, samples). A negative count is missing."""
    packed = np.empty((len(counts), (counts.shape[1] + 3) // 4), np.uint8)
    codes = np.zeros(4 * packed.shape[1], np.uint8)
    for j in range(len(counts)):
        for i in range(counts.shape[1]):
            count = counts[j, i]
            codes[i] = MISSING if count < 0 else HOM_ALT if count == 2 else HOM_REF - count
        _pack_row(codes, packed[j])
    return packed


@kernel
def _pack_row(codes: np.ndarray, packed: np.ndarray) -> None:
    fours = codes.view(np.uint32)
    for k in range(len(packed)):
        packed[k] = fours[k] | fours[k] >> 6 | fours[k] >> 12 | fours[k] >> 18
