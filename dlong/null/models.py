"""Fit one trait's null model."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from dlong.core.blas import one_blas_thread
from dlong.core.cohort import Cohort
from dlong.core.kinship import Kinship
from dlong.core.null_model import NullModel
from dlong.null.attendance import attendance_scores
from dlong.null.binomial import fit_binomial
from dlong.null.families import related_families
from dlong.null.gaussian import fit_gaussian
from dlong.null.mean_model import MeanModel
from dlong.null.time_curve import with_time_curve
from dlong.null.variability import refusal_of_binary
from dlong.options.model import ModelOptions


def fit_null(
    cohort: Cohort,
    options: ModelOptions,
    *,
    kinship: Kinship | None = None,
    predictions: Mapping[str, np.ndarray] | None = None,
    with_slope: bool = False,
    with_variability: bool = False,
) -> NullModel:
    """Fit the model without any gene, and reduce it to a score for each person.

    Parameters
    ----------
    kinship
        Related pairs among the cohort's people.
    predictions
        By normalised chromosome name, each person's polygenic prediction from the others.
    with_slope, with_variability
        Make the scores for gene by time, and for variability. Neither changes the level's, nor do
        the cohort's modifiers, each of which gets scores too.
    """
    is_binary, rank = options.family == "binomial", options.transform == "rank"
    if is_binary and with_variability:
        raise refusal_of_binary([cohort.trait])
    with one_blas_thread(), ThreadPoolExecutor(1) as thread:
        families, about_families = related_families(kinship)
        cohort, about_curve = with_time_curve(cohort, is_binary, rank)
        fit = partial(fit_gaussian, with_variability=with_variability)
        if is_binary:
            fit = partial(fit_binomial, kinship=kinship)
        attendance = partial(one_blas_thread()(attendance_scores), MeanModel.of(cohort), families)
        # With a large family, these take as long as the trait's own scores.
        attended = thread.submit(attendance).result if families and families.has_large else None
        model = fit(
            cohort, options, families=families, predictions=predictions, with_slope=with_slope
        )
        scores = model.scores | (attended or attendance)()
    notes = (*about_curve, *about_families, *model.notes)
    return replace(model, scores=scores, notes=notes, kinship=kinship)
