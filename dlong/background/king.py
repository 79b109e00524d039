"""KING's estimator of kinship (Manichaikul et al. 2010), with two corrections for ancestry.

Let D be the squared distance between two people's doses. If each person's doses are what their
ancestry predicts plus a residual of squared length R, and the predictions are a distance d apart,

    kinship = (1 - (D - d^2) / (R_1 + R_2)) / 2

KING takes d = 0, and for R the number of heterozygous calls. Both fail in admixed people, who
differ from their own parents in ancestry and have an excess of heterozygous calls.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic
from scipy.special import ndtr, ndtri

from dlong.background.common_variants import evenly
from dlong.background.panel import Panel
from dlong.core.jit import count_bits, kernel, prefetch, vector_kernel

# The chance that noise gives a person a relative, and the share of all pairs that it may give.
FALSE_RELATIVES, FALSE_PAIRS = 0.01, 0.05
PEOPLE_FOR_NOISE = 200
# The SD of a normal distribution, in median absolute deviations.
SD_PER_MAD = 1.4826
# A pair is compared on 1,024 variants at a time, and most are given up after the first.
WORDS, USUAL_STAGES, AHEAD = 16, 1, 6


def robust_sd(values: np.ndarray) -> np.ndarray:
    return SD_PER_MAD * np.median(np.abs(values - np.median(values, axis=0)), axis=0)


@dataclass(frozen=True, eq=False)
class King:
    """What is needed to judge any pair of people.

    Attributes
    ----------
    planes
        uint64, shape (stages, people, 2, `WORDS`): the low and the high bit of each dose. Every
        stage has variants from all over the genome.
    ancestry
        Shape (people, k): coordinates in which distances are d, for one variant.
    surplus
        Shape (people,): R less the number of heterozygous calls, for one variant.
    least
        Shape (stages,): a pair is given up when its estimate falls below this.
    noise
        The SD of the estimate between strangers, once `above_noise` has measured it.
    """

    planes: np.ndarray
    ancestry: np.ndarray
    surplus: np.ndarray
    least: np.ndarray
    noise: float = 0.0

    @classmethod
    def of(cls, panel: Panel) -> "King":
        """Return the plain estimator, which gives up on no pair."""
        n_stages = -(-len(panel) // (64 * WORDS))
        variants = np.arange(n_stages * 64 * WORDS).reshape(-1, n_stages).T.ravel()
        planes = np.empty((n_stages, panel.n_people, 2, WORDS), np.uint64)
        _fill_planes(panel.packed, variants, planes)
        nothing = np.zeros((panel.n_people, 0), np.float32)
        return cls(planes, nothing, np.zeros(panel.n_people), np.full(n_stages, -np.inf))

    @property
    def n_people(self) -> int:
        return self.planes.shape[1]

    def corrected(self, ancestry: np.ndarray, squares: np.ndarray) -> "King":
        """Correct it, given the centred doses' coordinates and sums of squares over the calls."""
        n_called, n_heterozygous = np.maximum(_count_calls(self.planes), 1)
        n_variants = n_called.max()
        ancestry = ancestry / n_called[:, None] * np.sqrt(n_variants)
        surplus = (squares - n_heterozygous) / n_called - (ancestry**2).sum(axis=1)
        return replace(self, ancestry=np.ascontiguousarray(ancestry, np.float32), surplus=surplus)

    def above_noise(self, least: float) -> "King":
        """Keep pairs from this kinship up, or from what chance gives if that is more."""
        some = evenly(np.arange(self.n_people), PEOPLE_FOR_NOISE)
        first, last = (
            robust_sd(np.r_[0, self.first_stages(n).all_pairs(some)[:, 2]])
            for n in (1, len(self.least))
        )
        limit = max(least, -ndtri(FALSE_RELATIVES / self.n_people) * last)
        stages = np.arange(1, len(self.least) + 1)
        to_come = (1 / stages - 1 / stages[-1]) / max(1 - 1 / stages[-1], 0.5)
        sd = np.sqrt(last**2 + max(first**2 - last**2, 0) * to_come)
        return replace(self, least=limit - (sd - last) / 2, noise=float(last))

    def clear_of_chance(self, pairs: np.ndarray) -> np.ndarray:
        """Keep the closest pairs, of which noise explains few (Benjamini and Hochberg 1995)."""
        kinship, n = np.sort(pairs[:, 2])[::-1], self.n_people
        by_chance = n * (n - 1) / 2 * ndtr(-kinship / max(self.noise, 1e-12))
        is_clear = by_chance <= FALSE_PAIRS * np.arange(1, len(pairs) + 1)
        return pairs[pairs[:, 2] >= kinship[is_clear].min(initial=np.inf)]

    def first_stages(self, number: int) -> "King":
        """Return a smaller estimator, which keeps every pair that this one does, and some more."""
        return replace(self, planes=self.planes[:number], least=self.least[:number])

    @property
    def limit(self) -> float:
        return float(self.least[-1])

    def all_pairs(self, people: np.ndarray) -> np.ndarray:
        return self.pairs(people, np.full(len(people), len(people)))

    def pairs(
        self, people: np.ndarray, stop: np.ndarray, homozygous: np.ndarray | None = None
    ) -> np.ndarray:
        """Compare ``people[i]`` with ``people[i + 1 : stop[i]]``, for each i that `stop` has.

        `homozygous`, of shape (2, people), has a bit for each of some variants at which the dose is
        0, and 2. People who are opposite at one of them are not compared.

        Return a row for each pair that is kept: the two people, ascending, and their kinship.
        """
        none, two = np.zeros((2, len(people)), np.uint32) if homozygous is None else homozygous
        arrays = self.planes, self.ancestry, self.surplus, self.least
        return _pairs(*arrays, np.asarray(people, np.int64), np.asarray(stop, np.int64), none, two)

    def confirmed(self, pairs: np.ndarray) -> np.ndarray:
        """Compare the people of each row that `first_stages` kept."""
        return self.pairs(pairs[:, :2].ravel(), np.arange(2 * len(pairs)) // 2 * 2 + 2)


@kernel
def _fill_planes(packed: np.ndarray, variants: np.ndarray, planes: np.ndarray) -> None:
    """Transpose the calls of these variants. Those beyond the last are missing."""
    n_people = planes.shape[1]
    n_squares = (n_people + 31) // 32
    as_bytes = np.empty((64, 8 * n_squares), np.uint8)
    rows = as_bytes.view(np.uint64)
    for word in range(len(variants) // 64):
        rows.fill(~np.uint64(0))
        for bit in range(64):
            variant = variants[64 * word + bit]
            if variant < len(packed):
                for k in range(packed.shape[1]):
                    as_bytes[bit, k] = packed[variant, k]
        # Transpose each square of 64 by 64 bits, by swapping ever smaller quarters.
        mask = ~np.uint64(0)
        for size in (32, 16, 8, 4, 2, 1):
            mask ^= mask << np.uint64(size)
            for upper in range(64):
                if not upper & size:
                    one = rows[upper]
                    other = rows[upper + size]
                    for k in range(n_squares):
                        differ = (one[k] >> np.uint64(size) ^ other[k]) & mask
                        one[k] ^= differ << np.uint64(size)
                        other[k] ^= differ
        for i in range(n_people):
            for plane in range(2):
                planes[word // WORDS, i, plane, word % WORDS] = rows[2 * (i & 31) + plane, i >> 5]


@kernel
def _count_calls(planes: np.ndarray) -> np.ndarray:
    counts = np.zeros((2, planes.shape[1]), np.int64)
    for stage in range(len(planes)):
        for i in range(planes.shape[1]):
            for w in range(WORDS):
                low, high = planes[stage, i, 0, w], planes[stage, i, 1, w]
                counts[0, i] += count_bits(~(low & high))
                counts[1, i] += count_bits(low & ~high)
    return counts


def _emit_comparison(context: Any, code: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
    """Compare the stages that start at two places of an array, over the calls that both have.

    Return, in 21 bits each from the lowest: D, the heterozygous calls, and the variants. numba
    leaves bit counts scalar, which takes a third longer with AVX2, so the vectors are spelled out.
    """
    words = ir.VectorType(ir.IntType(64), WORDS)
    start = context.make_array(signature.args[0])(context, code, arguments[0]).data

    def call(name: str, result: ir.Type, value: ir.Value) -> ir.Value:
        declared = ir.FunctionType(result, [value.type])
        return code.call(get_or_insert_function(code.module, declared, f"llvm.{name}"), [value])

    def plane(place: ir.Value, number: int) -> ir.Value:
        pointer = code.bitcast(code.gep(start, [place]), words.as_pointer())
        return code.load(code.gep(pointer, [place.type(number)]), align=8)

    def ones(bits: ir.Value) -> ir.Value:
        return call(f"ctpop.v{WORDS}i64", words, bits)

    low_1, high_1, low_2, high_2 = (plane(at, number) for at in arguments[1:] for number in (0, 1))
    called = code.not_(code.or_(code.and_(low_1, high_1), code.and_(low_2, high_2)))
    by_one = ones(code.and_(code.xor(low_1, low_2), called))
    by_two = ones(code.and_(code.xor(high_1, high_2), code.not_(code.or_(low_1, low_2))))
    both = ones(code.and_(code.and_(low_1, low_2), called))
    counts = by_one
    for part, shift in ((by_two, 2), (by_one, 21), (both, 22), (ones(called), 42)):
        counts = code.add(counts, code.shl(part, words([shift] * WORDS)))
    return call(f"vector.reduce.add.v{WORDS}i64", words.element, counts)


_compare: Any = intrinsic(
    lambda _, words, one, other: (int64(words, int64, int64), _emit_comparison)
)


@vector_kernel
def _pairs(
    planes: np.ndarray,
    ancestry: np.ndarray,
    surplus: np.ndarray,
    least: np.ndarray,
    people: np.ndarray,
    stop: np.ndarray,
    none: np.ndarray,
    two: np.ndarray,
) -> np.ndarray:
    found = [0.0][:0]
    words, coordinates = planes.reshape(-1), ancestry.reshape(-1)
    n_people = planes.shape[1]
    for place in range(len(stop)):
        i, coming = people[place], people[min(stop[place] + AHEAD, len(people) - 1)]
        # People are met in no order of memory, and waiting for it would take most of the time.
        prefetch(surplus, coming)
        prefetch(coordinates, coming * ancestry.shape[1])
        for stage in range(min(len(least), USUAL_STAGES)):
            for line in range(0, 2 * WORDS, 8):
                prefetch(words, (stage * n_people + coming) * 2 * WORDS + line)
        for later in range(place + 1, stop[place]):
            if none[place] & two[later] | two[place] & none[later]:
                continue
            j, apart = people[later], 0.0
            for k in range(ancestry.shape[1]):
                apart += (ancestry[i, k] - ancestry[j, k]) ** 2
            counts, kinship = 0, 0.0
            for stage in range(len(least)):
                one = (stage * n_people + i) * 2 * WORDS
                other = (stage * n_people + j) * 2 * WORDS
                counts += _compare(words, one, other)
                n_called, n_heterozygous = counts >> 42, counts >> 21 & 0x1FFFFF
                residuals = n_heterozygous + n_called * (surplus[i] + surplus[j])
                kinship = 0.5 - 0.5 * ((counts & 0x1FFFFF) - n_called * apart) / residuals
                if not (residuals > 0 and kinship >= least[stage]):
                    break
            else:
                found.append(min(i, j))
                found.append(max(i, j))
                found.append(min(kinship, 0.5))
    return np.array(found).reshape(-1, 3)
