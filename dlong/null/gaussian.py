"""The null model of a quantitative trait."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dlong.core.account import Count, Message, Terms
from dlong.core.cohort import Cohort, gaps, merge_visits, varies_within_people
from dlong.core.errors import InputError
from dlong.core.kinds import LEVEL, TIME
from dlong.core.null_model import TRAIT, Estimates, NullModel, PersonScores
from dlong.null import polygenic
from dlong.null.adjustments import dispersion, rescaled
from dlong.null.course import Course
from dlong.null.families import Families
from dlong.null.interaction import interaction_scores
from dlong.null.level import level_scores
from dlong.null.mean_model import (
    MeanModel,
    check_residual,
    check_size,
    check_values,
)
from dlong.null.mixed_model import MixedModel, fit_mixed_models
from dlong.null.ranks import normal_response, normal_scores
from dlong.null.slope import slope_scores, time_course
from dlong.null.variability import VARIABILITY, variability_scores
from dlong.options.model import ModelOptions


def fit_gaussian(
    cohort: Cohort,
    options: ModelOptions,
    *,
    families: Families | None,
    predictions: Mapping[str, np.ndarray] | None,
    with_slope: bool,
    with_variability: bool,
) -> NullModel:
    """See `fit_null`."""
    check_values(cohort)
    design, rank, notes = MeanModel.of(cohort), options.transform == "rank", []

    for starts, reason in _mergers(cohort):
        if len(starts) < cohort.n_obs:
            design = MeanModel.of(merge_visits(cohort, starts))
        check_size(design)
        check_residual(design)
        y = normal_response(design, design.cohort.y) if rank else design.cohort.y
        fitted = polygenic.with_mean_prediction(design, predictions) if predictions else design
        if predictions:
            check_residual(fitted)
        model, *others = fit_mixed_models(fitted, y, options, families)
        if not model.is_degenerate or len(starts) == cohort.n_people:
            notes += [reason] if reason else []
            break

    for_level = model
    if others and model.structure.slope and not others[0].is_degenerate:
        # Under a random slope, the level is read where people differ least. Where curves start
        # together and fan out, that is before any gene has acted.
        for_level = others[0]
        notes.append(
            Message(
                "The level is tested under {name}, the best covariance without a random slope.",
                name=for_level.structure.name,
            )
        )
    finish = partial(_finish, design, cohort.visits) if rank else lambda scores, *_: scores
    level = _level(for_level, design, predictions, finish)
    estimates = model.estimates()
    if rank:
        estimates, y = _in_the_traits_units(estimates, for_level, level)
    if redundant := [term for term in cohort.terms if term not in estimates.beta]:
        notes.append(
            Message(
                "The other terms determine {terms}, which got no estimate.", terms=Terms(redundant)
            )
        )
    own = model.refitted(design, model.likelihood.y) if predictions else model
    course = time_course(own, design, options, with_slope or with_variability)
    scores = {LEVEL: level}
    is_shared = course is not None and course.model is own and for_level is model
    if course and (slope := slope_scores(course, families, level, is_shared)):
        if predictions:
            updates = polygenic.chromosome_updates(slope, predictions, dispersion(slope), finish)
            slope = replace(slope, chromosomes=updates)
        scores[TIME] = slope
    elif with_slope:
        raise InputError(
            f"Too few people have values of {cohort.trait} that change between two times for "
            "gene by time to be tested. Leave time out of --tests."
        )
    if with_variability:
        scores[VARIABILITY] = variability_scores(cohort.trait, course, scores.get(TIME), families)

    def within(x: np.ndarray, apart_from: Sequence[np.ndarray]) -> PersonScores | None:
        found = Course.fit(design, options, x, apart_from)
        return found.scores(families) if found else None

    def level_of(other: Cohort) -> PersonScores:
        unasked = {"with_slope": False, "with_variability": False}
        return fit_gaussian(other, options, families=families, predictions=None, **unasked).level

    by_column, about_columns = interaction_scores(design, level, within, level_of)
    return NullModel(
        cohort=cohort,
        response=np.repeat(y, np.diff(starts, append=cohort.n_obs)) if len(y) < cohort.n_obs else y,
        family="gaussian",
        transform=options.transform,
        effect_scale="trait",
        estimates=estimates,
        scores=scores | by_column,
        notes=(*notes, *model.notes(), *about_columns),
    )


def _mergers(cohort: Cohort) -> list[tuple[np.ndarray, str]]:
    """List the ways to merge visits, finest first, as each run's start and a reason.

    Values that repeat exactly make the likelihood unbounded, and the variances too small.
    """
    people, y = cohort.offsets[:-1], cohort.y
    means = "so the model was fitted to each person's mean."
    if cohort.n_obs > cohort.n_people and not varies_within_people(cohort, y[:, None])[0]:
        return [
            (
                people,
                Message(
                    "{trait} never changes within a person, {means}",
                    trait=cohort.trait,
                    means=means,
                ),
            )
        ]
    last = (
        people,
        Message(
            "The model fits every change of {trait} within people exactly, {means}",
            trait=cohort.trait,
            means=means,
        ),
    )
    is_tie = gaps(cohort) == 0
    ties = np.flatnonzero(is_tie)
    if len(ties) and np.array_equal(y[ties], y[ties - 1]):
        reason = Message(
            "{n} visits repeat a value at the same time, and were counted once.",
            n=Count.visits(len(ties)),
        )
        return [(np.flatnonzero(~is_tie), reason), last]
    return [(np.arange(cohort.n_obs), ""), last]


def _in_the_traits_units(
    fitted: Estimates, model: MixedModel, level: PersonScores
) -> tuple[Estimates, np.ndarray]:
    """Return the estimates with the covariates' effects on the trait itself, and their response.

    The ranked response is a residual. With those effects put back, it has the same fit.
    """
    raw, design = model.scales[TRAIT], model.design
    estimates = raw.estimates()
    # The trait spreads wider than its ranks by one factor between people, and another within.
    between = level.dispersion(level.scales[TRAIT])
    within = raw.solution.scale * raw.likelihood.y_scale**2 / model.scale
    static = {design.cohort.terms[k] for k in design.terms[: design.static.shape[1]]}
    se = {
        term: value * (between if term in static else within) ** 0.5
        for term, value in estimates.se.items()
    }
    response = model.likelihood.y + design.times(raw.coefficients - model.coefficients)
    return replace(fitted, beta=estimates.beta, se=se), response


def _finish(
    design: MeanModel, visits: np.ndarray, scores: PersonScores, *covariates: np.ndarray
) -> PersonScores:
    return normal_scores(scores, visits, np.column_stack([design.person_means, *covariates]))


def _level(
    fitted: MixedModel,
    design: MeanModel,
    predictions: Mapping[str, np.ndarray] | None,
    finish: polygenic.Finish,
) -> PersonScores:
    """`design` lacks the mean prediction."""
    if not predictions:
        return finish(level_scores(fitted))
    level = level_scores(fitted.refitted(design, fitted.likelihood.y))
    target = dispersion(level_scores(fitted))
    level = rescaled(level, dispersion(level) / target)
    updates = polygenic.chromosome_updates(level, predictions, target, finish)
    return replace(finish(level), chromosomes=updates)
