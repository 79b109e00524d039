"""A trait's results as the report reads them: its tests, its hits and their best rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dlong.association.calibration import bonferroni
from dlong.core.errors import InputError
from dlong.core.gene_detail import GeneDetail
from dlong.core.kinds import LEVEL, Kind, kinds_in
from dlong.core.null_model import NullModel
from dlong.outputs.results import to_table
from dlong.outputs.verdict import Verdict
from dlong.scanner.gene_table import best_places

# A DataFrame, or the xarray.Dataset that `dlong.scan` returns.
Results = Any

_TESTS = {
    "omnibus": "Omnibus",
    "lskat": "LSKAT",
    "lbt": "LBT",
    "skato": "SKAT-O",
    "acatv": "ACAT-V",
    "lskat_liu": "LSKAT, Liu",
    "joint": "Joint",
}
COMPARATORS = {
    "skat_avg": "SKAT average",
    "bt_avg": "Burden average",
    "skat_bl": "SKAT baseline",
    "bt_bl": "Burden baseline",
}


def rows_of_trait(results: Results, trait: str | None) -> pd.DataFrame:
    """Return one trait's rows. `trait` may be None if there is only one."""
    frame = to_table(results)
    traits = list(frame["trait"].unique())
    if len(traits) <= 1 and trait in (None, *traits):
        return frame
    if trait not in traits:
        raise InputError(f"Choose a trait with trait=: the results have {', '.join(traits)}.")
    return frame[frame["trait"] == trait]


def of_kind(test: str, kind: Kind) -> str:
    """Return a kind's name for a test: ``lskat_time`` for ``lskat``, ``gene_time`` for ``gene``."""
    return kind.column(f"p_{test}").removeprefix("p_")


def titled(title: str, kind: Kind) -> str:
    """Tell a heading from that of the level: "LSKAT time"."""
    return title if kind == LEVEL else f"{title} {kind.label}"


def row_tests(kind: Kind) -> dict[str, str]:
    """Return the titles of a kind's tests of one row, by their names."""
    return {
        of_kind(test, kind): title if of_kind(test, kind) == test else titled(title, kind)
        for test, title in _TESTS.items()
        if test != "joint" or kind.joint
    }


def tests_in(frame: pd.DataFrame) -> dict[str, str]:
    """Return the titles of the tests that gave a p-value, the main one first, or else of all."""
    titles = {of_kind("gene", kind): kind.title for kind in kinds_in(frame)}
    for kind in kinds_in(frame):
        titles |= row_tests(kind)
    present = {t: title for t, title in (titles | COMPARATORS).items() if f"mlog10p_{t}" in frame}
    return {t: present[t] for t in present if frame[f"mlog10p_{t}"].notna().any()} or present


def strength(frame: pd.DataFrame, test: str) -> np.ndarray:
    """Return a test's -log10 p for each row, NaN where it has none."""
    if f"mlog10p_{test}" not in frame:
        return np.full(len(frame), np.nan)
    return frame[f"mlog10p_{test}"].to_numpy(float, na_value=np.nan)


def main_strength(frame: pd.DataFrame, kind: Kind = LEVEL) -> np.ndarray:
    """Return each row's -log10 p from the omnibus test or, without one, its better part."""
    omnibus, lskat, lbt = (strength(frame, of_kind(t, kind)) for t in ("omnibus", "lskat", "lbt"))
    return np.where(np.isnan(omnibus), np.fmax(lskat, lbt), omnibus)


def threshold_of(mlog10p: np.ndarray) -> float:
    """Return the -log10 p that keeps the family-wise error over these tests at 5%."""
    return float(bonferroni(np.count_nonzero(np.isfinite(mlog10p))))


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
    named = np.array(names, object)[masks * len(limit_values) + limits]
    return np.where(frame.get("control", 0) == 1, named + " (control)", named)


def _set_name(mask: str, max_maf: float) -> str:
    parts = [] if mask == "all" else [str(mask)]
    if max_maf == 0:
        parts.append("singletons")
    elif max_maf < 0.5:
        parts.append(f"MAF ≤ {100 * max_maf:g}%")
    return ", ".join(parts) or "any MAF"


class TraitTables:
    """A trait's rows of ``results.tsv`` and ``genes.tsv``, from a scan or a meta-analysis."""

    rows: pd.DataFrame
    genes: pd.DataFrame
    verdict: Verdict

    @cached_property
    def kinds(self) -> list[Kind]:
        """The level, and each other kind for which a gene has a p-value."""
        return [kind for kind in kinds_in(self.rows) if kind == LEVEL or self.n_tested(kind)]

    @cached_property
    def tests_of_genes(self) -> pd.DataFrame:
        """The rows but for those of a control mask, which are no evidence for their gene."""
        return self.rows[self.rows["control"] != 1] if "control" in self.rows else self.rows

    def strength(self, kind: Kind) -> np.ndarray:
        return strength(self.genes, of_kind("gene", kind))

    def n_tested(self, kind: Kind) -> int:
        return int(np.isfinite(self.strength(kind)).sum())

    def threshold(self, kind: Kind) -> float:
        return threshold_of(self.strength(kind))

    def hits(self, kind: Kind) -> set[str]:
        """Return the IDs of the genes that are significant after Bonferroni's correction."""
        return set(self.genes["gene_id"][self.strength(kind) >= self.threshold(kind)])

    @cached_property
    def all_hits(self) -> set[str]:
        return set().union(*map(self.hits, self.kinds))

    def best_rows(self, genes: pd.DataFrame, kind: Kind) -> pd.DataFrame:
        """Return the best row of each of these genes, in their order."""
        rows = self.tests_of_genes[self.tests_of_genes["gene_id"].isin(genes["gene_id"])]
        rows = rows.iloc[best_places(rows, main_strength(rows, kind))].set_index("gene_id")
        return rows.loc[genes["gene_id"]].reset_index()


@dataclass(frozen=True, eq=False)
class TraitResults(TraitTables):
    """A scan's tables, with the trait's null model and its top genes."""

    null: NullModel
    rows: pd.DataFrame
    genes: pd.DataFrame
    details: list[GeneDetail]
    verdict: Verdict
