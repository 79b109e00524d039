"""Lower bounds on the p-values of many small sets at once.

The burden and single variants are computed exactly. A Cauchy combination is at least its smallest
part, and so is SKAT-O. That leaves quadratic forms. Beyond twice its mean, the tail of a weighted
sum of chi-squares only falls when its weights are made more equal. So it is bounded by the sum
whose first weight is a Rayleigh quotient, which cannot exceed the largest eigenvalue, and whose
other weights are equal. `null_sets` checks the bounds against every p-value that it computes.
"""

from functools import cache

import numpy as np

from dlong.association.binary import POOLED_MAC, deviates, weighted_sums
from dlong.association.gram import relatives_of
from dlong.association.skato import RHOS
from dlong.association.suite import ACATV_BURDEN_MAC
from dlong.association.tail import mixture_log_sf, normal_log_p
from dlong.association.weights import PAPER_RARE_MAF
from dlong.core.jit import vector_kernel
from dlong.core.minor_alleles import MinorAlleles
from dlong.core.null_model import PersonScores

MOST_VARIANTS = 15
# The bounds are tabulated by number of weights, first weight's share, and statistic over mean.
SIZES = np.array([2, 3, 4, 6, 8, 11, MOST_VARIANTS])
SHARES = np.linspace(0, 1, 33)
RATIOS = np.geomspace(2, 24, 64)


def lowest_log_p(
    alleles: MinorAlleles, sets: np.ndarray, people: PersonScores
) -> dict[str, np.ndarray]:
    """Bound each test of each set, whose variants are ``sets[k]:sets[k + 1]``, from below."""
    assert alleles.maf.max() < PAPER_RARE_MAF and ACATV_BURDEN_MAC == POOLED_MAC
    columns = alleles.offsets, alleles.person, alleles.dose
    S, V = _moments(*columns, sets, people.u, people.a, people.B, *relatives_of(people))
    # Arrays have a row for each set, padded with zeros.
    present = np.arange(MOST_VARIANTS) < np.diff(sets)[:, None]
    variance = np.einsum("sjj->sj", V)
    w, rare = np.zeros(S.shape), np.zeros(S.shape, bool)
    w[present], rare[present] = 25 * (1 - alleles.maf) ** 24, alleles.mac <= POOLED_MAC
    w *= variance > 0

    def burden(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return z, and the ratio of the variance that the tests use to the model's."""
        modelled = np.einsum("sj,sj->s", weights, _times(V, weights))
        if people.strata is None:
            return (weights * S).sum(axis=1) / np.sqrt(_positive(modelled)), np.ones(len(S))
        sums = weighted_sums(*columns, weights[present], sets, len(people.u))
        found = deviates(people, sums, modelled)
        return found.z, found.variance / _positive(modelled)

    (z_burden, _), (z_pool, pool_ratio) = burden(w), burden(w * rare)
    z, pooled, scale = S / np.sqrt(_positive(variance)), np.zeros_like(rare), w
    if people.strata is not None:
        pooled, single = rare, present & ~rare
        kept = alleles.take(np.flatnonzero(single[present]))
        found = deviates(people, (kept.offsets, kept.person, kept.dose), variance[single])
        ratio = np.repeat(pool_ratio[:, None], MOST_VARIANTS, axis=1)
        z[single], ratio[single] = found.z, found.variance / _positive(variance[single])
        scale = w * np.sqrt(ratio)
    # The kernel's columns are the variants that are not pooled, and then the pool.
    in_pool, row_sums = scale * pooled, scale * _times(V, scale)
    d = np.column_stack([scale**2 * variance * ~pooled, (in_pool * _times(V, in_pool)).sum(axis=1)])
    row_sums = np.column_stack([row_sums * ~pooled, (row_sums * pooled).sum(axis=1)])
    q_kernel = (d * np.column_stack([z, z_pool]) ** 2).sum(axis=1)
    by_rho = _quadratic_forms(d, row_sums, q_kernel, z_burden)
    lbt = normal_log_p(z_burden)
    return {
        "lskat": by_rho[0],
        "lbt": lbt,
        "omnibus": np.minimum(by_rho[0], lbt),
        "skato": by_rho.min(axis=0),
        "acatv": normal_log_p(np.maximum(np.abs(z * ~rare).max(axis=1), np.abs(z_pool))),
    }


def _quadratic_forms(
    d: np.ndarray, row_sums: np.ndarray, q_kernel: np.ndarray, z_burden: np.ndarray
) -> np.ndarray:
    """Bound each kernel of SKAT-O, from the diagonal and row sums of the weighted covariance."""
    trace, total = d.sum(axis=1), _positive(row_sums.sum(axis=1))
    rho = np.minimum(RHOS, 0.999)[:, None]
    mean = _positive((1 - rho) * trace + rho * total)
    ratio = ((1 - rho) * q_kernel + rho * total * z_burden**2) / mean
    # Rayleigh quotients in the direction of the burden, and of the largest column.
    largest = np.arange(len(d)), d.argmax(axis=1)
    first = np.maximum(
        (1 - rho) * (row_sums**2).sum(axis=1) / total + rho * total,
        (1 - rho) * d[largest] + rho * row_sums[largest] ** 2 / _positive(d[largest]),
    )
    size = np.searchsorted(SIZES, np.count_nonzero(d, axis=1))
    share = np.clip(np.searchsorted(SHARES, first / mean, "right") - 1, 0, None)
    return _table()[size, share, np.searchsorted(RATIOS, ratio)]


@cache
def _table() -> np.ndarray:
    """Past the last ratio there is no bound."""
    table = np.full((len(SIZES), len(SHARES), len(RATIOS) + 1), -1e300)
    for i, j in np.ndindex(table.shape[:2]):
        first = max(SHARES[j], 1 / SIZES[i])
        weights = np.append(first, np.full(SIZES[i] - 1, (1 - first) / (SIZES[i] - 1)))
        for k, ratio in enumerate(RATIOS):
            table[i, j, k] = mixture_log_sf(ratio, weights)
            if table[i, j, k] < -10:
                break
    return table


def _times(V: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.matmul(V, x[:, :, None])[:, :, 0]


def _positive(x: np.ndarray) -> np.ndarray:
    """A variance of 0 goes with a score of 0."""
    return np.maximum(x, 1e-100)


@vector_kernel
def _moments(
    offsets: np.ndarray,
    person: np.ndarray,
    dose: np.ndarray,
    sets: np.ndarray,
    u: np.ndarray,
    a: np.ndarray,
    B: np.ndarray,
    pair_offsets: np.ndarray,
    relative: np.ndarray,
    pair_value: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each set's S and V."""
    S = np.zeros((len(sets) - 1, MOST_VARIANTS))
    V = np.zeros((len(sets) - 1, MOST_VARIANTS, MOST_VARIANTS))
    image, C = np.zeros(len(u)), np.empty((MOST_VARIANTS, B.shape[1]))  # A g, and G'B
    for s in range(len(S)):
        starts = offsets[sets[s] : sets[s + 1] + 1]
        C[:] = 0
        for j in range(len(starts) - 1):
            for e in range(starts[j], starts[j + 1]):
                i = person[e]
                S[s, j] += dose[e] * u[i]
                image[i] += dose[e] * a[i]
                for k in range(B.shape[1]):
                    C[j, k] += dose[e] * B[i, k]
                if len(relative):
                    for pair in range(pair_offsets[i], pair_offsets[i + 1]):
                        image[relative[pair]] += dose[e] * pair_value[pair]
            for other in range(j + 1):
                total = 0.0
                for e in range(starts[other], starts[other + 1]):
                    total += dose[e] * image[person[e]]
                for k in range(B.shape[1]):
                    total -= C[j, k] * C[other, k]
                V[s, j, other] = V[s, other, j] = total
            for i in person[starts[j] : starts[j + 1]]:
                image[i] = 0
                if len(relative):
                    for pair in range(pair_offsets[i], pair_offsets[i + 1]):
                        image[relative[pair]] = 0
    return S, V
