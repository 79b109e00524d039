"""All cohorts' scores of one gene and kind, end to end, and weighted sums of them.

Cohorts are independent, so the covariance ``V = R - CC'`` has a block for each. A sparse W, columns
by entries, turns them into the pooled analysis' ``W S`` with the covariance ``W V W'``.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap

import numpy as np

from dlong.association.variant_evidence import LOADING_STEP, PAIR_STEP, SCALES
from dlong.core.jit import kernel, uint64, vector_kernel
from dlong.core.null_model import PersonScores
from dlong.outputs.summary_store import damaged
from dlong.pooling.pooled_covariance import Pairs, PooledCovariance
from dlong.pooling.variant_union import Holding

# Correlations are rounded to `PAIR_STEP`, so less than this share of a variance is only noise.
EXPLAINED = 1e-3


@dataclass(eq=False)
class CohortScores:
    """One cohort's block. `scores` has the tested scale, and then those of `SCALES`."""

    scores: np.ndarray
    variance: np.ndarray
    pairs: tuple[np.ndarray, np.ndarray, np.ndarray]
    C: np.ndarray
    carriers: np.ndarray
    dispersions: np.ndarray
    spread_power: float

    @classmethod
    def absent(cls, size: int) -> "CohortScores":
        none, zeros = np.zeros(0, np.int32), np.zeros(size)
        scores, unknown = np.zeros((1 + len(SCALES), size)), np.full(len(SCALES), np.nan)
        return cls(scores, zeros, (none, none, np.zeros(0)), np.zeros((size, 0)), zeros, unknown, 0)

    @classmethod
    def read(cls, holding: Holding, k: int, factor: float) -> "CohortScores":
        """Read kind `k`, for effects that are `factor` times the cohort's own."""

        def read(name: str, along: str = "") -> np.ndarray:
            return holding.reader.read(f"{k}/{name}", holding.slot, along)

        tested = read("score")
        scores, dispersions = np.zeros((1 + len(SCALES), len(tested))), np.zeros(len(SCALES))
        scores[0] = tested
        for place, name in enumerate(SCALES):
            if f"{k}/score_{name}" in holding.reader.index.part.arrays:
                scores[1 + place] = read(f"score_{name}")
                dispersions[place] = read(f"dispersion_{name}", "set")[0]
        variance, counts, gap = (
            read("variance").astype(float),
            read("n_pairs"),
            read("gap", f"{k}/pair"),
        )
        is_sound = np.isfinite(scores + variance).all() and min(variance.min(), counts.min()) >= 0
        if not (is_sound and counts.sum() == len(gap)):
            raise damaged(holding.reader.index.part.location / str(k))
        sd = np.sqrt(variance) / factor
        if (pairs := _decoded(counts, gap, read("pair", f"{k}/pair"), sd)) is None:
            raise damaged(holding.reader.index.part.location / f"{k}/gap")
        C = read("loading", f"{k}/loading").reshape(len(sd), -1) * (LOADING_STEP * sd[:, None])
        power = read("spread_power", "set")[0]
        return cls(scores / factor, sd**2, pairs, C, read("carriers"), dispersions, power)

    def adjust_for(self, known: np.ndarray) -> None:
        """Take each of these variants as a covariate, as `PersonScores.with_covariate` does."""
        (i, j, value), before = self.pairs, self.variance
        for c in known:
            if self.variance[c] > EXPLAINED * before[c]:
                column = np.bincount(j[i == c], value[i == c], len(before)) - self.C @ self.C[c]
                column += np.bincount(i[j == c], value[j == c], len(before))
                column[c] = self.variance[c]
                b = column / math.sqrt(column[c])
                self.scores = self.scores - np.outer(self.scores[:, c] / b[c], b)
                self.variance, self.C = self.variance - b**2, np.column_stack([self.C, b])
        is_left = self.variance > EXPLAINED * before
        self.scores, self.variance = self.scores * is_left, self.variance * is_left
        self.pairs, self.C = (i, j, value * is_left[i] * is_left[j]), self.C * is_left[:, None]


class StackedScores:
    """The entries of a `VariantUnion`, in its order."""

    def __init__(self, blocks: Sequence[CohortScores]) -> None:
        sizes = [len(block.variance) for block in blocks]
        self.block = np.repeat(np.arange(len(sizes)), sizes)
        spans = starmap(slice, pairwise(accumulate(sizes, initial=0)))
        self.blocks = list(zip(blocks, spans, strict=True))
        self.scores = np.concatenate([block.scores for block in blocks], axis=1)
        self.variance = np.concatenate([block.variance for block in blocks])
        self.carriers = np.concatenate([block.carriers for block in blocks])
        self.dispersions = np.array([block.dispersions for block in blocks])
        self.spread_power = np.array([block.spread_power for block in blocks])
        shifted = [
            (each.pairs[0] + at.start, each.pairs[1] + at.start, each.pairs[2])
            for each, at in self.blocks
        ]
        self.pairs = Pairs(*map(np.concatenate, zip(*shifted, strict=True)))

    def by_block(self, of_entries: np.ndarray) -> np.ndarray:
        return np.bincount(self.block, of_entries, len(self.dispersions))

    def burden_variances(self, x: np.ndarray) -> np.ndarray:
        """Return each cohort's variance of ``x'S``; 0 where its covariates explain that."""
        variances = np.array(
            [_variance_of(x[at], *each.pairs, each.C, each.variance) for each, at in self.blocks]
        )
        return variances * (variances > EXPLAINED * self.by_block(x**2 * self.variance))

    def columns(self, column: np.ndarray, x: np.ndarray) -> "PooledScores":
        """Add each entry, times x, to its `column`. Those whose x is 0 are left out."""
        used = np.flatnonzero(x)
        place = np.zeros(len(x), np.int64)
        place[used] = np.unique(column[used], return_inverse=True)[1]
        # Over the root of its dispersion, each scale's score has the tested one's covariance.
        roots = np.sqrt(np.where(np.isnan(self.dispersions), 1, self.dispersions).clip(min=0))
        scales = {
            SCALES[s]: np.bincount(place, x * self.scores[1 + s] / roots[self.block, s])
            for s in np.flatnonzero(roots.all(axis=0))
        }
        loadings = [each.C for each, _ in self.blocks]
        covariance = PooledCovariance(self.pairs, loadings, self.variance, place, x)
        return PooledScores(np.bincount(place, x * self.scores[0]), scales, covariance)


@dataclass(eq=False)
class PooledScores:
    """Weighted scores, with as much of `RegionScores` as the guard on scale uses."""

    S: np.ndarray
    scales: dict[str, np.ndarray]
    covariance: PooledCovariance

    @property
    def variance(self) -> np.ndarray:
        return self.covariance.variance

    @cached_property
    def people(self) -> PersonScores:
        """A stand-in for the people, which gives every scale a dispersion of 1."""
        one = np.ones(1)
        return PersonScores(one, one, np.zeros((1, 0)), scales=dict.fromkeys(self.scales, one))

    def burden_variance(self, weights: np.ndarray) -> float:
        return float(weights @ self.covariance.times(weights))

    def log_p(self, q: float) -> float:
        """Return the tail of ``sum S^2`` at q."""
        return self.covariance.log_sf(q, may_be_rough=True)

    def kernel_log_p(self, _: np.ndarray, q: float) -> float:
        """The weights are in the scores already."""
        return self.covariance.log_sf(q)


@kernel
def _decoded(
    counts: np.ndarray, gap: np.ndarray, steps: np.ndarray, sd: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Return the rows, columns and values of R, or None if any is not below the diagonal."""
    rows, columns = np.empty(len(gap), np.int32), np.empty(len(gap), np.int32)
    values, e = np.empty(len(gap)), 0
    for i in range(len(counts)):
        j = 0
        for _ in range(counts[i]):
            j += gap[e]
            if gap[e] < 0 or j >= i:
                return None
            rows[e], columns[e], values[e] = i, j, steps[e] * PAIR_STEP * sd[i] * sd[j]
            e += 1
    return rows, columns, values


@vector_kernel
def _variance_of(
    x: np.ndarray,
    i: np.ndarray,
    j: np.ndarray,
    value: np.ndarray,
    C: np.ndarray,
    variance: np.ndarray,
) -> float:
    """Return ``x'Vx`` for one cohort."""
    total, explained = 0.0, np.zeros(C.shape[1])
    for e in range(len(value)):
        total += 2 * value[e] * x[uint64(i[e])] * x[uint64(j[e])]
    for a in range(len(x)):
        diagonal = variance[a]
        for k in range(len(explained)):
            diagonal += C[a, k] ** 2
            explained[k] += x[a] * C[a, k]
        total += x[a] ** 2 * diagonal
    return total - np.sum(explained**2)
