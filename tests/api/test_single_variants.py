"""--single-variants: its statistics, its files, and what it survives."""

import gzip
import hashlib
import json
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy import stats

import dlong
from dlong.association import scale_guard, variant_tests
from dlong.core.kinds import LEVEL, TIME
from dlong.execution.executor import LocalExecutor, Lost
from dlong.outputs import gwas_ssf
from dlong.scanner import variant_scan
from dlong.simulate.bed_files import write_plink
from tests.helpers import as_dataset, dlong_command, read_plink, read_tsv

PEOPLE, VARIANTS, VISITS = 4001, 90, 3
# An ALT-major variant that lowers y by 6 for each ALT allele, and one that steepens its course.
LOWERS, STEEPENS = 3, 34
QUICK = {"covar": "x", "covariance": "intercept", "adjust": "none"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Pairs of siblings, with rare, common and ALT-major variants on chromosomes 1, 2 and X."""
    folder, rng = tmp_path_factory.mktemp("gwas"), np.random.default_rng(5)
    ids = rng.permutation(np.char.mod("P%d", np.arange(PEOPLE)))
    frequency = np.resize([0.001, 0.02, 0.3, 0.7, 0.45, 0.99], VARIANTS)[:, None]
    inherited = np.repeat(rng.binomial(1, frequency, (VARIANTS, PEOPLE)), 2, axis=1)[:, :PEOPLE]
    doses = inherited + rng.binomial(1, frequency, (VARIANTS, PEOPLE))
    chrom, is_male = np.repeat(["1", "2", "X"], 30), rng.random(PEOPLE) < 0.5
    doses[60:, is_male] = 2 * inherited[60:, is_male]
    called = np.where(rng.random(doses.shape) < 0.02, -1, doses)
    write_plink(
        folder / "geno.bed", called, chrom, 5_000_000 + 2_000_000 * np.arange(VARIANTS) % 10**8, ids
    )
    lines = (f"{name} {name} 0 0 {2 - male} -9\n" for name, male in zip(ids, is_male, strict=True))
    (folder / "geno.fam").write_text("".join(lines))
    person, time = np.repeat(np.arange(PEOPLE), VISITS), rng.uniform(-2, 2, PEOPLE * VISITS)
    family = rng.normal(0, 6, PEOPLE)[np.arange(PEOPLE) // 2]
    level = 100 + family + rng.normal(0, 6, PEOPLE) - 6 * doses[LOWERS]
    y = level[person] + 1.5 * doses[STEEPENS, person] * time + rng.normal(0, 6, len(time))
    visits = pd.DataFrame({"IID": ids[person], "time": time, "y": y, "case": 1 * (y > 105)})
    visits["x"] = (doses[2] + rng.normal(size=PEOPLE))[person]
    pairs = pd.DataFrame({"IID1": ids[:-1:2], "IID2": ids[1::2], "KINSHIP": 0.25})
    geno = folder / "geno.bed"
    null = dlong.fit(
        visits, "y", geno=geno, kinship=pairs, tests="time", out=folder / "null", **QUICK
    )
    dlong.scan(geno, null, single_variants=True, tests="time", out=folder / "all", report=True)
    return SimpleNamespace(folder=folder, geno=geno, visits=visits, pairs=pairs, null=null)


def read(folder, trait="y"):
    path = folder / f"variants/{trait}.tsv.gz"
    return pd.read_csv(path, sep="\t", na_values="#NA").set_index("id")


def scanned(geno, null, out, **options):
    dlong.scan(geno, null, single_variants=True, out=out, **options)
    return read(out, null.trait)


def assert_alike(found, expected, se_within=1e-5):
    assert list(found.index) == list(expected.index)
    for name in expected.select_dtypes("number"):
        is_spread = name.startswith(("standard", "ci_", "lower", "upper"))
        scale = expected[name].abs().median() * (se_within if is_spread else 1e-4)
        assert_allclose(
            found[name], expected[name], se_within if is_spread else 1e-3, scale, err_msg=name
        )


def test_each_kind_matches_the_dense_formula(data):
    doses, bim, ids = read_plink(data.folder)
    doses = doses[:60, pd.Index(ids).get_indexer(data.null.cohort.sample_id)]
    frequency, n = np.nanmean(doses, axis=1) / 2, np.isfinite(doses).sum(axis=1)
    enough = np.minimum(frequency, 1 - frequency) * 2 * n > 19.5
    G = np.where(np.isnan(doses), 2 * frequency[:, None], doses)[enough]
    found = read(data.folder / "all").query("chromosome < 23")
    assert list(found.index) == list(bim["id"][:60][enough])
    assert 45 < len(found) < 60
    assert_allclose(found["effect_allele_frequency"], frequency[enough], 1e-6)
    assert list(found["n"]) == list(n[enough])
    for kind, suffix in (LEVEL, ""), (TIME, "_time"):
        people = data.null.scores[kind]
        assert people.related is not None or kind != LEVEL
        variance = np.array([g @ people.times_A(g) for g in G]) - ((G @ people.B) ** 2).sum(axis=1)
        expected = -stats.chi2.logsf((G @ people.u) ** 2 / variance, 1) / np.log(10)
        is_guarded = (found["p_value"] < 0.01) & (kind != LEVEL)
        assert_allclose(found[f"mlog10p{suffix}"][~is_guarded], expected[~is_guarded], 1e-4, 1e-5)
        assert (found[f"mlog10p{suffix}"] <= expected * 1.0001 + 1e-5).all()
        beta = G @ people.scales.get("trait", people.u) / variance
        assert_allclose(found[f"beta{suffix}"], beta, 1e-4, 1e-4)


def test_effects_are_of_alt_in_the_traits_units(data):
    found, names = read(data.folder / "all"), read_plink(data.folder)[1]["id"]
    lowers, steepens = found.loc[names[LOWERS]], found.loc[names[STEEPENS]]
    assert lowers["effect_allele"] == "A"
    assert lowers["effect_allele_frequency"] > 0.65
    assert abs(lowers["beta"] + 6) < 3 * lowers["standard_error"] < 1
    assert lowers["lower_percent"] < lowers["percent"] < lowers["upper_percent"] < -5
    assert lowers["p_value_time"] > 0.001
    assert abs(steepens["beta_time"] - 1.5) < 3 * steepens["standard_error_time"] < 0.4
    assert steepens["p_value_time"] < 1e-30
    others = found.drop(names[[LOWERS, STEEPENS]])
    for name in "p_value", "p_value_time":
        assert stats.kstest(others[name], "uniform").pvalue > 0.001


def test_a_male_counts_once_on_x(data):
    doses, bim, _ = read_plink(data.folder)
    copies = pd.read_csv(data.folder / "geno.fam", sep=" ", header=None)[4].to_numpy()
    found = read(data.folder / "all").query("chromosome == 23")
    own = doses[pd.Index(bim["id"]).get_indexer(found.index)]
    frequency = np.nansum(own * copies / 2, axis=1) / (np.isfinite(own) @ copies)
    assert len(found) > 20
    assert_allclose(found["effect_allele_frequency"], frequency, 1e-6)


def test_dense_sums_give_what_carriers_give(data, tmp_path, monkeypatch):
    monkeypatch.setattr(variant_tests, "DENSE_CARRIERS", 10**9)
    by_carriers = scanned(data.geno, data.null, tmp_path, tests="time")
    dense = read(data.folder / "all")
    assert (dense["beta"] != by_carriers["beta"]).sum() > 10
    assert_alike(dense, by_carriers, se_within=0.02)


def test_guards_are_summed_for_the_common_variants_that_need_them(data, tmp_path, monkeypatch):
    monkeypatch.setattr(scale_guard, "LEVEL_SIGNAL", 0.5)
    options = {"tests": "time", "chrom": "1,2", "report": False}
    dense = scanned(data.geno, data.null, tmp_path / "dense", **options)
    is_raised = dense["p_value_time"] > read(data.folder / "all")["p_value_time"][dense.index]
    assert is_raised[dense["effect_allele_frequency"].between(0.2, 0.8)].sum() > 3
    monkeypatch.setattr(variant_tests, "DENSE_CARRIERS", 10**9)
    assert_alike(dense, scanned(data.geno, data.null, tmp_path / "rare", **options), 0.02)


def test_a_binary_trait_has_the_saddlepoints_of_gene_rows(data, tmp_path):
    null = dlong.fit(data.visits, "case", family="binomial", geno=data.geno, **QUICK)
    found = scanned(
        data.geno, null, tmp_path, window=10**8, window_step=10**8, max_maf=0.5, write_variants=True
    )
    exact = read_tsv(tmp_path / "variants.tsv.gz").set_index("variant").loc[found.index]
    is_exact = (exact["p"] < 0.04) | (exact["maf"] < 0.1)
    assert_allclose(found["mlog10p"][is_exact], exact["mlog10p"][is_exact], 1e-5)
    assert_allclose(found["p_value"], exact["p"], 0.02)
    assert_allclose(
        found["beta"], exact["beta"] * np.where(exact["counted_allele"] == "A", 1, -1), 0.03
    )
    assert (
        (found["ci_lower"] < found["odds_ratio"]) & (found["odds_ratio"] < found["ci_upper"])
    ).all()


def test_dosages_and_few_of_the_samples_change_nothing(data, tmp_path, monkeypatch):
    monkeypatch.setattr(variant_tests, "DENSE_CARRIERS", 300)
    monkeypatch.setattr(variant_scan, "HELD_BYTES", 20_000)
    null = dlong.fit(data.visits[: 1500 * VISITS], "y", kinship=data.pairs, **QUICK)
    doses, bim, ids = read_plink(data.folder)
    packed = scanned(data.geno, null, tmp_path / "bed", chrom="1,2")
    dataset = as_dataset(doses, bim, ids).drop_vars("call_genotype")
    dataset["call_dosage"] = ("variants", "samples"), doses.astype(np.float32)
    assert_alike(scanned(dataset, null, tmp_path / "doses", chrom="1,2"), packed, se_within=0.02)
    dataset["call_dosage"] = dataset["call_dosage"] * 0.9 + 0.1
    shrunk = scanned(dataset, null, tmp_path / "shrunk", chrom="1,2").loc[packed.index]
    assert_allclose(shrunk["mlog10p"], packed["mlog10p"], 1e-3, 1e-3)
    assert_allclose(shrunk["beta"] * 0.9, packed["beta"], 1e-3, 1e-3)


def test_each_chromosome_meets_its_own_prediction_and_known_variants(data, tmp_path):
    ids = data.null.cohort.sample_id
    rows = (
        " ".join(map(str, [c, *np.random.default_rng(c).normal(size=PEOPLE)])) for c in range(1, 24)
    )
    (tmp_path / "y.loco").write_text(
        "\n".join([" ".join(["FID_IID", *(f"{i}_{i}" for i in ids)]), *rows])
    )
    null = dlong.fit(data.visits, "y", geno=data.geno, pred=tmp_path / "y.loco", **QUICK)
    known = read_plink(data.folder)[1]["id"][STEEPENS]
    options = {"window": 10**8, "window_step": 10**8, "max_maf": 0.5, "write_variants": True}
    found = scanned(data.geno, null, tmp_path / "out", condition=known, **options)
    exact = read_tsv(tmp_path / "out/variants.tsv.gz").set_index("variant")
    assert known not in found.index
    assert_allclose(found["mlog10p"], exact["mlog10p"][found.index], 1e-4, 1e-5)


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_one_visit_a_person_agrees_with_plink2(data, tmp_path):
    doses, bim, ids = read_plink(data.folder)
    # plink2 leaves out a person without a call, and dlong gives them the mean.
    write_plink(
        tmp_path / "g.bed",
        np.nan_to_num(doses[:60]).astype(int),
        bim["chrom"][:60],
        bim["position"][:60],
        ids,
    )
    once = data.visits[::VISITS].assign(FID=lambda table: table["IID"])[["FID", "IID", "y", "x"]]
    once.to_csv(tmp_path / "once.tsv", sep="\t", index=False)
    words = "--bfile g --pheno once.tsv --pheno-name y --covar once.tsv --covar-name x --mac 20"
    words += " --glm hide-covar omit-ref --threads 1 --memory 1000"
    subprocess.run(["plink2", *words.split()], cwd=tmp_path, check=True, capture_output=True)
    theirs = read_tsv(tmp_path / "plink2.y.glm.linear").set_index("ID")
    null = dlong.fit(once, "y", covar="x", transform="none", adjust="none")
    ours = scanned(tmp_path / "g.bed", null, tmp_path / "out")
    assert list(ours.index) == list(theirs.index)
    assert_allclose(ours["beta"], theirs["BETA"], 1e-4, 1e-5)
    # The score test's chi-square is this function of Wald's, on the residual degrees of freedom.
    df, wald = PEOPLE - 3, theirs["T_STAT"] ** 2
    assert_allclose(stats.chi2.isf(ours["p_value"], 1), (df + 1) * wald / (df + wald), 1e-3, 1e-4)
    is_common = ours["effect_allele_frequency"].between(0.1, 0.9) & (wald < 20)
    assert_allclose(ours["standard_error"][is_common], theirs["SE"][is_common], 0.05)


def test_the_files_follow_the_standard(data):
    table, found = data.folder / "all/variants/y.tsv.gz", read(data.folder / "all")
    assert gzip.decompress(table.read_bytes()).decode().split("\t")[:8] == [
        *("chromosome", "base_pair_location", "effect_allele", "other_allele"),
        *("beta", "standard_error", "effect_allele_frequency", "p_value"),
    ]
    assert found.iloc[:, :8].notna().all(axis=None)
    assert list(found["chromosome"].unique()) == [1, 2, 23]
    assert_allclose(-np.log10(found["p_value"]), found["mlog10p"], 1e-5, 1e-6)
    metadata = yaml.safe_load(table.with_name("y.tsv.gz-meta.yaml").read_text())
    assert metadata["data_file_md5sum"] == hashlib.md5(table.read_bytes()).hexdigest()
    assert metadata["samples"] == [{"sample_size": PEOPLE}]
    page = (data.folder / "all/report.html").read_text()
    assert read_plink(data.folder)[1]["id"][LOWERS] in page
    assert not (data.folder / "all/results.tsv").exists()


def test_no_p_value_is_zero_and_no_cell_a_formula():
    assert gwas_ssf._p(np.array([1, 400.5, np.nan])).tolist() == ["0.1", "3.16228e-401", "#NA"]
    assert gwas_ssf._text(["=1+1", "a\tb", ""]).tolist() == ["'=1+1", "a_b", "#NA"]


def test_min_mac_is_20_unless_it_is_given(data, tmp_path):
    assert len(scanned(data.geno, data.null, tmp_path, min_mac=1)) == VARIANTS
    rarest = scanned(data.geno, data.null, tmp_path, min_mac=1, single_min_mac=500)
    assert rarest["effect_allele_frequency"].between(0.2, 0.8).all()
    with pytest.raises(dlong.InputError, match="single_variants writes"):
        dlong.scan(data.geno, data.null, single_variants=True)


@pytest.mark.parametrize("sets", [(), ("--window", 10**8)], ids=["alone", "with sets"])
def test_chromosomes_merge_to_the_whole(data, tmp_path, capsys, sets):
    null = "--null", data.folder / "null"
    for chrom in "X12":
        words = "--single-variants", "--tests", "time", "--chrom", chrom, "-o", tmp_path / chrom
        assert dlong_command("scan", "--geno", data.geno, *null, *sets, *words) == 0
    with pytest.raises(dlong.InputError, match="y has no results for chromosome 2"):
        dlong.merge([tmp_path / "1", tmp_path / "X"], tmp_path / "all")
    with pytest.raises(dlong.InputError, match="in more than one folder"):
        dlong.merge([tmp_path / chrom for chrom in "X121"], tmp_path / "all")
    capsys.readouterr()
    assert (
        dlong_command("merge", *(tmp_path / c for c in "X21"), *null, "-o", tmp_path / "all") == 0
    )
    pd.testing.assert_frame_equal(read(tmp_path / "all"), read(data.folder / "all"))
    assert read_plink(data.folder)[1]["id"][LOWERS] in capsys.readouterr().out
    assert "Single variants" in (tmp_path / "all/report.html").read_text()


def test_a_deadly_variant_is_isolated_and_a_second_run_resumes(data, tmp_path, monkeypatch):
    deadly, calls, run = [STEEPENS], [], LocalExecutor._run

    def losing(self, function, shared, items, finished):
        def task(shared, batch):
            calls.append(list(batch.rows))
            return Lost() if set(deadly) & set(batch.rows) else function(shared, batch)

        run(
            self,
            task if function is variant_scan.scan_variants else function,
            shared,
            items,
            finished,
        )

    monkeypatch.setattr(LocalExecutor, "_run", losing)
    words = "scan", "--geno", data.geno, "--null", data.folder / "null", "--single-variants"
    assert dlong_command(*words, "--tests", "time", "-o", tmp_path) == 3
    assert len(read(tmp_path)) == len(read(data.folder / "all")) - 1
    deadly.clear(), calls.clear()
    assert dlong_command(*words, "--tests", "time", "-o", tmp_path) == 0
    assert calls == [[STEEPENS]]
    assert_alike(read(tmp_path), read(data.folder / "all"))
    assert json.loads((tmp_path / "run.json").read_text())["complete"]


def test_a_batch_lost_from_the_folder_is_the_error_that_it_is_for_genes(
    data, tmp_path, monkeypatch
):
    monkeypatch.setattr(variant_scan.Checkpoints, "get", lambda *_: None)
    with pytest.raises(dlong.InputError, match="finished batch was lost"):
        dlong.scan(data.geno, data.folder / "null", single_variants=True, out=tmp_path)
