"""The records that nearly all of a BGEN consists of, by its specification (layout 2).

They have two alleles, diploid people, and probabilities of 8 or 16 bits. The `bgen` package would
hold the GIL, work out everyone's dosage, and read all sample IDs for each task.
"""

import struct
from collections.abc import Callable, Iterator
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from zlib_ng import zlib_ng

from dlong.core.jit import count_bits, int64, kernel, uint64
from dlong.files.bgzf import ERRORS
from dlong.genotypes.calls import GLANCED_SAMPLES, PIECE_CALLS

SHORT, LONG = struct.Struct("<H"), struct.Struct("<I")
# The numbers of samples and of alleles, and the least and greatest ploidy.
COUNTS = struct.Struct("<IHBB")
UNPACKED, MISSING_BIT = 0, 0x80
DECOMPRESSORS: dict[int, Callable[[memoryview, int], bytes]] = {
    # zlib would double a buffer that it has filled to the last byte.
    1: lambda packed, size: zlib_ng.decompress(packed, bufsize=size + 1),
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
    """`pairs` has each sample's two numbers in one word: 0 for two copies of the second allele."""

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
        size, at = number(LONG), file.seek(0, 1)  # Unlike `tell`, this makes no system call.
        yield (place := Place(start, at, at + size))
        start = place.stop


def read_plain(
    file: BinaryIO, places: Iterator[Place], compression: int, n_samples: int
) -> Iterator[tuple[Place, Probabilities | None]]:
    """Give None for a record of any other kind.

    Records are read in groups, since threads lose time whenever they hand over the GIL.
    """
    longest = COUNTS.size + 2 + 5 * n_samples
    while group := list(islice(places, max(PIECE_CALLS // n_samples, 1))):
        stored = [_read(file, place, 2 * longest + 100) for place in group]
        for place, content in zip(group, stored, strict=True):
            if content is not None and compression != UNPACKED:
                size, packed = LONG.unpack_from(content)[0], memoryview(content)[LONG.size :]
                content = DECOMPRESSORS[compression](packed, size) if size <= longest else None
            yield place, None if content is None else _probabilities(content, n_samples)


def _read(file: BinaryIO, place: Place, most: int) -> bytes | None:
    if (size := place.stop - file.seek(place.probabilities)) > most:
        return None
    if len(content := file.read(size)) < size:
        raise ValueError("a record is cut short")
    return content


def _probabilities(content: bytes, n_samples: int) -> Probabilities | None:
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
    alt_is_first: bool,
    sample: np.ndarray,
    dosage: np.ndarray,
) -> tuple[int, bool]:
    """List who is not the usual homozygote. Return their number, and whether it is of ALT."""
    bits = 4 * pairs.itemsize
    one = (1 << bits) - 1
    has_second = 2 * np.count_nonzero(pairs[:GLANCED_SAMPLES]) < GLANCED_SAMPLES
    usual = pairs.dtype.type(0 if has_second else one | (one << bits) * is_phased)
    # Marks are set many at a time, and then searched eight at a time, all without a branch.
    marks = np.empty(-(-len(pairs) // 8), np.uint64)
    marks[-1] = 0
    is_unusual, marked = marks.view(np.bool_), np.empty(len(marks) + 1, np.uint32)
    for i in range(len(pairs)):
        is_unusual[i] = (pairs[i] != usual) | (ploidy[i] >= MISSING_BIT)
    count = n_marked = 0
    for k in range(len(marks)):
        marked[uint64(n_marked)] = k
        n_marked += marks[k] != 0
    for k in marked[:n_marked]:
        word = int64(marks[k])
        while word:
            i = uint64(8 * k + (count_bits(uint64(~word & (word - 1))) >> 3))
            copies = (int64(pairs[i]) & one) * (2 - is_phased) + (int64(pairs[i]) >> bits)
            given = max(copies if alt_is_first else 2 * one - copies, 0) / one
            sample[count], dosage[count] = i, np.nan if ploidy[i] >= MISSING_BIT else given
            word, count = word & (word - 1), count + 1
    return count, has_second != alt_is_first
