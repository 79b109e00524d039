"""Fit a logistic mixed model by penalized quasi-likelihood (Breslow and Clayton 1993).

People's effects b have covariance ``Omega = sigma2_a I + sigma2_g K``. At the joint mode of beta
and b, ``b = Omega u`` with u each person's sum of ``y - mu``. With D and H each person's sums of
``w = mu (1 - mu)`` and ``w x``, the working linear model has ``A = (D^-1 + Omega)^-1`` and
``B = (I - A Omega) H L^-T``, where ``L L'`` is the information about beta.
"""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import scipy
from scipy import linalg, sparse

from dlong.core.errors import InputError
from dlong.core.jit import vector_kernel
from dlong.null.families import Families, Point
from dlong.null.mean_model import MeanModel
from dlong.null.sketch import SketchError

# Where people never change status the variance has no finite estimate.
LARGEST_VARIANCE = 64.0
# On the design's basis, where no origin or scale of a covariate makes it bite.
# It stops a level without cases at a logit near -20.
RIDGE = 1e-7
# No step moves a person's effect further than this.
LARGEST_STEP = 2.0
MOST_STEPS = 200
# The search on one sketch goes no further. Far from its point, its traces can even be negative.
STEPS_OF_SHARE = (0.03, 0.1, 0.15)
# Covariates restate a trait if they give such log odds to this share of both cases and controls.
CERTAIN_LOGIT, MOST_CERTAIN = 10.0, 0.8
# Beyond this a probability is 1 to every digit, and a weight would go on to underflow.
LARGEST_LOGIT = 40.0


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """The linear model at the mode. `beta` and `L` are for the design's basis."""

    sigma2_a: float
    sigma2_g: float
    beta: np.ndarray
    L: np.ndarray
    u: np.ndarray
    D: np.ndarray
    H: np.ndarray
    B: np.ndarray
    penalized_loglik: float
    families: Families | None

    @property
    def share(self) -> float:
        """The genetic part of the variance."""
        return self.sigma2_g / (self.sigma2_a + self.sigma2_g or 1)

    @property
    def d(self) -> np.ndarray:
        """The diagonal that A would have without the genetic effect."""
        return self.D / (1 + self.sigma2_a * self.D)

    @property
    def A(self) -> sparse.csr_array:
        if self.families is None:
            return sparse.diags_array(self.d, format="csr")
        return self.families.information(self.d, self.sigma2_g)


class LogisticMixedModel:
    """Solve for the mode at given variances, and for the variances. Each solve starts warm."""

    def __init__(
        self, design: MeanModel, y: np.ndarray, families: Families | None, reml: bool
    ) -> None:
        self.design, self.y, self.families, self.reml = design, y, families, reml
        self.cohort = cohort = design.cohort
        self.X = design.columns()
        self._beta, self._u = np.zeros(design.n_terms), np.zeros(cohort.n_people)
        self._beta[0] = math.log(y.mean() / (1 - y.mean()))
        self._total = 0.0

    @cached_property
    def K(self) -> sparse.csr_array | None:
        return None if self.families is None else self.families.relationships()

    def regression(self) -> WorkingModel:
        """Fit the covariates alone, and refuse those that restate the trait."""
        plain = self.mode(0.0, 0.0)
        margin = (2 * self.y - 1) * (self.X @ plain.beta)
        # Rounding leaves some doubt at a threshold, as with obesity and BMI. A group without
        # cases makes only controls certain, and the other groups can still be tested.
        certain = [np.mean(margin[self.y == status] > CERTAIN_LOGIT) for status in (0, 1)]
        if margin.min() > 0 or min(certain) > MOST_CERTAIN:
            raise self._separation()
        return plain

    def fit(self) -> WorkingModel:
        """Estimate the variance components that the data identify."""
        plain = self.regression()
        repeated = self.cohort.n_obs > self.cohort.n_people
        if self.families is None:
            return self._best_total(0.0) if repeated else plain
        if not self.families.has_large:
            return self._best_share()

        def fit(families: Families, last: WorkingModel) -> WorkingModel:
            solver = copy(self)
            solver.families = families
            model = solver._best_share(last.share if families.sketch else None)
            self._beta, self._u, self._total = solver._beta, solver._u, solver._total
            return model

        start = self._best_total(0.0) if repeated else plain
        total = start.sigma2_a or 1.0
        start = replace(start, sigma2_a=total / 2, sigma2_g=total / 2)
        found = self.families.settle(fit, self._point, start)
        total = found.sigma2_a + found.sigma2_g
        self._beta, self._u, self._total = found.beta, found.u, total
        return self.mode(total, found.share)

    @staticmethod
    def _point(model: WorkingModel) -> Point:
        """The rows are people's means of the working model's covariates and residual."""
        d, sigma2_g = model.d, model.sigma2_g
        residual = model.u / d
        if model.families:
            residual += sigma2_g * model.families.times_K(model.u[:, None])[:, 0]
        rows = np.column_stack([model.H / model.D[:, None], residual])
        return d, sigma2_g, np.sqrt(d)[:, None] * rows

    def _best_share(self, around: float | None = None) -> WorkingModel:
        """Search all shares, or only those `around` the point of a sketch."""
        if self.cohort.n_obs == self.cohort.n_people:
            return self._best_total(1.0)
        best = cache(self._best_total)

        def excess(share: float) -> float:
            # As ratios, so that the share is still found when the total is at its cap.
            return self._excess(best(share), 1.0) - self._excess(best(share), 0.0)

        near, steps = (0.0, (1.0,)) if around is None else (around, STEPS_OF_SHARE)
        sign = 1 if excess(near) > 0 else -1
        for step in steps:
            far = min(max(near + sign * step, 0.0), 1.0)
            if sign * excess(far) < 0:
                return best(scipy.optimize.brentq(excess, *sorted((near, far)), xtol=1e-8))
            near = far
        return best(near)

    def _best_total(self, share: float) -> WorkingModel:
        """Find the total variance, of which `share` is genetic, at which u has its model size."""
        latest: dict[float, WorkingModel] = {}

        @cache
        def excess(total: float) -> float:
            latest.clear()
            latest[total] = self.mode(total, share)
            return self._excess(latest[total], share)

        total = _root(excess, self._total or 0.5, first_factor=1.1 if self._total else 2.0)
        return latest.get(total) or self.mode(total, share)

    def _excess(self, model: WorkingModel, share: float) -> float:
        """Return ``log(u'Ru / tr QR)``, for ``R = (1 - share) I + share K``."""
        times_R, d = partial(self._times_omega, 1 - share, share), model.d
        own, genetic = self.families.traces(d, model.sigma2_g) if self.families else (d.sum(), 0)
        expected = (1 - share) * own + share * genetic
        expected -= self.reml * np.vdot(model.B, times_R(model.B))
        if expected <= 0 and self.families and self.families.sketch:
            raise SketchError
        return math.log(model.u @ times_R(model.u) / expected)

    def mode(self, total: float, share: float) -> WorkingModel:
        """Maximise the penalized likelihood over beta and u by damped Newton steps."""
        sigma2_a, sigma2_g = total * (1 - share), total * share
        omega = partial(self._times_omega, sigma2_a, sigma2_g)
        beta, u = self._beta, self._u * (min(self._total / total, 1) ** 0.5 if total else 1)
        d_beta, d_u, reached = np.zeros_like(beta), np.zeros_like(u), -np.inf
        for _ in range(MOST_STEPS):
            b = omega(u)
            loglik, r, D, H, g, gram = _sums(self.X, self.y, self.cohort.offsets, beta, b)
            loglik -= (u @ b + RIDGE * beta @ beta) / 2
            if loglik < reached - 1e-9 * abs(reached):
                d_beta, d_u = d_beta / 2, d_u / 2
                beta, u = beta - d_beta, u - d_u
                continue
            reached, columns = loglik, np.column_stack([H, r - u])
            spread = omega(columns)
            columns -= self._times_A(D / (1 + sigma2_a * D), sigma2_g, spread)
            omega_H, TH, gap = spread[:, :-1], columns[:, :-1], columns[:, -1]
            L = linalg.cholesky(gram - omega_H.T @ TH + RIDGE * np.eye(len(g)), lower=True)
            gradient = g - RIDGE * beta - gap @ omega_H
            d_beta = linalg.cho_solve((L, True), gradient)
            d_u = gap - TH @ d_beta
            if gradient @ d_beta < 1e-14 and np.abs(d_u).max() < 1e-9:
                self._beta, self._u, self._total = beta, u, total
                B = TH @ linalg.solve_triangular(L, np.eye(len(g)), lower=True).T
                u = u + d_u
                return WorkingModel(sigma2_a, sigma2_g, beta, L, u, D, H, B, loglik, self.families)
            damping = LARGEST_STEP / max(np.abs(omega(d_u)).max(), LARGEST_STEP)
            d_beta, d_u = damping * d_beta, damping * d_u
            beta, u = beta + d_beta, u + d_u
        self._beta = beta
        raise self._separation()

    def laplace_loglik(self, model: WorkingModel) -> float:
        """Approximate the likelihood at the estimates, which do not maximise it."""
        inflation = 1 + model.sigma2_a * model.D
        log_determinant = np.log(inflation).sum()
        if self.families is not None:
            nothing = np.zeros((len(inflation), 1))
            log_determinant += self.families.gram(model.d, model.sigma2_g, nothing)[1]
        return float(model.penalized_loglik - log_determinant / 2)

    def _times_omega(self, sigma2_a: float, sigma2_g: float, x: np.ndarray) -> np.ndarray:
        if self.families is None or not sigma2_g:
            return sigma2_a * x
        genetic = self.families.times_K(x.reshape(len(x), -1))
        return sigma2_a * x + sigma2_g * genetic.reshape(x.shape)

    def _times_A(self, d: np.ndarray, sigma2_g: float, x: np.ndarray) -> np.ndarray:
        if self.families is None or not sigma2_g:
            return d[:, None] * x
        return self.families.times_A(d, sigma2_g, x)

    def _separation(self) -> InputError:
        spread = dict(zip(self.cohort.terms, self.cohort.X.std(axis=0), strict=True))
        beta = self.design.coefficients(self._beta)
        term = max(beta, key=lambda term: abs(beta[term]) * spread[term])
        return InputError(
            f"The covariates, {term} most of all, predict {self.cohort.trait} perfectly (complete "
            "separation) or nearly so, which leaves genes nothing to explain. Leave out any "
            "covariate that defines the trait."
        )


def _root(excess: Callable[[float], float], start: float, first_factor: float) -> float:
    """Bracket the variance at which `excess` turns negative, stepping from `start`, and refine."""
    rising, factor, near = excess(start) > 0, first_factor, start
    while near != (LARGEST_VARIANCE if rising else 0):
        far = min(near * factor, LARGEST_VARIANCE) if rising else near / factor * (near > 0.1)
        if (excess(far) > 0) != rising:
            return scipy.optimize.brentq(excess, near, far, xtol=1e-10, rtol=1e-8)
        near, factor = far, min(factor**2, 2.0)
    return near


@vector_kernel
def _sums(
    X: np.ndarray, y: np.ndarray, offsets: np.ndarray, beta: np.ndarray, b: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the log-likelihood, people's sums of y - mu, w and w x, X'(y - mu) and X'WX."""
    n, p = len(b), len(beta)
    r, D, H, g, gram = np.zeros(n), np.zeros(n), np.zeros((n, p)), np.zeros(p), np.zeros((p, p))
    # Rows of W^1/2 X go to BLAS a block at a time.
    block, filled, loglik = np.zeros((512, p)), 0, 0.0
    for i in range(n):
        for visit in range(offsets[i], offsets[i + 1]):
            eta = b[i]
            for k in range(p):
                eta += X[visit, k] * beta[k]
            sign = 2 * y[visit] - 1
            odds = math.exp(-min(abs(eta), LARGEST_LOGIT))
            likelier = 1 / (1 + odds)
            loglik += math.log(likelier) + min(sign * eta, 0.0)
            residual = sign * (odds * likelier if sign * eta > 0 else likelier)
            root = math.sqrt(odds) * likelier
            r[i] += residual
            D[i] += root * root
            for k in range(p):
                block[filled, k] = root * X[visit, k]
                H[i, k] += root * block[filled, k]
                g[k] += residual * X[visit, k]
            filled += 1
            if filled == len(block) or visit == len(y) - 1:
                gram += block[:filled].T @ block[:filled]
                filled = 0
    return loglik, r, D, H, g, gram
