"""Family blocks against the dense formula."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.optimize import minimize_scalar

from benchmarks import large_families
from dlong.core.errors import InputError
from dlong.core.kinship import Kinship
from dlong.null import families as families_module
from dlong.null import family_blocks
from dlong.null.adjustments import related_scores
from dlong.null.families import Families
from dlong.null.family_blocks import LARGEST_FAMILY, SMALL_FAMILY
from dlong.null.regression import orthonormal_columns
from dlong.null.sketch import Sketch
from tests.dense_method import Dense
from tests.null.cohorts import (
    fit,
    irregular_times,
    kinship_of,
    score_covariance,
    sibships,
    simulate,
    variances,
)


def pedigree():
    """Twins, sibships, unrelated and inbred people and one large family, in a shuffled order."""
    K = sibships([2, 2, 3, 5, 1, 1, 1, 4, 4, 4, SMALL_FAMILY + 2])
    K[0, 1] = K[1, 0] = 1
    K[12, 12] = 1.25
    order = np.random.default_rng(0).permutation(len(K))
    return K[np.ix_(order, order)]


@pytest.mark.parametrize("structure", ["intercept+serial", "serial", "intercept+slope+serial"])
def test_matches_the_dense_formula_at_an_optimum(structure):
    K = pedigree()
    cohort = simulate(1, irregular_times(1, len(K), 5), K, sigma2_g=40, sigma2_slope=0.1)
    model = fit(cohort, kinship_of(K), covariance=structure)
    found = variances(model)
    dense = Dense(cohort, found, K)
    assert found["sigma2_g"] > 0
    assert model.estimates.loglik == pytest.approx(dense.loglik["reml"], abs=1e-7)
    assert_allclose(model.level.u, dense.u, atol=1e-8)
    assert_allclose(score_covariance(model.level), dense.Q, atol=1e-8)
    for factor in (0.999, 1.001):
        nearby = found | {"sigma2_g": found["sigma2_g"] * factor}
        assert Dense(cohort, nearby, K).loglik["reml"] < dense.loglik["reml"]


def test_single_visits_keep_the_genetic_term():
    K = sibships([4] * 40)
    cohort = simulate(2, [[0.0]] * len(K), K, sigma2_g=3)
    model = fit(cohort, kinship_of(K))
    assert model.estimates.sigma2_g > 0
    assert_allclose(model.level.u, Dense(cohort, variances(model), K).u, atol=1e-8)


def test_a_fully_heritable_trait_reaches_no_noise():
    K = sibships([4] * 30)
    # Siblings who are more alike than any heritability explains.
    more = sibships([4] * 30, 0.8)
    cohort = simulate(2, [[0.0]] * len(K), more, sigma2_g=100)
    model = fit(cohort, kinship_of(K))
    assert model.estimates.sigma2_e == 0
    assert_allclose(model.level.u, Dense(cohort, variances(model), K).u, atol=1e-6)


@pytest.mark.parametrize("size", [8, SMALL_FAMILY + 5])
def test_an_indefinite_matrix_becomes_the_nearest_semidefinite_one(size):
    # A threshold has cut every link but those to one person.
    K = np.eye(size)
    K[0, 1:] = K[1:, 0] = 0.5
    values, vectors = np.linalg.eigh(K)
    families = Families.of(kinship_of(K))
    assert values[0] < 0
    assert "not positive semidefinite" in families.notes()[1]
    assert_allclose(families.groups[0].K[0], vectors * values.clip(0) @ vectors.T, atol=1e-12)


def test_twins_need_no_repair():
    assert Families.of(kinship_of(sibships([2, SMALL_FAMILY + 1], 1.0))).n_repaired == 0


def test_a_kinship_without_pairs_changes_nothing():
    cohort = simulate(3, irregular_times(3, 40))
    model = fit(cohort, kinship_of(np.eye(40)))
    assert "No two analysed people are related" in model.notes[0]
    np.testing.assert_array_equal(model.level.u, fit(cohort).level.u)


def test_too_large_a_family_is_refused():
    chain = np.arange(LARGEST_FAMILY)
    kinship = Kinship(chain, chain + 1, np.full(len(chain), 0.1), np.ones(len(chain) + 1))
    with pytest.raises(InputError, match=r"10,001 people into one family.*--kinship-min"):
        Families.of(kinship)


def test_one_value_a_person_matches_generalised_least_squares():
    K, rng = pedigree(), np.random.default_rng(4)
    a = rng.uniform(0.5, 1, len(K)) * (np.arange(len(K)) > 5)
    F = orthonormal_columns(np.column_stack([np.ones(len(K)), rng.normal(size=len(K))]), a)
    root = np.sqrt(a)
    X, pairs = F * root[:, None], root[:, None] * (K - np.diag(np.diag(K))) * root
    z = np.linalg.cholesky(np.eye(len(K)) + 0.5 * pairs) @ rng.normal(size=len(K)) * (a > 0)
    degrees = np.count_nonzero(a) - 2

    def dense(tau):
        inverse = np.linalg.inv(np.eye(len(K)) + tau * pairs)
        information = X.T @ inverse @ X
        P = inverse - inverse @ X @ np.linalg.solve(information, X.T @ inverse)
        log_determinants = np.linalg.slogdet(information)[1] - np.linalg.slogdet(inverse)[1]
        return log_determinants + degrees * np.log(z @ P @ z), P * degrees / (z @ P @ z)

    bounds = 0, 0.999 / (a * np.diag(K)).max()
    P = dense(minimize_scalar(lambda t: dense(t)[0], bounds=bounds, options={"xatol": 1e-9}).x)[1]
    scores = related_scores(z, a, F, Families.of(kinship_of(K)))
    assert_allclose(scores.u, root * (P @ z), atol=1e-5)
    assert_allclose(score_covariance(scores), root[:, None] * P * root, atol=1e-5)


def large_and_small(shape):
    """Two large families beside small ones, with twins in the first."""
    rng = np.random.default_rng(5)
    large, genetic = getattr(large_families, shape)(240, rng)
    K = np.diag(large.diagonal)
    K[large.first, large.second] = K[large.second, large.first] = large.relationship
    twice = np.r_[0, np.arange(len(K))]
    small = sibships([1, 1, 2, 3])
    genetic = np.vstack([genetic[twice], genetic[:, ::-1], rng.normal(size=(len(small), 3))])
    return kinship_of(block_diag(K[np.ix_(twice, twice)], K, small)), genetic


@pytest.mark.parametrize(
    ("shape", "trait", "heritable"),
    [("pedigree", "serial", 1), ("isolate", "serial", 0), ("isolate", "binary", 1)],
)
def test_sketches_of_large_families_lead_to_the_exact_fit(shape, trait, heritable, monkeypatch):
    kinship, genetic = large_and_small(shape)
    cohort = large_families.traits(heritable * genetic, np.random.default_rng(6))[trait]
    cohort = replace(cohort, X=cohort.X[:, :4], terms=cohort.terms[:4])
    options = {"family": "binomial" if trait == "binary" else "gaussian", "covariance": "intercept"}
    factorise, sizes = family_blocks.factorise, []
    monkeypatch.setattr(family_blocks, "factorise", lambda H: (sizes.append(len(H)), factorise(H)))
    sketched = fit(cohort, kinship, **options)
    assert sum(size > families_module.LARGE_FAMILY for size in sizes) <= 14
    monkeypatch.setattr(families_module, "LARGE_FAMILY", LARGEST_FAMILY)
    exact = fit(cohort, kinship, **options)
    assert variances(sketched) == pytest.approx(variances(exact), rel=2e-3, abs=1e-4)
    for kind, scores in exact.scores.items():
        assert_allclose(sketched.scores[kind].u, scores.u, atol=1e-3 * scores.u.std())
        assert_allclose(sketched.scores[kind].a, scores.a, rtol=1e-3)


def test_a_binary_trait_fits_under_a_matrix_of_low_rank(monkeypatch):
    rng = np.random.default_rng(1)
    kinship, genetic = large_families.isolate(300, rng, n_markers=20)
    cohort = large_families.traits(genetic, rng)["binary"]
    # Twenty markers leave a standard error of a third of sigma2_g, and `NEAR` is in that unit.
    monkeypatch.setattr(families_module, "NEAR", 0.01)
    sketched = fit(cohort, kinship, family="binomial").estimates
    # A sketch that gives the impossible leaves the fit to the exact algebra.
    monkeypatch.setattr(Sketch, "shrinkage", lambda self, *_: -np.ones(len(self.g)))
    exact = fit(cohort, kinship, family="binomial").estimates
    assert exact.sigma2_g > 0.3
    assert (sketched.sigma2_a, sketched.sigma2_g) == pytest.approx(
        (exact.sigma2_a, exact.sigma2_g), rel=2e-3
    )


@pytest.mark.parametrize("shape", ["pedigree", "thresholded", "isolate"])
def test_a_calibrated_sketch_has_the_true_value_and_slope_at_its_point(shape):
    families, rng = Families.of(large_and_small(shape)[0]), np.random.default_rng(7)
    n = len(families.diagonal)
    d, rows = rng.uniform(0.2, 3, n) * (np.arange(n) != 9), rng.normal(size=(n, 3))
    stand_ins = []
    families.settle(lambda among, _: stand_ins.append(among), lambda _: (d, 0.7, rows), None)
    change = 1e-3 * rng.normal(size=n)

    def value_and_slope(among):
        down, at, up = (
            np.append(*among.gram(d * (1 + step * change), 0.7, rows.copy())) for step in (-1, 0, 1)
        )
        return np.r_[at, (up - down) * 1e3, among.traces(d, 0.7)]

    assert stand_ins[-1].sketch is not None
    assert_allclose(value_and_slope(stand_ins[-1]), value_and_slope(families), atol=2e-3)
