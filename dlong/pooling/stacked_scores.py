"""All cohorts' scores of one gene and kind, end to end, and weighted sums of them.

Cohorts are independent, so the covariance ``V = R - CC'`` has a block for each. A sparse W, columns
by entries, turns them into the pooled analysis' ``W S`` with the covariance ``W V W'``.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from dlong.association.scores import DENSE_LIMIT
from dlong.association.spectrum import exact_mixture, lanczos_mixture
from dlong.association.tail import Mixture
from dlong.association.variant_evidence import LOADING_STEP, PAIR_STEP, SCALES
from dlong.core.null_model import PersonScores
from dlong.outputs.summary_store import damaged
from dlong.pooling.variant_union import Holding

# Correlations are rounded to `PAIR_STEP`, so less than this share of a variance is only noise.
EXPLAINED = 1e-3
# Larger rows get a few Lanczos steps first, and the whole reduction only where p is this small.
FEW_COLUMNS, QUICK_STEPS, WORTH_MORE = 200, 16, math.log(0.01)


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
        none, zeros = np.zeros(0, np.int64), np.zeros(size)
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
        if not (is_sound and counts.sum() == len(gap) and (gap >= 0).all()):
            raise damaged(holding.reader.index.part.location / str(k))
        i, steps = np.repeat(np.arange(len(counts)), counts), np.append(0, np.cumsum(gap))
        if ((j := steps[1:] - steps[np.cumsum(counts) - counts][i]) >= i).any():
            raise damaged(holding.reader.index.part.location / f"{k}/gap")
        sd = np.sqrt(variance) / factor
        pairs = i, j, read("pair", f"{k}/pair") * PAIR_STEP * sd[i] * sd[j]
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
        starts, self.block = np.cumsum([0, *sizes]), np.repeat(np.arange(len(sizes)), sizes)
        self.scores = np.concatenate([block.scores for block in blocks], axis=1)
        self.variance = np.concatenate([block.variance for block in blocks])
        self.carriers = np.concatenate([block.carriers for block in blocks])
        self.dispersions = np.array([block.dispersions for block in blocks])
        self.spread_power = np.array([block.spread_power for block in blocks])
        self.C = np.zeros((starts[-1], sum(block.C.shape[1] for block in blocks)))
        columns = np.cumsum([0, *(block.C.shape[1] for block in blocks)])
        for b, block in enumerate(blocks):
            self.C[starts[b] : starts[b + 1], columns[b] : columns[b + 1]] = block.C
        i, j = (
            np.concatenate(
                [block.pairs[side] + at for block, at in zip(blocks, starts, strict=False)]
            )
            for side in range(2)
        )
        value, every = np.concatenate([block.pairs[2] for block in blocks]), np.arange(starts[-1])
        diagonal = self.variance + np.einsum("jk,jk->j", self.C, self.C)
        places = np.concatenate([j, every, i]), np.concatenate([i, every, j])
        values = np.concatenate([value, diagonal, value])
        self.R = sparse.csr_array((values, places), shape=(len(every),) * 2)

    def by_block(self, of_entries: np.ndarray) -> np.ndarray:
        return np.bincount(self.block, of_entries, len(self.dispersions))

    def burden_variances(self, x: np.ndarray) -> np.ndarray:
        """Return each cohort's variance of ``x'S``; 0 where its covariates explain that."""
        variances = self.by_block(x * (self.R @ x - self.C @ (x @ self.C)))
        return variances * (variances > EXPLAINED * self.by_block(x**2 * self.variance))

    def columns(self, column: np.ndarray, x: np.ndarray) -> "PooledScores":
        """Add each entry, times x, to its `column`. Those whose x is 0 are left out."""
        used = np.flatnonzero(x)
        column = np.unique(column[used], return_inverse=True)[1]
        W = sparse.csr_array((x[used], (column, used)), shape=(column.max() + 1, len(x)))
        # Over the root of its dispersion, each scale's score has the tested one's covariance.
        scales = {
            name: W @ (scores / np.sqrt(np.nan_to_num(dispersion, nan=1))[self.block])
            for name, scores, dispersion in zip(
                SCALES, self.scores[1:], self.dispersions.T, strict=True
            )
            if not (dispersion <= 0).any()
        }
        return PooledScores(W @ self.scores[0], scales, W @ self.R @ W.T, W @ self.C)


@dataclass(eq=False)
class PooledScores:
    """Weighted scores, with as much of `RegionScores` as the guard on scale uses."""

    S: np.ndarray
    scales: dict[str, np.ndarray]
    R: sparse.csr_array
    C: np.ndarray

    @cached_property
    def variance(self) -> np.ndarray:
        return self.R.diagonal() - np.einsum("jk,jk->j", self.C, self.C)

    @cached_property
    def people(self) -> PersonScores:
        """A stand-in for the people, which gives every scale a dispersion of 1."""
        one = np.ones(1)
        return PersonScores(one, one, np.zeros((1, 0)), scales=dict.fromkeys(self.scales, one))

    def times(self, x: np.ndarray) -> np.ndarray:
        return self.R @ x - self.C @ (x @ self.C)

    def burden_variance(self, weights: np.ndarray) -> float:
        return float(weights @ self.times(weights))

    def log_p(self, q: float) -> float:
        """Return the tail of ``sum S^2`` at q."""
        if (
            len(self.S) > FEW_COLUMNS
            and (found := self._lanczos(QUICK_STEPS).log_sf(q)) > WORTH_MORE
        ):
            return found
        return self._mixture.log_sf(q)

    def kernel_log_p(self, _: np.ndarray, q: float) -> float:
        """The weights are in the scores already."""
        return self._mixture.log_sf(q)

    @cached_property
    def _mixture(self) -> Mixture:
        if len(self.S) > DENSE_LIMIT // 4:
            return self._lanczos(None)
        V = self.R.toarray() - self.C @ self.C.T
        return _without_negatives(exact_mixture(V, np.ones(len(V))))

    def _lanczos(self, steps: int | None) -> Mixture:
        R, C = self.R, self.C
        squares = R.data @ R.data - 2 * np.vdot(C, R @ C) + np.sum((C.T @ C) ** 2)
        found = lanczos_mixture(self.times, len(C), self.variance.sum(), squares, steps)
        return _without_negatives(found)


def _without_negatives(mixture: Mixture) -> Mixture:
    """Rounding can put the eigenvalue of two variants in perfect linkage just below 0."""
    values = linalg.eigvalsh_tridiagonal(*mixture[:2], lapack_driver="sterf")
    return mixture._replace(diagonal=values.clip(min=0), off_diagonal=np.zeros(len(values) - 1))
