"""The records that nearly all of a BGEN consists of, by its specification (layout 2).

They have two alleles, diploid people, and probabilities of 8 or 16 bits. The `bgen` package would
hold the GIL, work out everyone's dosage, and read all sample IDs for each task.
"""

import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from zlib_ng import zlib_ng

from dlong.core.jit import int64, kernel, uint64
from dlong.files.bgzf import ERRORS
from dlong.genotypes.calls import GLANCED_SAMPLES

SHORT, LONG = struct.Struct("<H"), struct.Struct("<I")
# The numbers of samples and of alleles, and the least and greatest ploidy.
COUNTS = struct.Struct("<IHBB")
UNPACKED, MISSING_BIT, SAMPLES_AT_ONCE = 0, 0x80, 32
DECOMPRESSORS: dict[int, Callable[[memoryview, int], bytes]] = {
    1: lambda packed, size: zlib_ng.decompress(packed, bufsize=size),
    2: lambda packed, size: pa.decompress(packed, size, "zstd", asbytes=True),
}
DAMAGE: tuple[type[Exception], ...] = (*ERRORS, struct.error, OSError, ValueError, IndexError)
DAMAGE += (RuntimeError, MemoryError)


class Place(NamedTuple):
    """Where in the file a record begins, and where its probabilities begin and end."""

    start: int
    probabilities: int
    stop: int


class Probabilities(NamedTuple):
    """`pairs` has two numbers for each sample, which are small or zero for the second allele."""

    ploidy: np.ndarray
    pairs: np.ndarray
    is_phased: bool


def places_from(file: BinaryIO, start: int) -> Iterator[Place]:
    def number(form: struct.Struct) -> int:
        return form.unpack(file.read(form.size))[0]

    while True:
        file.seek(start)
        for _ in ("ID", "rsid", "contig"):
            file.seek(number(SHORT), 1)
        file.seek(LONG.size, 1)
        for _ in range(number(SHORT)):
            file.seek(number(LONG), 1)
        size = number(LONG)
        yield (place := Place(start, file.tell(), file.tell() + size))
        start = place.stop


def read_plain(
    file: BinaryIO, place: Place, compression: int, n_samples: int
) -> Probabilities | None:
    """Return None for a record of any other kind."""
    longest = COUNTS.size + 2 + 5 * n_samples
    if (size := place.stop - file.seek(place.probabilities)) > 2 * longest + 100:
        return None
    if len(content := file.read(size)) < size:
        raise ValueError("a record is cut short")
    if compression != UNPACKED:
        if (size := LONG.unpack_from(content)[0]) > longest:
            return None
        content = DECOMPRESSORS[compression](memoryview(content)[LONG.size :], size)
    if COUNTS.unpack_from(content) != (n_samples, 2, 2, 2):
        return None
    is_phased, bits = content[COUNTS.size + n_samples : (first := COUNTS.size + n_samples + 2)]
    if bits not in (8, 16) or is_phased > 1 or len(content) != first + n_samples * bits // 4:
        return None
    pairs = np.frombuffer(content, f"<u{bits // 4}", offset=first)
    ploidy = np.frombuffer(content, np.uint8, n_samples, COUNTS.size)
    return Probabilities(ploidy, pairs, bool(is_phased))


@kernel
def list_dosages(
    ploidy: np.ndarray,
    pairs: np.ndarray,
    is_phased: bool,
    counts_first: bool,
    sample: np.ndarray,
    dosage: np.ndarray,
) -> tuple[int, bool]:
    """List who differs from the commoner homozygote. Return their number, and whether it has
    the counted allele."""
    bits = 4 * pairs.itemsize
    one = (1 << bits) - 1
    has_second = 2 * np.count_nonzero(pairs[:GLANCED_SAMPLES]) < GLANCED_SAMPLES
    usual = pairs.dtype.type(0 if has_second else one | (one << bits) * is_phased)
    count, n_whole = 0, len(pairs) // SAMPLES_AT_ONCE * SAMPLES_AT_ONCE
    for start in range(0, len(pairs), SAMPLES_AT_ONCE):
        if start < n_whole:
            n_unusual = np.uint8(0)
            for k in range(SAMPLES_AT_ONCE):
                at = uint64(start + k)
                n_unusual = np.uint8(n_unusual | (pairs[at] != usual) | (ploidy[at] >= MISSING_BIT))
            if not n_unusual:
                continue
        first = count
        for i in range(start, min(start + SAMPLES_AT_ONCE, len(pairs))):
            sample[uint64(count)] = i
            count += (pairs[uint64(i)] != usual) | (ploidy[uint64(i)] >= MISSING_BIT)
        for e in range(first, count):
            pair = int64(pairs[sample[e]])
            copies = (pair & one) * (2 - is_phased) + (pair >> bits)
            given = max(copies if counts_first else 2 * one - copies, 0) / one
            dosage[e] = np.nan if ploidy[sample[e]] >= MISSING_BIT else given
    return count, has_second != counts_first
