"""Select among any number of genes, holding the scores of at most 200 at once."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from dlong.core.errors import InputError
from dlong.execution.checkpoints import NOT_KEPT, Checkpoints
from dlong.null.regression import inverse_root
from dlong.options.selection import SelectionOptions
from dlong.selection.covariance import fit_covariance
from dlong.selection.glm import fit_glm, score_and_information
from dlong.selection.marginal_model import COLLINEAR, MarginalModel, expand_product, person_products
from dlong.selection.procedure import Procedure, Selection, select_terms

MOST_GENES = 200
MOST_SCANS = 10


@dataclass(frozen=True, eq=False)
class Screen:
    """The score statistic of a further gene z under independence, given a model D.

    With ``h = inverse(D'VD) D'Vz``, the statistic is ``(z'u)^2 / (z - Dh)' S R S (z - Dh)``.
    Every product with z is a sum over people, so a task needs no visits.

    Attributes
    ----------
    u, variance
        Shape (people,): the sum of ``y - mu``, and its variance ``1' S R S 1``.
    loading, covariance
        Shape (people, k): ``1'VD`` and ``1' S R S D``, in a basis where D'VD is the identity.
    model_covariance
        Shape (k, k): ``D' S R S D`` in that basis.
    """

    u: np.ndarray
    variance: np.ndarray
    loading: np.ndarray
    covariance: np.ndarray
    model_covariance: np.ndarray

    @classmethod
    def given(cls, design: MarginalModel) -> "Screen":
        predictor = design.predictor(fit_glm(design).beta)
        s, e = design.residuals(predictor)
        score, information = score_and_information(design, predictor)
        root, SX = inverse_root(information), s[:, None] * design.X
        RSX = fit_covariance(design, e).times(design, SX)
        by_person = [person_products(design.offsets, s, values) for values in (SX, RSX)]
        loading, covariance = (np.hstack([x, x[:, :1] * design.Z]) @ root for x in by_person)
        # The model's own score is not 0 where a prior holds a separating term back.
        u = design.person_sums(s * e) - loading @ (score @ root)
        model_covariance = root.T @ expand_product(design, SX, RSX) @ root
        return cls(u, by_person[1][:, 0].copy(), loading, covariance, model_covariance)

    def statistics(self, scores: np.ndarray) -> np.ndarray:
        """Return the chi-square of each row of `scores`, shape (genes, people)."""
        h, unadjusted = scores @ self.loading, np.square(scores) @ self.variance
        change = (h * (h @ self.model_covariance - 2 * scores @ self.covariance)).sum(axis=1)
        is_new = unadjusted + change > COLLINEAR * unadjusted
        return (scores @ self.u) ** 2 / np.where(is_new, unadjusted + change, np.inf)


class GeneSource(Protocol):
    """Standardized gene scores that are too many to hold."""

    def scan(self, screen: Screen) -> np.ndarray:
        """Return every gene's statistic: NaN if its score is constant, or repeats another's."""
        ...

    def fetch(self, genes: np.ndarray) -> np.ndarray:
        """Return the scores of these genes (ascending), shape (people, genes)."""
        ...


@dataclass(frozen=True, eq=False)
class Shortlist:
    """The genes that were fitted jointly, of `n_genes` usable ones, and the choice among them."""

    genes: np.ndarray
    n_genes: int
    design: MarginalModel
    procedure: Procedure
    selection: Selection
    scans: int

    @property
    def is_screened(self) -> bool:
        return len(self.genes) < self.n_genes

    @property
    def selected_genes(self) -> np.ndarray:
        columns = self.selection.terms - self.design.n_covariates
        return self.genes[columns[columns >= 0]]


def select_genes(
    covariates: MarginalModel,
    source: GeneSource,
    options: SelectionOptions,
    checkpoints: Checkpoints = NOT_KEPT,
) -> Shortlist:
    """Select among all genes if they are few. Otherwise screen and select until a model recurs.

    `checkpoints` are about the covariates and the source.
    """
    statistics = source.scan(Screen.given(covariates))
    usable = np.flatnonzero(~np.isnan(statistics))
    if not len(usable):
        raise InputError(
            "No gene's score varies among the analysed people, so there is nothing to select. "
            "Check the genome build of the regions, and the limits --min-mac and --max-maf."
        )
    size = len(usable)
    procedure = Procedure.of(options, screening=size > MOST_GENES)
    if size > MOST_GENES:
        size = min(MOST_GENES, int(covariates.n_people / np.log(covariates.n_people)))
    selected, met = usable[:0], [usable[:0]]
    while True:
        statistics[selected] = np.inf
        genes = np.sort(usable[np.argsort(-statistics[usable], kind="stable")[:size]])
        design = replace(covariates, Z=source.fetch(genes))
        saved = checkpoints.about(genes, procedure, len(usable))
        selection = saved.kept("selection", select_terms, design, procedure, len(usable))
        shortlist = Shortlist(genes, len(usable), design, procedure, selection, len(met))
        selected = shortlist.selected_genes
        recurs = any(np.array_equal(selected, earlier) for earlier in met)
        if recurs or not shortlist.is_screened or len(met) == MOST_SCANS:
            return shortlist
        met.append(selected)
        screen = Screen.given(design.take_terms(selection.terms))
        # Let go of these scores before the next are fetched.
        del design, shortlist
        statistics = source.scan(screen)
