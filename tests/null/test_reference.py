"""The fits against nlme, GMMAT and SKAT."""

import numpy as np
import pandas as pd
import pytest

from dlong.core.kinship import Kinship
from tests.null.cohorts import VARIANCES, cohort_of, expected, fit, reference_cohort, variances


def assert_agrees(model, wanted):
    estimates = model.estimates
    assert estimates.converged
    assert variances(model) == pytest.approx({v: wanted.get(v, 0) for v in VARIANCES}, rel=1e-5)
    assert list(estimates.beta) == list(wanted["beta"])
    assert estimates.se == pytest.approx(wanted["se"], rel=1e-5)
    for term, beta in wanted["beta"].items():
        assert estimates.beta[term] == pytest.approx(beta, abs=1e-5 * wanted["se"][term])
    if "loglik" in wanted:
        assert estimates.loglik == pytest.approx(wanted["loglik"], abs=1e-6)


@pytest.mark.parametrize("method", ["REML", "ML"])
@pytest.mark.parametrize("name", ["balanced", "irregular"])
def test_every_structure_matches_nlme(reference, name, method):
    cohort, fits = reference_cohort(reference, name), expected(reference, name, "null_nlme")
    del fits["formula"]
    for structure, wanted in fits.items():
        model = fit(cohort, covariance=structure.replace("_", "+"), method=method)
        assert_agrees(model, wanted[method])


@pytest.mark.parametrize(
    ("covariance", "file"), [("intercept", "intercept"), ("intercept+slope", "slope")]
)
def test_matches_gmmat(reference, covariance, file):
    model = fit(reference_cohort(reference, "irregular"), covariance=covariance)
    assert_agrees(model, expected(reference, "irregular", f"null_gmmat_{file}"))


def test_relatives_match_gmmat(reference):
    cohort = reference_cohort(reference, "family")
    pairs = pd.read_csv(reference / "family" / "kinship.tsv", sep="\t")
    ends = np.sort(np.searchsorted(cohort.sample_id, pairs[["IID1", "IID2"]].to_numpy(str)))
    kinship = Kinship(*ends.T, 2 * pairs.kinship.to_numpy(), np.ones(cohort.n_people))
    model = fit(cohort, kinship, covariance="intercept")
    assert_agrees(model, expected(reference, "family", "null_gmmat"))


def test_single_visits_match_skat(reference):
    model = fit(reference_cohort(reference, "single"))
    assert_agrees(model, expected(reference, "single", "null_skat"))
    assert model.estimates.covariance == "independent"
    assert "one value a person" in model.notes[0]


def test_pbcseq_reaches_the_boundary(public_data):
    table = pd.read_csv(public_data / "pbcseq" / "pbcseq.csv")
    table = table.rename(columns={"id": "IID", "years": "time"})
    model = fit(cohort_of(table, ["time", "age", "sex", "trt"], "log_bili"))
    found = model.estimates
    assert found.sigma2_a == 0
    assert (found.sigma2_r, found.sigma2_e, found.phi) == pytest.approx(
        (1.432220, 0.0577919, 0.958691), rel=1e-5
    )
    assert found.loglik == pytest.approx(-1508.145546, abs=1e-6)
    assert "boundary: sigma2_a = 0" in model.notes[0]
