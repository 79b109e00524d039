"""The hard calls of a pgen's variable-width records, by the PGEN specification.

Most records of an exome list only those with an unusual call. pgenlib hands such lists over one at
a time, under the GIL, and loads the whole header each time that a file is opened.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from dlong.core.carriers import Carriers
from dlong.core.errors import InputError
from dlong.core.jit import int64, kernel, uint64
from dlong.files.storage import Location
from dlong.genotypes.calls import PIECE_RECORDS, ListedCalls, bounded_spans
from dlong.genotypes.fileset import Alleles, Piece, by_block, in_groups, runs_of
from dlong.genotypes.packed import (
    PACKED_BYTES,
    PackedCalls,
    count_unusual,
    list_unusual,
    row_bytes,
)

VARIABLE_MODES, FIXED_HEADER_BYTES, BLOCK_RECORDS = (0x10, 0x11), 12, 1 << 16
# The low bits of a record's type say how its calls are stored. LIKE is like the last other record.
FORM_BITS, MULTIALLELIC = 7, 8
UNPACKED, ONE_BIT, LIKE, LIKE_SWAPPED, BUT_REF, RESERVED, BUT_ALT, BUT_MISSING = range(8)
# The columns of a table of records. The base of a record that is like no other is itself.
TYPE, START, STOP, BASE = range(4)
GROUP, NO_PATCH, MISSING = 64, 15, 3
# Bounds are checked after each group of a list, which is no longer than this.
SPARE_BYTES = 8 * GROUP
DOSE_OF_CALL = np.array([0, 1, 2, np.nan], np.float32)
# How many bits tell so many alleles apart.
ALLELE_BITS = np.repeat([0, 1, 2, 4, 8], [2, 1, 2, 12, 240])


def damaged(pgen: Location, cause: str) -> InputError:
    return InputError(
        f"{pgen} is truncated or damaged, or does not belong with its .pvar and .psam "
        f"({cause}). Copy or export the files again."
    )


@dataclass(frozen=True, eq=False)
class PgenRecords:
    """`control` is the header's byte that says how the types and lengths of records are stored."""

    pgen: Location
    n_samples: int
    alleles: Alleles
    control: int

    @classmethod
    def of(cls, pgen: Location, n_samples: int, alleles: Alleles) -> "PgenRecords | None":
        with pgen.open() as file:
            header = file.read(FIXED_HEADER_BYTES)
        # Bit 3 marks a form for files of a single sample.
        is_plain = header[2] in VARIABLE_MODES and not header[-1] & 0b1000
        return cls(pgen, n_samples, alleles, header[-1]) if is_plain else None

    def tables(self) -> Iterator[np.ndarray]:
        """Describe every record, a block at a time."""
        with self.pgen.open() as file:
            for first in range(0, self.alleles.n_records, BLOCK_RECORDS):
                last = min(self.alleles.n_records - first, BLOCK_RECORDS) - 1
                yield self._table(file, first // BLOCK_RECORDS, 0, last)[1]

    def pieces(self, records: np.ndarray) -> Iterator[Piece]:
        firsts = np.arange(0, self.alleles.n_records, BLOCK_RECORDS)
        with open(self.pgen.url, "rb") as file:  # noqa: PTH123
            for block, some in by_block(records, firsts):
                first, table = self._table(file, block, *(some[[0, -1]] - firsts[block]))
                for group in in_groups(some, PIECE_RECORDS):
                    rows = group - firsts[block] - first
                    yield from self._pieces(file, table, rows, self.alleles.n_alts(group))

    def _table(self, file: IO[bytes], block: int, first: int, last: int) -> tuple[int, np.ndarray]:
        """Describe a block's records from the base of `first`, which is also returned."""
        control, n_records = self.control, self.alleles.n_records
        type_bits, length_bytes = 8 if control & 0b0100 else 4, (control & 3) + 1
        bits = type_bits + 8 * length_bytes + 8 * (control >> 4 & 3) + (control >> 6 == 3)
        file.seek(FIXED_HEADER_BYTES + 8 * block)
        start = int.from_bytes(file.read(8), "little", signed=True)
        tables_start = FIXED_HEADER_BYTES + 8 * -(-n_records // BLOCK_RECORDS)
        file.seek(tables_start + block * BLOCK_RECORDS * bits // 8)
        type_bytes = -(-min(n_records - block * BLOCK_RECORDS, BLOCK_RECORDS) * type_bits // 8)
        header = np.empty(type_bytes + length_bytes * (last + 1), np.uint8)
        self._fill(file, header)
        lengths = header[type_bytes:].reshape(-1, length_bytes)
        first, table = _describe(header, type_bits, lengths, start, int(first))
        if start < 0 or table[-1, STOP] > file.seek(0, os.SEEK_END):
            raise damaged(self.pgen, "it ends within a record")
        return first, table

    def _pieces(
        self, file: IO[bytes], table: np.ndarray, rows: np.ndarray, n_alts: np.ndarray
    ) -> Iterator[Piece]:
        own, base = table[rows], table[table[rows, BASE]]
        # An entry of a list takes at least a byte.
        most = own[:, STOP] - own[:, START]
        most += (base[:, STOP] - base[:, START]) * (own[:, BASE] != rows)
        form, is_swapped = base[:, TYPE] & FORM_BITS, own[:, TYPE] & FORM_BITS == LIKE_SWAPPED
        is_list = ((form == BUT_REF) | (form == BUT_ALT)) & (2 * most < self.n_samples)
        # Further ALT alleles are told apart among the calls that are not homozygous for REF.
        is_list &= (n_alts == 1) | ((form == BUT_REF) != is_swapped)
        if 2 * np.count_nonzero(is_list) < len(rows) and n_alts.max() == 1:
            for some in in_groups(rows, PACKED_BYTES // row_bytes(self.n_samples)):
                packed = np.empty((len(some), row_bytes(self.n_samples)), np.uint8)
                self._check(_pack(*self._read(file, table, some), self.n_samples, packed))
                yield PackedCalls(packed, self.n_samples)
            return
        most[~is_list] = self.n_samples
        for span in (slice(*edges) for edges in bounded_spans(most)):
            read = self._read(file, table, rows[span])
            yield self._listed(*read, is_list[span], n_alts[span], most[span].sum())

    def _read(
        self, file: IO[bytes], table: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the bytes of these records and their bases, a table of those, and the rows."""
        needed = np.union1d(rows, table[rows, BASE])
        read, lengths = table[needed], table[needed, STOP] - table[needed, START]
        read[:, STOP] = np.cumsum(lengths)
        read[:, START] = read[:, STOP] - lengths
        read[:, BASE] = np.searchsorted(needed, read[:, BASE])
        data, at = np.empty(read[-1, STOP] + SPARE_BYTES, np.uint8), 0
        for first, stop in runs_of(needed):
            size = table[stop - 1, STOP] - file.seek(table[first, START])
            self._fill(file, data[at : at + size])
            at += size
        return data, read, np.searchsorted(needed, rows)

    def _listed(
        self,
        data: np.ndarray,
        table: np.ndarray,
        rows: np.ndarray,
        is_list: np.ndarray,
        n_alts: np.ndarray,
        most: int,
    ) -> Piece:
        sample, dose = np.empty(most, np.int32), np.empty(most, np.float32)
        offsets, ends = np.zeros(len(rows) + 1, np.int64), np.empty(len(rows), np.int64)
        background = np.zeros(len(rows), np.uint8)
        out = offsets, sample, dose, background, ends
        self._check(_list(data, table, rows, self.n_samples, is_list, n_alts, *out))
        carriers = Carriers(offsets, sample[: offsets[-1]], dose[: offsets[-1]], background)
        piece = ListedCalls(carriers, self.n_samples)
        if n_alts.max() == 1:
            return piece
        calls, own = piece.calls(), table[rows]
        where = data, own, ends, self.n_samples, n_alts, offsets, sample
        self._check(_patch(*where, calls.genotype))
        return calls

    def _fill(self, file: IO[bytes], array: np.ndarray) -> None:
        if file.readinto(array.data) != len(array):  # type: ignore[attr-defined]
            raise damaged(self.pgen, "it ends within a record")

    def _check(self, is_sound: bool) -> None:
        if not is_sound:
            raise damaged(self.pgen, "a record is malformed")


@kernel
def _describe(
    types: np.ndarray, type_bits: int, lengths: np.ndarray, start: int, first: int
) -> tuple[int, np.ndarray]:
    while first and _is_like(_bits(types, 0, first, type_bits)):
        first -= 1
    for byte in range(lengths.shape[1]):
        for j in range(first):
            start += int64(lengths[j, byte]) << 8 * byte
    table, base = np.empty((len(lengths) - first, 4), np.int64), 0
    for j in range(len(table)):
        table[j, TYPE], table[j, START] = _bits(types, 0, first + j, type_bits), start
        for byte in range(lengths.shape[1]):
            start += int64(lengths[first + j, byte]) << 8 * byte
        base = base if _is_like(table[j, TYPE]) else j
        table[j, STOP], table[j, BASE] = start, base
    return first, table


@kernel
def _is_like(record_type: int) -> bool:
    return LIKE <= record_type & FORM_BITS <= LIKE_SWAPPED


@kernel
def _bits(data: np.ndarray, at: int, place: int, width: int) -> int:
    """Read one of the numbers of 1, 2, 4 or 8 bits that are packed from byte `at` on."""
    return int64(data[at + (place * width >> 3)]) >> (place * width & 7) & ((1 << width) - 1)


@kernel
def _varint(data: np.ndarray, at: int) -> tuple[int, int]:
    """Return a number of up to five bytes, and where it ends."""
    value = 0
    for byte in range(5):
        value |= (data[at + byte] & 127) << 7 * byte
        if data[at + byte] < 128:
            break
    return value, at + byte + 1


@kernel
def _difflist(
    data: np.ndarray, at: int, stop: int, n_samples: int, has_calls: bool, sample: np.ndarray
) -> tuple[int, int, int]:
    """Decode a list's samples. Return their number (-1 if damaged), its calls' place, its end."""
    count, at = _varint(data, at)
    # At exactly these numbers, PLINK and pgenlib take a byte more than the specification says.
    width = 1 + (n_samples >= 1 << 8) + (n_samples >= 1 << 16) + (n_samples >= 1 << 24)
    n_groups = -(-count // GROUP)
    calls = at + max(n_groups * (width + 1) - 1, 0)
    end, who, least = calls + has_calls * -(-count // 4), -1, 1
    if count > len(sample) or end > stop:
        return -1, 0, 0
    for group in range(n_groups):
        first = 0
        for byte in range(width):
            first |= int64(data[at + group * width + byte]) << 8 * byte
        least, who, sample[group * GROUP] = min(least, first - who), first, first
        for e in range(group * GROUP + 1, min(group * GROUP + GROUP, count)):
            # Gaps of one and of two bytes alternate at random, so a branch would be mispredicted.
            low, high = int64(data[uint64(end)]), int64(data[uint64(end + 1)])
            if low & high < 128:
                gap, end = low & 127 | high << 7 & -(low >> 7), end + 1 + (low >> 7)
            else:
                gap, end = _varint(data, end)
            least, who = min(least, gap), who + gap
            sample[uint64(e)] = who
        if end > stop or who >= n_samples or least < 1:
            return -1, 0, 0
    return count, calls, end


@kernel
def _checked_end(record: np.ndarray, end: int) -> int:
    """Return -1 if bytes follow the calls of a record that has nothing else."""
    return end if end == record[STOP] or record[TYPE] > FORM_BITS else -1


@kernel
def _unpack(
    data: np.ndarray, record: np.ndarray, n_samples: int, row: np.ndarray, sample: np.ndarray
) -> int:
    """Write the calls in the pgen's two-bit code, over those of its base. Return their end."""
    form, at, stop = record[TYPE] & FORM_BITS, record[START], record[STOP]
    if form == UNPACKED:
        if at + len(row) > stop:
            return -1
        for k in range(len(row)):
            row[k] = data[uint64(at + k)]
        return _checked_end(record, at + len(row))
    if form == ONE_BIT:
        lower, step, n_bytes = data[at] >> 2, data[at] & 3, -(-n_samples // 8)
        if at + 1 + n_bytes > stop or not step or lower + step > MISSING:
            return -1
        pairs = row[: len(row) // 2 * 2].view(np.uint16)
        for k in range(len(pairs)):
            pairs[k] = _spread(data[uint64(at + 1 + k)]) * step + 0x5555 * lower
        if len(row) % 2:
            row[-1] = _spread(data[at + n_bytes] & 15) * step + 0x55 * lower
        at += 1 + n_bytes
    elif form == RESERVED:
        return -1
    elif form >= BUT_REF:
        row[:] = 0x55 * (form - BUT_REF)
    count, calls, end = _difflist(data, at, stop, n_samples, True, sample)
    for e in range(count):
        byte, shift = uint64(sample[e] >> 2), 2 * (sample[e] & 3)
        row[byte] = row[byte] & ~(3 << shift) | _bits(data, calls, e, 2) << shift
    if form == LIKE_SWAPPED:
        for k in range(len(row)):
            row[k] ^= (~row[k] & 0x55) << 1
    return _checked_end(record, end) if count >= 0 else -1


@kernel
def _spread(byte: int) -> int:
    """Put a zero above each bit."""
    word = (byte | byte << 4) & 0x0F0F
    word = (word | word << 2) & 0x3333
    return (word | word << 1) & 0x5555


@kernel
def _bed_row(
    data: np.ndarray, table: np.ndarray, j: int, n_samples: int, row: np.ndarray, sample: np.ndarray
) -> int:
    base = table[j, BASE]
    if _is_like(table[base, TYPE]):
        return -1
    end = _unpack(data, table[base], n_samples, row, sample)
    if base != j and end >= 0:
        end = _unpack(data, table[j], n_samples, row, sample)
    for k in range(len(row)):
        row[k] = ~(row[k] ^ (row[k] >> 1 & 0x55))
    return end


@kernel
def _pack(
    data: np.ndarray, table: np.ndarray, rows: np.ndarray, n_samples: int, packed: np.ndarray
) -> bool:
    sample = np.empty(min(n_samples, len(data)), np.int32)
    for j in range(len(rows)):
        if _bed_row(data, table, rows[j], n_samples, packed[j], sample) < 0:
            return False
    return True


@kernel
def _entries(
    data: np.ndarray, record: np.ndarray, n_samples: int, sample: np.ndarray, dose: np.ndarray
) -> tuple[int, int]:
    """Decode a record that is one list. Return its length, and its end or -1."""
    count, calls, end = _difflist(data, record[START], record[STOP], n_samples, True, sample)
    for e in range(count):
        dose[e] = DOSE_OF_CALL[data[uint64(calls + (e >> 2))] >> 2 * (e & 3) & 3]
    return max(count, 0), _checked_end(record, end) if count >= 0 else -1


@kernel
def _list(
    data: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
    n_samples: int,
    is_list: np.ndarray,
    n_alts: np.ndarray,
    offsets: np.ndarray,
    sample: np.ndarray,
    dose: np.ndarray,
    background: np.ndarray,
    ends: np.ndarray,
) -> bool:
    """Fill the arrays of `Carriers`, and note where each record's calls end."""
    packed = np.empty((1, (n_samples + 3) // 4), np.uint8)
    spare = np.empty(min(n_samples, len(data)), np.int32)
    spare_dose = np.empty(len(spare), np.float32)
    for j in range(len(rows)):
        record, base = table[rows[j]], table[table[rows[j], BASE]]
        who, doses = sample[offsets[j] :], dose[offsets[j] :]
        usual, n_wrong = np.float32((base[TYPE] & FORM_BITS) - BUT_REF), 0
        if not is_list[j]:
            ends[j] = _bed_row(data, table, rows[j], n_samples, packed[0], spare)
            counts, found = count_unusual(packed, n_samples, n_alts[j] == 1)
            list_unusual(packed, n_samples, found, who, doses)
            count, usual = counts[0], found[0]
        elif record[BASE] == rows[j]:
            count, ends[j] = _entries(data, record, n_samples, who, doses)
            for e in range(count):
                n_wrong += doses[e] == usual
        else:
            split, end = _entries(data, base, n_samples, spare, spare_dose)
            count, ends[j] = _entries(data, record, n_samples, spare[split:], spare_dose[split:])
            count = _merge(spare[: split + count], spare_dose, split, usual, who, doses)
            n_wrong += end < 0
            if record[TYPE] & FORM_BITS == LIKE_SWAPPED:
                usual = np.float32(2) - usual
                for e in range(count):
                    doses[e] = 2 - doses[e] if doses[e] >= 0 else doses[e]
        if n_wrong or ends[j] < 0:
            return False
        offsets[j + 1], background[j] = offsets[j] + count, usual
    return True


@kernel
def _merge(
    given: np.ndarray,
    given_dose: np.ndarray,
    split: int,
    usual: np.float32,
    sample: np.ndarray,
    dose: np.ndarray,
) -> int:
    """Lay the entries from `split` on over the earlier ones, and keep those that are unusual."""
    old, new, count = 0, split, 0
    while old < split or new < len(given):
        is_new = old == split or (new < len(given) and given[new] <= given[old])
        e = new if is_new else old
        old += old < split and given[old] == given[e]
        new += is_new
        sample[count], dose[count] = given[e], given_dose[e]
        count += given_dose[e] != usual
    return count


@kernel
def _patch(
    data: np.ndarray,
    records: np.ndarray,
    ends: np.ndarray,
    n_samples: int,
    n_alts: np.ndarray,
    offsets: np.ndarray,
    sample: np.ndarray,
    genotype: np.ndarray,
) -> bool:
    """Put in the ALT alleles after the first: of the heterozygotes with REF, then of the others."""
    for j in range(len(records)):
        if n_alts[j] == 1 or not records[j, TYPE] & MULTIALLELIC:
            continue
        who, calls = sample[offsets[j] : offsets[j + 1]], genotype[offsets[j] : offsets[j + 1]]
        at, stop, chosen = ends[j] + 1, records[j, STOP], np.empty(len(who), np.int32)
        for first_allele in range(2):
            form = _bits(data, ends[j], first_allele, 4)
            if form == NO_PATCH:
                continue
            count, at = _patched(data, at, stop, n_samples, form, who, calls, first_allele, chosen)
            # An allele takes just enough bits. Of two ALTs, the second is in every patched call.
            width, n_numbers = ALLELE_BITS[n_alts[j] + first_allele - 1], 1 + first_allele
            if n_alts[j] == 2:
                n_numbers = 1
            end = at + (count * n_numbers * width + 7) // 8
            if count < 0 or end > stop:
                return False
            for k in range(count):
                first = _bits(data, at, k * n_numbers, width) + 1
                second = _bits(data, at, (k + 1) * n_numbers - 1, width) + 2 - first_allele
                if n_alts[j] == 2:
                    second = 2
                if first > n_alts[j] or second > n_alts[j]:
                    return False
                calls[chosen[k], 0], calls[chosen[k], 1] = first * first_allele, second
            at = end
    return True


@kernel
def _patched(
    data: np.ndarray,
    at: int,
    stop: int,
    n_samples: int,
    form: int,
    who: np.ndarray,
    calls: np.ndarray,
    first_allele: int,
    chosen: np.ndarray,
) -> tuple[int, int]:
    """Find the entries that a patch names: by a bit for each call of its kind, or by a list."""
    count = n_seen = 0
    if form:
        count, _, at = _difflist(data, at, stop, n_samples, False, chosen)
    for e in range(len(who)):
        if calls[e, 0] != first_allele:
            continue
        if form and n_seen < count and chosen[n_seen] == who[e]:
            chosen[n_seen], n_seen = e, n_seen + 1
        elif not form and at + n_seen // 8 < stop:
            chosen[count], count, n_seen = e, count + _bits(data, at, n_seen, 1), n_seen + 1
    if form:
        return count if form == 1 and n_seen == count else -1, at
    return count, at + -(-n_seen // 8)
