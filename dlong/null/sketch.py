"""A stand-in for large families, on which a likelihood costs time in proportion to people.

With ``w = sigma2_g d``, ``g = w / (1 + w diag K)`` and N the off-diagonal part of K, the H of
families.py is a diagonal scaling of ``I + T``, where ``T = G^1/2 N G^1/2``. A likelihood needs
two things of it, and a sketch makes both right in value and slope at one point:

- Quadratic forms. K becomes its diagonal plus a matrix of low rank, by a block BFGS update. That
  agrees with K on the solutions at the point, and on a Krylov space of the response.
- ``log|I + T|``. Trading genetic variance for the rest multiplies T by a number, so this is a curve
  in a weighted mean of g. Its shape is from Lanczos quadrature with random probes (Ubaru, Chen and
  Saad 2017). A calibrated sketch takes its height and slopes from one factorisation.

A fit that stays at the point of its calibrated sketch is therefore the exact one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from dlong.core.jit import vector_kernel
from dlong.null.cholesky import factorise, invert_factor
from dlong.null.regression import REDUNDANT, inverse_root

N_PROBES, KRYLOV_STEPS, MOST_STEPS = 16, 12, 150
# Of a solution's residual, relative to its column.
SOLVED = 1e-5
# A sketch for no genetic variance is drawn at this w.
LEAST_WEIGHT = 1e-6
# Below this size of log|I + T|, the probes' error is too small to be worth a factorisation.
SLIGHT = 0.05
# Single precision serves a factorisation up to this condition number.
WELL_CONDITIONED = 1e4
# Sparse products are quicker below this share of entries.
SPARSE = 0.03


class SketchError(ArithmeticError):
    """A sketch gave what no matrix could. One of very low rank holds only close to its point."""


@dataclass(frozen=True, eq=False)
class LargeFamilies:
    """The people of all large families, one family after another, and each one's block of K."""

    members: np.ndarray
    diagonal: np.ndarray
    blocks: Sequence[np.ndarray]
    off_diagonals: Sequence[np.ndarray | sparse.csr_array]

    @classmethod
    def of(cls, members: Sequence[np.ndarray], blocks: Sequence[np.ndarray]) -> "LargeFamilies":
        off_diagonals = []
        for K in blocks:
            np.fill_diagonal(N := K.astype(np.float32), 0)
            is_sparse = np.count_nonzero(N) < SPARSE * N.size
            off_diagonals.append(sparse.csr_array(N) if is_sparse else N)
        diagonal = np.concatenate([np.diagonal(K) for K in blocks])
        return cls(np.concatenate(members), diagonal, blocks, off_diagonals)

    def split(self, x: np.ndarray) -> list[np.ndarray]:
        return np.split(x, np.cumsum([len(K) for K in self.blocks])[:-1])

    def times(self, matrices: Sequence[np.ndarray | sparse.csr_array], x: np.ndarray) -> np.ndarray:
        parts = zip(matrices, self.split(x), strict=True)
        return np.concatenate([matrix @ part.astype(matrix.dtype) for matrix, part in parts])

    def g(self, d: np.ndarray, sigma2_g: float) -> np.ndarray:
        w = sigma2_g * d[self.members]
        return w / (1 + w * self.diagonal)


@dataclass(frozen=True, eq=False)
class Sketch:
    """K as ``diag(K) + V diag(signs) V'``, and the curve of ``log|I + T|``, about the point `g`.

    Attributes
    ----------
    nodes, masses
        A quadrature rule for the eigenvalues of T.
    pull
        Each person's part in the slope of the curve.
    height, power
        The curve is the quadrature's to this power, scaled to have this height at the point.
    """

    families: LargeFamilies
    g: np.ndarray
    V: np.ndarray
    signs: np.ndarray
    nodes: np.ndarray
    masses: np.ndarray
    pull: np.ndarray
    height: float
    power: float = 1.0

    @classmethod
    def at(
        cls, families: LargeFamilies, d: np.ndarray, sigma2_g: float, rows: np.ndarray
    ) -> "Sketch":
        """Draw it for the `rows` of `Families.gram`, of which the response is the last column."""
        g = families.g(d, max(sigma2_g, LEAST_WEIGHT / d.max()))
        root, diagonal = np.sqrt(g)[:, None], families.diagonal[:, None]
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(g), N_PROBES))
        columns = rows[families.members] * np.sqrt(1 - g[:, None] * diagonal)
        vectors, tridiagonals = _lanczos(families, root, np.column_stack([probes, columns]))

        values, rotations = np.linalg.eigh(tridiagonals)
        solved = np.einsum("cij,cj->ci", rotations, rotations[:, 0] / (1 + values))[N_PROBES:]
        solutions = np.einsum("snc,cs->nc", vectors[:, :, N_PROBES:], solved)
        P = root * np.column_stack([solutions, vectors[:KRYLOV_STEPS, :, -1].T])
        P = P @ inverse_root(P.T @ (diagonal * P), REDUNDANT)
        KP = families.times(families.blocks, P)
        added, removed = KP @ inverse_root(P.T @ KP, REDUNDANT), diagonal * P
        signs = np.repeat([1.0, -1.0], [added.shape[1], removed.shape[1]])

        parts = zip(families.blocks, families.split(g), strict=True)
        pull = g * np.concatenate([_squares_times(K, part) for K, part in parts])
        nodes, masses = values[:N_PROBES].ravel(), rotations[:N_PROBES, 0].ravel() ** 2
        masses = _with_moments(nodes, masses * len(g) / N_PROBES, pull.sum())
        sketch = cls(families, g, np.hstack([added, removed]), signs, nodes, masses, pull, 0.0)
        return replace(sketch, height=sketch._quadrature(g)[0])

    def calibrated(self) -> "Sketch":
        if self.height > -SLIGHT:
            return self
        is_easy = 1 + self.nodes.max() < WELL_CONDITIONED * (1 + self.nodes.min())
        precision = np.float32 if is_easy else np.float64
        height, pulls = 0.0, []
        for K, root in zip(self.families.blocks, self.families.split(np.sqrt(self.g)), strict=True):
            R = np.multiply(K, root[:, None], out=np.empty(K.shape, precision))
            R *= root.astype(precision)
            np.fill_diagonal(R, 1)
            height += 2 * np.log(np.diagonal(factorise(R)), dtype=float).sum()
            pulls.append(_column_squares(invert_factor(R)) - 1)
        pull, slope = np.maximum(np.concatenate(pulls), 0), self._quadrature(self.g)[1]
        power = -pull.sum() / height * self.height / slope
        return replace(self, pull=pull, height=height, power=power)

    def distance(self, d: np.ndarray, sigma2_g: float) -> float:
        """Return how far another point lies, in standard errors of the genetic variance."""
        information = abs(self.masses @ (self.nodes / (1 + self.nodes)) ** 2) / 2
        change = (self.families.g(d, sigma2_g) - self.g) ** 2
        return float(np.sqrt(information * self._ratio(change / np.where(self.g, self.g, 1))))

    def times(self, x: np.ndarray) -> np.ndarray:
        """Multiply columns over the members by K."""
        return self.families.diagonal[:, None] * x + (self.V * self.signs) @ (self.V.T @ x)

    def gram(self, d: np.ndarray, sigma2_g: float, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """Return ``rows' H^-1 rows`` for the members' rows, and log|H|."""
        g, own, U, core = self._woodbury(d, sigma2_g)
        rows = rows * own
        along = U.T @ rows
        log_determinant = self._curve(g)[0] - 2 * np.log(own).sum()
        return rows.T @ rows - along.T @ np.linalg.solve(core, along), log_determinant

    def solve(self, d: np.ndarray, sigma2_g: float, rows: np.ndarray) -> np.ndarray:
        """Return ``H^-1 rows`` for the members' rows."""
        _, own, U, core = self._woodbury(d, sigma2_g)
        rows = rows * own
        return own * (rows - U @ np.linalg.solve(core, U.T @ rows))

    def shrinkage(self, d: np.ndarray, sigma2_g: float) -> np.ndarray:
        """Return the diagonal of ``I - H^-1``, which is the slope of log|H| in log w."""
        g = self.families.g(d, sigma2_g)
        alone, weights = g * self.families.diagonal, self._weights * g
        return alone + (1 - alone) * self._curve(g)[1] * weights / (weights.sum() or 1)

    def _woodbury(self, d: np.ndarray, sigma2_g: float) -> tuple[np.ndarray, ...]:
        g = self.families.g(d, sigma2_g)
        own = (1 + sigma2_g * d[self.families.members] * self.families.diagonal) ** -0.5
        U = self.V * np.sqrt(g)[:, None]
        return g, own[:, None], U, np.diag(self.signs) + U.T @ U

    @property
    def _weights(self) -> np.ndarray:
        return self.pull / np.where(self.g, self.g, 1) / (self.pull.sum() or 1)

    def _ratio(self, g: np.ndarray) -> float:
        return float(self._weights @ g)

    def _quadrature(self, g: np.ndarray) -> tuple[float, float]:
        """Return ``log|I + ratio T|``, and its slope in the logarithm of the ratio."""
        # No eigenvalue of the true T lies lower.
        values = np.maximum(self._ratio(g) * self.nodes, -(g * self.families.diagonal).max())
        return self.masses @ (np.log1p(values) - values), -self.masses @ (values**2 / (1 + values))

    def _curve(self, g: np.ndarray) -> tuple[float, float]:
        """Return the same, calibrated."""
        (value, slope), at_point = self._quadrature(g), self._quadrature(self.g)[0]
        if not value or not at_point:
            return 0.0, 0.0
        height = self.height * abs(value / at_point) ** self.power
        return height, height * self.power * slope / value


def _lanczos(
    families: LargeFamilies, root: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Tridiagonalise T from each column, until ``(I + T) x = column`` is solved for all.

    Return the vectors, (steps, people, columns), and the matrices, (columns, steps, steps).
    """
    vectors: list[np.ndarray] = []
    diagonals, links = [], []
    rest, earlier, link = columns, np.zeros(1), np.linalg.norm(columns, axis=0)
    pivot, residual = np.full(len(link), np.inf), np.ones(len(link))
    while len(vectors) < KRYLOV_STEPS or (residual.max() > SOLVED and len(vectors) < MOST_STEPS):
        vector = rest / np.where(link, link, 1)
        rest = root * families.times(families.off_diagonals, root * vector) - link * earlier
        diagonals.append(np.einsum("nc,nc->c", vector, rest))
        rest -= diagonals[-1] * vector
        pivot = 1 + diagonals[-1] - link**2 / pivot
        links.append(link := linalg.norm(rest, axis=0, check_finite=False))
        residual *= link / np.abs(pivot)
        vectors.append(vector.astype(np.float32))
        earlier = vector
    steps = np.arange(len(vectors))
    tridiagonals = np.zeros((len(link), len(steps), len(steps)))
    tridiagonals[:, steps, steps] = np.transpose(diagonals)
    tridiagonals[:, steps[1:], steps[:-1]] = np.transpose(links[:-1])
    return np.array(vectors), tridiagonals


def _with_moments(nodes: np.ndarray, masses: np.ndarray, sum_of_squares: float) -> np.ndarray:
    """Take most of the probes' error out, since the traces of T and of its square are known."""
    powers = np.column_stack([nodes, nodes**2])
    root = inverse_root((powers.T * masses) @ powers, 1e-9)
    return masses * (1 + powers @ root @ root.T @ ([0, sum_of_squares] - masses @ powers))


@vector_kernel
def _squares_times(K: np.ndarray, g: np.ndarray) -> np.ndarray:
    """Multiply by the squares of K's off-diagonal entries."""
    product = np.empty(len(g))
    for i in range(len(g)):
        total = 0.0
        for j in range(len(g)):
            total += K[i, j] ** 2 * g[j] * (i != j)
        product[i] = total
    return product


@vector_kernel
def _column_squares(lower: np.ndarray) -> np.ndarray:
    total = np.zeros(len(lower))
    for i in range(len(lower)):
        for j in range(i + 1):
            total[j] += np.float64(lower[i, j]) ** 2
    return total
