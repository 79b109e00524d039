"""Select genes jointly by penalized QIF, and fit plain QIF to a table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from dlong.api.genetic_background import GeneticBackground, given_steps
from dlong.api.job import Job, open_job
from dlong.api.null_models import load_cohorts
from dlong.api.score_matrix import load_candidates
from dlong.api.verb import verb
from dlong.background.given_kinship import read_kinship
from dlong.core.account import Count, Private
from dlong.core.adjustment import ANCESTRY, RELATIVES
from dlong.core.blas import one_blas_thread
from dlong.core.cohort import Cohort
from dlong.core.errors import InputError
from dlong.core.unrelated import largest_unrelated
from dlong.core.variant_sets import VariantSets
from dlong.null.time_curve import with_time_curve
from dlong.options.commands import FIT_QIF, SELECT, Settings
from dlong.options.phenotypes import PhenotypeOptions
from dlong.options.selection import GeneScoreOptions, QifOptions, SelectionOptions
from dlong.outputs.results import to_dataset, write_table
from dlong.phenotypes.cohorts import read_cohorts
from dlong.phenotypes.joins import sample_positions
from dlong.selection import qif
from dlong.selection.covariates import covariate_design, covariate_scales, take_people
from dlong.selection.qif import Working
from dlong.selection.stored_genes import StoredGenes
from dlong.selection.trait_selection import TraitSelection, fit_summary, select_for_trait

SELECTION_FILES = ("selection.tsv", "report.html", "background")

ALL_RELATED = "Too few of these people are unrelated for QIF. Confirm its genes with `dlong run`."


@verb(SELECT)
def select(settings: Settings) -> xr.Dataset:
    """Select genes jointly. With `out`, write ``selection.tsv`` and the report there.

    Returns the table's columns along one ``row`` dimension. ``attrs["traits"]`` holds each
    trait's settings and tests of fit.
    """
    options = settings[SelectionOptions]
    with open_job(settings, SELECTION_FILES) as job, one_blas_thread():
        background = GeneticBackground(job, given_steps(options.kinship), (ANCESTRY, RELATIVES))
        given = [background.with_ancestry(cohort) for cohort in load_cohorts(job, background)]
        given = [_curved(job, each, options.family, options.ranks) for each in given]
        cohorts = [_unrelated(job, cohort, background) for cohort in given]
        sets = load_candidates(job)
        selections = [_select(job, cohort, sets) for cohort in cohorts]
        table = pd.concat([selection.table for selection in selections], ignore_index=True)
        job.record.traits = {selection.trait: selection.summary for selection in selections}
        job.record.complete = bool((table["status"] != "failed").all())
        if job.folder:
            with job.publish(SELECTION_FILES) as staging:
                write_table(table, staging / "selection.tsv")
                background.write(staging)
                if options.report:
                    page = _report(job, selections, {*given, *cohorts})
                    (staging / "report.html").write_text(page, encoding="utf-8")
    return to_dataset(table).assign_attrs(traits=job.record.traits)


def _curved(job: Job, cohort: Cohort, family: str, rank: bool) -> Cohort:
    cohort, notes = with_time_curve(cohort, family == "binomial", rank)
    for note in notes:
        job.account.note(f"trait {cohort.trait}", note)
    return cohort


def _unrelated(job: Job, cohort: Cohort, background: GeneticBackground) -> Cohort:
    """QIF takes people as independent, so of relatives it keeps only some."""
    options, kinship = job.settings[SelectionOptions], background.pairs(cohort)
    if options.kinship is not None:
        rules = {"scale": options.kinship_scale, "minimum": options.kinship_min}
        kinship = read_kinship(options.kinship, cohort, job.account, **rules)  # type: ignore[arg-type]
    adjustment = background.adjustment(cohort, kinship)
    if background.found.relationships is not None:
        kinship, adjustment = None, replace(adjustment, unadjusted={RELATIVES: ALL_RELATED})
    if adjustment.caveat:
        job.account.warn("{caveat}", caveat=adjustment.caveat)
    if not kinship:
        return cohort
    kept = largest_unrelated(kinship)
    fewer, section = take_people(cohort, kept), f"trait {cohort.trait}"
    job.account.count(section, "people left out as relatives", cohort.n_people - fewer.n_people)
    job.account.count(section, "people analysed", fewer.n_people)
    job.account.count(section, "visits analysed", Count.visits(fewer.n_obs))
    job.account.count(section, "people with one visit", np.count_nonzero(fewer.visits == 1))
    for term in sorted(set(cohort.terms) - set(fewer.terms)):
        job.account.note(
            section, "The term {term} is dropped: only relatives set it apart.", term=Private(term)
        )
    return fewer


def _select(job: Job, cohort: Cohort, sets: VariantSets) -> TraitSelection:
    positions = sample_positions(cohort, job.genotypes.samples)
    genes = StoredGenes(
        sets,
        job.genotypes,
        positions,
        job.settings[GeneScoreOptions],
        job.executor,
        job.checkpoints,
    )
    return select_for_trait(
        cohort, genes, job.settings[SelectionOptions], job.executor, job.account
    )


def _report(job: Job, selections: list[TraitSelection], cohorts: set[Cohort]) -> str:
    # matplotlib takes half a second to import.
    from dlong.report.selection_page import selection_report

    with job.stage("Drawing the report"):
        job.record.describe(job.settings)
        return selection_report(selections, cohorts, job.record, job.settings[SelectionOptions])


@verb(FIT_QIF)
def fit_qif(settings: Settings) -> xr.Dataset:
    """Fit unpenalized QIF to a table's own columns, neither standardized nor transformed.

    Returns ``estimate``, ``se`` and ``separated`` along ``term``. The attributes hold
    ``converged``, and the test of fit as ``q``, ``df`` and ``p``.
    """
    options = settings[QifOptions]
    with open_job(settings) as job, one_blas_thread():
        cohort, *others = read_cohorts(settings[PhenotypeOptions], None, job.account)
        if others:
            raise InputError("fit_qif takes one trait at a time.")
        cohort = _curved(job, cohort, options.family, rank=False)
        design = covariate_design(cohort, options.family == "binomial")
        working = Working(options.correlation, options.qif_weight or "shrunk")
        fit = qif.fit_qif(design, working)
        summary = fit_summary(design, fit, working)
        if not fit.converged:
            job.account.warn("QIF did not converge. The estimates are those under independence.")
    centre, scale = covariate_scales(cohort)
    unscale = np.diag(1 / scale)
    unscale[0] -= centre / scale
    columns = {
        "estimate": unscale @ fit.beta,
        "se": np.sqrt(np.diag(unscale @ fit.covariance @ unscale.T)),
        "separated": fit.separated,
    }
    variables = {name: ("term", values) for name, values in columns.items()}
    return xr.Dataset(variables, {"term": list(cohort.terms)}, summary)
