"""Unpenalized QIF: estimates, standard errors and the test of fit."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from dlong.selection.covariance import ResidualCovariance, fit_covariance
from dlong.selection.design import Design
from dlong.selection.glm import Glm, fit_glm, newton_step, score_and_information, step_length
from dlong.selection.moments import Quadratic, Working, quadratic
from dlong.selection.sums import COLLINEAR, inverse_root

# The most steps, and the squared length in standard errors of a step that ends the fit.
STOPPING = {"model": (50, 1e-8), "shrunk": (50, 1e-8), "classic": (200, 1e-15)}
# Iterates this many standard errors from the GLM's, squared and for each term, have run away.
RUNAWAY = 1e4


@dataclass(frozen=True, eq=False)
class QifFit:
    """One model's fit. If it has not `converged`, `beta` is the estimate under independence."""

    beta: np.ndarray
    covariance: np.ndarray
    converged: bool
    glm: Glm
    R: ResidualCovariance

    @property
    def se(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0))

    @property
    def separated(self) -> np.ndarray:
        return self.glm.prior > 0


@dataclass(frozen=True)
class GoodnessOfFit:
    """Q, which is chi-square on `df` degrees of freedom if the mean model is right."""

    q: float
    df: int

    @property
    def p(self) -> float | None:
        return float(chdtrc(self.df, self.q)) if self.df else None


def estimable_terms(design: Design) -> np.ndarray:
    """Return the terms that are not linear combinations of earlier ones."""
    _, left = score_and_information(design, np.zeros(len(design.y)))
    floor, kept = COLLINEAR * left.diagonal(), []
    for j in range(len(left)):
        if left[j, j] > floor[j]:
            kept.append(j)
            left[j:, j:] -= np.outer(left[j, j:], left[j, j:] / left[j, j])
    return np.array(kept)


def fit_qif(design: Design, working: Working, start: Glm | None = None) -> QifFit:
    """Solve ``G'Wg = 0`` from the GLM, refreshing W. R is fitted once, to the GLM's residuals.

    This is not the minimum of the continuously updated Q, which is bounded by the number of
    people and so is flat far from the truth.
    """
    glm = fit_glm(design, start)
    predictor = design.predictor(glm.beta)
    R = fit_covariance(design, design.residuals(predictor)[1])
    if solution := _solve(design, glm, R, working):
        return QifFit(solution[0], _sandwich(solution[1], glm.prior), True, glm, R)
    local = quadratic(design, predictor, R, Working("independence", "model"))
    return QifFit(glm.beta, _sandwich(local, glm.prior), False, glm, R)


def _solve(
    design: Design, glm: Glm, R: ResidualCovariance, working: Working
) -> tuple[np.ndarray, Quadratic] | None:
    most_steps, tolerance = STOPPING[working.weight]
    beta, predictor = glm.beta, design.predictor(glm.beta)
    previous, damping, information = np.zeros(len(beta)), 1.0, None
    is_linear = working.alpha(design) == 1 and not design.binomial
    for _ in range(most_steps):
        local = quadratic(design, predictor, R, working)
        step, gain = newton_step(local.score, local.H, beta, glm.prior)
        information = local.H if information is None else information
        if (beta - glm.beta) @ information @ (beta - glm.beta) > RUNAWAY * len(beta):
            return None
        # Steps shrink geometrically, so the last two foretell the next, which costs a pass.
        previous_gain = previous @ local.H @ previous
        next_is_last = damping == 1 and gain < 1e-3 and gain**2 < tolerance * previous_gain
        if is_linear or gain < tolerance or next_is_last:
            return beta + step, local
        # A step that undoes most of the one before shows that W moves too much with b.
        if step @ local.H @ previous < -0.5 * previous_gain:
            damping /= 2
        move = design.predictor(step)
        length = damping * (step_length(predictor, move) if design.binomial else 1)
        beta, predictor, previous = beta + length * step, predictor + length * move, step
    return None


def _sandwich(local: Quadratic, prior: np.ndarray) -> np.ndarray:
    """Return the covariance. The inverse of H would overstate it for correlated terms."""
    root = inverse_root(local.H + np.diag(prior))
    inverse = root @ root.T
    return inverse @ (local.score_covariance + np.diag(prior)) @ inverse


def goodness_of_fit(design: Design, fit: QifFit, working: Working) -> GoodnessOfFit:
    """Test the moments that the coefficients cannot bring to 0.

    Q is chi-square only under the classic weight, and at its own estimate. One step from any
    consistent estimate is as good, so Q is minimised on its quadratic about `fit`.
    """
    local = quadratic(design, design.predictor(fit.beta), fit.R, replace(working, weight="classic"))
    whitened = local.score @ inverse_root(local.H)
    df = local.rank - len(whitened)
    return GoodnessOfFit(max(float(local.value - whitened @ whitened), 0.0) if df else 0.0, df)
