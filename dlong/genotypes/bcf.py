"""BCF records, by section 6 of the VCF specification.

htslib, through cyvcf2, widens every number to 32 bits, and needs an index to skip a record.
benchmarks/format_speed.py compares the two.
"""

import io
import re
import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from zlib_ng import gzip_ng

from dlong.files.bgzf import ERRORS, HEADER, Bgzf, is_bgzf
from dlong.files.storage import Location
from dlong.genotypes.calls import PIECE_CALLS, Calls
from dlong.genotypes.fileset import Alleles, Site, in_groups, site_table
from dlong.genotypes.format_fields import FormatFields, Record, damaged

PREAMBLE = struct.Struct("<3s2xI")
# The bytes of a record's two parts. Then its contig, position, and numbers of alleles and samples.
SIZES, SITE = struct.Struct("<II"), struct.Struct("<ii10xHI")
SAMPLE_BITS, LONG_VECTOR, CHARACTER = 24, 15, 7
DTYPES = {code: np.dtype(name) for code, name in {1: "i1", 2: "<i2", 3: "<i4", 5: "<f4"}.items()}
# The reader keeps the place of one record in so many, and walks from there.
RECORDS_BETWEEN_PLACES = 16
DAMAGE: tuple[type[Exception], ...] = (*ERRORS, struct.error, LookupError, ValueError)


@contextmanager
def _opened(bcf: Location) -> Iterator[tuple[Any, Callable[[int], Any]]]:
    """Yield the content, and a function that skips some of its bytes."""
    with io.BufferedReader(io.FileIO(bcf.url)) as file:
        if is_bgzf(start := file.peek(HEADER.size)):
            blocks = Bgzf(file)
            yield blocks, blocks.skip
        else:
            plain = file if start.startswith(b"BCF") else gzip_ng.GzipFile(fileobj=file)
            yield plain, lambda size: plain.seek(size, 1)


def _names(header: Sequence[str], kinds: str, names: dict[int, str]) -> dict[int, str]:
    """Number the header's IDs: by their IDX, or else in the order in which they first appear."""
    known = set(names.values())
    for line in header:
        found = re.match(rf"##(?:{kinds})=<(?:.*?,)??ID=([^,>]+)", line)
        if found and found[1] not in known:
            number = re.search(r",IDX=(\d+)>\s*$", line)
            names[int(number[1]) if number else len(known)] = found[1]
            known.add(found[1])
    return names


def _vector(data: bytes, at: int) -> tuple[int, int, int]:
    """Return the type and length of the vector that is described at `at`, and where it begins."""
    length, code = divmod(data[at], 16)
    if length < LONG_VECTOR:
        return code, length, at + 1
    (length,), at = _integers(data, at + 1)
    if length < 0:
        raise ValueError
    return code, length, at


def _integers(data: bytes, at: int) -> tuple[tuple[int, ...], int]:
    code, length, at = _vector(data, at)
    if not length:
        return (), at
    form = f"<{length}{' bhi'[code]}"
    return struct.unpack_from(form, data, at), at + length * DTYPES[code].itemsize


def _string(data: bytes, at: int) -> tuple[str, int]:
    _, length, at = _vector(data, at)
    return data[at : at + length].rstrip(b"\0").decode(errors="replace"), at + length


@dataclass(frozen=True, eq=False)
class BcfRecords:
    bcf: Location
    n_samples: int
    keys: dict[int, str]
    places: np.ndarray

    def read(
        self, numbers: Sequence[int], wanted: Callable[[Collection[str]], Collection[str]] = list
    ) -> Iterator[Record]:
        """Yield these ascending records, each with the fields that are `wanted` among its own."""
        at = number = -1
        try:
            with _opened(self.bcf) as (content, skip):
                for number in numbers:
                    block, within = divmod(number, RECORDS_BETWEEN_PLACES)
                    if at < number - within:
                        content.seek(int(self.places[block]))
                        at = number - within
                    for _ in range(number - at):
                        skip(sum(SIZES.unpack(content.read(SIZES.size))))
                    site_bytes, call_bytes = SIZES.unpack(content.read(SIZES.size))
                    n_fields = SITE.unpack_from(content.read(site_bytes))[3] >> SAMPLE_BITS
                    fields, at = self._fields(content.read(call_bytes), n_fields), number + 1
                    yield {name: fields[name] for name in wanted(fields)}
        except DAMAGE:
            raise damaged(self.bcf, number) from None

    def _fields(self, data: bytes, n_fields: int) -> dict[str, np.ndarray]:
        fields, at = {}, 0
        for _ in range(n_fields):
            (key,), at = _integers(data, at)
            code, width, at = _vector(data, at)
            if width:
                dtype, width = (f"S{width}", 1) if code == CHARACTER else (DTYPES[code], width)
                values = np.frombuffer(data, dtype, self.n_samples * width, at)
                if self.keys[key] == "GT" and values.dtype.kind != "i":
                    raise ValueError
                fields[self.keys[key]], at = values.reshape(-1, width), at + values.nbytes
        return fields


def list_bcf(bcf: Location, header: Sequence[str], n_samples: int) -> tuple[Any, BcfRecords]:
    """Return the table of variants, and the means to read the records."""
    contigs, keys = _names(header, "contig", {}), _names(header, "FILTER|INFO|FORMAT", {0: "PASS"})
    places = []

    def sites() -> Iterator[Site]:
        number = 0
        try:
            with _opened(bcf) as (content, skip):
                skip(PREAMBLE.unpack(content.read(PREAMBLE.size))[1])
                while (place := content.tell(), sizes := content.read(SIZES.size))[1]:
                    if number % RECORDS_BETWEEN_PLACES == 0:
                        places.append(place)
                    site_bytes, call_bytes = SIZES.unpack(sizes)
                    yield _site(content.read(site_bytes), contigs, keys, n_samples)
                    skip(call_bytes)
                    number += 1
        except DAMAGE:
            raise damaged(bcf, number) from None

    variants = site_table(str(bcf), sites())
    records = BcfRecords(bcf, n_samples, keys, np.array(places))
    # Skipping does not notice that a file without blocks is cut in its last record.
    next(records.read([Alleles.of(variants).n_records - 1]))
    return variants, records


def _site(data: bytes, contigs: dict[int, str], keys: dict[int, str], n_samples: int) -> Site:
    contig, start, n_alleles, counts = SITE.unpack_from(data)
    if counts % (1 << SAMPLE_BITS) != n_samples and counts >> SAMPLE_BITS:
        raise ValueError
    name, at = _string(data, SITE.size)
    alleles = []
    for _ in range(n_alleles):
        allele, at = _string(data, at)
        alleles.append(allele)
    filters = ";".join(keys[key] for key in _integers(data, at)[0])
    return contigs[contig], start + 1, name, alleles[0], filters or ".", alleles[1:] or [""]


@dataclass(frozen=True, eq=False)
class BcfCalls:
    records: BcfRecords
    alleles: Alleles
    fields: FormatFields

    def pieces(self, records: np.ndarray) -> Iterator[Calls]:
        found = self.records.read(records.tolist(), self.fields.wanted)
        for group in in_groups(records, PIECE_CALLS // self.fields.n_samples):
            yield self.fields.decode(group, self.alleles.n_alts(group), found)
