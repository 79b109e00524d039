"""What each row of the results means."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import dlong
from dlong.association.combinations import fisher
from dlong.core.kinds import TIME
from dlong.core.variant_sets import VariantSets
from dlong.genotypes.batches import Batch
from dlong.scanner import driver
from tests.dense_method import cauchy, minor_counts, variant_scores
from tests.helpers import as_dataset, inputs_of, read_plink, read_tsv

COLUMNS = """trait gene gene_id chrom start end mask max_maf n_people n_obs n_listed n_variants
n_carriers mac q_lskat p_lskat q_lbt p_lbt beta_lbt se_lbt beta_allele se_allele lower_allele
upper_allele percent_allele lower_percent upper_percent beta_sd se_sd effect_scale unit
p_omnibus p_method status mlog10p_lskat mlog10p_lbt mlog10p_omnibus"""


@pytest.fixture(scope="module")
def gene(reference, irregular, null):
    """One gene's region, its variants, and their calls among the analysed people."""
    doses, bim, ids = read_plink(reference / "irregular")
    region = read_tsv(irregular["regions"]).query("gene == 'G07'")
    inside = bim["position"].between(*region[["start", "end"]].iloc[0]) & (bim["chrom"] == "1")
    doses = doses[:, pd.Index(ids).get_indexer(null.cohort.sample_id)]
    inside &= np.nanstd(doses, axis=1) > 0
    return region, bim[inside].reset_index(drop=True), doses[inside]


def test_every_region_has_a_row_for_each_limit(plain):
    of_control = "p_{0} mlog10p_{0} beta_allele_{0} se_allele_{0}"
    names = COLUMNS, of_control.format("visits"), of_control.format("follow_up")
    assert list(plain) == " ".join(names).split()
    assert_array_equal(plain["max_maf"], [0.01, 0.5] * 21)
    empty = plain[plain["gene"] == "G21"]
    assert set(empty["status"]) == {"no_variants"}
    assert empty["p_omnibus"].isna().all()
    assert_array_equal(plain["status"] == "ok", plain["n_variants"] > 0)


def test_counts(plain, gene):
    _, _, doses = gene
    G, maf = minor_counts(doses)
    called = np.where(np.isnan(doses.T), 0, G)
    for row in plain[plain["gene"] == "G07"].itertuples():
        used = called[:, maf <= row.max_maf]
        expected = used.shape[1], used.any(axis=1).sum(), used.sum()
        assert (row.n_variants, row.n_carriers, row.mac) == expected


def test_a_gene_combines_its_rows(irregular, null):
    results = dlong.scan(irregular["geno"], null, irregular["regions"])
    tested = results.to_dataframe().dropna(subset="p_omnibus")
    assert_allclose(tested["p_omnibus"], tested[["p_lskat", "p_lbt"]].apply(cauchy, axis=1))
    genes = dlong.gene_table(results).set_index("gene")
    expected = (
        tested.drop_duplicates(["gene", "n_variants"]).groupby("gene")["p_omnibus"].apply(cauchy)
    )
    assert_allclose(genes.loc[expected.index, "p_gene"], expected)
    assert genes.loc["G21", "status"] == "no_variants"


def test_limits_on_count_call_rate_and_frequency_are_inclusive(irregular, null, gene):
    region, _, doses = gene
    _, maf = minor_counts(doses)
    n_called = np.isfinite(doses).sum(axis=1)
    mac, rate = np.round(2 * maf * n_called), 1 - (800 - n_called) / 800
    exact_maf = mac / (2 * n_called)
    cases = {
        "min_mac": (np.sort(mac)[20], mac >= np.sort(mac)[20]),
        "min_call_rate": (np.sort(rate)[20], rate >= np.sort(rate)[20]),
        "max_maf": (np.sort(exact_maf)[20], exact_maf <= np.sort(exact_maf)[20]),
    }
    for name, (limit, kept) in cases.items():
        row = dlong.scan(irregular["geno"], null, region, **{"max_maf": 0.5, name: limit})
        assert row["n_variants"].item() == kept.sum(), name
    bins = dlong.scan(irregular["geno"], null, region, aaf_bins="0.01,all").to_dataframe()
    assert_array_equal(bins["n_variants"], [(mac == 1).sum(), (maf <= 0.01).sum(), len(maf)])
    assert_array_equal(bins["singletons"], [1, 0, 0])


def test_masks_and_given_weights(irregular, null, gene, tmp_path):
    _, bim, doses = gene
    category = np.resize(["lof", "missense", "synonymous"], len(bim))
    weight = 1.0 + np.arange(len(bim)) % 4
    lines = {"var": bim["id"], "anno": category, "weight": weight.astype(str)}
    groups = tmp_path / "groups.txt"
    groups.write_text("".join(f"G07 {kind} {' '.join(words)}\n" for kind, words in lines.items()))
    options = {"group_file": groups, "masks": "lof,lof:missense", "max_maf": 0.5}
    rows = dlong.scan(irregular["geno"], null, **options).to_dataframe()
    S = minor_counts(doses)[0].T @ null.level.u
    for row, chosen in zip(
        rows.itertuples(), (category == "lof", category != "synonymous"), strict=True
    ):
        assert_allclose(row.q_lskat, np.sum((weight * S)[chosen] ** 2))
        assert_allclose(row.q_lbt, np.sum((weight * S)[chosen]) ** 2)


def test_collapsing_equals_a_scan_of_the_merged_variant(irregular, null, gene):
    region, bim, doses = gene
    G, _ = minor_counts(doses)
    called = np.where(np.isnan(doses), 0, G.T)
    rare = called.sum(axis=1) <= 10
    merged = np.vstack([doses[~rare], called[rare].max(axis=0)])
    dataset = as_dataset(merged, bim.iloc[: len(merged)], null.cohort.sample_id)
    expected = dlong.scan(dataset, null, region, max_maf=0.5)
    found = dlong.scan(irregular["geno"], null, region, max_maf=0.5, collapse_mac=10)
    for name in ("p_lskat", "p_lbt"):
        assert_allclose(found[name], expected[name])


def test_conditioning_removes_a_variants_signal(irregular, null, gene):
    region, bim, doses = gene
    G, _ = minor_counts(doses)
    u, Q = null.level.u, np.diag(null.level.a) - null.level.B @ null.level.B.T
    S, V = variant_scores(G, u, Q)
    # The strongest variant whose missing calls are still imputed.
    chi_square = S**2 / V.diagonal()
    lead = np.argmax(chi_square * (chi_square * np.isnan(doses).mean(axis=1) < 1))
    S, V = S - V[lead] * S[lead] / V[lead, lead], V - np.outer(V[lead], V[lead]) / V[lead, lead]
    site = bim.iloc[lead]
    for name in (site["id"], f"chr1:{site['position']}:{site['ref']}:{site['alt']}"):
        row = dlong.scan(
            irregular["geno"], null, region, max_maf=0.5, weights="flat", condition=name
        )
        assert_allclose(row["q_lskat"], S @ S)
        assert_allclose(row["p_lbt"], stats.chi2.sf(S.sum() ** 2 / V.sum(), 1))
    with pytest.raises(dlong.InputError, match="--condition names 'rs0'"):
        dlong.scan(irregular["geno"], null, region, condition="rs0")


def test_missing_calls_at_a_strong_known_variant_leave_no_second_signal():
    rng, ids = np.random.default_rng(0), np.arange(3000).astype(str).astype(object)
    causal = rng.binomial(2, 0.3, len(ids)).astype(float)
    proxy = np.where(rng.random(len(ids)) < 0.01, rng.permutation(causal), causal)
    doses = np.array([np.where(rng.random(len(ids)) < 0.05, np.nan, causal), proxy])
    bim = pd.DataFrame({"chrom": "1", "id": ["a", "b"], "position": [1, 2], "ref": "G", "alt": "A"})
    table = pd.DataFrame({"IID": ids, "y": 1.2 * causal + rng.normal(size=len(ids))})
    region = pd.DataFrame({"gene": ["proxy"], "chrom": "1", "start": 2, "end": 2})
    options = {"trait": "y", "max_maf": 0.5, "condition": "a"}
    assert dlong.run(as_dataset(doses, bim, ids), table, region, **options)["p_lbt"].item() > 0.01


def test_leaving_out_a_variant_equals_excluding_it(irregular, null, gene, tmp_path):
    region, bim, _ = gene
    common = {"geno": irregular["geno"], "null": null, "regions": region, "max_maf": 0.5}
    dlong.scan(**common, leave_one_out="g07", out=tmp_path / "out")
    table = read_tsv(tmp_path / "out/leave_one_out.tsv")
    assert list(table["variant"]) == list(bim["id"])
    (tmp_path / "exclude.txt").write_text(table["variant"][5] + "\n")
    expected = dlong.scan(**common, exclude=tmp_path / "exclude.txt")
    assert_allclose(table["p_omnibus"][5], expected["p_omnibus"].item())


def test_time_tests_need_a_slope_and_bring_one(irregular, null):
    with pytest.raises(dlong.InputError, match="Fit it again with --tests time"):
        dlong.scan(irregular["geno"], null, irregular["regions"], tests="time")
    names = ("pheno", "trait", "covar", "geno")
    model = dlong.fit(**{name: irregular[name] for name in names}, tests="time")
    results = dlong.scan(irregular["geno"], model, irregular["regions"], tests="time")
    rows = results.to_dataframe().dropna(subset="p_joint")
    correlation = model.scores[TIME].level_correlation
    log_p = np.log(rows[["p_lskat", "p_lskat_time"]].to_numpy())
    assert_allclose(np.log(rows["p_joint"]), [fisher(*each, correlation) for each in log_p])
    assert_allclose([fisher(*each, 0) for each in log_p], stats.chi2.logsf(-2 * log_p.sum(1), 4))
    on_ranks = stats.chi2.sf((rows["beta_sd_time"] / rows["se_sd_time"]) ** 2, 1)
    alone = (rows["n_variants"] == 1) & (rows["scale_guard_time"] == "")
    assert alone.any()
    assert_allclose(rows["p_lbt_time"][alone], on_ranks[alone])


def test_a_set_past_the_limit_gets_a_status(irregular, null, plain, monkeypatch):
    monkeypatch.setattr(driver, "MAX_SET_VARIANTS", 60)
    rows = dlong.scan(irregular["geno"], null, irregular["regions"]).to_dataframe()
    is_large = plain["n_listed"] > 60
    assert is_large.any()
    assert_array_equal(rows["status"] == "too_large", is_large)
    assert_allclose(rows["p_lskat"][~is_large], plain["p_lskat"][~is_large])


def test_a_batch_survives_pickling():
    variant, labels = np.array([5, 9, 2, 3, 70_000]), np.array(["a", "b"])
    sets = VariantSets(*[labels] * 5, np.array([0, 2, 5]), variant, labels, weight=variant / 7)
    copy = pickle.loads(pickle.dumps(Batch.of(sets, np.array([1, 0]))))
    assert_array_equal(copy.sets.variant, [2, 3, 70_000, 5, 9])
    assert_array_equal(copy.sets.weight, copy.sets.variant / 7)
    assert copy.sets.category is None


def test_a_binary_traits_lone_variant_has_its_genes_effect(reference, tmp_path):
    inputs = inputs_of(reference / "binary") | {"trait": "y", "family": "binomial", "max_maf": 0.5}
    rows = dlong.run(**inputs, write_variants=True, report=False, out=tmp_path).to_dataframe()
    lone = rows[rows["n_variants"] == 1].merge(read_tsv(tmp_path / "variants.tsv.gz"), on="gene")
    assert len(lone)
    assert_allclose(
        lone[["beta", "se", "p"]], lone[["beta_allele", "se_allele", "p_lbt"]], rtol=1e-6
    )
    assert_allclose(lone[["odds_ratio_x", "odds_ratio_y"]].T, [np.exp(lone["beta"])] * 2, rtol=1e-6)
    assert_allclose(lone["upper"], lone["beta"] + 1.96 * lone["se"], atol=1e-3)
    with pytest.raises(dlong.InputError, match="needs two values"):
        dlong.check(**inputs | {"trait": "x"})
