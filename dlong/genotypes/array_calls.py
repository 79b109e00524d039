"""The ``call_*`` arrays of VCF Zarr, unpacked and decoded into `Calls`."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dlong.core.errors import InputError
from dlong.genotypes import call_filter
from dlong.genotypes.calls import NOT_CALLED, PADDING, PIECE_CALLS, Calls
from dlong.genotypes.fileset import (
    Alleles,
    as_index,
    by_block,
    in_groups,
)
from dlong.genotypes.format_fields import (
    PER_ALT,
    diploid_dosages,
    to_ploidy_of_calls,
    two_alleles,
)
from dlong.options.genotypes import CallFilter

# More than a piece, because each chunk is decoded again for each read from its band.
READ_BYTES = 1 << 28
# The attributes by which xarray and netCDF pack numbers.
SCALING, MISSING_MARKS = ("scale_factor", "add_offset"), ("_FillValue", "missing_value")
# Unpacking can round a dosage of 0 to a little below, and anything lower means missing.
LEAST_DOSE = -0.005


class CallArray(Protocol):
    """A ``call_*`` array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def band_starts(self) -> np.ndarray: ...

    @property
    def attributes(self) -> Mapping[str, Any]: ...

    def read(self, rows: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class ArrayCalls:
    name: str
    alleles: Alleles
    dosage_field: str
    rule: CallFilter
    quality: Mapping[str, CallArray]
    genotype: CallArray | None = None
    dosage: CallArray | None = None

    @property
    def arrays(self) -> list[Any]:
        return [array for array in (self.dosage, self.genotype) if array is not None]

    @property
    def starts(self) -> np.ndarray:
        return self.arrays[0].band_starts

    def pieces(self, records: np.ndarray) -> Iterator[Calls]:
        sizes = [(self.genotype, 1), (self.dosage, 4), *((a, 2) for a in self.quality.values())]
        record_bytes = sum(size * int(np.prod(a.shape[1:])) for a, size in sizes if a is not None)
        for _, in_band in by_block(records, self.starts):
            for group in in_groups(in_band, READ_BYTES // record_bytes):
                yield from self._decode(group)

    def _decode(self, records: np.ndarray) -> Iterator[Calls]:
        n_alts = self.alleles.n_alts(records)
        dosage, haploid = self._dosages(self.dosage, records) if self.dosage else (None, None)
        parts = in_groups(np.arange(len(records)), PIECE_CALLS // self.arrays[0].shape[1])
        if self.genotype is None:
            assert dosage is not None
            if haploid is not None:
                dosage[haploid] /= 2
            for at in map(as_index, parts):
                single = None if haploid is None else haploid[at]
                yield Calls.of_dosages(self.name, n_alts[at], dosage[at], single)
            return
        genotype = two_alleles(self._calls(self.genotype, records), dosage)
        if self.quality or haploid is not None:
            genotype = genotype.copy()  # It may be a view of the user's own Dataset.
        if dosage is not None and haploid is not None:
            to_ploidy_of_calls(dosage, genotype)
        tally = self._judge(records, n_alts, genotype, dosage)
        for at in map(as_index, parts):
            own = None if dosage is None else dosage[at]
            yield Calls.of_genotypes(self.name, n_alts[at], genotype[at], own, None, tally[at])

    def _judge(
        self,
        records: np.ndarray,
        n_alts: np.ndarray,
        genotype: np.ndarray,
        dosage: np.ndarray | None,
    ) -> np.ndarray:
        tally = np.zeros((len(records), len(call_filter.OUTCOMES)), np.int64)
        fields = {
            field: array.read(records)
            if field == "FT"
            else _read(array, records, (PADDING, np.inf))
            for field, array in self.quality.items()
        }
        dosage = np.empty((*genotype.shape[:2], 0), np.float32) if dosage is None else dosage
        for at, n in enumerate(n_alts.tolist() if fields else ()):
            record = {field: values[at] for field, values in fields.items()}
            call_filter.judge(self.name, self.rule, record, n, genotype[at], dosage[at], tally[at])
        return tally

    def _calls(self, array: CallArray, records: np.ndarray) -> np.ndarray:
        values = _read(array, records, (PADDING, self.alleles.n_alts(records).max()))
        values = np.rint(values).astype(np.int8) if _is_scaled(array.attributes) else values
        if values.dtype.kind not in "iu" or values.ndim != 3:
            raise InputError(
                f"In {self.name}, call_genotype must hold integers by variant, sample and ploidy, "
                f"with {NOT_CALLED} for a missing allele. If xarray turned them into floats, open "
                "the store with mask_and_scale=False."
            )
        return values.astype(np.int8, copy=False)

    def _dosages(
        self, array: CallArray, records: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return dosages and, from a field that tells it, who is haploid."""
        values, n_alts = read_numbers(array, records), self.alleles.n_alts(records)
        if self.dosage_field not in PER_ALT:
            dosage = np.full((*values.shape[:2], n_alts.max()), np.nan, np.float32)
            haploid = np.empty(values.shape[:2], bool)
            for j, n in enumerate(n_alts):
                dosage[j, :, :n], haploid[j] = diploid_dosages(self.dosage_field, values[j], n)
            return dosage, haploid
        if (lacking := n_alts.max() - values.shape[2]) > 0:
            # One number for several ALT alleles does not say which it counts.
            too_few = n_alts > values.shape[2]
            values = np.pad(values, [(0, 0), (0, 0), (0, lacking)], constant_values=np.nan)
            values[too_few] = np.nan
        return values, None


def read_numbers(array: CallArray, records: np.ndarray) -> np.ndarray:
    """Read dosages or probabilities, by record, sample and value."""
    values = _read(array, records, (LEAST_DOSE, 2))
    # This also replaces VCF Zarr's signalling NaNs, of which NumPy's arithmetic would warn.
    values = np.where(values >= LEAST_DOSE, values, np.float32(np.nan))
    np.maximum(values, 0, out=values)
    return values.astype(np.float32, order="C", copy=False).reshape(*values.shape[:2], -1)


def unpacked(values: np.ndarray, attributes: Mapping[str, Any]) -> np.ndarray:
    """Undo the `SCALING` of an array of whole numbers."""
    return (
        np.rint(_scaled(values, attributes)).astype(np.int64) if _is_scaled(attributes) else values
    )


def _is_scaled(attributes: Mapping[str, Any]) -> bool:
    return any(key in attributes for key in SCALING)


def _scaled(values: np.ndarray, attributes: Mapping[str, Any]) -> np.ndarray:
    if attributes.get("_Unsigned") == "true":
        values = values.view(values.dtype.str.replace("i", "u"))
    return values * np.float64(attributes.get("scale_factor", 1)) + attributes.get("add_offset", 0)


def _read(array: CallArray, records: np.ndarray, possible: tuple[float, float]) -> np.ndarray:
    """Undo the `SCALING` of calls or dosages, and put -1 in place of their `MISSING_MARKS`.

    A Zarr fill value also serves as such a mark, but is 0 by default. So a mark that stands for a
    `possible` value is that value, unless the array is scaled and the mark is not 0.
    """
    stored, attributes = array.read(records), array.attributes
    is_scaled = _is_scaled(attributes)
    values = _scaled(stored, attributes) if is_scaled else stored
    for mark in _marks(attributes):
        is_possible = possible[0] <= _scaled(np.array(mark), attributes) <= possible[1]
        if not is_possible or (is_scaled and mark != 0):
            values = np.where(stored == mark, np.int8(NOT_CALLED), values)
    return values


def _marks(attributes: Mapping[str, Any]) -> list[float]:
    marks: list[float] = []
    for given in (attributes.get(key) for key in MISSING_MARKS):
        if isinstance(given, str):  # Zarr's spelling of NaN, or xarray's of a float in format 3.
            given = np.frombuffer(base64.b64decode(given), "<f8") if given.endswith("=") else None
        marks += np.array(given, float).ravel().tolist()
    return [mark for mark in marks if np.isfinite(mark)]
