"""The chunks of a new store's ``call_*`` arrays, drawn from the few calls that are unusual.

Where those are rare, a chunk is written from its runs. Otherwise its memory is kept filled with
each record's usual call. The others are drawn in, and wiped once it is compressed, so only the
compressor has to pass over every call.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numcodecs
import numpy as np

from dlong.core.jit import kernel
from dlong.files.arrays import OwnArray
from dlong.files.run_chunks import chunk_of_runs
from dlong.genotypes.calls import Calls
from dlong.genotypes.layout import FLOAT_MISSING, FLOAT_PADDING
from dlong.genotypes.vcz import MASK, PHASED

GENOTYPE, DOSAGE = "call_genotype", "call_DS"
# Runs are the quicker way with at most this share of unusual calls, in chunks that are not tiny.
RARE_SHARE, LEAST_CHUNK_CALLS = 0.03, 1 << 16
# An array's values for one piece: by record for the usual call, and by entry.
Values = tuple[np.ndarray, np.ndarray]
# A chunk's values, and how often each is repeated.
Runs = tuple[np.ndarray, np.ndarray]


class CallChunks:
    """Encodes band after band, for one task."""

    def __init__(self, arrays: Mapping[str, OwnArray]) -> None:
        self._arrays = arrays
        self._band, self._width = arrays[GENOTYPE].chunks[:2]
        self._firsts = range(0, arrays[GENOTYPE].shape[1], self._width)
        # A call's two alleles are one word, and a dosage is its bits, which keeps each NaN apart.
        self._words: dict[str, tuple[int, type]] = {GENOTYPE: (1, np.int16), PHASED: (1, np.bool_)}
        self._words |= {DOSAGE: (arrays[DOSAGE].chunks[2], np.uint32)} if DOSAGE in arrays else {}
        self._chunks: dict[str, np.ndarray] = {}
        # The codec packbits puts the number of spare bits first.
        n_bits = 2 * self._band * self._width
        self._mask = np.zeros(1 + -(-n_bits // 8), np.uint8)
        self._mask[0] = -n_bits % 8
        self._compress_mask = numcodecs.get_codec(arrays[MASK].meta["compressor"]).encode

    @cached_property
    def _unphased(self) -> bytes:
        return self._arrays[PHASED].encode(np.zeros(self._arrays[PHASED].chunks, bool))

    def encode(
        self, pieces: Sequence[Calls], n_alts: Sequence[np.ndarray]
    ) -> dict[str, list[bytes]]:
        """Return each array's chunks of the band that these pieces make up."""
        values: dict[str, list[Values]] = {}
        if any(piece.phased is not None for piece in pieces):
            values[PHASED] = list(map(_phases, pieces))
        if DOSAGE in self._arrays:
            width = self._arrays[DOSAGE].chunks[2]
            values[DOSAGE] = [_dosages(p, n, width) for p, n in zip(pieces, n_alts, strict=True)]
        values[GENOTYPE] = list(map(_genotypes, pieces))
        encoded = self._from_runs(pieces, values)
        rows = np.cumsum([0, *map(len, pieces)]).tolist()
        for name in values.keys() - encoded.keys():
            encoded[name] = self._encode(name, pieces, rows, values[name])
        if MASK not in encoded:
            encoded[MASK] = [self._encode_mask(pieces, rows, first) for first in self._firsts]
        if PHASED not in encoded:
            encoded[PHASED] = [self._unphased] * len(self._firsts)
        return encoded

    def _from_runs(
        self, pieces: Sequence[Calls], values: dict[str, list[Values]]
    ) -> dict[str, list[bytes]]:
        """Return the chunks of the arrays for which the library would be slower."""
        n_calls, counts = self._band * self._width, [np.diff(piece.offsets) for piece in pieces]
        offsets = np.cumsum(np.concatenate([[0], *counts]))
        if n_calls < LEAST_CHUNK_CALLS or offsets[-1] > RARE_SHARE * n_calls * len(self._firsts):
            return {}
        sample, usual, genotype = (
            np.concatenate([getattr(piece, name) for piece in pieces])
            for name in ("sample", "usual", "genotype")
        )
        dosages = []
        if DOSAGE in values and self._arrays[DOSAGE].chunks[2] == 1:
            dosages = [np.concatenate(part).ravel() for part in zip(*values[DOSAGE], strict=True)]
        encoded: dict[str, list[Any]] = {}
        for first in self._firsts:
            where = (
                self._band,
                first,
                self._width,
                sample,
                _spans(offsets, sample, first, self._width),
            )
            runs = dict(zip((GENOTYPE, MASK), _call_runs(*where, usual, genotype), strict=True))
            runs |= {DOSAGE: _word_runs(*where, *dosages)} if dosages else {}
            for name, each in runs.items():
                encoded.setdefault(name, []).append(chunk_of_runs(*each))
        return {name: chunks for name, chunks in encoded.items() if all(chunks)}

    def _encode(
        self, name: str, pieces: Sequence[Calls], rows: list[int], values: list[Values]
    ) -> list[bytes]:
        if name not in self._chunks:
            depth, word = self._words[name]
            self._chunks[name] = np.zeros((self._band, self._width, depth), word)
        chunk, array, encoded = self._chunks[name], self._arrays[name], []
        usual = np.zeros_like(chunk[:, 0])
        usual[: rows[-1]] = np.concatenate([by_record for by_record, _ in values])
        for row in np.flatnonzero((usual != chunk[:, 0]).any(axis=1)):
            chunk[row] = usual[row]
        for first in self._firsts:
            for is_wiped in (False, True):
                for piece, row, own in zip(pieces, rows, values, strict=False):
                    _draw(chunk[row:], first, piece.offsets, piece.sample, *own, is_wiped)
                if not is_wiped:
                    encoded.append(array.encode(chunk.view(array.dtype)))
        return encoded

    def _encode_mask(self, pieces: Sequence[Calls], rows: list[int], first: int) -> bytes:
        self._mask[1:] = 0
        for piece, row in zip(pieces, rows, strict=False):
            where = row, first, self._width, piece.offsets, piece.sample
            _mark_absent(self._mask[1:], *where, piece.genotype)
        return self._compress_mask(self._mask)


def _genotypes(piece: Calls) -> Values:
    return np.repeat(piece.usual[:, None], 2, axis=1).view(np.int16), piece.genotype.view(np.int16)


def _phases(piece: Calls) -> Values:
    if piece.phased is None or piece.usual_phased is None:
        return np.zeros((len(piece), 1), bool), np.zeros((len(piece.sample), 1), bool)
    return piece.usual_phased.reshape(-1, 1), piece.phased.reshape(-1, 1)


def _dosages(piece: Calls, n_alts: np.ndarray, width: int) -> Values:
    usual, unusual = (
        np.full((n, width), FLOAT_MISSING, np.uint32) for n in (len(piece), len(piece.sample))
    )
    if piece.dosage is not None:
        usual[:] = 0
        usual.view(np.float32)[:, 0] = 2 * piece.usual
        given = piece.dosage[:, :width]
        np.copyto(unusual.view(np.float32)[:, : given.shape[1]], given, where=given >= 0)
    if (is_padding := np.arange(width) >= n_alts[:, None]).any():
        usual[is_padding] = FLOAT_PADDING
        unusual[np.repeat(is_padding, np.diff(piece.offsets), axis=0)] = FLOAT_PADDING
    return usual, unusual


@kernel
def _spans(offsets: np.ndarray, sample: np.ndarray, first: int, width: int) -> np.ndarray:
    """Find the start and stop of each record's entries of the samples of one chunk."""
    spans = np.empty((len(offsets) - 1, 2), np.int64)
    for j in range(len(spans)):
        own = sample[offsets[j] : offsets[j + 1]]
        for side in range(2):
            spans[j, side] = offsets[j] + np.searchsorted(own, first + side * width)
    return spans


@kernel
def _draw(
    chunk: np.ndarray,
    first: int,
    offsets: np.ndarray,
    sample: np.ndarray,
    usual: np.ndarray,
    unusual: np.ndarray,
    is_wiped: bool,
) -> None:
    for j, (start, stop) in enumerate(_spans(offsets, sample, first, chunk.shape[1])):
        for k in range(chunk.shape[2]):
            for e in range(start, stop):
                chunk[j, sample[e] - first, k] = usual[j, k] if is_wiped else unusual[e, k]


@kernel
def _mark_absent(
    bits: np.ndarray,
    row: int,
    first: int,
    width: int,
    offsets: np.ndarray,
    sample: np.ndarray,
    genotype: np.ndarray,
) -> None:
    for j, (start, stop) in enumerate(_spans(offsets, sample, first, width)):
        for e in range(start, stop):
            pair = 2 * np.int64(genotype[e, 0] < 0) + np.int64(genotype[e, 1] < 0)
            call = (row + j) * width + sample[e] - first
            bits[call >> 2] |= pair << (6 - 2 * (call & 3))


@kernel
def _word_runs(
    n_rows: int,
    first: int,
    width: int,
    sample: np.ndarray,
    spans: np.ndarray,
    usual: np.ndarray,
    unusual: np.ndarray,
) -> Runs:
    words = np.zeros(2 * (spans[:, 1] - spans[:, 0]).sum() + len(usual) + 1, unusual.dtype)
    lengths, at = np.ones(len(words), np.int32), 0
    for j in range(len(usual)):
        done = first
        for e in range(spans[j, 0], spans[j, 1]):
            words[at], words[at + 1], lengths[at] = usual[j], unusual[e], sample[e] - done
            at, done = at + 2, sample[e] + 1
        words[at], lengths[at], at = usual[j], first + width - done, at + 1
    lengths[at] = width * (n_rows - len(usual))
    return words, lengths


@kernel
def _call_runs(
    n_rows: int,
    first: int,
    width: int,
    sample: np.ndarray,
    spans: np.ndarray,
    usual: np.ndarray,
    genotype: np.ndarray,
) -> tuple[Runs, Runs]:
    """Return the runs of bytes of one chunk of calls, and of its mask."""
    n_entries = (spans[:, 1] - spans[:, 0]).sum()
    calls = np.empty(3 * n_entries + len(usual) + 1, np.uint8)
    masks = np.empty(2 * n_entries + 2, np.uint8)
    call_runs, mask_runs = np.empty(len(calls), np.int32), np.empty(len(masks), np.int32)
    masks[0], mask_runs[0] = -2 * n_rows * width % 8, 1
    at, last_mask, last_byte = 0, 0, -1
    for j in range(len(usual)):
        done = 0
        for e in range(spans[j, 0], spans[j, 1]):
            place, one, other = sample[e] - first, genotype[e, 0], genotype[e, 1]
            calls[at], calls[at + 1], calls[at + 2] = usual[j], one, other
            call_runs[at], call_runs[at + 1], call_runs[at + 2] = 2 * (place - done), 1, 1
            at, done, call = at + 3, place + 1, j * width + place
            if one < 0 or other < 0:
                if call >> 2 != last_byte:
                    masks[last_mask + 1], mask_runs[last_mask + 1] = 0, (call >> 2) - last_byte - 1
                    last_mask, last_byte = last_mask + 2, call >> 2
                    masks[last_mask], mask_runs[last_mask] = 0, 1
                masks[last_mask] |= (2 * (one < 0) + (other < 0)) << (6 - 2 * (call & 3))
        calls[at], call_runs[at], at = usual[j], 2 * (width - done), at + 1
    calls[at], call_runs[at] = 0, 2 * width * (n_rows - len(usual))
    masks[last_mask + 1], mask_runs[last_mask + 1] = 0, (n_rows * width + 3) // 4 - last_byte - 1
    return (calls, call_runs), (masks[: last_mask + 2], mask_runs[: last_mask + 2])
