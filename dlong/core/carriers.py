"""Genotypes held only where somebody differs from the usual call."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True, eq=False)
class Carriers:
    """Sparse calls or dosages of consecutive requested variants, over all genotyped samples.

    A dose counts one ALT allele on the diploid scale: a haploid ALT call is 2.

    Attributes
    ----------
    offsets
        int64, shape (variants + 1,), from 0. Variant j has entries ``offsets[j]:offsets[j + 1]``.
    sample
        int32, shape (entries,), ascending within a variant.
    dose
        float32, shape (entries,). NaN is a missing call.
    background
        uint8, shape (variants,): the dose, 0 or 2, of every sample without an entry.
    ploidy
        uint8, shape (patterns, samples), each 0 to 2: how many alleles a sample adds to
        allele counts. With 0, as for females on Y, the call is missing but not lost.
        None if everyone is diploid at all of these variants.
    pattern
        uint8, shape (variants,): each variant's row of `ploidy`.
    """

    offsets: np.ndarray
    sample: np.ndarray
    dose: np.ndarray
    background: np.ndarray
    ploidy: np.ndarray | None = None
    pattern: np.ndarray | None = None

    @property
    def n_variants(self) -> int:
        return len(self.background)

    @classmethod
    def from_dense(cls, doses: np.ndarray) -> "Carriers":
        """Build from doses of shape (variants, samples), with NaN for missing calls."""
        alt_is_usual = (doses == 2).sum(axis=1) > (doses == 0).sum(axis=1)
        background = 2 * alt_is_usual.astype(np.uint8)
        listed = doses != background[:, None]
        offsets = np.concatenate([[0], np.cumsum(listed.sum(axis=1))])
        sample = np.nonzero(listed)[1].astype(np.int32)
        return cls(offsets, sample, doses[listed].astype(np.float32), background)

    def to_dense(self, n_samples: int) -> np.ndarray:
        doses = np.repeat(self.background[:, None].astype(np.float32), n_samples, axis=1)
        doses[np.repeat(np.arange(self.n_variants), np.diff(self.offsets)), self.sample] = self.dose
        return doses


class CarrierReader(Protocol):
    """Reads genotypes inside a task. It pickles small, and threads may share it."""

    def stream(self, variants: np.ndarray) -> Iterator[Carriers]:
        """Yield these variants (ascending, distinct), in order, in pieces of bounded size."""
        ...
