"""Which variants belong to which gene, mask and weight."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class VariantSets:
    """Genes, windows or other sets. Intervals and annotation files both compile to this.

    Attributes
    ----------
    gene, gene_id, chrom
        Text, shape (sets,). `chrom` is normalised, and `gene_id` is unique.
    start, end
        int64, shape (sets,), 1-based and inclusive.
    offsets, variant
        int64. Set i has the rows ``variant[offsets[i]:offsets[i + 1]]`` of the genotypes'
        variant table: ascending, distinct, and only those that passed the filters.
    masks
        Their names: ``("all",)`` without annotations.
    n_listed
        int64, shape (sets, masks): variants listed, including unmatched and filtered ones.
    category, in_mask
        An entry is in mask k if ``in_mask[category[entry], k]``. `category` is int32, shape
        (entries,), and `in_mask` bool, shape (categories, masks). None: all are in every mask.
    weight, weight_rule
        float64, shape (entries,): given weights, which replace or multiply those from the
        frequency. NaN where the set has none.
    frequency
        float64, shape (entries,): given minor allele frequencies, which replace the cohort's
        in the frequency limits. NaN where there is none.
    """

    gene: np.ndarray
    gene_id: np.ndarray
    chrom: np.ndarray
    start: np.ndarray
    end: np.ndarray
    offsets: np.ndarray
    variant: np.ndarray
    n_listed: np.ndarray
    masks: tuple[str, ...] = ("all",)
    category: np.ndarray | None = None
    in_mask: np.ndarray | None = None
    weight: np.ndarray | None = None
    weight_rule: Literal["replace", "multiply"] = "replace"
    frequency: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.gene)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    def entries(self, index: int) -> slice:
        return slice(self.offsets[index], self.offsets[index + 1])

    def take(self, sets: np.ndarray) -> "VariantSets":
        """Return these sets, in this order."""
        sizes = self.offsets[sets + 1] - self.offsets[sets]
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        entries = np.repeat(self.offsets[sets] - offsets[:-1], sizes) + np.arange(offsets[-1])
        by_set = ("gene", "gene_id", "chrom", "start", "end", "n_listed")
        changes = {name: getattr(self, name)[sets] for name in by_set}
        for name in ("variant", "category", "weight", "frequency"):
            if (values := getattr(self, name)) is not None:
                changes[name] = values[entries]
        return replace(self, offsets=offsets, **changes)
