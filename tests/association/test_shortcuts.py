"""The quick ways to a kernel's tail give what the full decomposition does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from dlong.association import imputed_pairs
from dlong.association.perturbation import perturbed_mixture
from dlong.association.scores import region_scores
from dlong.association.tail import mixture_log_sf
from dlong.core.carriers import Carriers
from dlong.core.minor_alleles import AnalysedPeople
from dlong.core.null_model import PersonScores, RelatedPairs

N_PEOPLE, N_VARIANTS = 20_000, 300


def exome_gene(rng, linked, missing, alike):
    """A `linked` variant lies on another's haplotype. With `alike`, the same people lack calls."""
    chances = np.arange(1.0, 400) ** -1.6
    counts = np.sort(1 + rng.choice(len(chances), N_VARIANTS, p=chances / chances.sum()))[::-1]
    carriers, columns, failing = [], [], rng.random(N_PEOPLE) < missing
    for j, count in enumerate(counts):
        pool = carriers[rng.integers(j)] if j and rng.random() < linked else N_PEOPLE
        carriers.append(rng.choice(pool, count, replace=False))
        dose = np.where(failing if alike else rng.random(N_PEOPLE) < missing, np.nan, 0)
        dose[carriers[-1]] = 1
        columns.append(dose.astype(np.float32))
    calls = Carriers.from_dense(np.array(columns)[rng.permutation(N_VARIANTS)])
    return AnalysedPeople(rng.permutation(N_PEOPLE), N_PEOPLE).minor_alleles(calls)


def people_in_pairs(rng, correlation):
    a, pair = rng.uniform(0.5, 2, N_PEOPLE), np.arange(N_PEOPLE, dtype=np.int32) ^ 1
    related = RelatedPairs(np.arange(N_PEOPLE + 1), pair, correlation * np.sqrt(a * a[pair]))
    A = sparse.diags_array(a) + sparse.csr_array((related.value, pair, related.offsets))
    X = np.column_stack([np.ones(N_PEOPLE), rng.normal(size=(N_PEOPLE, 2))])
    B = A @ X @ np.linalg.inv(np.linalg.cholesky(X.T @ (A @ X))).T
    return PersonScores(rng.normal(size=N_PEOPLE), a, B, related if correlation else None), A


@pytest.mark.parametrize(
    ("linked", "missing", "alike", "correlation", "accuracy"),
    [
        (0, 0, False, 0, 3e-8),
        (0.3, 0, False, -0.3, 3e-8),
        (0, 0.02, False, 0, 3e-8),
        (0.3, 0.02, False, -0.3, 3e-8),
        (0.3, 0.02, True, 0, 1e-6),
    ],
)
def test_tails_match_the_eigenvalues(linked, missing, alike, correlation, accuracy):
    rng = np.random.default_rng(0)
    alleles, (people, A) = (
        exome_gene(rng, linked, missing, alike),
        people_in_pairs(rng, correlation),
    )
    G = sparse.csc_array((alleles.dose, alleles.person, alleles.offsets), (N_PEOPLE, N_VARIANTS))
    V = (G.T @ A @ G).toarray() - (G.T @ people.B) @ (G.T @ people.B).T
    whole, n_perturbed = region_scores(alleles, people), 0
    assert_allclose(whole.S, G.T @ people.u, atol=1e-10)
    for chosen in (
        np.arange(N_VARIANTS),
        np.arange(0, N_VARIANTS, 3),
        np.flatnonzero(alleles.mac < 2),
    ):
        scores, w = whole.subset(chosen), 25 * (1 - alleles.maf[chosen]) ** 24
        M = V[np.ix_(chosen, chosen)] * np.outer(w, w)
        assert_allclose(scores.burden_variance(w), M.sum(), rtol=1e-11)
        eigenvalues = np.maximum(np.linalg.eigvalsh(M), 0)
        for z in (-1, -0.3, 0, 1, 4):
            q = M.trace() + z * np.sqrt(2) * np.linalg.norm(M)
            near = scores.mixture_near(w, q)
            n_perturbed += near is not None and (np.diff(near.diagonal) <= 0).all()
            found = (near or scores.mixture(w)).log_sf(q)
            assert_allclose(found, mixture_log_sf(q, eigenvalues), rtol=0, atol=accuracy)
    assert n_perturbed >= (0 if linked else 3)
    assert imputed_pairs.are_many(alleles, N_PEOPLE) == (missing > 0)
    assert_allclose(whole.V, V, atol=1e-10)


def test_a_matrix_that_only_looks_nearly_diagonal_is_reduced_whole():
    variance = np.r_[1e4, 5e3, 2e3, np.full(297, 10.0)]
    V, w, q = np.diag(variance), np.ones(300), variance.sum()
    assert_allclose(perturbed_mixture(V, w, q).log_sf(q), mixture_log_sf(q, variance))
    V[3:, 3:] = 10
    assert perturbed_mixture(V, w, q) is None


def test_the_stand_in_reads_only_the_lower_triangle_and_holds_far_into_the_tail():
    rng = np.random.default_rng(1)
    d = np.repeat(rng.lognormal(0, 2, 100), 2)
    noise = np.tril(rng.normal(size=(200, 200)), -1) * 3e-4 * np.sqrt(np.outer(d, d))
    V = np.diag(d) + noise + noise.T
    eigenvalues, lower = np.linalg.eigvalsh(V), np.where(np.tri(200), V, np.nan)
    for q in d.sum() * np.array([0.5, 1, 3, 30]):
        found = perturbed_mixture(lower, np.ones(200), q)
        assert_allclose(found.power_sums()[:2], [V.trace(), np.sum(V**2)], rtol=1e-12)
        assert_allclose(found.log_sf(q), mixture_log_sf(q, eigenvalues), rtol=0, atol=3e-8)


def test_common_variants_against_many_covariates_give_the_dense_formula():
    rng, n = np.random.default_rng(2), 300
    calls = Carriers.from_dense(rng.binomial(2, 0.3, (8, n)).astype(np.float32))
    alleles = AnalysedPeople(np.arange(n), n).minor_alleles(calls)
    people = PersonScores(rng.normal(size=n), rng.uniform(1, 2, n), rng.normal(0, 0.02, (n, 100)))
    scores, G = region_scores(alleles, people), alleles.to_dense(n)
    assert_allclose(scores.S, G.T @ people.u)
    assert_allclose(scores.V, G.T @ (np.diag(people.a) - people.B @ people.B.T) @ G)
