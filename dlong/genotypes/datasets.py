"""Genotypes in an `xarray.Dataset`, in memory or lazy."""

import secrets
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlong.core.errors import InputError
from dlong.genotypes.array_calls import CallArray, unpacked
from dlong.genotypes.fileset import (
    Fileset,
    as_index,
)
from dlong.genotypes.vcz import SMALL, call_array_names, quality_array_names, vcz_fileset
from dlong.options.genotypes import CallFilter

DATASET, UNCHUNKED_RECORDS = "the dataset", 1000


def open_dataset(dataset: Any, hard_calls: bool, rule: CallFilter) -> Fileset:
    if not hasattr(dataset, "data_vars"):
        raise InputError(
            f"geno must be a path, a URL or an xarray.Dataset, not a {type(dataset).__name__}."
        )

    def rows(name: str) -> CallArray:
        return LazyRows(_in_order(dataset, name))

    chosen = call_array_names(DATASET, dataset.variables, hard_calls, rows)
    present = [name for name in SMALL if name in dataset.variables]
    small = {name: _in_order(dataset, name) for name in present}
    values = {name: unpacked(computed(v), v.attrs) for name, v in small.items()}
    arrays = {role: rows(name) for role, name in chosen.items()}
    # Neither a Dask token nor `encoding` changes when the calls behind them do.
    identity = {"dataset": secrets.token_hex(16)}
    judges = quality_array_names(dataset.variables, rule)
    quality = None if judges is None else {field: rows(name) for field, name in judges.items()}
    return vcz_fileset(DATASET, values, dataset.attrs, chosen, arrays, identity, rule, quality)


def _in_order(dataset: Any, name: str) -> Any:
    first = {"call": ("variants", "samples"), "variant": ("variants",), "sample": ("samples",)}
    dimensions, variable = first.get(name.partition("_")[0], ()), dataset.variables[name]
    if not set(dimensions) <= set(variable.dims):
        raise InputError(
            f"In {DATASET}, {name} must lie along {' and '.join(dimensions)}, not {variable.dims}. "
            "To select one variant or sample, give isel a list."
        )
    return _unmasked(name, variable).transpose(*dimensions, ...)


def _unmasked(name: str, variable: Any) -> Any:
    """Put back the fill value that xarray turned into NaN when it opened a store."""
    fill, stored = (
        variable.encoding.get("_FillValue"),
        variable.encoding.get("dtype", np.dtype(float)),
    )
    if fill is None or variable.dtype.kind != "f":
        return variable
    if np.dtype(stored).kind in "iub" and name in ("call_genotype", *SMALL):
        return variable.fillna(fill).round().astype(np.int64 if name in SMALL else np.int16)
    if fill == 0 and not variable.encoding.get("add_offset"):
        raise InputError(
            f"In {DATASET}, xarray took every 0 of {name} for a missing value. "
            "Open the store with mask_and_scale=False, or give its path."
        )
    return variable


def computed(variable: Any) -> np.ndarray:
    # A task must not wait for other tasks of its cluster. Persisted data has to come from its
    # own, and only local threads ever see any: `Parcel` refuses to send it.
    distributed = sys.modules.get("distributed")
    persisted = distributed.futures_of(variable.data) if distributed and variable.chunks else []
    scheduler = persisted[0].client if persisted else "synchronous"
    return np.asarray(variable.compute(scheduler=scheduler).values)


@dataclass(frozen=True, eq=False)
class LazyRows:
    variable: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.variable.shape

    @property
    def band_starts(self) -> np.ndarray:
        if self.variable.chunks is None:
            return np.arange(0, self.shape[0], UNCHUNKED_RECORDS)
        starts = np.unique(np.cumsum([0, *self.variable.chunks[0]]))
        return starts[starts < self.shape[0]]

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.variable.attrs

    def read(self, rows: np.ndarray) -> np.ndarray:
        return computed(self.variable[as_index(rows)])
