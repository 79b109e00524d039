"""Gene by a column: against dense formulas, PLINK 2, and planted effects."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import dlong
from dlong.association.sides import contrast_scores, pool
from dlong.core.errors import InputError
from dlong.core.null_model import OWN_SLOPE, TRAIT
from dlong.null.course import Course
from dlong.null.mean_model import MeanModel
from dlong.null.variability import VARIABILITY
from dlong.options.model import ModelOptions
from tests.dense_method import covariance
from tests.null.cohorts import fit, irregular_times, score_covariance, simulate
from validation.further_kinds import row_of, trait_scores
from validation.null_cohorts import Study, Trait
from validation.quantitative import burden_z

N, PLANTED = 6000, ["level", "slope", "drug", "sex"]


def test_within_people_it_is_each_persons_least_squares_beside_their_own_line():
    cohort = simulate(0, irregular_times(0, 60, 9))
    x = cohort.X[:, 3]
    cohort = replace(
        cohort, y=cohort.y + x * np.random.default_rng(0).normal(size=60)[cohort.person]
    )
    course = Course.fit(MeanModel.of(cohort), ModelOptions(transform="none"), x, [cohort.time])
    fitted = course.model.variances()
    # A free intercept and response leave only the serial term and the noise in the weights.
    W = covariance(cohort, None, **{k: fitted[k] for k in ("sigma2_r", "sigma2_e", "phi")})
    a, b, residual = np.zeros(60), np.zeros(60), course.model.residual()
    for i in range(60):
        own = slice(*cohort.offsets[i : i + 2])
        Z = np.c_[x[own], np.ones(cohort.visits[i]), cohort.time[own]]
        if np.linalg.matrix_rank(Z) > np.linalg.matrix_rank(Z[:, 1:]):
            weighted = np.linalg.solve(W[own, own], Z)
            inverse = np.linalg.pinv(Z.T @ weighted, rtol=1e-12)
            a[i] = 1 / (inverse[0, 0] + fitted["sigma2_slope"])
            b[i] = inverse[0] @ (residual[own] @ weighted)
    scores = course.scores(None)
    assert fitted["sigma2_slope"] > 0.3
    assert_allclose(scores.a, a, atol=1e-7)
    assert_allclose(scores.scales[TRAIT], score_covariance(scores) @ b, atol=1e-7)


def genotypes(calls):
    """One gene for each row of `calls`, (genes, variants, people)."""
    n_genes, size, n = calls.shape
    flat, start = calls.reshape(-1, n), 100 + size * np.arange(n_genes)
    dataset = xr.Dataset({
        "call_genotype": (("variants", "samples", "ploidy"), np.int8(flat[..., None] > [0, 1])),
        "sample_id": ("samples", [f"P{i:05d}" for i in range(n)]),
        "contig_id": ("contigs", ["1"]),
        "variant_contig": ("variants", np.zeros(len(flat), int)),
        "variant_position": ("variants", 100 + np.arange(len(flat))),
        "variant_allele": (("variants", "alleles"), [["A", "G"]] * len(flat)),
    })  # fmt: skip
    genes = [f"G{k}" for k in range(n_genes)]
    return dataset, pd.DataFrame(
        {"gene": genes, "chrom": "1", "start": start, "end": start + size - 1}
    )


def scan(calls, table, **options):
    geno, regions = genotypes(calls)
    table = table.assign(IID=geno["sample_id"].values[table["IID"]])
    model = dlong.fit(table, "y", quiet=True, workers=1, **options)
    return dlong.scan(geno, model, regions, max_maf=0.5, quiet=True, workers=1).to_dataframe()


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_one_visit_each_agrees_with_plink(tmp_path):
    rng, n = np.random.default_rng(0), 3000
    calls, male = rng.binomial(2, [[0.02], [0.1], [0.3]], (3, n)), rng.integers(2, size=n)
    y = male + calls.T @ [0.2, 0, 0.05] + male * (calls.T @ [0.3, -0.15, 0]) + rng.normal(size=n)
    table = pd.DataFrame({"IID": np.arange(n), "y": y, "male": male})
    ours = scan(calls[:, None], table, covar="male", interaction="male", transform="none")

    table.assign(IID=table["IID"] + 1).to_csv(tmp_path / "table", sep="\t", index=False)
    lines = ["##fileformat=VCFv4.2", "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT"]
    lines[1] += "".join(f" {i + 1}" for i in range(n))
    for k, row in enumerate(np.array(["0/0", "0/1", "1/1"])[calls]):
        lines.append(f"1 {k + 1} v{k} A G . . . GT " + " ".join(row))
    (tmp_path / "g.vcf").write_text("\n".join(lines).replace(" ", "\t") + "\n")
    command = "plink2 --vcf g.vcf --pheno table --pheno-name y --covar table --covar-name male"
    command += " --glm interaction --threads 1 --memory 700"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    theirs = pd.read_csv(tmp_path / "plink2.y.glm.linear", sep="\t").set_index("TEST")
    by_sex, in_women = theirs.loc["ADDxmale"], theirs.loc["ADD"]
    for column, wanted in {"allele": by_sex, "low": in_women}.items():
        assert (
            np.abs(ours[f"beta_{column}_by_male"].values - wanted["BETA"]) < 0.1 * wanted["SE"]
        ).all()
    assert_allclose(ours["mlog10p_lbt_by_male"], -np.log10(by_sex["P"]), rtol=0.03, atol=0.03)


@pytest.fixture(scope="module")
def clinic():
    """Four genes of 600 carriers in 30 variants, each of which does one thing."""
    study, rng = Study(Trait(people=N, slope_sd=0.03, drug="random"), 0), np.random.default_rng(1)
    variant = np.minimum(rng.geometric(0.15, (4, 1, N)), 30) * (rng.random((4, 1, N)) < 0.1)
    calls = 1 * (variant == np.arange(1, 31)[:, None])
    level, slope, drug, sex = calls.sum(axis=1)[:, study.person]
    effect = level + 0.08 * slope * (study.visits.time - 60) + sex * (study.X[:, 3] - 0.3)
    cohort = study.cohort(effect, response=1.5 * drug)
    table = pd.DataFrame({"IID": study.person, "time": cohort.time, "y": cohort.y})
    sexes = np.where(study.X[:, 3], "M", "F")
    return calls, table.assign(sex=sexes, drug=cohort.treatments["drug"], dose=study.X[:, 2])


def test_each_gene_shows_as_what_it_is_with_its_effect_on_each_side(clinic):
    rows = scan(*clinic, covar="sex,dose", interaction="drug,Sex").set_axis(PLANTED)
    for name, (low, high) in {"drug": (0, 1.5), "sex": (-0.3, 0.7)}.items():
        p, own = rows[[f"p_lskat_by_{name}", f"p_lbt_by_{name}"]], rows.loc[name]
        assert p.loc[name].max() < 1e-6 and p.drop(name).min(axis=None) > 1e-3
        for column, truth in {"allele": high - low, "low": low, "high": high}.items():
            beta, se = (own[f"{part}_{column}_by_{name}"] for part in ("beta", "se"))
            assert se < 0.2 and beta == pytest.approx(truth, abs=3 * se)


def test_a_binary_trait_has_both_kinds(clinic):
    calls, table = clinic
    rng, person = np.random.default_rng(0), table["IID"]
    level, _, drug, sex = calls.sum(axis=1)[:, person]
    logit = 1.5 * (level + drug * table["drug"] + sex * (table["sex"] == "M")) - 1.5
    y = rng.random(len(table)) < expit(logit + 0.7 * rng.normal(size=N)[person])
    options = {"family": "binomial", "interaction": "drug,sex"}
    rows = scan(calls, table.assign(y=1 * y), **options).set_axis(PLANTED)
    for name in ("drug", "sex"):
        p = rows[f"p_lbt_by_{name}"]
        assert p[name] < 1e-3 < p.drop(name).min()
        assert 0.8 < rows.loc[name, f"beta_allele_by_{name}"] < 2.4


def test_a_binary_contrast_is_fishers_given_the_carriers_cases():
    """One visit, one risk: the score and its variance are those of the hypergeometric."""
    n, rng = 2000, np.random.default_rng(0)
    cohort, sex = simulate(0, [np.zeros(1)] * n), 1.0 * (np.arange(n) % 2)
    y = 1.0 * (np.arange(n) % 20 < 2)
    cohort = replace(cohort, y=y, X=np.ones((n, 1)), terms=cohort.terms[:1], time_terms=())
    model = fit(replace(cohort, modifiers={"sex": sex}), family="binomial")
    people = next(each for kind, each in model.scores.items() if kind.sides)
    # Of 40 carriers of each sex, 22 and 10 are cases, where one in ten is usual.
    counts = {(1, 1): 22, (1, 0): 18, (0, 1): 10, (0, 0): 30}
    cells = [np.flatnonzero((sex == s) & (y == case))[:k] for (s, case), k in counts.items()]
    alleles = row_of(trait_scores(model), np.concatenate(cells), rng).gene.alleles
    scores = contrast_scores(pool(alleles, alleles.mac > 0, n), people)
    exact = stats.hypergeom(80, 32, 40)
    assert scores.S[0] == pytest.approx(22 - exact.mean(), rel=0.01)
    assert scores.variance[0] == pytest.approx(exact.var() * (1 - 80 / n), rel=0.01)


def test_asking_changes_no_level_even_where_the_column_has_gaps(clinic):
    table = clinic[1].query("IID < 500").copy()
    table.loc[table.index % 7 == 0, ["sex", "drug"]] = np.nan
    table["site"] = np.array(["a", "b", "c"])[table["IID"] % 3]
    plain, asked = (dlong.fit(table, "y", interaction=x, quiet=True) for x in ((), "sex,drug,site"))
    assert np.array_equal(plain.level.u, asked.level.u)
    found = {kind.name: (kind, scores) for kind, scores in asked.scores.items() if kind.sides}
    assert list(found) == ["by_sex", "by_drug", "by_siteb", "by_sitec"]
    kind, scores = found["by_sex"]
    assert kind.sides == ("sex = F", "sex = M")
    known = table.groupby(table["IID"].astype(str))["sex"].count() > 0
    assert np.array_equal(scores.a > 0, known[asked.cohort.sample_id])


def test_before_and_after_is_tested_though_time_passes_with_it():
    cohort = simulate(0, [np.arange(2.0)] * 80)
    model = fit(replace(cohort, modifiers={"drug": cohort.time}))
    assert any("passing of time" in note for note in model.notes)


@pytest.mark.parametrize(
    ("column", "said"),
    [
        ("time", "--tests time"),
        ("y", "trait or an ID"),
        ("one", "no two values"),
        ("id2", "labels"),
    ],
)
def test_a_column_that_cannot_serve_is_refused(clinic, column, said):
    table = clinic[1].query("IID < 100").assign(one=1, id2=lambda t: "x" + t["IID"].astype(str))
    with pytest.raises(InputError, match=said):
        dlong.fit(table, "y", interaction=column, quiet=True)


def test_single_variants_do_not_take_an_effect_on_the_level_for_one_by_sex(clinic, tmp_path):
    """Twenty variants of 60 carriers and one of 1,500, each with a large effect on the level."""
    table, order = clinic[1], np.random.default_rng(0).permutation(N)
    calls = 1 * np.vstack([order // 60 == np.arange(20)[:, None], order >= 4500])
    geno, _ = genotypes(calls[:, None])
    y = table["y"] + 4 * calls.sum(axis=0)[table["IID"]]
    table = table.assign(y=y, IID=geno["sample_id"].values[table["IID"]])
    options = {"covar": "sex,dose", "interaction": "sex", "transform": "none", "quiet": True}
    dlong.scan(
        geno, dlong.fit(table, "y", **options), single_variants=True, out=tmp_path, quiet=True
    )
    z2 = stats.chi2.isf(pd.read_csv(tmp_path / "variants/y.tsv.gz", sep="\t")["p_value_by_sex"], 1)
    # The model's variance holds these effects, so an honest test is far below 1 here.
    assert len(z2) == 21 and z2.mean() < 0.7


def test_a_single_variants_slope_puts_its_swings_under_guard(tmp_path):
    study, carries = Study(Trait("lognormal", N, slope_sd=0.03), 0), np.arange(N) % 3 == 0
    cohort, (geno, _) = study.cohort(), genotypes(1 * carries[None, None])
    elapsed = cohort.time - cohort.person_means(cohort.time)[study.person]
    y = study.cohort((0.1 * elapsed + 0.1 * study.swing) * carries[study.person]).y
    table = pd.DataFrame({"IID": geno["sample_id"].values[study.person], "time": cohort.time})
    options = {"tests": "time,variability", "workers": 1, "quiet": True}
    model = dlong.fit(table.assign(y=y), "y", **options)
    dlong.scan(geno, model, single_variants=True, out=tmp_path, report=False, **options)
    found = pd.read_csv(tmp_path / "variants/y.tsv.gz", sep="\t").iloc[0]
    assert found["p_value"] > 0.01 and found["p_value_time"] < 1e-10
    swings, g = model.scores[VARIABILITY], 1.0 * carries
    guards = [u for name, u in swings.scales.items() if name not in (TRAIT, OWN_SLOPE)]
    on_scales = [replace(swings, u=u / swings.dispersion(u) ** 0.5) for u in guards]
    z = np.array([burden_z(each, g) for each in (swings, *on_scales)])
    weakest = np.abs(z).min() * (np.ptp(np.sign(z)) == 0)
    assert weakest < 0.99 * abs(z[0])
    assert found["p_value_variability"] == pytest.approx(2 * stats.norm.sf(weakest), rel=1e-3)
