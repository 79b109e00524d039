"""One trait's group of null.zarr: named arrays, each with a checksum.

Chunks are not compressed. Scores and covariates are full-precision numbers that would not shrink,
and a reader that runs no codec cannot be made to run anything by a file.
"""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

from dlong.files.arrays import GROUP, OwnArray
from dlong.files.chunks import write_json
from dlong.files.storage import Location

CHUNK_BYTES = 32 << 20


class DamageError(Exception):
    """The location in the store that is missing, or is not what was written."""


class GroupWriter:
    """Writes arrays under a group, and lists them in `manifest`."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.manifest: dict[str, dict[str, Any]] = {}

    def put(self, path: str, values: np.ndarray, *dimensions: str) -> None:
        values = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
        n_chunks = values.nbytes // CHUNK_BYTES + 1
        chunks = [max(size, 1) for size in (-(-len(values) // n_chunks), *values.shape[1:])]
        entry = {"dtype": values.dtype.str, "shape": values.shape, "chunks": chunks}
        array = _array(self.location / path, entry)
        files = {str(parent / ".zgroup"): GROUP for parent in PurePosixPath(path).parents}
        write_json(self.location, files | array.metadata_files(path, list(dimensions)))
        if values.size:
            array.write_all(values)
        self.manifest[path] = entry | {"crc32": _checksum(values)}


class GroupReader:
    """Reads the arrays that a manifest lists."""

    def __init__(self, location: Location, manifest: Mapping[str, Mapping[str, Any]]) -> None:
        self.location, self.manifest = location, manifest

    def __getitem__(self, path: str) -> np.ndarray:
        entry = self.manifest[path]
        if np.dtype(entry["dtype"]).hasobject:
            raise DamageError(self.location / path)
        try:
            values = _array(self.location / path, entry).read_all()[0]
        except ValueError:
            raise DamageError(self.location / path) from None
        if _checksum(values) != entry["crc32"]:
            raise DamageError(self.location / path)
        return values


def _array(location: Location, entry: Mapping[str, Any]) -> OwnArray:
    return OwnArray.new(
        location, entry["shape"], entry["chunks"], dtype=entry["dtype"], compressor=None
    )


def _checksum(values: np.ndarray) -> int:
    return zlib_ng.crc32(values.reshape(-1).view(np.uint8).data)
