"""What a summary says of a gene's variants: their scores, and a compact form of their covariance.

With sd the scores' standard deviations, their correlation is ``R - CC'`` off the diagonal. C is
``G'B / sd``, rounded. R is whatever makes that right to within half of `PAIR_STEP`, so it makes
up for the rounding of C, and is 0 for nearly every pair that shares no carrier (Li et al. 2023).
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dlong.association.gene import Gene
from dlong.association.gram import BLOCK_CELLS, Gram
from dlong.association.scores import RegionScores
from dlong.core.jit import kernel
from dlong.core.kinds import Kind
from dlong.core.null_model import ABOUT_LINE, CHANGE_RANKS, LOG, OWN_SLOPE, TRAIT

LOADING_STEP, PAIR_STEP = 2.0**-12, 2.0**-16
# A variant that the covariates nearly explain has loadings too large to store. Its R is dense.
LARGEST_LOADING = 4.0
SCALES = TRAIT, LOG, CHANGE_RANKS, OWN_SLOPE, *ABOUT_LINE


def variant_columns(gene: Gene) -> dict[str, np.ndarray]:
    """Return what all kinds share. A variant's masks are the bits of one integer."""
    alleles, unknown = gene.alleles, np.full(len(gene.variant), np.nan)
    bits = np.uint64(1) << np.arange(gene.in_mask.shape[1], dtype=np.uint64)
    is_case = gene.trait.is_case
    return {
        "row": gene.variant,
        "minor_is_ref": alleles.minor_is_ref,
        "mac": alleles.mac,
        "n_alleles": np.rint(alleles.mac / alleles.maf),
        "masks": gene.in_mask @ bits,
        "weight": unknown if gene.given_weights is None else gene.given_weights,
        "frequency": np.where(gene.frequency == alleles.maf, np.nan, gene.frequency),
        "case_carriers": np.zeros(len(unknown)) if is_case is None else _carriers(gene, is_case),
    }


def kind_columns(gene: Gene, kind: Kind) -> dict[str, np.ndarray]:
    """Return one kind's arrays: of the variants, of the pairs in R, and of the gene."""
    scores = gene.scores(kind)
    people, alleles, S, variance = scores.people, scores.alleles, scores.S, scores.variance
    sd = np.sqrt(np.where(scores.informative, variance, np.inf))
    loadings = scores.C / sd[:, None]
    # With this many columns, as a relationship matrix gives, the whole triangle is smaller.
    if not scores.is_large and loadings.shape[1] > len(S) / 2:
        loadings = loadings[:, :0]
    loadings[np.linalg.norm(loadings, axis=1) > LARGEST_LOADING] = 0
    loadings = np.rint(loadings / LOADING_STEP)
    rounded = loadings * LOADING_STEP
    blocks = [
        _pairs(V, rounded[start : start + len(V)] @ rounded[: V.shape[1]].T, 1 / sd, start)
        for start, V in _lower_rows(scores)
    ]
    n_pairs, gap, value = map(np.concatenate, zip(*blocks, strict=True))
    if (strata := people.strata) is not None:
        # As in the cohort's own tests, the variance is that observed in the carriers' strata.
        squares = replace(alleles, dose=alleles.dose**2)
        modelled = squares.transposed_times(people.a if strata.shrunk is None else strata.shrunk)
        observed = squares.transposed_times(strata.variances)
        S = alleles.transposed_times(strata.residual)
        variance = variance * observed / np.where(modelled > 0, modelled, np.inf)
    found = {
        "score": S * scores.informative,
        "variance": variance * scores.informative,
        "carriers": _carriers(gene, people.a > 0),
        "n_pairs": n_pairs,
        "gap": gap,
        "pair": value,
        "loading": loadings.ravel(),
        "rank": np.array([loadings.shape[1]]),
        "spread_power": np.array([people.spread_power if LOG in people.scales else 0]),
    }
    for scale, dispersion in people.dispersions.items():
        found[f"score_{scale}"] = scores.scales[scale] * scores.informative
        found[f"dispersion_{scale}"] = np.array([dispersion])
    return found


def _carriers(gene: Gene, is_counted: np.ndarray) -> np.ndarray:
    alleles = gene.alleles
    return _count(alleles.offsets, alleles.person, alleles.dose, alleles.called, is_counted)


def _lower_rows(scores: RegionScores) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the first row of each block of V, and the block, which is right below the diagonal."""
    if not scores.is_large:
        yield 0, scores.V
        return
    gram = Gram(scores.alleles, scores.people)
    common, columns = gram.common, gram.common_columns()
    for start, rows in gram.rare_rows(max(1, BLOCK_CELLS // len(scores))):
        stop = start + len(rows)
        inside = (common >= start) & (common < stop)
        rows[:, common[common < stop]] = columns[start:stop, common < stop]
        rows[common[inside] - start] = columns[:stop, inside].T
        yield start, rows - scores.C[start:stop] @ scores.C[:stop].T


@kernel
def _pairs(
    V: np.ndarray, CC: np.ndarray, inverse_sd: np.ndarray, start: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's number of entries in R, each entry's step in columns, and its value."""
    counts, at = np.zeros(len(V), np.int32), 0
    gap, value = np.empty(V.size, np.int32), np.empty(V.size, np.int32)
    for row in range(len(V)):
        i, last, first = start + row, 0, at
        for j in range(i):
            entry = (V[row, j] * inverse_sd[i] * inverse_sd[j] + CC[row, j]) / PAIR_STEP
            if abs(entry) > 0.5:
                gap[at], value[at], last = j - last, np.rint(entry), j
                at += 1
        counts[row] = at - first
    return counts, gap[:at].copy(), value[:at].copy()


@kernel
def _count(
    offsets: np.ndarray,
    person: np.ndarray,
    dose: np.ndarray,
    called: np.ndarray,
    is_counted: np.ndarray,
) -> np.ndarray:
    counts = np.zeros(len(offsets) - 1, np.int32)
    for j in range(len(counts)):
        for e in range(offsets[j], offsets[j + 1]):
            if called[e] and dose[e] >= 0.5:
                counts[j] += is_counted[person[e]]
    return counts
