"""Write one band of a store: its chunks of calls, and its blocks of the index."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlong.core.carriers import Carriers
from dlong.core.errors import InputError
from dlong.files.arrays import Array
from dlong.files.chunks import checksum, list_files, read_files, write_files
from dlong.files.storage import Location
from dlong.genotypes import index
from dlong.genotypes.call_chunks import CallChunks
from dlong.genotypes.call_filter import OUTCOMES, tally_of
from dlong.genotypes.fileset import Piece, by_block
from dlong.genotypes.layout import StoreLayout
from dlong.genotypes.packed import PackedCalls
from dlong.genotypes.readers import CallReader, Placing, placed
from dlong.genotypes.store import IMPORT_FOLDER

OWNER = "owner"


@dataclass(frozen=True, eq=False)
class SourcePiece:
    """A piece of the calls of reader `source`, whose first record there is `first`."""

    source: int
    first: int
    piece: Piece


@dataclass(frozen=True, eq=False)
class Writer:
    """Everything that an import's tasks share.

    Attributes
    ----------
    source_starts, band_starts, block_starts
        Ascending records, each followed by the number of records. Blocks never straddle bands.
    placings
        As in `Sources`.
    layout
        None if the calls are already there, and only the index is written.
    indexed
        The arrays that the index is tied to.
    owner
        Tells this import from a later one that has taken over the store.
    """

    out: Location
    build: int
    owner: bytes
    readers: Sequence[CallReader]
    placings: Sequence[Placing | None]
    source_starts: np.ndarray
    band_starts: np.ndarray
    block_starts: np.ndarray
    layout: StoreLayout | None
    indexed: Sequence[Array]

    def check_owner(self) -> None:
        if (self.out / IMPORT_FOLDER / OWNER).read_bytes() != self.owner:
            raise InputError(
                f"Another import has taken over {self.out}, or the folder was removed. "
                "Let that one finish, or choose another store."
            )

    def write_bands(self, bands: Sequence[int]) -> None:
        """Write ascending bands, in one pass over the sources."""
        spans = [self.band_starts[band : band + 2] for band in bands]
        parts = self._parts(np.concatenate([np.arange(*span) for span in spans]))
        chunks = CallChunks(self.layout.calls) if self.layout else None
        for band, (first, stop) in zip(bands, spans, strict=True):
            self._write_band(band, first, stop, parts, chunks)

    def _parts(self, records: np.ndarray) -> Iterator[SourcePiece]:
        """Yield the records' calls, in parts that each lie within one block."""
        for source, some in by_block(records, self.source_starts):
            start, at = self.source_starts[source], 0
            for each in self.readers[source].calls.pieces(some - start):
                # Packed calls are listed once, for both the index and the chunks.
                piece, done = each.listed() if isinstance(each, PackedCalls) else each, 0
                for _, within in by_block(some[at : at + len(piece)], self.block_starts):
                    yield SourcePiece(
                        source, within[0] - start, piece.between(done, done + len(within))
                    )
                    done += len(within)
                at += done

    def _write_band(
        self,
        band: int,
        first: int,
        stop: int,
        parts: Iterator[SourcePiece],
        chunks: CallChunks | None,
    ) -> None:
        checksums = index.CallChecksums(self.indexed)
        if self.layout is None:
            # Taken before decoding, so that a change in between shows as a stale index.
            checksums.of(first, stop)
        blocks = range(*np.searchsorted(self.block_starts, [first, stop]))
        spans = [range(*self.block_starts[block : block + 2]) for block in blocks]
        held, bodies, entries, tally = [], [], [], np.zeros(len(OUTCOMES), np.int64)
        for records in spans:
            own = list(_next_records(parts, len(records)))
            body, counts = index.compress_block([c for part in own for c in self._carriers(part)])
            held += own if self.layout else []
            bodies.append(body)
            entries += counts.tolist()
            tally += sum(tally_of(part.piece) for part in own)
        files = self._call_files(chunks, band, held, checksums) if chunks else {}
        for block, records, body in zip(blocks, spans, bodies, strict=True):
            tie = checksums.of(records.start, records.stop)
            sealed = index.seal_block(body, self.build, block, records, tie)
            files[f"{index.GROUP}/{index.BLOCKS}/{block}"] = sealed
        self.check_owner()
        write_files(self.out, files)
        sizes = {name: len(content) for name, content in files.items()}
        receipt = {"build": self.build, "files": sizes, "entries": entries, "tally": tally.tolist()}
        write_files(self.out / IMPORT_FOLDER, {str(band): json.dumps(receipt).encode()})

    def _carriers(self, part: SourcePiece) -> Iterator[Carriers]:
        reader = self.readers[part.source]
        rows = np.arange(*reader.alleles.first_row(part.first + np.array([0, len(part.piece)])))
        return placed(reader.carriers(part.piece, rows), self.placings[part.source])

    def _call_files(
        self,
        chunks: CallChunks,
        band: int,
        parts: list[SourcePiece],
        checksums: index.CallChecksums,
    ) -> dict[str, bytes]:
        assert self.layout
        pieces, n_alts = [], []
        files: dict[str, bytes] = {}
        for part in parts:
            placing, alleles = self.placings[part.source], self.readers[part.source].alleles
            pieces.append(placing.calls(part.piece.calls()) if placing else part.piece.calls())
            n_alts.append(alleles.n_alts(part.first + np.arange(len(part.piece))))
        for name, encoded in chunks.encode(pieces, n_alts).items():
            array = self.layout.calls[name]
            checksums.known[array.location.url, band] = checksum(encoded)
            files |= {f"{name}/{k}": c for k, c in zip(array.keys([band]), encoded, strict=True)}
        return files

    def receipts(self) -> dict[int, dict[str, Any]]:
        """Return the record of each band that is written whole, by this import's build."""
        names = [name for name in (self.out / IMPORT_FOLDER).names() if name.isdecimal()]
        folders = [index.GROUP, *(self.layout.calls if self.layout else ())] if names else []
        sizes = {
            f"{folder}/{name}": size
            for folder in folders
            for name, (size, _) in list_files(self.out / folder).items()
        }
        found = {}
        for name, content in zip(names, read_files(self.out / IMPORT_FOLDER, names), strict=True):
            try:
                receipt = json.loads(content or b"")
            except ValueError:
                continue  # The import was killed while it wrote this.
            if receipt["build"] == self.build and receipt["files"].items() <= sizes.items():
                found[int(name)] = receipt | {"entries": np.array(receipt["entries"], np.int32)}
        return found


def _next_records(parts: Iterator[SourcePiece], count: int) -> Iterator[SourcePiece]:
    while count:
        part = next(parts)
        count -= len(part.piece)
        yield part
