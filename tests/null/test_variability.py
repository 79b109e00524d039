"""Variability: against the dense formula, people's own SDs, and simulation."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import digamma

from dlong.core.errors import InputError
from dlong.core.kinds import LEVEL
from dlong.core.null_model import TRAIT
from dlong.null.models import fit_null
from dlong.null.variability import VARIABILITY
from dlong.options.model import ModelOptions
from tests.dense_method import Dense, covariance
from tests.null.cohorts import irregular_times, score_covariance, simulate, variances
from validation.further_kinds import guarded_z, log_sd_z, row_of, trait_scores
from validation.null_cohorts import Study, Trait, sibling_kinship
from validation.null_sets import false_positives
from validation.quantitative import burden_z


def fit(cohort, kinship=None, **options):
    return fit_null(cohort, ModelOptions(**options), kinship=kinship, with_variability=True)


def test_the_log_sd_is_that_of_each_persons_own_generalised_least_squares():
    cohort = simulate(0, irregular_times(0, 70, 9), sigma2_slope=0.1)
    model = fit(cohort, covariance="intercept+slope+serial", transform="none")
    Sigma = covariance(cohort, None, **variances(model))
    residual = cohort.y - cohort.X @ Dense(cohort, variances(model)).beta
    log_sd, scores = np.zeros(cohort.n_people), model.scores[VARIABILITY]
    for i in range(cohort.n_people):
        own = slice(*cohort.offsets[i : i + 2])
        line = np.c_[np.ones(cohort.visits[i]), cohort.time[own]]
        df = cohort.visits[i] - np.linalg.matrix_rank(line)
        assert (scores.a[i] > 0) == (cohort.visits[i] > 1)
        if not df:
            line, df = line[:, :1], cohort.visits[i] - 1
        if df:
            white = np.linalg.solve(np.linalg.cholesky(Sigma[own, own]), np.c_[line, residual[own]])
            squares = np.sum(
                (white[:, -1] - white[:, :-1] @ np.linalg.lstsq(white[:, :-1], white[:, -1])[0])
                ** 2
            )
            log_sd[i] = (np.log(squares / 2) - digamma(df / 2)) / 2
    assert_allclose(scores.scales[TRAIT], score_covariance(scores) @ log_sd, atol=1e-6)


@pytest.mark.parametrize("shape", ["gaussian", "lognormal", "limit"])
def test_it_finds_wider_swings_and_neither_a_level_nor_a_slope_nor_a_drug(shape):
    study = Study(Trait(shape, 4000, slope_sd=0.03, drug="random"), 0)
    genes = 1.0 * (np.random.default_rng(1).random((4, 4000)) < 0.1)
    swing, level, slope, drug = genes[:, study.person]
    effect = 0.4 * swing * study.swing + level + 0.05 * slope * (study.visits.time - 60)
    scores = fit(study.cohort(effect, drug)).scores[VARIABILITY]
    z = np.array([burden_z(scores, g) for g in genes])
    z[2] = guarded_z(scores, genes[2])
    # At a limit, wider swings also raise the mean, and most of what they show is put down to that.
    assert z[0] > (2 if shape == "limit" else 6) and np.abs(z[1:]).max() < 3
    if shape == "gaussian":
        g = genes[0]
        assert g @ scores.scales[TRAIT] / (g @ scores.times_Q(g)) == pytest.approx(0.336, abs=0.06)


def test_heritable_swings_hold_their_level_among_relatives():
    study = Study(Trait("lognormal", 3000, sibship=4), 0)
    shared = 0.6 * study.heritable(np.random.default_rng(1))[study.person]
    cohort = study.cohort(study.swing * np.expm1(shared))
    told, untold = (
        false_positives(
            fit(cohort, kinship).scores[VARIABILITY],
            None,
            study.sets(),
            n_sets=20_000,
            tests=("lbt",),
        ).multiples("lbt")[0]
        for kinship in (sibling_kinship(study.family), None)
    )
    assert told < 1.5 < untold


@pytest.mark.parametrize("visits", [2, 3])
def test_short_records_beat_the_log_sd_and_a_slope_is_no_hit_though_time_is_not_asked(visits):
    study, rng = Study(Trait(people=4000, visits=(visits, visits)), 0), np.random.default_rng(1)
    swing, slope = 1.0 * (rng.random((2, 4000)) < 0.15)
    elapsed = study.visits.time - study.cohort().person_means(study.visits.time)[study.person]
    cohort = study.cohort(
        0.3 * swing[study.person] * study.swing + 0.25 * slope[study.person] * elapsed
    )
    model = fit(cohort)
    scores = model.scores[VARIABILITY]
    assert burden_z(scores, swing) > log_sd_z(cohort, swing)[0] and burden_z(scores, slope) > 4
    assert abs(guarded_z(scores, slope)) < 3
    real, false = (
        row_of(trait_scores(model), np.flatnonzero(g), rng).columns(
            [LEVEL, VARIABILITY], ("lskat", "lbt")
        )
        for g in (swing, slope)
    )
    assert real["mlog10p_lbt_variability"] > 4
    assert max(false["mlog10p_lbt_variability"], false["mlog10p_lskat_variability"]) < 2.5


def test_it_needs_two_visits_and_a_quantity():
    cohort = simulate(0, [np.arange(1.0)] * 80)
    with pytest.raises(InputError, match="change between visits"):
        fit(cohort)
    with pytest.raises(InputError, match="binary"):
        fit(replace(cohort, y=1.0 * (cohort.y > 0)), family="binomial")
