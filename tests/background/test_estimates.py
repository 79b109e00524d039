"""Components, kinship and predictions, against dense formulas, plink2 and the truth."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks.biobank import biobank
from dlong.background import polygenic_scores, relatives
from dlong.background.common_variants import autosomal_rows, find_common_variants
from dlong.background.components import Components, ancestry_components, principal_components
from dlong.background.king import King
from dlong.background.panel import Panel, choose_panel, read_panel
from dlong.core.account import Account
from dlong.core.kinship import Kinship
from dlong.core.null_model import PersonScores
from dlong.execution.executor import LocalExecutor
from dlong.genotypes.sources import open_genotypes
from dlong.null.regression import orthonormal_columns
from dlong.options.genotypes import GenotypeOptions
from tests.quality import cohorts

THREADS = LocalExecutor(1, quiet=True)


def panel_of(calls):
    doses = np.where(calls == 3, np.nan, calls)
    moments = {"mean": np.nanmean(doses, axis=1), "variance": np.nanvar(doses, axis=1)}
    table = pd.DataFrame(moments | {"chrom": np.arange(len(calls)) * 20 // len(calls)})
    return Panel(table, cohorts.packed(calls), calls.shape[1])


def common_in(path, **choices):
    genotypes = open_genotypes(GenotypeOptions(geno=path), Account())
    everybody = np.arange(len(genotypes.samples))
    return find_common_variants(genotypes, everybody, autosomal_rows(genotypes), THREADS, **choices)


def test_components_are_those_of_the_dense_decomposition():
    calls = cohorts.planted_calls()[10:1010, 3:]
    fitted = np.arange(calls.shape[1]) % 5 > 0
    doses = np.where(calls == 3, np.nan, calls)
    scaled = np.nan_to_num((doses.T - np.nanmean(doses, axis=1)) / np.nanstd(doses, axis=1)).T
    axes = np.linalg.svd(scaled[:, fitted], full_matrices=False)[0][:, :2]

    found = principal_components(panel_of(calls), fitted, 5, THREADS)

    expected = np.abs(scaled.T @ axes) / np.sqrt(len(calls))
    assert_allclose(np.abs(found.scores[:, :2]), expected, atol=1e-4)


@pytest.mark.parametrize("n_groups", [1, 2, 4])
def test_each_ancestry_counts_and_a_long_haplotype_does_not(n_groups):
    rng = np.random.default_rng(n_groups)
    frequency = rng.uniform(0.2, 0.8, (3000, 1)) + rng.normal(0, 0.06, (3000, n_groups))
    calls = rng.binomial(2, np.clip(frequency, 0.02, 0.98)[:, np.arange(800) % n_groups])
    inversion = rng.binomial(2, 0.4, 800)
    calls[:140] = np.where(rng.random((140, 800)) < 0.6, inversion, calls[:140])

    found = ancestry_components(panel_of(calls), THREADS)

    assert len(found) == n_groups - 1
    assert all(abs(np.corrcoef(scores, inversion)[0, 1]) < 0.3 for scores in found.scores.T)


@pytest.mark.parametrize(("n_variants", "n_people"), [(70, 5), (1024, 33), (2500, 70)])
def test_king_is_the_dense_formula(n_variants, n_people):
    rng = np.random.default_rng(n_people)
    calls = rng.choice(4, (n_variants, n_people), p=[0.5, 0.3, 0.15, 0.05])
    expected = []
    for i, j in zip(*np.triu_indices(n_people, 1), strict=True):
        both = calls[:, [i, j]][(calls[:, [i, j]] < 3).all(axis=1)]
        expected.append((i, j, 0.5 - np.sum(np.diff(both) ** 2) / (2 * np.sum(both == 1))))

    assert_allclose(King.of(panel_of(calls)).all_pairs(np.arange(n_people)), expected, atol=1e-12)


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_king_is_plinks_but_for_the_choice_of_denominator(tmp_path):
    """plink2 divides by twice the smaller count of heterozygous calls, and dlong by their sum."""
    bed, calls = cohorts.write_planted(tmp_path), cohorts.planted_calls()[: -cohorts.N_X]
    flags = "--make-king-table cols=id,kinship --king-table-filter 0.1 --threads 1 --memory 700"
    files = ["--bfile", bed.with_suffix(""), "--out", tmp_path / "king"]
    subprocess.run(["plink2", *flags.split(), *files], check=True, capture_output=True)
    theirs = pd.read_csv(tmp_path / "king.kin0", sep="\t")
    king = King.of(panel_of(calls))

    assert len(theirs) == 2
    for one, other, kinship in theirs.itertuples(index=False):
        pair = (np.array([one, other]) + 21) // 2
        hets = np.sum(calls[:, pair][(calls[:, pair] < 3).all(axis=1)] == 1, axis=0)
        converted = 0.5 - (0.5 - kinship) * 2 * hets.min() / hets.sum()
        assert_allclose(king.all_pairs(pair)[0, 2], converted, atol=1e-6)


def test_neighbours_find_admixed_relatives_and_their_kinship(tmp_path, monkeypatch):
    monkeypatch.setattr(relatives, "ALL_PAIRS_UP_TO", 0)
    folder = biobank(tmp_path, people=2000, snps=16_000, genes=1, planted=0, structure="admixed")
    truth = pd.read_csv(folder / "truth_pairs.tsv", sep="\t")
    pairs = np.sort([truth[column].str[1:].astype(int) for column in ("IID1", "IID2")], axis=0)
    panel = choose_panel(common_in(folder / "array.bed"), THREADS)

    found, _ = relatives.find_relatives(panel, ancestry_components(panel, THREADS), THREADS)

    kinship = pd.Series(found.relationship / 2, [found.first, found.second])
    of_true = kinship.reindex(list(zip(*pairs, strict=True))).groupby(truth["kinship"].to_numpy())
    assert of_true.count()[0.25] == of_true.size()[0.25]
    assert of_true.count()[0.125] >= 0.95 * of_true.size()[0.125]
    assert_allclose(of_true.mean()[[0.125, 0.25]], [0.125, 0.25], atol=0.01)
    assert len(found) - of_true.count().sum() <= 0.01 * panel.n_people


@pytest.mark.parametrize("n_twins", [0, 3])
def test_noise_among_few_variants_gives_no_relatives(n_twins):
    rng = np.random.default_rng(n_twins)
    calls = rng.binomial(2, rng.uniform(0.05, 0.5, (1000, 1)), (1000, 3000))
    calls[:, 1 : 2 * n_twins : 2] = calls[:, : 2 * n_twins : 2]
    panel = panel_of(calls)

    found, limit = relatives.find_relatives(panel, Components.none(1000, 3000), THREADS)

    assert np.count_nonzero(King.of(panel).all_pairs(np.arange(3000))[:, 2] >= limit) > n_twins + 5
    assert found.first.tolist() == list(range(0, 2 * n_twins, 2))


def test_a_huge_family_is_cut_at_its_weakest_links():
    people = np.arange(999)
    chain = np.column_stack([people, people + 1, np.where(people % 50 == 49, 0.05, 0.25)])

    kept = relatives.within_small_families(Kinship.of_pairs(chain, 1000))

    assert np.count_nonzero(kept.relationship == 0.5) == 980
    assert set(people) - set(kept.first) == set(range(99, 999, 100))


def test_predictions_follow_the_truth_whether_held_or_streamed(groups, monkeypatch):
    rng, held = np.random.default_rng(0), common_in(groups / "array.bed")
    n, table = held.n_people, held.table.iloc[::300]

    X = read_panel(held, table, np.arange(n), THREADS).standardised()
    parts = rng.choice([-1, 1], (len(X), 1)) * X / np.sqrt(len(X))
    a = rng.uniform(0.5, 2, n)
    ancestry = pd.read_csv(groups / "truth_ancestry.tsv", sep="\t")[["A1", "A2"]]
    F = orthonormal_columns(np.column_stack([np.ones(n), ancestry]), a)
    parts -= (parts * a) @ F @ F.T

    def predict(common):
        noise = np.random.default_rng(1).normal(size=(2, n)) / np.sqrt(a)
        traits = parts.sum(axis=0) + noise[0], noise[1]
        scores = (PersonScores(a * (z - F @ ((a * z) @ F)), a, F * a[:, None]) for z in traits)
        return list(
            polygenic_scores.predict(
                common, (polygenic_scores.Target(s, np.arange(n)) for s in scores), THREADS
            )
        )

    heritable, unpredictable = predict(held)

    assert unpredictable is None
    assert np.corrcoef(heritable.total, parts.sum(axis=0))[0, 1] > 0.9
    on_first = parts[(table["chrom"] == "1").to_numpy()].sum(axis=0)
    assert np.corrcoef(heritable.parts["1"], on_first)[0, 1] > 0.8
    monkeypatch.setattr("dlong.genotypes.plink1.PACKED_BYTES", 33 * (n // 4 + 1))
    streamed = predict(common_in(groups / "array.bed", hold=False))[0]
    assert np.array_equal(streamed.total, heritable.total)
