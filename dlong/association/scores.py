"""A region's scores ``S = G'u`` and their covariance ``V = G'AG - CC'``, with ``C = G'B``."""

from functools import cached_property

import numpy as np

from dlong.association import imputed_pairs, triangles
from dlong.association.gram import BLOCK_CELLS, COMMON_SHARE, Gram, diagonal_of_relatives
from dlong.association.perturbation import perturbed_mixture
from dlong.association.spectrum import exact_mixture, lanczos_mixture
from dlong.association.tail import Mixture
from dlong.core.jit import AHEAD, prefetch, vector_kernel
from dlong.core.minor_alleles import MinorAlleles
from dlong.core.null_model import PersonScores

# Beyond this many variants V is never reduced whole: that would dominate the scan.
DENSE_LIMIT = 2000
# And beyond this many it is never formed.
FORMED_LIMIT = 4000
# A genotype that keeps less of its variance than this is explained by the covariates.
COLLINEAR = 1e-9
# About what the processor's own cache holds.
CACHE_BYTES = 2**19
WIDE = 64


class RegionScores:
    """Scores of a region's variants, and their covariance as an operator.

    Attributes
    ----------
    S, maf, mac
        Shape (variants,).
    scales
        S on each of the people's further scales.
    unadjusted
        The diagonal of G'AG: each score's variance if the covariates' effects were known.
    """

    def __init__(
        self,
        people: PersonScores,
        source: MinorAlleles,
        chosen: np.ndarray,
        sums: tuple[np.ndarray, np.ndarray, np.ndarray],
        scales: dict[str, np.ndarray],
        whole: "RegionScores | None" = None,
    ) -> None:
        self.people, self._source, self._chosen = people, source, chosen
        self.S, self.C, self.unadjusted = sums
        self.scales = scales
        self.maf, self.mac = source.maf[chosen], source.mac[chosen]
        self.variance = self.unadjusted - np.einsum("jk,jk->j", self.C, self.C)
        self._whole = whole
        self._is_gappy: bool = (
            imputed_pairs.are_many(source, len(people.u)) if whole is None else whole._is_gappy
        )
        self._lack = np.empty(0)
        self._triangles: dict[bool, np.ndarray] = {}
        self._mixtures: dict[bytes, Mixture] = {}
        self._alleles: MinorAlleles | None = None
        self._burdens: dict[bytes, float] = {}

    def __len__(self) -> int:
        return len(self.S)

    @property
    def alleles(self) -> MinorAlleles:
        if self._alleles is None:
            self._alleles = self._source if self._whole is None else self._source.take(self._chosen)
        return self._alleles

    @property
    def is_large(self) -> bool:
        return len(self) > DENSE_LIMIT

    @cached_property
    def informative(self) -> np.ndarray:
        """Which variants are not explained by the covariates."""
        return self.variance > COLLINEAR * self.unadjusted

    @cached_property
    def V(self) -> np.ndarray:
        """The dense covariance, formed on first use."""
        triangles.mirror(V := self.lower_triangle)
        return V

    @property
    def lower_triangle(self) -> np.ndarray:
        """V, of which the part above the diagonal may not be filled in."""
        return self._triangle(nearly=False)

    def _triangle(self, nearly: bool) -> np.ndarray:
        """Return V's lower triangle: if `nearly`, with no product of two imputed doses below."""
        if nearly not in self._triangles:
            whole = self._whole
            if whole is not None and (not whole.is_large or nearly in whole._triangles):
                within = whole._chosen.searchsorted(self._chosen)
                V = triangles.submatrix(whole._triangle(nearly), within)
                if nearly:
                    self._lack = whole._lack[within]
            else:
                V = triangles.minus_outer(self.C)
                Gram(self.alleles, self.people, nearly).add_below_diagonal(V)
                V.flat[:: len(V) + 1] = self.variance
                if nearly:
                    called = Gram(self.alleles.as_called, self.people).diagonal()
                    self._lack = np.abs(self.unadjusted - called)
            self._triangles[nearly] = V
        return self._triangles[nearly]

    def _kernel_triangle(self, weights: np.ndarray) -> np.ndarray:
        """Leave out those products of two imputed doses that the kernel cannot feel."""
        V = self._triangle(nearly=self._is_gappy)
        if self._is_gappy and len(felt := imputed_pairs.felt_by(V, weights, self._lack)) > 1:
            exact = Gram(self.alleles.take(felt), self.people).dense()
            V[np.ix_(felt, felt)] = exact - self.C[felt] @ self.C[felt].T
        return V

    def subset(self, variants: np.ndarray) -> "RegionScores":
        """Return the scores of some variants, given as ascending, distinct positions."""
        if len(variants) == len(self):
            return self
        sums = self.S[variants], self.C[variants], self.unadjusted[variants]
        scales = {name: S[variants] for name, S in self.scales.items()}
        return RegionScores(self.people, self._source, self._chosen[variants], sums, scales, self)

    def times(self, x: np.ndarray) -> np.ndarray:
        """Return V x."""
        if not self.is_large and not self._is_gappy:
            return self.V @ x
        return self._times_gram(x) - self.C @ (x @ self.C)

    def burden_variance(self, weights: np.ndarray) -> float:
        """Return the variance of ``weights @ S``, or 0 if the covariates explain that burden."""
        if (key := weights.tobytes()) not in self._burdens:
            if self.is_large or self._is_gappy:
                burden, explained = self.by_person(weights), weights @ self.C
                variance = float(burden @ self.people.times_A(burden) - explained @ explained)
            else:
                variance = triangles.quadratic_form(self.lower_triangle, weights)
            is_left = variance > COLLINEAR * (weights**2 @ self.unadjusted)
            self._burdens[key] = variance if is_left else 0.0
        return self._burdens[key]

    def by_person(self, weights: np.ndarray, as_called: bool = False) -> np.ndarray:
        """Return G w: each person's burden, with or without their imputed doses."""
        source = self._source.as_called if as_called else self._source
        among_source = np.zeros(source.n_variants)
        among_source[self._chosen] = weights
        return source.times(among_source, len(self.people.u))

    def _times_gram(self, x: np.ndarray) -> np.ndarray:
        return self.alleles.transposed_times(self.people.times_A(self.by_person(x)))

    def squared_norm(self, weights: np.ndarray) -> float:
        """Return the squared Frobenius norm of ``diag(w) V diag(w)``."""
        squares = weights**2
        if not self.is_large:
            return float(squares @ self.V**2 @ squares)
        scaled = squares * self.C.T
        cross = sum(column @ self._times_gram(column) for column in scaled)
        gram = Gram(self.alleles, self.people).squared_norm(weights)
        return float(gram - 2 * cross + np.sum((scaled @ self.C) ** 2))

    def mixture_near(self, weights: np.ndarray, q: float) -> Mixture | None:
        """Return a quicker stand-in for `mixture`, if one has the same tail at q."""
        if len(self) > FORMED_LIMIT:
            return None
        near = perturbed_mixture(V := self._kernel_triangle(weights), weights, q)
        if near is None and self._is_gappy and not self.is_large:
            triangles.mirror(V)
            return exact_mixture(V, weights)
        return near

    def kernel_log_p(self, weights: np.ndarray, q: float) -> float:
        """Return the tail of ``sum (w S)^2`` at q."""
        near = None if weights.tobytes() in self._mixtures else self.mixture_near(weights, q)
        return (near or self.mixture(weights)).log_sf(q)

    def mixture(self, weights: np.ndarray) -> Mixture:
        """Return the null distribution of ``sum (w S)^2``."""
        if (key := weights.tobytes()) not in self._mixtures:
            self._mixtures[key] = (
                self._lanczos(weights) if self.is_large else exact_mixture(self.V, weights)
            )
        return self._mixtures[key]

    def _lanczos(self, weights: np.ndarray) -> Mixture:
        return lanczos_mixture(
            lambda x: weights * self.times(weights * x),
            len(self),
            float(weights**2 @ self.variance),
            self.squared_norm(weights),
        )


def region_scores(alleles: MinorAlleles, people: PersonScores) -> RegionScores:
    n_cells, n_scales = alleles.n_variants * len(people.u), len(people.scales)
    # Common variants against a relationship matrix's thousand columns are BLAS's kind of work.
    if people.B.shape[1] > WIDE and n_cells < min(len(alleles.person) / COMMON_SHARE, BLOCK_CELLS):
        G = alleles.to_dense(len(people.u))
        sums = G.T @ people.rows
        sums[:, 0] = people.a @ G**2
    else:
        sums = _sums(alleles.offsets, alleles.person, alleles.dose, people.rows)
    unadjusted, S, *on_scales = sums[:, : 2 + n_scales].T.copy()
    if people.related is not None:
        unadjusted += diagonal_of_relatives(alleles, people)
    C, scales = sums[:, 2 + n_scales :].copy(), dict(zip(people.scales, on_scales, strict=True))
    return RegionScores(people, alleles, np.arange(len(S)), (S, C, unadjusted), scales)


@vector_kernel
def _sums(
    offsets: np.ndarray, person: np.ndarray, dose: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return G' rows, but for the first column, which is weighted by the doses' squares."""
    size, width, last = len(offsets) - 1, rows.shape[1], len(person) - 1
    sums, squares = np.zeros((size, width)), np.zeros(size)
    # Where people have several entries, the variants take turns to meet the same ones in cache.
    n_turns = 1 + rows.nbytes // CACHE_BYTES if len(person) > 2 * len(rows) else 1
    for turn in range(n_turns):
        for j in range(size):
            own, square, first, count = sums[j], 0.0, offsets[j], offsets[j + 1] - offsets[j]
            for e in range(first + count * turn // n_turns, first + count * (turn + 1) // n_turns):
                later = person[np.uint64(min(e + AHEAD, last))] * width
                prefetch(rows, later)
                prefetch(rows, later + 8)
                prefetch(rows, later + width - 1)
                i, amount = np.uint64(person[np.uint64(e)]), dose[np.uint64(e)]
                square += amount * amount * rows[i, 0]
                for k in range(width):
                    own[k] += amount * rows[i, k]
            squares[j] += square
    sums[:, 0] = squares
    return sums
