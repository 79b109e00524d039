"""Effects are in the trait's units, and one question does not change another's answer."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate

from dlong.association.combinations import fisher
from dlong.core.kinds import TIME
from dlong.core.null_model import LOG, TRAIT
from tests.dense_method import Dense
from tests.null.cohorts import fit, irregular_times, kinship_of, sibships, simulate, variances
from validation.further_kinds import guarded_z
from validation.null_cohorts import Study, Trait, sibling_kinship
from validation.quantitative import burden_z

N = 4000
GENE = 1.0 * (np.arange(N) % 8 == 3)


def effect(scores, scale, g=GENE):
    """Return the estimate and its standard error."""
    variance = g @ scores.times_Q(g)
    return g @ scores.scales[scale] / variance, (scores.dispersions[scale] / variance) ** 0.5


@pytest.mark.parametrize("related", [False, True])
def test_each_scale_is_dense_least_squares_under_the_fitted_covariance(related):
    K = sibships([3] * 25) if related else None
    cohort = simulate(1, irregular_times(1, 75), K, sigma2_g=4 * related)
    cohort = replace(cohort, y=np.exp(cohort.y / 3))
    model = fit(cohort, kinship_of(K) if related else None, transform="rank")
    assert (model.estimates.sigma2_g > 0) == related
    for scale, y in {TRAIT: cohort.y, LOG: np.log(cohort.y)}.items():
        dense = Dense(replace(cohort, y=y), variances(model), K)
        assert_allclose(model.level.scales[scale], dense.u, atol=1e-8)
    for y in (cohort.y, model.response):
        dense = Dense(replace(cohort, y=y), variances(model), K)
        assert_allclose(list(model.estimates.beta.values()), dense.beta, atol=1e-8)
    assert set(fit(replace(cohort, y=cohort.y - 1)).level.scales) == {TRAIT}


@pytest.mark.parametrize("sibship", [1, 4])
def test_a_planted_level_slope_and_covariate_come_back(sibship):
    study = Study(Trait("lognormal", N, slope_sd=0.02, sibship=sibship), 0)
    cohort, g = study.cohort(), GENE[study.person]
    cohort = replace(cohort, y=100 * cohort.y + 60 * cohort.X[:, 3] + 150 * g)
    kinship = sibling_kinship(study.family)
    model = fit(cohort, kinship, transform="rank")
    beta, se = effect(model.level, TRAIT)
    assert se < 25 and beta == pytest.approx(150, abs=3 * se)
    sex = cohort.X[:, 3] == 1
    plain = cohort.y[sex].mean() - cohort.y[~sex].mean()
    assert model.estimates.beta["sex"] == pytest.approx(plain, abs=3 * model.estimates.se["sex"])
    assert model.estimates.beta["sex"] > 8 * model.estimates.se["sex"]

    model = study.fit(g * (0.5 + 0.1 * (study.visits.time - 60)), with_slope=True)
    beta, se = effect(model.scores[TIME], LOG)
    assert se < 0.006 and beta == pytest.approx(0.06, abs=3 * se)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("has_time", [True, False])
def test_asking_for_time_leaves_the_level_exactly_as_it_was(family, has_time):
    cohort = Study(Trait(people=600, slope_sd=0.1, drug="random"), 0).cohort()
    if not has_time:
        X, terms = np.delete(cohort.X, 1, axis=1), (cohort.terms[0], *cohort.terms[2:])
        cohort = replace(cohort, X=X, terms=terms, time_terms=())
    if family == "binomial":
        cohort = replace(cohort, y=1.0 * (cohort.y > 2))
    plain, asked = (fit(cohort, with_slope=ask, transform="rank", family=family) for ask in (0, 1))
    assert TIME in asked.scores and asked.estimates == plain.estimates
    for part in ("u", "a", "B"):
        assert_array_equal(getattr(asked.level, part), getattr(plain.level, part))


def test_auto_keeps_a_gene_whose_effect_fans_out_with_the_curves():
    rng, people = np.random.default_rng(0), 800
    cohort, g = simulate(0, [np.arange(8.0)] * 2), GENE[:people]
    time, person = np.tile(np.arange(8.0), people), np.arange(people).repeat(8)
    y = time * (rng.normal(size=people) + 0.7 * g)[person] + 0.3 * rng.normal(size=len(time))
    cohort = replace(
        cohort,
        sample_id=np.arange(people),
        offsets=8 * np.arange(people + 1),
        time=time,
        y=y,
        X=np.column_stack([np.ones(len(y)), time]),
        terms=cohort.terms[:2],
    )
    default, auto, named = (
        fit(cohort, covariance=name) for name in ("intercept+serial", "auto", "intercept+slope")
    )
    assert "slope" in auto.estimates.covariance
    assert burden_z(named.level, g) < 3 < 5 < burden_z(default.level, g)
    assert burden_z(auto.level, g) == pytest.approx(burden_z(default.level, g), rel=0.02)
    # There the level is all but the slope, and the joint test must not count it twice.
    assert auto.scores[TIME].level_correlation > 0.9
    assert named.scores[TIME].level_correlation == 0


@pytest.mark.parametrize("drug", ["random", "after high readings"])
def test_a_response_to_the_drug_is_no_slope(drug):
    study = Study(Trait(people=N, drug=drug), 0)
    cohort = study.cohort(response=3 * GENE[study.person])
    told, untold = (
        fit(each, with_slope=True, transform="rank").scores[TIME]
        for each in (cohort, replace(cohort, treatments={}))
    )
    assert abs(burden_z(told, GENE)) < 3 < 6 < burden_z(untold, GENE)


@pytest.mark.parametrize(("shape", "added"), [("gaussian", 2), ("lognormal", 3)])
def test_regression_to_the_mean_is_no_response_and_a_real_one_keeps_its_size(shape, added):
    study = Study(Trait(shape, 6000, drug="after high readings"), 0)
    level, real = 1.0 * (np.arange(6000) % 4 == np.arange(2)[:, None])
    cohort = study.cohort(added=added * level[study.person])
    drug = cohort.treatments["drug"]
    y = cohort.y + 2 * drug * real[study.person]
    model = fit(replace(cohort, y=y, modifiers={"drug": drug}), transform="rank")
    scores = next(each for kind, each in model.scores.items() if kind.sides)
    assert abs(guarded_z(scores.with_covariate(real), level)) < 3
    assert abs(effect(scores.with_covariate(real), TRAIT, level)[0]) < 0.1 * added * (
        1 + (shape != "gaussian")
    )
    beta, se = effect(scores.with_covariate(level), TRAIT, real)
    assert beta == pytest.approx(2, abs=3 * se) and guarded_z(scores, real) > 6


def test_a_constant_added_to_a_lognormal_trait_is_no_slope_on_its_own_scale():
    study = Study(Trait("lognormal", N), 0)
    cohort = study.cohort(0.1 * (study.visits.time - 60))
    slope = fit(
        replace(cohort, y=cohort.y + 3 * GENE[study.person]), None, None, True, transform="rank"
    )
    beta, se = effect(slope.scores[TIME], TRAIT)
    assert abs(beta) < 3 * se and burden_z(slope.scores[TIME], GENE) < -5
    assert abs(guarded_z(slope.scores[TIME], GENE)) < 3


def test_the_guard_sees_more_than_the_mean_of_a_slope_added_to_a_lognormal_trait():
    study = Study(Trait("lognormal", N), 0)
    cohort, added = study.cohort(), 0.2 * (study.visits.time - 60) * GENE[study.person]
    slope = fit(replace(cohort, y=cohort.y + added), with_slope=True, transform="rank").scores[TIME]
    beta, se = effect(slope, TRAIT)
    assert guarded_z(slope, GENE) > 1.3 * beta / se > 5


@pytest.mark.parametrize("r", [1e-12, 0.3, 0.9])
def test_the_joint_tail_is_that_of_two_correlated_exponentials(r):
    x = 12.0
    below = integrate.quad(lambda e: np.exp(-e - (x - (1 + r) * e) / (1 - r)), 0, x / (1 + r))[0]
    assert np.exp(fisher(-5, -7, r)) == pytest.approx(np.exp(-x / (1 + r)) + below, rel=1e-6)
    assert fisher(-9, -9, 1) == pytest.approx(-9)
