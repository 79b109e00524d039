"""Whole runs, given nothing but the files."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2

import dlong
from benchmarks.biobank import share_found
from dlong.api import genetic_background
from dlong.core.errors import InputError
from tests.helpers import as_dataset, dlong_command, read_tsv

RULES = {"covar": "sex", "weights": "flat", "max_maf": 0.01, "quiet": True, "report": False}


def run(folder, geno=None, **options):
    inputs = geno or folder / "exome.pgen", folder / "pheno.tsv", folder / "regions.tsv"
    return dlong.run(*inputs, **RULES | {"trait": "y"} | options).to_dataframe().set_index("gene")


def statistics(folder, rows, column="p_lbt"):
    """Return the mean chi-square of the null genes and of the planted ones."""
    squares = pd.Series(chi2.isf(rows[column], 1), rows.index)
    planted = read_tsv(folder / "truth_genes.tsv")["gene"]
    return squares.drop(planted).mean(), squares[planted].mean()


def adjustment_in(out):
    return json.loads((out / "null.json").read_text())["traits"]["y"]["adjustment"]


@pytest.fixture(scope="module")
def default(groups):
    return run(groups, array=groups / "array.bed", tests="time", report=True, out=groups / "out")


def test_null_genes_are_null_and_predictions_add_power(groups, default):
    unadjusted = run(groups, adjust="none")
    unpredicted = run(groups, array=groups / "array.bed", adjust="ancestry,relatives")

    assert statistics(groups, unadjusted, "p_lskat")[0] > 1.5
    # The mean of 580 chi-squares has a standard error of 0.06.
    for column in ("p_lskat", "p_lbt", "p_lskat_time", "p_lbt_time"):
        assert_allclose(statistics(groups, default, column)[0], 1, atol=0.18)
    assert statistics(groups, default)[1] > 1.1 * statistics(groups, unpredicted)[1]
    truth = read_tsv(groups / "truth_genes.tsv").set_index("gene")["beta_allele"]
    assert_allclose((default["beta_allele"][truth.index] / truth).mean(), 1, atol=0.15)


def test_what_was_found_is_reported_and_private(groups, default):
    out = groups / "out"
    found, page = adjustment_in(out), (out / "report.html").read_text()
    shares, n_false = share_found(groups, out / "background/kinship.kin0")

    assert len(found["components"]) == 2 and not found["unadjusted"]
    assert shares[0.25] == 1 and shares[0.125] >= 0.95 and n_false <= 30
    assert f"{found['explained']['level']:.1%}" in page and "second degree" in page
    assert not (out / "background").stat().st_mode & 0o077
    assert "P00000" not in page + (out / "run.json").read_text()


def test_the_written_files_give_the_same_analysis(groups, default):
    files = groups / "out/background"
    own = run(groups, array=groups / "array.bed", adjust="ancestry,relatives", chrom="1")
    given = {"covar_file": files / "components.tsv", "kinship": files / "kinship.kin0"}

    again = run(groups, adjust="none", covar="sex,PC1,PC2", chrom="1", **given)

    assert_allclose(again["mlog10p_lskat"], own["mlog10p_lskat"], atol=1e-4)


def test_workers_saving_and_other_traits_change_nothing(groups, default):
    options = {"tests": "time", "chrom": "1", "workers": 1}
    rows = run(groups, array=groups / "array.bed", trait="skewed,y", **options)
    inputs = groups / "exome.pgen", groups / "out", groups / "regions.tsv"
    saved = dlong.scan(*inputs, weights="flat", max_maf=0.01, quiet=True, **options)

    expected = default[default["chrom"] == "1"][["p_lskat", "p_lskat_time"]]
    assert_allclose(rows[rows["trait"] == "y"][expected.columns], expected, rtol=1e-9)
    assert_allclose(saved.to_dataframe()[expected.columns], expected, rtol=1e-9)


def test_a_binary_trait_is_adjusted_too(groups):
    rows = run(groups, array=groups / "array.bed", trait="binary", family="binomial")
    null, planted = statistics(groups, rows)
    assert_allclose(null, 1, atol=0.18)
    assert planted > 5


def test_an_exome_alone_goes_as_far_as_it_can_and_says_so(groups, capsys, tmp_path):
    files = {"geno": "exome.pgen", "pheno": "pheno.tsv", "regions": "regions.tsv"}
    words = [word for name, file in files.items() for word in (f"--{name}", groups / file)]

    assert dlong_command("run", *words, "--trait", "y", "--covar", "sex", "-o", tmp_path) == 0

    first_line = capsys.readouterr().out.splitlines()[0]
    assert "polygenic" in first_line and "--array" in first_line
    assert adjustment_in(tmp_path)["sources"] == dict.fromkeys(
        ("ancestry", "relatives"), "rare variants"
    )
    assert share_found(groups, tmp_path / "background/kinship.kin0")[0][0.25] > 0.95
    rows = read_tsv(tmp_path / "results.tsv").groupby("gene").last()
    assert_allclose(statistics(groups, rows, "p_lskat")[0], 1, atol=0.18)


def test_people_whom_the_array_lacks_are_left_out_and_other_ids_refused(groups, tmp_path):
    lines = (groups / "array.fam").read_text().splitlines(keepends=True)
    for suffix in (".bed", ".bim"):
        (tmp_path / f"array{suffix}").symlink_to(groups / f"array{suffix}")
    options = {"array": tmp_path / "array.bed", "adjust": "ancestry", "chrom": "1"}

    (tmp_path / "array.fam").write_text("".join(lines[:-7]) + "".join(lines[-7:]).replace("P", "Q"))
    assert run(groups, **options)["n_people"].iloc[0] == len(lines) - 7
    (tmp_path / "array.fam").write_text("".join(lines).replace("P", "Q"))
    with pytest.raises(InputError, match="3,000 of the 3,000 people of --geno are not in --array"):
        run(groups, **options)


def test_select_and_check_find_the_same_background(groups, default):
    inputs = groups / "exome.pgen", groups / "pheno.tsv", groups / "regions.tsv"
    options = {"trait": "y", "array": groups / "array.bed", "quiet": True, "chrom": "1"}

    counts = dlong.check(*inputs, **options).account.counts["genetic background"]
    dlong.select(*inputs, **options, subsamples=0, report=False, out=groups / "selected")

    assert counts["components of ancestry"] == 2
    record = json.loads((groups / "selected/run.json").read_text())["account"]["counts"]
    assert record["genetic background"] == counts
    assert record["trait y"]["people left out as relatives"] > 300


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_panel_of_large_families_gets_the_full_matrix(family, tmp_path):
    """Inbred lines from four crosses. Only the odd chromosomes have an effect."""
    rng, n, per = np.random.default_rng(3), 400, 150
    parents, cross = rng.random((8, 12 * per)) < 0.5, np.arange(n) % 4
    switches = rng.random((n, 12 * per)) < np.where(np.arange(12 * per) % per, 0.03, 0.5)
    doses = 2.0 * np.where(switches.cumsum(axis=1) % 2, parents[2 * cross], parents[2 * cross + 1])
    chrom, position = 1 + np.arange(12 * per) // per, 1 + np.arange(12 * per) % per * 500_000
    bim = pd.DataFrame({"chrom": chrom.astype(str), "id": ".", "position": position})
    ids = np.array([f"L{number}" for number in range(n)], object)
    genetic = doses @ (rng.normal(size=(12 * per, 4)) * (chrom % 2)[:, None])
    traits = genetic / genetic.std(axis=0) + rng.normal(0, 0.7, (n, 4))
    traits = 1 * (traits > np.median(traits, axis=0)) if family == "binomial" else traits
    table = pd.DataFrame(traits, columns=list("ywxz")).assign(IID=ids)
    dataset = as_dataset(doses.T, bim.assign(ref="G", alt="A"), ids)

    def mean_null_statistic(**options):
        rules = {"window": 8_000_000, "max_maf": 0.5, "family": family, "report": False}
        rows = dlong.run(
            dataset, table, trait="y,w,x,z", quiet=True, **rules, **options
        ).to_dataframe()
        return np.nanmean(chi2.isf(rows["p_lbt"][rows["chrom"].astype(int) % 2 == 0], 1))

    assert mean_null_statistic(adjust="none") > 3
    assert mean_null_statistic(out=tmp_path) < 1.3
    assert adjustment_in(tmp_path)["sources"]["relatives"] == "relationship matrix"


def test_one_large_sibship_does_not_cost_the_others_their_pairs_and_predictions(tmp_path):
    rng, n, n_siblings, per = np.random.default_rng(1), 900, 110, 200
    haplotypes = rng.random((2, n, 20 * per)) < rng.uniform(0.2, 0.8, 20 * per)
    for side, parent in enumerate(haplotypes[:, :2].transpose(1, 0, 2).copy()):
        chosen = np.repeat(rng.random((n_siblings, 100)) < 0.5, per // 5, axis=1)
        haplotypes[side, :n_siblings] = np.where(chosen, *parent)
    chrom, place = np.divmod(np.arange(20 * per), per)
    bim = pd.DataFrame({"chrom": (1 + chrom).astype(str), "position": 1 + place * 500_000})
    ids = np.array([f"S{number}" for number in range(n)], object)
    dataset = as_dataset(1.0 * haplotypes.sum(axis=0).T, bim.assign(id=".", ref="G", alt="A"), ids)
    table = pd.DataFrame({"IID": ids, "y": rng.normal(size=n)})

    found = dlong.fit(table, geno=dataset, trait="y", quiet=True).adjustment
    alone = dlong.fit(table, geno=dataset, trait="y", adjust="relatives", quiet=True).adjustment

    assert found.components and set(found.sources.values()) == {"common variants"}
    assert alone.sources == {"relatives": "relationship matrix"}


def test_a_trait_that_fails_after_its_fit_spares_the_others(groups, monkeypatch):
    def subtracted(model, *predicted):
        if model.trait == "skewed":
            raise np.linalg.LinAlgError("singular")
        return model

    monkeypatch.setattr(genetic_background, "_without_predictions", subtracted)
    models = dlong.fit(groups / "pheno.tsv", trait="skewed,y", adjust="none", quiet=True)
    assert [model.trait for model in models] == ["y"]


def test_the_mice_keep_their_locus(public_data):
    folder = public_data / "gough"
    inputs = folder / "geno.bed", folder / "pheno.tsv", folder / "regions.tsv"
    rows = dlong.run(*inputs, trait="weight", covar="sex", max_maf=0.5, quiet=True).to_dataframe()
    top = rows.loc[rows["mlog10p_lskat"].idxmax()]
    assert top["chrom"] == "10" and top["mlog10p_lskat"] > 10
