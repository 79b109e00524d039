"""Many traits as one study."""

import json
import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
from scipy.stats import false_discovery_control

import dlong
from dlong.api import study
from dlong.core.digests import digest
from dlong.null.comparators import average_scores, baseline_scores
from dlong.outputs import shelf
from tests.helpers import dlong_command, read_tsv

TABLE = "Trait,Family,Covariates,treated,note\ny,,,drug:+5,LDL\nhigh,binary,sex,,\nother,,x;sex,,\n"
YAML = """
y: {treated: "drug:+5"}
high:
  family: binomial
  covar: [sex]
other: {covar: "x,sex"}
"""
ALONE = {
    "y": {"covar": "site", "treated": "drug:+5"},
    "high": {"covar": "sex", "family": "binomial"},
    "other": {"covar": "x,sex"},
}
QUICK = {"covariance": "intercept", "adjust": "none"}


@pytest.fixture(scope="module")
def visits(irregular):
    table, rng = read_tsv(irregular["pheno"]).dropna(), np.random.default_rng(3)
    other = (table["y"] + rng.normal(size=len(table))).mask(rng.random(len(table)) < 0.2)
    table = table.assign(high=1 * (table["y"] > table["y"].median()), other=other, flat=1.0)
    return table.assign(drug=1 * (table["time"] > 62), garbled=["?!", *table["y"][1:]])


def fitted(visits, **options):
    models = dlong.fit(visits, **QUICK | options)
    return {model.trait: model for model in (models if isinstance(models, list) else [models])}


@pytest.mark.parametrize(("name", "text"), [("traits.csv", TABLE), ("traits.yaml", YAML)])
def test_each_trait_is_fitted_as_it_would_be_alone(visits, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    together = fitted(visits, study=tmp_path / name, covar="site")
    assert list(together) == list(ALONE)
    for trait, options in ALONE.items():
        alone = dlong.fit(visits, trait, **QUICK | options)
        assert together[trait].identity == alone.identity
        np.testing.assert_array_equal(together[trait].level.u, alone.level.u)
    assert list(fitted(visits, study=tmp_path / name, trait="OTHER")) == ["other"]


def test_bad_traits_do_not_stop_the_rest(irregular, visits, tmp_path, capsys):
    visits.to_csv(tmp_path / "visits.tsv", sep="\t", index=False)
    words = "--geno", irregular["geno"], "--regions", irregular["regions"], "-o", tmp_path / "out"
    words += (
        "--pheno",
        tmp_path / "visits.tsv",
        "--treated",
        "y=drug:+5",
        "--covariance",
        "intercept",
    )
    assert dlong_command("run", *words, "--trait", "absent,y,flat,high,garbled,other") == 3
    record = json.loads((tmp_path / "out/run.json").read_text())
    assert set(record["failed_traits"]) == {"absent", "flat", "garbled"}
    assert "one value" in record["failed_traits"]["flat"]
    printed = capsys.readouterr()
    assert "no column 'absent'" in printed.err
    assert "study-wide" in printed.out

    genes = read_tsv(tmp_path / "out/genes.tsv").dropna(subset="p_gene")
    scales = dict(zip(genes["trait"], genes["effect_scale"], strict=True))
    assert scales == {"y": "trait", "high": "log_odds", "other": "trait"}
    np.testing.assert_allclose(genes["fdr_study"], false_discovery_control(genes["p_gene"]), 1e-9)
    assert genes["significant_study"].equals(genes["p_gene"] < 0.05 / len(genes))
    assert genes["significant_study"].any()
    assert "Genes by traits" in (tmp_path / "out/report.html").read_text()


def test_variability_passes_over_a_binary_trait(irregular, visits, tmp_path):
    geno, options = irregular["geno"], {"regions": irregular["regions"], "genes": "G07"}
    visits = visits.assign(low=1 - visits["high"])
    high, y = dlong.fit(visits, "high,y", geno=geno, tests="variability", **QUICK)
    options |= {"tests": "variability", "max_maf": 0.5, "report": False}
    rows = dlong.scan(geno, [high, y], **options, out=tmp_path)
    assert list(rows["status_variability"].values) == ["no_scores", "ok"]
    plain = dlong.scan(geno, high, **options | {"tests": "omnibus"})
    assert rows["p_omnibus"][0] == plain["p_omnibus"].item()
    assert "Variability is not tested" in (tmp_path / "run.json").read_text()
    with pytest.raises(dlong.InputError, match="cannot be tested for high: that of a binary"):
        dlong.scan(geno, high, **options)
    with pytest.raises(dlong.InputError, match="cannot be tested for high, low"):
        dlong.fit(visits, "high,low", tests="variability", **QUICK)


def test_a_fault_of_every_trait_is_an_error_found_in_few_readings(visits, monkeypatch):
    readings, each_cohort = [], study.each_cohort
    monkeypatch.setattr(study, "each_cohort", lambda *a: readings.append(1) or each_cohort(*a))
    many = visits.assign(**{f"t{n}": visits["y"] for n in range(64)})
    with pytest.raises(dlong.InputError, match="no column 'height'"):
        dlong.fit(many, "t0..t63", covar="height")
    assert len(readings) <= 13


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("s.tsv", "trait\tcovarr\ny\tx\n", "Did you mean covar"),
        ("s.tsv", "trait\tfamily\ny\tpoisson\n", r"trait 1 \(y\): --family must be"),
        ("s.tsv", "trait\tcovar\ny\tx\nY\tsex\n", "listed twice"),
        ("s.tsv", "trait\tcovar\n\tx\n", "names no trait"),
        ("s.tsv", "trait\tcovar\n", "lists no trait"),
        ("s.yml", "y: {covar: x}\ny: {covar: sex}\n", "repeated"),
        ("s.yml", "y: {covar: [x}\n", "not valid YAML"),
        ("s.yml", "y: {kinship: k.txt}\n", "not an option that a trait can have"),
        ("s.yml", "y: {covar: {x: 1}}\n", "write each trait as"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(visits, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(dlong.InputError, match=cause):
        dlong.fit(visits, study=tmp_path / name)


def test_shelved_visits_are_those_that_were_fitted(visits, tmp_path, monkeypatch):
    options = {"study": pd.DataFrame({"trait": ["y", "other", "high"]}), "covar": "x,sex"}
    held = fitted(visits, **options)
    monkeypatch.setattr(shelf, "HELD_BYTES", 0)
    monkeypatch.setattr(shelf, "LEAST_BYTES", 8)
    monkeypatch.setattr(shelf, "FILE_BYTES", 20_000)
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path / "no room"))
        shelved = fitted(visits, **options, out=tmp_path)
    loaded = {model.trait: model for model in dlong.load_null(tmp_path)}
    assert "X" not in {*vars(shelved["other"].cohort), *vars(loaded["high"].cohort)}
    for scores_of in average_scores, baseline_scores:
        np.testing.assert_allclose(scores_of(shelved["other"]).u, scores_of(held["other"]).u)
    for models in shelved, loaded, pickle.loads(pickle.dumps(shelved)):
        for name in "X", "y", "time":
            for trait, model in held.items():
                found, expected = (getattr(each.cohort, name) for each in (models[trait], model))
                np.testing.assert_array_equal(found, expected)
        for trait, model in held.items():
            assert digest(models[trait].response, models[trait].level) == digest(
                model.response, model.level
            )
