"""Whole runs against the values of independent programs (tests/reference/README.md)."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dlong
from tests.helpers import dlong_command, flags, inputs_of, read_tsv

PAPER = {"transform": "none", "max_maf": 0.5}
MEAN = {
    "balanced": {"formula": "x1 + x2"},
    "irregular": {"covar": "x,sex,site"},
    "single": {"covar": "x1,x2"},
    "family": {"covar": "x,sex"},
    "binary": {"covar": "x,sex"},
}


def run(reference, cohort, table, **options):
    """Return our rows and the expected ones, for the regions that have variants."""
    folder = reference / cohort
    results = dlong.run(**inputs_of(folder), trait="y", **MEAN[cohort] | PAPER | options)
    expected = read_tsv(folder / "expected" / table).set_index("gene").query("n_variants > 0")
    rows = results.to_dataframe().set_index("gene").loc[expected.index]
    assert_array_equal(rows["n_variants"], expected["n_variants"])
    return rows, expected


def assert_skato_agrees(rows, expected):
    ordinary = expected.between(1e-3, 0.8)
    assert ordinary.sum() >= 5
    assert_allclose(rows["p_skato"][ordinary], expected[ordinary], rtol=0.05)
    assert np.all(rows["p_skato"] <= 8.1 * rows[["p_lskat", "p_lbt"]].min(axis=1))


@pytest.mark.parametrize("cohort", ["balanced", "irregular"])
@pytest.mark.parametrize("weights", ["paper", "beta"])
def test_the_papers_equations(reference, cohort, weights):
    rows, expected = run(reference, cohort, f"regions_{weights}.tsv", weights=weights, tests="liu")
    assert_allclose(rows["q_lskat"], expected["T_K"], rtol=1e-4)
    assert_allclose(rows["se_lbt"], expected["burden_se"], rtol=1e-4)
    assert_allclose((rows["beta_lbt"] - expected["burden_beta"]) / rows["se_lbt"], 0, atol=1e-4)
    assert_allclose(rows["q_lbt"], (rows["beta_lbt"] / rows["se_lbt"] ** 2) ** 2)
    assert_allclose(rows["p_lskat"], expected["p_lskat_exact"], rtol=1e-3)
    assert_allclose(rows["p_lskat_liu"], expected["p_lskat_liu"], rtol=1e-3)
    assert_allclose(rows["p_lbt"], expected["p_lbt"], rtol=1e-3)


def test_one_visit_each_gives_skat(reference):
    rows, expected = run(reference, "single", "skat.tsv", weights="beta", tests="skato")
    assert_allclose(rows["q_lskat"], expected["T_K"], rtol=1e-4)
    assert_allclose(rows["p_lskat"], expected["p_skat_exact"], rtol=1e-3)
    assert_allclose(rows["p_lbt"], expected["p_burden_exact"], rtol=1e-3)
    assert_skato_agrees(rows, expected["p_skato_grid8"])


def test_comparators_on_one_visit_are_skat_too(reference):
    rows, expected = run(reference, "single", "skat.tsv", weights="beta", tests="average,baseline")
    for kind in ("avg", "bl"):
        assert_allclose(rows[f"p_skat_{kind}"], expected["p_skat_exact"], rtol=1e-3)
        assert_allclose(rows[f"p_bt_{kind}"], expected["p_burden_exact"], rtol=1e-3)


def test_balanced_weights_give_skat_commonrare(reference):
    rows, expected = run(reference, "single", "skat.tsv", weights="balanced")
    ordinary = expected["p_commonrare"] > 1e-3
    assert_allclose(rows["p_lskat"][ordinary], expected["p_commonrare"][ordinary], rtol=5e-2)


def test_balanced_weights_give_the_authors_default(reference):
    rows, expected = run(reference, "balanced", "lskat_default.tsv", weights="balanced")
    assert_allclose(rows["q_lskat"] / 2, expected["q_lskat"], rtol=1e-3)
    assert_allclose(rows["q_lbt"] / 2, expected["q_burden"], rtol=1e-3)
    assert_allclose(rows["p_lskat"], expected["p_lskat_exact"], rtol=1e-3)


@pytest.mark.parametrize(
    ("cohort", "table", "options"),
    [
        ("irregular", "smmat_intercept.tsv", {"covariance": "intercept"}),
        ("irregular", "smmat_slope.tsv", {"covariance": "intercept+slope"}),
        ("family", "smmat.tsv", {"covariance": "intercept"}),
        ("binary", "smmat.tsv", {"family": "binomial", "saddlepoint": False}),
    ],
)
def test_smmat(reference, cohort, table, options):
    if cohort == "family":
        options = options | {"kinship": reference / "family/kinship.tsv"}
    rows, expected = run(reference, cohort, table, weights="beta", tests="skato", **options)
    assert_allclose(rows["q_lskat"], expected["T_K"], rtol=1e-4)
    assert_allclose(rows["p_lskat"], expected["p_skat_exact"], rtol=1e-3)
    assert_allclose(rows["p_lbt"], expected["p_burden_exact"], rtol=1e-3)
    assert_skato_agrees(rows, expected["p_skato"])


def test_the_command_writes_nlmes_fit_and_each_variants_test(reference, tmp_path):
    folder, out = reference / "irregular", tmp_path / "out"
    options = ["--trait", "y", "--covar", "x,sex,site", "--transform", "none", "--max-maf", 0.5]
    inputs = flags(inputs_of(folder))
    assert (
        dlong_command("run", *inputs, *options, "--write-variants", "--no-report", "-o", out) == 0
    )
    fitted = json.loads((out / "null.json").read_text())["traits"]["y"]
    nlme = json.loads((folder / "expected/null_nlme.json").read_text())["intercept_serial"]["REML"]
    for name in ("sigma2_a", "sigma2_r", "sigma2_e", "phi", "n_people", "n_obs", "se"):
        assert fitted[name] == pytest.approx(nlme[name], rel=1e-5)
    ours = read_tsv(out / "variants.tsv.gz").drop_duplicates("variant").set_index("variant")
    expected = read_tsv(folder / "expected/variants.tsv").set_index("id").loc[ours.index]
    assert len(read_tsv(out / "variants.tsv.gz")) == read_tsv(out / "results.tsv").n_variants.sum()
    assert_array_equal(ours["counted_allele"] == ours["ref"], expected["minor_is_ref"])
    assert_allclose(ours[["mac", "maf"]], expected[["mac", "maf"]], rtol=1e-10)
    assert_allclose(ours["variance"], expected["variance"], rtol=1e-4)
    assert_allclose(ours["p"], expected["p"], rtol=1e-3)


def test_the_mice_have_their_locus_on_chromosome_10(public_data, tmp_path):
    inputs = inputs_of(public_data / "gough")
    store = dlong.import_genotypes(inputs.pop("geno"), tmp_path / "mice.vcz")
    genes = dlong.gene_table(dlong.run(store, **inputs, trait="weight", covar="sex,dam"))
    top = genes.loc[genes["mlog10p_gene"].idxmax()]
    assert top["chrom"] == "10"
    assert top["start"] - 5e6 <= 119e6 <= top["end"] + 5e6
