"""Select terms by alternating between a choice on the quadratic and a refit."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import chdtri

from dlong.options.selection import SelectionOptions
from dlong.selection.confirmation import confirm
from dlong.selection.design import Design
from dlong.selection.moments import Working, quadratic
from dlong.selection.qif import QifFit, fit_qif
from dlong.selection.scad import Criterion, Path, polish, profile, scad_path

MOST_ROUNDS = 20
# With gamma 0.5 alone, 12% of null cohorts of 142 people and 37 genes would select something.
FALSE_SHARE = 0.05

Ending = Literal["settled", "cycle", "limit"]


@dataclass(frozen=True)
class Procedure:
    """How to select.

    `confirm` asks for the saddlepoint test of each selected gene. Gene number k of P must pass
    it at the criterion's price, and with a p-value of at most ``false_share k / P``.
    """

    working: Working
    gamma: float
    confirm: bool = True
    penalize_covariates: bool = False
    false_share: float = 1.0

    @classmethod
    def of(cls, options: SelectionOptions, screening: bool = False) -> "Procedure":
        weight = options.qif_weight or ("model" if options.guards else "shrunk")
        working, gamma = Working(options.correlation, weight), options.gamma_for(screening)
        false_share = FALSE_SHARE if options.gamma_is_auto else 1.0
        return cls(working, gamma, options.guards, options.penalize_covariates, false_share)

    def confirmation_price(self, criterion: Criterion, df: int) -> float:
        floor = chdtri(1, self.false_share * df / criterion.n_candidates)
        return max(criterion.price(df), float(floor))

    def n_free(self, design: Design) -> int:
        """Return how many of the first terms are never penalized."""
        return 1 if self.penalize_covariates else design.n_covariates


@dataclass(frozen=True, eq=False)
class Selection:
    """A selected model.

    Attributes
    ----------
    terms
        The design's terms that are in the model, ascending. `fit` is of these alone.
    path
        Over the penalized terms, from the quadratic about the model before confirmation.
    confirmation
        For each term of the design: its saddlepoint chi-square, or NaN if it was not tested.
    ending
        Whether the rounds settled on one model, went round a cycle, or reached their limit.
    """

    terms: np.ndarray
    fit: QifFit
    path: Path
    confirmation: np.ndarray
    criterion: Criterion
    rounds: int
    ending: Ending


@dataclass(frozen=True, eq=False)
class _Round:
    terms: np.ndarray
    fit: QifFit
    path: Path
    score: float
    proposal: np.ndarray


def select_terms(design: Design, procedure: Procedure, n_genes: int | None = None) -> Selection:
    """Select among the design's penalized terms. `n_genes` counts the genes before screening."""
    n_free = procedure.n_free(design)
    n_genes = design.Z.shape[1] if n_genes is None else n_genes
    criterion = Criterion(design.n_people, n_genes + design.n_covariates - n_free, procedure.gamma)
    best, rounds, ending = _alternate(design, procedure, criterion)
    terms, fit, confirmation = best.terms, best.fit, np.full(design.n_terms, np.nan)
    if procedure.confirm:
        kept, confirmation[terms] = confirm(
            design.take_terms(terms),
            fit,
            lambda size: procedure.confirmation_price(criterion, size - n_free),
        )
        if not kept.all():
            terms = terms[kept]
            fit = fit_qif(design.take_terms(terms), procedure.working)
    return Selection(terms, fit, best.path, confirmation, criterion, rounds, ending)


def _alternate(
    design: Design, procedure: Procedure, criterion: Criterion
) -> tuple[_Round, int, Ending]:
    """Go on until a model recurs, and return the best one since it was first met."""
    history: list[_Round] = []
    terms = np.arange(procedure.n_free(design))
    for _ in range(MOST_ROUNDS):
        history.append(_one_round(design, terms, procedure, criterion))
        terms = history[-1].proposal
        for place, earlier in enumerate(history):
            if np.array_equal(earlier.terms, terms):
                best = min(history[place:], key=lambda member: member.score)
                return best, len(history), "settled" if earlier is history[-1] else "cycle"
    return min(history, key=lambda member: member.score), MOST_ROUNDS, "limit"


def _one_round(
    design: Design, terms: np.ndarray, procedure: Procedure, criterion: Criterion
) -> _Round:
    """Refit a model on its own moments, then judge every model under one weight for all terms."""
    n_free, narrow = procedure.n_free(design), design.take_terms(terms)
    fit = fit_qif(narrow, procedure.working)
    beta = np.zeros(design.n_terms)
    beta[terms] = fit.beta
    local = quadratic(design, narrow.predictor(fit.beta), fit.R, procedure.working)
    problem = profile(local, beta, n_free)
    path = scad_path(problem, criterion)
    starts = np.isin(np.arange(n_free, design.n_terms), terms), path.coefficients[path.best] != 0
    (stay_score, stay), (path_score, move) = (polish(problem, start, criterion) for start in starts)
    chosen = move if path_score < stay_score - 1e-6 else stay
    proposal = np.flatnonzero(np.concatenate([np.ones(n_free, bool), chosen]))
    score = local.value + float(criterion.penalty(len(terms) - n_free))
    return _Round(terms, fit, path, score, proposal)
