"""Everything that the report knows of one trait."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dlong.core.gene_detail import GeneDetail
from dlong.core.null_model import NullModel
from dlong.report.result_rows import GENE_TESTS, bonferroni, main_strength, strength

_EFFECT_UNITS = {"trait": "the trait's units", "rank_normal": "rank-normalised units"}


@dataclass(frozen=True, eq=False)
class TraitResults:
    """A trait's null model, its rows of ``results.tsv`` and ``genes.tsv``, and its top genes."""

    null: NullModel
    rows: pd.DataFrame
    genes: pd.DataFrame
    details: list[GeneDetail]

    @property
    def tests(self) -> list[str]:
        """The tests of whole genes: the level and, if any gene has a p-value for it, time."""
        return [test for test in GENE_TESTS if test == "gene" or self.n_tested(test)]

    @property
    def effect_unit(self) -> str:
        scale = self.null.effect_scale
        return _EFFECT_UNITS.get(scale, scale.replace("_", " "))

    def strength(self, test: str) -> np.ndarray:
        return strength(self.genes, test)

    def n_tested(self, test: str) -> int:
        return int(np.isfinite(self.strength(test)).sum())

    def threshold(self, test: str) -> float:
        return bonferroni(self.strength(test))

    def n_hits(self, test: str) -> int:
        return int((self.strength(test) >= self.threshold(test)).sum())

    def best_rows(self, genes: pd.DataFrame, test: str) -> pd.DataFrame:
        """Return the row with the smallest p-value of each of these genes, in their order."""
        rows = self.rows[self.rows["gene_id"].isin(genes["gene_id"])]
        rows = rows.iloc[np.argsort(-main_strength(rows, GENE_TESTS[test]), kind="stable")]
        rows = rows.drop_duplicates("gene_id").set_index("gene_id")
        return rows.loc[genes["gene_id"]].reset_index()

    def row_of(self, detail: GeneDetail) -> pd.DataFrame:
        """Return the one row that a closer look is about."""
        rows = self.rows[(self.rows["gene"] == detail.gene) | (self.rows["gene_id"] == detail.gene)]
        rows = rows[(rows["mask"] == detail.mask) & (rows["max_maf"] == detail.max_maf)]
        # Genes can share a name.
        own = main_strength(rows, GENE_TESTS["gene_time" if detail.is_time else "gene"])
        return rows.iloc[np.argsort(np.abs(own - detail.mlog10p))[:1]]
