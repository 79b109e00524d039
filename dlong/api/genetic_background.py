"""Adjust a job's cohorts and null models for ancestry, relatives and the polygenic background."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd

from dlong.api.job import Job
from dlong.background import polygenic_scores
from dlong.background.background_files import write_background
from dlong.background.components import Components
from dlong.background.survey import SECTION, Background, find_background
from dlong.core.account import Count
from dlong.core.adjustment import ANCESTRY, GIVEN, POLYGENIC, RELATIVES, STEPS, Adjustment
from dlong.core.blas import one_blas_thread
from dlong.core.cohort import Cohort
from dlong.core.errors import InputError
from dlong.core.heredity import DEGREES, Predictions, Relationships
from dlong.core.kinds import Kind
from dlong.core.kinship import Kinship
from dlong.core.null_model import NullModel
from dlong.execution.checkpoints import Checkpoints
from dlong.genotypes.catalog import Genotypes
from dlong.null.families import Families, related_families
from dlong.null.other_chromosomes import unmixed, with_matrix, without_predictions
from dlong.options.genotypes import GenotypeOptions
from dlong.options.model import BackgroundOptions
from dlong.phenotypes.joins import same_samples, sample_positions

# Covariates of these names are taken for the user's own components. 22009 is UK Biobank's field.
COMPONENT_NAME = re.compile(
    r"(.*[\W_])?(g?pca?|ev|eigenvec\w*|ancestry\w*?)\W?_?\d+|\D*22009.*", re.I
)
PEOPLE_FOR_A_COMPONENT = 10
MEND = "The genotypes have too few people or common variants: give genome-wide ones with --array."
NO_GENOTYPES = "Give `dlong fit` genome-wide genotypes, with --geno or --array."

Guard = Callable[[str], AbstractContextManager[None]]
Predicted = dict[Kind, Predictions | None]


class GeneticBackground:
    """What one job works out from its genotypes, once for all its traits.

    Its people are all who were genotyped and kept, so that no trait's result depends on another's.
    `given` are the steps whose answers the user brought, and `usable` those that the job can use.
    """

    def __init__(self, job: Job, given: Collection[str], usable: Collection[str] = STEPS) -> None:
        self.job, self.options, self.given = job, job.settings[BackgroundOptions], given
        self.steps = [step for step in self.options.steps if step in {*usable} - {*given}]
        self.has_geno = bool(job.settings[GenotypeOptions].geno)
        self._last_design = np.empty(0), np.empty(0)
        self._last_people = np.empty(0), np.empty(0)

    @cached_property
    def source(self) -> Genotypes | None:
        if self.options.array and self.steps:
            return self.job.open_array(self.options.array)
        return self.job.genotypes if self.has_geno else None

    @cached_property
    def _rows(self) -> np.ndarray:
        """Each of the job's samples' row in the source; -1 if absent or not kept."""
        assert self.source is not None
        theirs = self.source.samples
        if not self.has_geno or self.source is self.job.genotypes:
            return np.where(theirs["kept"], np.arange(len(theirs)), -1)
        ours = self.job.genotypes.samples
        rows, n_kept = same_samples(ours, theirs), ours["kept"].sum()
        if 2 * (n_absent := n_kept - np.count_nonzero(rows >= 0)) > n_kept:
            raise InputError(
                f"{n_absent:,} of the {n_kept:,} people of --geno are not in --array. Check that "
                "the two use the same IDs, or choose those who are in both with --keep."
            )
        if n_absent:
            self.job.account.count(SECTION, "people left out, as --array lacks them", n_absent)
            self.job.account.warn(
                "{n} genotyped people are not in --array, and are left out.",
                n=Count.people(n_absent, of=n_kept),
            )
        return rows

    @cached_property
    def samples(self) -> pd.DataFrame | None:
        """The samples that phenotypes are joined to, of which only the adjustable are kept."""
        if self.source is None:
            return None
        own = self.job.genotypes if self.has_geno else self.source
        return own.samples.assign(kept=self._rows >= 0)

    @cached_property
    def _order(self) -> np.ndarray:
        """The kept rows of `samples` by ID, so that the order of a file changes nothing."""
        assert self.samples is not None
        samples = self.samples.reset_index(drop=True)
        return samples[samples["kept"]].sort_values(["iid", "fid"], kind="stable").index.to_numpy()

    @cached_property
    def checkpoints(self) -> Checkpoints:
        """For the background, and for all that is adjusted for it."""
        if self.source is None or not self.steps:
            return self.job.checkpoints
        return self.job.checkpoints.about(self.source.identity, self._rows[self._order], self.steps)

    @cached_property
    def found(self) -> Background:
        if self.source is None or not self.steps:
            return Background(0)
        job, samples = self.job, self._rows[self._order]
        with job.stage("Working out the genetic background"), one_blas_thread():
            found = find_background(
                self.source, samples, self.steps, job.executor, job.account, self.checkpoints
            )
        if found.components is not None:
            job.account.count(
                SECTION, "components of ancestry", Count.things(len(found.components))
            )
        for degree, number in _by_degree(found.kinship).items():
            job.account.count(SECTION, f"pairs of relatives, {degree}", number)
        return found

    def people(self, cohort: Cohort) -> np.ndarray:
        """Return the place of each of a cohort's people among those of `found`."""
        assert self.samples is not None
        if cohort.sample_id is not self._last_people[0]:
            place = np.empty(len(self.samples), np.int64)
            place[self._order] = np.arange(len(self._order))
            self._last_people = cohort.sample_id, place[sample_positions(cohort, self.samples)]
        return self._last_people[1]

    def _components(self, cohort: Cohort) -> Components | None:
        found = self.found.components
        return found and found.leading(cohort.n_people // PEOPLE_FOR_A_COMPONENT)

    def with_ancestry(self, cohort: Cohort) -> Cohort:
        """Add the components to the mean model. Traits that shared their X still do."""
        if not (components := self._components(cohort)):
            return cohort
        if cohort.X is not self._last_design[0]:
            scores = np.repeat(components.scores[self.people(cohort)], cohort.visits, axis=0)
            self._last_design = cohort.X, np.column_stack([cohort.X, scores])
        terms = (*cohort.terms, *components.terms)
        return replace(cohort, X=self._last_design[1], terms=terms)

    def pairs(self, cohort: Cohort) -> Kinship | None:
        kinship = self.found.kinship
        return None if kinship is None else kinship.among(self.people(cohort))

    def matrix(self, cohort: Cohort) -> Relationships | None:
        matrix = self.found.relationships
        return matrix and replace(matrix, basis=matrix.basis[self.people(cohort)])

    def adjustment(self, cohort: Cohort, kinship: Kinship | None) -> Adjustment:
        """Describe the steps for a cohort whose related pairs are these."""
        sources = dict.fromkeys(self.given, GIVEN)
        if any(map(COMPONENT_NAME.fullmatch, cohort.terms)):
            sources[ANCESTRY] = GIVEN
        sources |= self.found.sources
        remedy = NO_GENOTYPES if self.source is None else MEND
        unadjusted = {step: remedy for step in self.steps if step not in sources}
        found = self._components(cohort)
        shares = dict(zip(found.terms, found.share.tolist(), strict=True)) if found else {}
        return Adjustment(sources, unadjusted, shares, _by_degree(kinship))

    def with_other_chromosomes(
        self, models: Sequence[NullModel], guard: Guard
    ) -> Iterator[NullModel]:
        """Take from each model's scores what the other chromosomes predict.

        `guard` may set aside a trait for which that fails.
        """
        with one_blas_thread():
            for model, predicted in zip(models, self._predictions(models), strict=True):
                with guard(model.trait):
                    yield _without_predictions(self._with_matrix(model), *predicted)

    def _with_matrix(self, model: NullModel) -> NullModel:
        if model.kinship is not None or (matrix := self.matrix(model.cohort)) is None:
            return model
        scores, explained = {}, {}
        with self.job.stage(f"Fitting the relationship matrix to {model.trait}"):
            for kind, own in model.scores.items():
                scores[kind], explained[kind.name] = with_matrix(own, matrix, not kind.is_control)
        adjustment = replace(model.adjustment, explained=explained)
        return replace(model, scores=scores, adjustment=adjustment)

    def _predictions(
        self, models: Sequence[NullModel]
    ) -> Iterator[tuple[Predicted, Families | None]]:
        """Yield each model's, and its families. Models share passes over the calls."""
        if (common := self.found.common) is None:
            yield from (({}, None) for _ in models)
            return
        begun: deque[Families | None] = deque()

        def targets() -> Iterator[polygenic_scores.Target]:
            for model in models:
                begun.append(families := related_families(model.kinship)[0])
                for kind in filter(attrgetter("is_predicted"), model.scores):
                    scores = unmixed(model.scores[kind], families)
                    yield polygenic_scores.Target(scores, self.people(model.cohort), model.kinship)

        found = polygenic_scores.predict(common, targets(), self.job.executor, self.checkpoints)
        for model in models:
            yield {kind: next(found) for kind in model.scores if kind.is_predicted}, begun.popleft()

    def write(self, staging: Path) -> None:
        if {ANCESTRY, RELATIVES} & {*self.found.sources}:
            assert self.samples is not None
            write_background(self.found, self.samples.iloc[self._order], staging / "background")


def _without_predictions(
    model: NullModel, predicted: Predicted, families: Families | None
) -> NullModel:
    if not predicted:
        return model
    scores, explained = dict(model.scores), {}
    for kind, predictions in predicted.items():
        explained[kind.name] = predictions.explained if predictions else 0.0
        if predictions:
            scores[kind] = without_predictions(scores[kind], predictions, families)
    return replace(model, scores=scores, adjustment=replace(model.adjustment, explained=explained))


def given_steps(kinship: object, predictions: object = None) -> list[str]:
    answers = {RELATIVES: kinship, POLYGENIC: predictions}
    return [step for step, answer in answers.items() if answer is not None]


def _by_degree(kinship: Kinship | None) -> dict[str, int]:
    if kinship is None:
        return {}
    closer = [np.count_nonzero(kinship.relationship >= 2 * least) for least in DEGREES.values()]
    return dict(zip(DEGREES, np.diff(closer, prepend=0).tolist(), strict=True))
