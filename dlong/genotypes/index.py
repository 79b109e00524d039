"""The carrier index: a subgroup of a store, tied to the calls by checksums.

docs/reference/store.md describes the layout. Version 1 must stay readable.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numcodecs
import numpy as np
from zlib_ng import zlib_ng

from dlong.core.carriers import Carriers
from dlong.core.errors import InputError
from dlong.core.jit import kernel
from dlong.files import arrays, chunks
from dlong.files.arrays import Array, OwnArray
from dlong.files.storage import Location
from dlong.genotypes.calls import bounded_spans
from dlong.genotypes.fileset import Fileset, by_block

GROUP, BLOCKS = "carrier_index", "blocks"
TABLES = {"block_rows": "<i8", "entries": "<i4", "x_copies": "|i1"}
FORMAT, FORMAT_VERSION = "dlong carrier index", 1
TABLE_CHUNK = 1 << 22
# The index's build, the block's number, its first and stop records, and the calls' checksum.
HEADER = struct.Struct("<QQQQI")
# What the vlen-bytes codec puts before one item: the number of items, and the item's length.
FRAME = struct.Struct("<II")
CRC_BYTES = 4
DOSE_OF_CODE = np.array([0, 1, 2, np.nan], np.float32)
COMPRESSOR = numcodecs.get_codec(arrays.blosc(1, numcodecs.Blosc.SHUFFLE, 1 << 20))


def stale(store: Location, cause: str) -> InputError:
    return InputError(
        f"The carrier index of {store} does not match the store: {cause}. If the store is a "
        f"copy, copy it again. If it was changed on purpose, run `dlong import {store}`."
    )


def read_manifest(store: Location) -> dict[str, Any] | None:
    """Return what a finished index says of itself, or None if there is none."""
    manifest = chunks.read_json(store / GROUP / ".zattrs")
    if manifest is None or manifest.get("format") != FORMAT:
        return None
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{store} was indexed by a newer dlong (format {manifest['format_version']}; this "
            f"version reads up to {FORMAT_VERSION}). Upgrade dlong."
        )
    return manifest


def check_current(store: Location, manifest: dict[str, Any], state: dict[str, Any]) -> None:
    built_from = manifest["built_from"]
    if changed := [name for name in built_from | state if built_from.get(name) != state.get(name)]:
        raise stale(store, f"{', '.join(changed)} changed after it was built")
    files = chunks.list_files(store / GROUP / BLOCKS)
    if sum(size for key, (size, _) in files.items() if key.isdecimal()) != manifest["block_bytes"]:
        raise stale(store, "some of its files are missing or cut short")


def attach(store: Location, manifest: dict[str, Any], fileset: Fileset) -> Fileset:
    tables = {}
    for name in TABLES:
        tables[name], crc = OwnArray.open(store / GROUP / name).read_all()
        if crc != manifest["checksums"][name]:
            raise stale(store, f"its {name} array is damaged")
    calls = fileset.calls.arrays  # type: ignore[attr-defined]
    reader = IndexReader(store, int(manifest["build"], 16), tables.pop("block_rows"), calls)
    return replace(fileset, index=reader, block_starts=None, **tables)  # type: ignore[arg-type]


def write_manifest(
    store: Location, build: int, tables: dict[str, np.ndarray], facts: dict[str, Any]
) -> None:
    """Complete an index whose blocks are written. The manifest goes last."""
    group, files, checksums = store / GROUP, {".zgroup": arrays.GROUP}, {}
    n_blocks = len(tables["block_rows"]) - 1
    variable = {"dtype": "|O", "filters": [{"id": "vlen-bytes"}], "compressor": None}
    blocks = OwnArray.new(group / BLOCKS, (n_blocks,), (1,), **variable)
    files |= blocks.metadata_files(BLOCKS, [f"n_{BLOCKS}"])
    for name, dtype in TABLES.items():
        values, compressor = tables[name].astype(dtype), COMPRESSOR.get_config()
        length = min(len(values), TABLE_CHUNK)
        array = OwnArray.new(
            group / name, values.shape, (length,), dtype=dtype, compressor=compressor
        )
        array.write_all(values)
        checksums[name] = chunks.checksum(array.stored())
        files |= array.metadata_files(name, [f"n_{name}"])
    chunks.write_json(group, files)
    manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, "build": f"{build:016x}"}
    chunks.write_json(group, {".zattrs": manifest | facts | {"checksums": checksums}})


class CallChecksums:
    """Sums the checksums of the bands of stored chunks in which some records lie."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays = arrays
        self.known: dict[tuple[str, int], int] = {}

    def of(self, first: int, stop: int) -> int:
        total = 0
        for array in self.arrays:
            for band in range(first // array.chunks[0], (stop - 1) // array.chunks[0] + 1):
                if (key := (array.location.url, band)) not in self.known:
                    self.known[key] = chunks.checksum(array.stored([band]))
                total += self.known[key]
        return total % 2**32


def compress_block(pieces: Sequence[Carriers]) -> tuple[bytes, np.ndarray]:
    """Return the body of a block, and each row's number of entries."""
    counts = np.concatenate([np.diff(piece.offsets) for piece in pieces])
    background = np.concatenate([piece.background for piece in pieces])
    encoded = [_encode(piece.offsets, piece.sample, piece.dose) for piece in pieces]
    parts = [(counts << 1 | background >> 1).astype("<u4"), *(words for words, _ in encoded)]
    if not all(are_calls for _, are_calls in encoded):
        parts += [piece.dose.view("<u4") for piece in pieces]
    return COMPRESSOR.encode(np.concatenate(parts)), counts


def seal_block(body: bytes, build: int, block: int, records: range, calls_checksum: int) -> bytes:
    item = HEADER.pack(build, block, records.start, records.stop, calls_checksum) + body
    item += zlib_ng.crc32(item).to_bytes(CRC_BYTES, "little")
    return FRAME.pack(1, len(item)) + item


@dataclass(frozen=True, eq=False)
class IndexReader:
    store: Location
    build: int
    block_rows: np.ndarray
    call_arrays: Sequence[Array]

    def stream(self, variants: np.ndarray) -> Iterator[Carriers]:
        checksums = CallChecksums(self.call_arrays)
        for block, rows in by_block(variants, self.block_rows):
            words = self._read_block(block, checksums)
            first, stop = self.block_rows[block : block + 2]
            yield from _block_carriers(words, stop - first, rows - first)

    def verify(self) -> None:
        """Check every block against the calls."""
        checksums = CallChecksums(self.call_arrays)
        for block in range(len(self.block_rows) - 1):
            self._read_block(block, checksums)

    def _read_block(self, block: int, checksums: CallChecksums) -> np.ndarray:
        content = next(chunks.read_files(self.store / GROUP / BLOCKS, [str(block)]))
        item = memoryview(content or b"")[FRAME.size :]
        crc = int.from_bytes(item[-CRC_BYTES:], "little")
        if len(item) <= HEADER.size + CRC_BYTES or zlib_ng.crc32(item[:-CRC_BYTES]) != crc:
            raise stale(self.store, f"its block {block} is missing or damaged")
        build, number, first, stop, calls_checksum = HEADER.unpack_from(item)
        if (build, number) != (self.build, block):
            raise stale(self.store, f"its block {block} comes from another import")
        if checksums.of(first, stop) != calls_checksum:
            raise stale(self.store, "the calls changed after it was built")
        return np.frombuffer(COMPRESSOR.decode(item[HEADER.size : -CRC_BYTES]), "<u4")


@dataclass(frozen=True, eq=False)
class HeldIndex:
    """The bodies of an index's blocks, in memory."""

    block_rows: np.ndarray
    bodies: Sequence[bytes]

    @property
    def n_bytes(self) -> int:
        return sum(map(len, self.bodies))

    def stream(self, variants: np.ndarray) -> Iterator[Carriers]:
        for block, rows in by_block(variants, self.block_rows):
            words = np.frombuffer(COMPRESSOR.decode(self.bodies[block]), "<u4")
            first, stop = self.block_rows[block : block + 2]
            yield from _block_carriers(words, stop - first, rows - first)


def _block_carriers(words: np.ndarray, n_rows: int, rows: np.ndarray) -> Iterator[Carriers]:
    counts = (words[:n_rows] >> 1).astype(np.int64)
    background = (2 * (words[:n_rows] & 1)).astype(np.uint8)
    starts, n_entries = np.cumsum(counts) - counts, counts.sum()
    entries, dosages = words[n_rows : n_rows + n_entries], words[n_rows + n_entries :].view("<f4")
    for start, stop in bounded_spans(counts[rows]):
        some = rows[start:stop]
        offsets = np.r_[0, np.cumsum(counts[some])]
        sample, dose = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32)
        _decode(entries, dosages, starts[some], offsets, DOSE_OF_CODE, sample, dose)
        yield Carriers(offsets, sample, dose, background[some])


@kernel
def _encode(offsets: np.ndarray, sample: np.ndarray, dose: np.ndarray) -> tuple[np.ndarray, bool]:
    """Write each entry as 4 * (samples skipped) + code, and say whether the codes suffice."""
    words, are_calls = np.empty(len(sample), np.uint32), True
    for j in range(len(offsets) - 1):
        previous = -1
        for e in range(offsets[j], offsets[j + 1]):
            code = 3 if np.isnan(dose[e]) else int(dose[e])
            are_calls &= code == 3 or code == dose[e]
            words[e], previous = (sample[e] - previous - 1) << 2 | code, sample[e]
    return words, are_calls


@kernel
def _decode(
    entries: np.ndarray,
    dosages: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    dose_of_code: np.ndarray,
    sample: np.ndarray,
    dose: np.ndarray,
) -> None:
    for j in range(len(starts)):
        samples, doses = sample[offsets[j] : offsets[j + 1]], dose[offsets[j] : offsets[j + 1]]
        words, previous = entries[starts[j] :], -1
        for e in range(len(samples)):
            previous += (words[e] >> 2) + 1
            samples[e], doses[e] = previous, dose_of_code[words[e] & 3]
        if len(dosages):
            given = dosages[starts[j] :]
            for e in range(len(samples)):
                doses[e] = given[e]
