"""Read tables of results: their tests, one trait's rows, and the threshold of significance."""

import math
from typing import Any

import numpy as np
import pandas as pd

from dlong.core.errors import InputError

# A DataFrame, or the xarray.Dataset that `dlong.scan` returns.
Results = Any

FAMILY_WISE_ERROR = 0.05
TEST_FAMILIES = {
    "Level": {
        "omnibus": "Omnibus",
        "lskat": "LSKAT",
        "lbt": "LBT",
        "skato": "SKAT-O",
        "acatv": "ACAT-V",
        "lskat_liu": "LSKAT, Liu",
    },
    "Change over time": {"lskat_time": "LSKAT time", "lbt_time": "LBT time", "joint": "Joint"},
    "One value a person": {
        "skat_avg": "SKAT average",
        "bt_avg": "Burden average",
        "skat_bl": "SKAT baseline",
        "bt_bl": "Burden baseline",
    },
}
GENE_TESTS = {"gene": "Level", "gene_time": "Change over time"}
TEST_NAMES = GENE_TESTS | {k: v for family in TEST_FAMILIES.values() for k, v in family.items()}


def as_frame(results: Results) -> pd.DataFrame:
    if isinstance(results, pd.DataFrame):
        return results
    return results.to_dataframe().reset_index().drop(columns="row", errors="ignore")


def rows_of_trait(results: Results, trait: str | None) -> pd.DataFrame:
    """Return one trait's rows. `trait` may be None if there is only one."""
    frame = as_frame(results)
    traits = list(frame["trait"].unique())
    if len(traits) <= 1 and trait in (None, *traits):
        return frame
    if trait not in traits:
        raise InputError(f"Choose a trait with trait=: the results have {', '.join(traits)}.")
    return frame[frame["trait"] == trait]


def tests_in(frame: pd.DataFrame) -> list[str]:
    """List the tests that were run, the main one first. If none gave a p-value, list them all."""
    present = [test for test in TEST_NAMES if f"mlog10p_{test}" in frame]
    return [test for test in present if frame[f"mlog10p_{test}"].notna().any()] or present


def strength(frame: pd.DataFrame, test: str) -> np.ndarray:
    """Return a test's -log10 p for each row, NaN where it has none."""
    if f"mlog10p_{test}" not in frame:
        return np.full(len(frame), np.nan)
    return frame[f"mlog10p_{test}"].to_numpy(float, na_value=np.nan)


def main_strength(frame: pd.DataFrame, family: str = "Level") -> np.ndarray:
    """Return each row's -log10 p from the first test of a family that gives it one."""
    values = np.full(len(frame), np.nan)
    for test in TEST_FAMILIES[family]:
        values = np.where(np.isnan(values), strength(frame, test), values)
    return values


def bonferroni(mlog10p: np.ndarray) -> float:
    """Return the -log10 p that keeps the family-wise error over these tests at 5%."""
    return -math.log10(FAMILY_WISE_ERROR / max(1, np.count_nonzero(np.isfinite(mlog10p))))


def strongest(mlog10p: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of the smallest p-values, the smallest first."""
    order = np.argsort(-mlog10p, kind="stable")[:count]
    return order[np.isfinite(mlog10p[order])]


def set_names(frame: pd.DataFrame) -> np.ndarray:
    """Describe each row's mask and frequency limit, as in "LoF, MAF ≤ 1%"."""
    masks, mask_names = pd.factorize(frame["mask"], use_na_sentinel=False)
    max_maf = np.where(frame.get("singletons", 0), 0, frame["max_maf"])
    limits, limit_values = pd.factorize(max_maf, use_na_sentinel=False)
    names = [_set_name(mask, limit) for mask in mask_names for limit in limit_values]
    return np.array(names, object)[masks * len(limit_values) + limits]


def _set_name(mask: str, max_maf: float) -> str:
    parts = [] if mask == "all" else [str(mask)]
    if max_maf == 0:
        parts.append("singletons")
    elif max_maf < 0.5:
        parts.append(f"MAF ≤ {100 * max_maf:g}%")
    return ", ".join(parts) or "any MAF"
