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
from dlong.association.scores import FORMED_LIMIT, RegionScores
from dlong.association.triangles import STRIP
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
    # With this many columns, as a relationship matrix gives, the whole triangle is smaller.
    rank = scores.C.shape[1] * (scores.is_large or scores.C.shape[1] <= len(S) / 2)
    inverse_sd, loadings = _loadings(scores.C, variance, scores.informative, rank)
    blocks = []
    for start, V in _lower_rows(scores):
        stop = start + len(V)
        blocks.append(_pairs(V, loadings[start:stop] @ loadings[:stop].T, inverse_sd, start))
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
        "carriers": _carriers(gene, people.a),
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
    """Count each variant's carriers for whom `is_counted` is not 0."""
    called = gene.alleles.as_called
    return _count(called.offsets, called.person, called.dose, is_counted, is_counted.min() > 0)


def _lower_rows(scores: RegionScores) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the first row of each block of V, and the block, which is right below the diagonal."""
    if len(scores) <= FORMED_LIMIT:
        V = scores.lower_triangle
        yield from ((start, V[start : start + STRIP]) for start in range(0, len(V), STRIP))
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
def _loadings(
    C: np.ndarray, variance: np.ndarray, informative: np.ndarray, rank: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return one over each score's SD, and its loadings in whole steps."""
    inverse_sd, loadings = np.zeros(len(C)), np.zeros((len(C), rank))
    for j in np.flatnonzero(informative):
        inverse_sd[j], squares = variance[j] ** -0.5, 0.0
        for k in range(rank):
            squares += C[j, k] ** 2
        if squares <= LARGEST_LOADING**2 * variance[j]:
            for k in range(rank):
                loadings[j, k] = np.rint(C[j, k] * inverse_sd[j] / LOADING_STEP)
    return inverse_sd, loadings


@kernel
def _pairs(
    V: np.ndarray, CC: np.ndarray, inverse_sd: np.ndarray, start: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's number of entries in R, each entry's step in columns, and its value."""
    counts, at = np.zeros(len(V), np.int32), 0
    gap, value = np.empty(CC.size, np.int32), np.empty(CC.size, np.int32)
    for row in range(len(V)):
        i, last, first, entries, own = start + row, 0, at, CC[row], V[row]
        factor = inverse_sd[i] / PAIR_STEP
        for j in range(i):
            entries[j] = own[j] * factor * inverse_sd[j] + entries[j] * (
                LOADING_STEP**2 / PAIR_STEP
            )
        for j in range(i):
            if abs(entries[j]) > 0.5:
                gap[at], value[at], last = j - last, np.rint(entries[j]), j
                at += 1
        counts[row] = at - first
    return counts, gap[:at].copy(), value[:at].copy()


@kernel
def _count(
    offsets: np.ndarray, person: np.ndarray, dose: np.ndarray, is_counted: np.ndarray, all_are: bool
) -> np.ndarray:
    counts = np.zeros(len(offsets) - 1, np.int32)
    for j in range(len(counts)):
        doses, people = dose[offsets[j] : offsets[j + 1]], person[offsets[j] : offsets[j + 1]]
        count = 0
        if all_are:
            for e in range(len(doses)):
                count += doses[e] >= 0.5
        else:
            for e in range(len(doses)):
                count += (doses[e] >= 0.5) & (is_counted[people[e]] != 0)
        counts[j] = count
    return counts
