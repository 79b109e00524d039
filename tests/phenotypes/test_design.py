import json
import subprocess
import sys
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dlong.core.errors import InputError
from tests.phenotypes.helpers import assert_same, read, term, visits


@pytest.fixture
def frame():
    rng = np.random.default_rng(2)
    return visits(120, time=np.sort(rng.uniform(40, 80, 120)), sex=rng.choice(["F", "M"], 120))


def projection(X):
    return X @ np.linalg.pinv(X)


def test_terms_are_named_as_in_the_reference(reference):
    cohort, _ = read(reference / "irregular/pheno.tsv", covar="x,sex,site")
    expected = ("(Intercept)", "time", "x", "sex", "sitenorth", "sitewest")
    assert cohort.terms == expected and cohort.time_terms == ("time",)
    fits = json.loads((reference / "irregular/expected/null_nlme.json").read_text())
    assert all(f'"{name}"' in json.dumps(fits) for name in expected)


def test_redundant_terms_are_dropped_and_named(frame):
    extra = {"one": 0.1, "lone": "a", "sum": frame.x * 0.3 + frame.time + 1e4, "copy": frame.sex}
    cohort, account = read(frame.assign(**extra), covar="one,x,lone,sum,sex,copy")
    assert_same(cohort, read(frame, covar="x,sex")[0])
    assert [note for note in account.notes["trait y"] if "dropped" in note] == [
        "The term one is dropped: it is constant.",
        "The term lonea is dropped: it is constant.",
        "The term sum is dropped: it is collinear with earlier terms.",
        "The term copyM is dropped: it is collinear with earlier terms.",
    ]


def test_constant_time_is_dropped(reference):
    cohort, _ = read(reference / "single/pheno.tsv", covar="x1,x2")
    assert (cohort.terms, cohort.time_terms) == (("(Intercept)", "x1", "x2"), ())


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1.7e9)])
def test_units_do_not_make_a_covariate_redundant(frame, scale, offset):
    assert "x" in read(frame.assign(x=frame.x * scale + offset), covar="x")[0].terms


@pytest.mark.parametrize(
    "formula",
    [
        "1",
        "x + site",
        "sex * time + I(x**2)",
        "site:x",
        "site:sex",
        "(x + sex + site)**2 - x:site",
        "site / x",
        "sex * bs(time, df=5)",
        "bs(time, knots=[50, 60], degree=2) + log(time)",
        "poly(time, 3) + scale(x) + I(x > 0)",
    ],
)
def test_formulas_span_what_formulaic_builds(frame, formula):
    cohort, _ = read(frame, formula=formula)
    expected = np.asarray(formulaic.model_matrix(formula, frame), float)
    assert cohort.X.shape[1] == np.linalg.matrix_rank(expected)
    assert_allclose(projection(cohort.X), projection(expected), atol=1e-8)


@pytest.mark.parametrize("formula", ["bs(time, df=5)", "poly(time, 3)", "scale(x)"])
def test_bases_equal_those_of_formulaic(frame, formula):
    assert_allclose(
        read(frame, formula=formula)[0].X, formulaic.model_matrix(formula, frame), atol=1e-10
    )


def test_natural_splines_span_the_truncated_power_basis(frame):
    time = frame["time"].to_numpy()
    knots = np.quantile(time, np.linspace(0, 1, 5))
    cubes = np.maximum(time[:, None] - knots, 0) ** 3
    slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    expected = np.column_stack([np.ones(120), time, slopes[:, :-1] - slopes[:, -1:]])
    assert_allclose(
        projection(read(frame, formula="ns(time, 4)")[0].X), projection(expected), atol=1e-8
    )


def test_names_and_time_terms(frame):
    cohort, _ = read(frame, formula="y ~ sex * bs(time, df=3) + I(time^4/100) + factor(x > 0)")
    spline = [f"bs(time, df = 3){i}" for i in (1, 2, 3)]
    assert cohort.time_terms == (*spline, "I(time^4/100)")
    crossed = [f"sexM:{name}" for name in spline]
    assert cohort.terms[1:] == ("sexM", *cohort.time_terms, "factor(x > 0)1", *crossed)
    assert_allclose(term(cohort, "I(time^4/100)"), frame["time"] ** 4 / 100)


def test_awkward_column_names(frame):
    frame = frame.assign(**{"alk.phos": np.exp(frame.x), "dose (mg/d)": np.arange(120.0)})
    formula = "alk.phos + log(alk.phos) + `dose (mg/d)` + sqrt(`dose (mg/d)`) + I(sex == 'M')"
    cohort, _ = read(frame, formula=formula)
    assert cohort.terms[1:5] == ("alk.phos", "log(alk.phos)", "dose (mg/d)", "sqrt(`dose (mg/d)`)")
    assert_allclose(cohort.X[:, [2, 4, 5]].T, [frame.x, np.sqrt(np.arange(120)), frame.sex == "M"])


def test_factors_of_time_and_of_mixed_labels():
    cohort, _ = read(visits(stage=["1", "2", "X", "1"] * 15), formula="factor(time) + C(stage)")
    assert cohort.terms[1:] == ("factor(time)2.5", "factor(time)4", "C(stage)2", "C(stage)X")


@pytest.mark.parametrize(
    "code",
    ["open({path}, 'w')", "np.save({path}, x)", "x.tofile({path})", "I(open({path}, 'w'))",
     "{{open({path}, 'w')}}", "bs(x, df=open({path}, 'w'))", "I([open({path}, 'w') for _ in x])"],
)  # fmt: skip
def test_a_formula_runs_no_code(frame, tmp_path, code):
    with pytest.raises(InputError, match="--formula"):
        read(frame, formula=code.format(path=repr(str(tmp_path / "made"))))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("time + time^2", r"I\(age\^2\)"),
        ("x - 1", "always has an intercept"),
        ("x + (1 | IID)", "--covariance"),
        ("z ~ x", "--trait"),
        ("x +", "cannot be read"),
        ("my column", "backticks"),
        ("bs(time", "cannot be read"),
        (".", "name the covariates"),
        ("2 * x", "--formula"),
        ("(x + sex)^99", r"up to \^3"),
        ("bs(time, df=1e9)", "df must be a whole number"),
        ("bs(time, knots=c(1, 50))", "between"),
        ("bs(time, spline=2)", "bs takes x, df"),
        ("log(site)", "labels"),
        ("log(x)", r"row \d+.*log\(x\) is not a finite number"),
        ("bs(log(x))", "not a finite number"),
        ("absent", "no column 'absent'"),
    ],
)
def test_wrong_formulas_are_explained(frame, formula, message):
    with pytest.raises(InputError, match=message):
        read(frame, formula=formula)


def test_too_many_labels_are_refused():
    with pytest.raises(InputError, match="1,200 different labels"):
        read(visits(1200, note="n" + pd.Series(range(1200)).astype(str)), covar="note")


def test_formulaic_is_imported_only_for_a_formula():
    script = (
        "import sys; from tests.phenotypes.helpers import read, visits; read(visits(), covar='x');"
        "assert not {'formulaic', 'scipy', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
