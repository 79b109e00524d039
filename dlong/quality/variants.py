"""Call rates, allele counts and Hardy-Weinberg tests."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from dlong.background.panel import MISSING
from dlong.execution.checkpoints import Checkpoints
from dlong.execution.executor import Executor
from dlong.execution.resources import usable_cores
from dlong.genotypes.batches import row_batches
from dlong.genotypes.catalog import Genotypes
from dlong.genotypes.fileset import FEMALE, MALE
from dlong.quality import exact_hwe
from dlong.quality.ancestry import heterozygote_deficit
from dlong.quality.tallies import Tally, tally

# A task streams its calls, and returns a number for each sample, so it should read many.
TALLIED_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class Counter:
    """Counts the calls of the variants that passed the genotypes' own filters."""

    genotypes: Genotypes
    executor: Executor
    checkpoints: Checkpoints

    def rows(self, *, on: tuple[str, ...] = (), off: tuple[str, ...] = ()) -> np.ndarray:
        variants = self.genotypes.variants
        chosen = variants["chrom"].isin(on) if on else ~variants["chrom"].isin(off)
        return np.flatnonzero(chosen & variants["usable"])

    @property
    def sex(self) -> np.ndarray:
        return self.genotypes.samples["sex"].to_numpy()

    def count(
        self,
        rows: np.ndarray,
        group: np.ndarray,
        description: str,
        take: Callable[[np.ndarray, Tally], None],
    ) -> None:
        """Pass each batch's counts to `take`, unless nobody has a group."""
        if group.max() >= 0:
            shared = self.genotypes.reader, group.astype(np.int64), group.max() + 1
            parts = row_batches(rows, self.genotypes, TALLIED_BYTES)
            self.executor.map_all(
                tally,
                shared,
                parts,
                description,
                on_result=lambda place, found: take(parts[place], found),
                checkpoints=self.checkpoints.about("tallies", group, parts),
            )


def survey(counter: Counter) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's call rate, and each variant's counts. Only males count on Y."""
    kept = counter.genotypes.samples["kept"].to_numpy(bool)
    missing, n_variants = np.zeros((2, len(kept)))
    counts = np.zeros((len(counter.genotypes.variants), 4), np.int32)

    def take(rows: np.ndarray, found: Tally) -> None:
        counts[rows] = found.counts[:, 0]
        missing[:] += found.missing

    males = kept & (counter.sex == MALE)
    for rows, people in ((counter.rows(off=("Y",)), kept), (counter.rows(on=("Y",)), males)):
        counter.count(rows, np.where(people, 0, -1), "Counting calls", take)
        n_variants += people * len(rows)
    with np.errstate(invalid="ignore"):
        return (n_variants - missing) / n_variants, counts


def call_rates(counts: np.ndarray) -> np.ndarray:
    return counts[:, :MISSING].sum(axis=1) / np.maximum(counts.sum(axis=1), 1)


def variant_statistics(counter: Counter, group: np.ndarray, threshold: float) -> pd.DataFrame:
    """Describe each variant over the samples that have a `group`. What does not apply is NaN."""
    names = ("call_rate", "mac", "maf", "p_hwe_pooled", "p_hwe")
    columns = {name: np.full(len(counter.genotypes.variants), np.nan) for name in names}
    threads = min(counter.executor.slots, usable_cores())

    def describe(rows: np.ndarray, found: Tally) -> None:
        columns["call_rate"][rows] = call_rates(found.counts.sum(axis=1))
        columns["mac"][rows], columns["maf"][rows] = found.mac, found.maf

    def test(rows: np.ndarray, found: Tally) -> None:
        p_values = hardy_weinberg(found.counts[..., :MISSING], threshold, threads)
        columns["p_hwe_pooled"][rows], columns["p_hwe"][rows] = p_values

    def both(rows: np.ndarray, found: Tally) -> None:
        describe(rows, found)
        test(rows, found)

    males, females = (np.where(counter.sex == sex, group, -1) for sex in (MALE, FEMALE))
    counter.count(counter.rows(off=("X", "Y", "MT")), group, "Testing variants", both)
    counter.count(counter.rows(on=("X", "MT")), group, "Counting on X and MT", describe)
    counter.count(counter.rows(on=("X",)), females, "Testing X in females", test)
    counter.count(counter.rows(on=("Y",)), males, "Counting on Y", describe)
    return pd.DataFrame(columns)


def hardy_weinberg(
    counts: np.ndarray, threshold: float, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pooled p-value and the one that decides, from counts by variant and group.

    Mixing populations only removes heterozygotes. So a variant that fails for too few is tested
    again within the groups, and fails only if one of them does, or all together (Fisher).
    """
    total = counts.sum(axis=1)
    pooled = exact_hwe.hardy_weinberg(total, threads)
    again = (pooled <= threshold) & (heterozygote_deficit(total) > 0) & (counts.shape[1] > 1)
    within = np.nan_to_num(exact_hwe.hardy_weinberg(counts[again], threads), nan=1)
    varies = counts[again].sum(axis=2) > counts[again][..., ::2].max(axis=2)
    n_polymorphic = np.maximum(varies.sum(axis=1), 1)
    combined = chdtrc(2 * n_polymorphic, -2 * np.log(np.maximum(within, 1e-300)).sum(axis=1))
    deciding = pooled.copy()
    deciding[again] = np.maximum(pooled[again], np.minimum(within.min(axis=1), combined))
    return pooled, deciding
