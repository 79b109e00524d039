"""Write tables of results, and read them back."""

import gzip
import hashlib
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import xarray as xr

from dlong.core.errors import InputError
from dlong.files.arrays import write_dataset
from dlong.files.storage import Location

# In format 1, the effects of a ranked trait were on the scale of its ranks.
FORMAT_VERSION = 2
# The statuses of rows that should have been tested.
INCOMPLETE = frozenset({"failed", "too_large", "not_computable"})
# Spreadsheets run a cell that starts like this, unless an apostrophe comes first.
FORMULA_START = r"^(\s*[=+@-].|[\t\r])"


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write tab-separated text, with 12 significant digits and NA for what is missing."""
    with path.open("w", encoding="utf-8", newline="") as file:
        _write(table, file, header=True)


def write_gzipped_table(parts: Iterable[pd.DataFrame], path: Path) -> None:
    """Write a table that comes in parts, holding one at a time."""
    with gzip.open(path, "wt", compresslevel=1, encoding="utf-8", newline="") as file:
        for number, part in enumerate(parts):
            _write(part, file, header=number == 0)


def join_tables(parts: Iterable[Location], path: Path) -> None:
    """Append those of the tables that exist, under one header."""
    if not (present := [part for part in parts if part.exists()]):
        return
    compression = "gzip" if path.suffix == ".gz" else None
    with gzip.open(path, "wb", compresslevel=1) if compression else path.open("wb") as joined:
        for number, part in enumerate(present):
            with part.fs.open(part.url, compression=compression) as table:
                if number:
                    table.readline()
                shutil.copyfileobj(table, joined)


def _write(table: pd.DataFrame, file: IO[str], header: bool) -> None:
    safe = table.copy(deep=False)
    for name in table:
        if not pd.api.types.is_numeric_dtype(table[name]):
            codes, values = pd.factorize(table[name], use_na_sentinel=False)
            safe[name] = _as_text(values).to_numpy(object)[codes]
    safe.columns = _as_text(table.columns)
    safe.to_csv(
        file,
        sep="\t",
        index=False,
        header=header,
        float_format="%.12g",
        na_rep="NA",
        lineterminator="\n",
    )


def _as_text(values: pd.Index) -> pd.Index:
    text = pd.Index([None if pd.isna(each) or each == "" else str(each) for each in values], object)
    if text.isna().all():
        return text
    # Signs alone, as in a meta-analysis' direction, can run nothing.
    is_signs = text.str.fullmatch("[+?-]+", na=False)
    return text.where(is_signs, text.str.replace(FORMULA_START, r"'\1", regex=True))


def to_dataset(table: pd.DataFrame) -> xr.Dataset:
    """Put the columns along one ``row`` dimension."""
    columns = {name: ("row", np.asarray(table[name])) for name in table}
    attributes = {"format_version": FORMAT_VERSION, "columns": list(table), **table.attrs}
    return xr.Dataset(columns, attrs=attributes)


def to_table(results: xr.Dataset | pd.DataFrame) -> pd.DataFrame:
    """Undo `to_dataset`. A column that was made a coordinate comes back too."""
    if isinstance(results, pd.DataFrame):
        return results
    columns = results.variables.items()
    table = pd.DataFrame({name: column.values for name, column in columns if name != "row"})
    table.attrs = {name: value for name, value in results.attrs.items() if name == "kinds"}
    return table


def write_results(results: xr.Dataset, path: Path) -> None:
    stored = results.assign_attrs(checksum=_checksum(results))
    encoding = {name: {"chunks": (max(len(results[name]), 1),)} for name in results.data_vars}
    write_dataset(stored, path, mode="w-", consolidated=True, encoding=encoding)


def read_results(folder: Location) -> xr.Dataset:
    """Read a folder's ``results.zarr``. Zarr would fill a lost chunk in without a word."""
    store = folder / "results.zarr"
    if not (folder / "run.json").exists() or not store.exists():
        raise InputError(f"{folder} holds no finished scan: run.json or results.zarr is absent.")
    damaged = InputError(f"{store} is damaged or incomplete. Copy it again, or repeat the scan.")
    try:
        results = xr.open_zarr(
            store.fs.get_mapper(store.url), chunks=None, consolidated=True
        ).load()
    except (KeyError, ValueError, RuntimeError, FileNotFoundError) as error:
        raise damaged from error
    if (version := results.attrs.get("format_version", 0)) > FORMAT_VERSION:
        raise InputError(f"{store} has format {version}, from a later dlong. Upgrade dlong.")
    if results.attrs.pop("checksum", None) != _checksum(results):
        raise damaged
    # zarr 3 gives text another dtype than a scan does.
    text = {name: each.astype(object) for name, each in results.items() if each.dtype.kind in "TU"}
    return results.assign(text)[results.attrs["columns"]]


def require_one_meaning(parts: Sequence[xr.Dataset]) -> None:
    """Refuse results whose effects do not mean the same."""
    versions = {part.attrs["format_version"] for part in parts}
    scales = {scale for part in parts for scale in part["effect_scale"].to_numpy()}
    if len(versions) > 1 or (versions != {1} and {"rank_normal", "trait"} <= scales):
        raise InputError(
            "Some of these results, or their null models, are from dlong 0.1.0. There, beta_allele "
            "and the other effects of a ranked trait are not in its units, so they do not belong "
            "in one table with later ones. Fit and scan those again."
        )


def _checksum(results: xr.Dataset) -> str:
    digest = hashlib.sha256()
    for name in sorted(map(str, results.data_vars)):
        values = results.variables[name].values  # to_numpy would import Pint, to ask about it
        if values.dtype.kind in "if":
            digest.update(np.where(np.isnan(values), np.nan, values).astype("<f8").tobytes())
        else:
            digest.update("\0".join(map(str, values)).encode())
    return digest.hexdigest()
