"""A meta-analysis against own scans, the pooled scan, the dense formula and the truth."""

import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import dlong
from dlong.association import scores as region
from dlong.association import variant_evidence
from dlong.association.draws import Atoms, Draws, Terms
from dlong.association.row_evidence import no_evidence
from dlong.association.tail import mixture_log_sf
from dlong.execution.executor import LocalExecutor, Lost
from dlong.pooling import meta_tasks, pooled_covariance
from dlong.pooling.pooled_rows import burden_log_p, kernel_log_p
from dlong.report.plots import forest_plot
from tests.helpers import dlong_command, read_tsv
from tests.pooling.biobanks import BURDEN, EFFECT, GENE_SIZE, LOCAL, PARTS, SLOPE, pool, table

TESTS = ["mlog10p_lskat", "mlog10p_lbt", "mlog10p_lskat_time", "mlog10p_lbt_time"]
RARE = "all", 0.01


@pytest.mark.parametrize("summary", ["genes", "variants"])
def test_one_cohort_alone_gives_its_own_p_values(sites, summary):
    (folder, *_), (own, *_) = sites[summary]
    names = [*TESTS, "mlog10p_omnibus", "mlog10p_joint"]
    assert_allclose(table(pool(folder))[names], own[names], atol=1e-5)


def test_new_choices_give_what_a_new_scan_would(population, tmp_path, monkeypatch):
    """With relatives, missing calls, a site's limit below the new one, and V never formed."""
    doses, people = population.doses.copy(), PARTS["ukb"]
    doses[np.random.default_rng(0).random(doses.shape) < 0.003] = np.nan
    ids = population.ids[people]
    pairs = pd.DataFrame({"ID1": ids[:300:2], "ID2": ids[1:300:2], "KINSHIP": 0.25})
    pheno = population.pheno.copy()
    pheno["y"] += np.random.default_rng(1).normal(size=len(pheno) // 6).repeat(6)
    given = {"doses": doses, "kinship": pairs, "pheno": pheno}
    with monkeypatch.context() as patch:
        patch.setattr(region, "DENSE_LIMIT", GENE_SIZE - 2)
        patch.setattr(variant_evidence, "FORMED_LIMIT", GENE_SIZE - 2)
        patch.setattr(variant_evidence, "STRIP", 5)
        population.run(people, tmp_path, summary="variants", max_maf=0.001, **given)
    assert dlong.load_null(tmp_path).level.related is not None
    choices = {"weights": "flat", "max_maf": "0.004,0.3", "min_mac": 2}
    own = table(population.run(people, **given, **choices))
    names = [*TESTS[:2], "beta_allele", "percent_allele", "n_variants", "mac"]
    assert_allclose(table(pool(tmp_path, **choices))[names], own[names], rtol=1e-3, atol=1e-3)


def test_conditioning_gives_what_a_new_scan_would(population, sites):
    folder, known = sites["variants"][0][0], "rs7,1:26:G:A"
    own = table(population.run(PARTS["ukb"], condition=known, genes=BURDEN))
    pooled = table(pool(folder, condition=known, genes=BURDEN))
    assert_allclose(pooled[TESTS[:2]], own[TESTS[:2]], rtol=1e-3)
    assert (abs(pooled["mlog10p_lbt"] - sites["variants"][1][0]["mlog10p_lbt"]) > 0.01).any()


@pytest.mark.parametrize(("few_columns", "error"), [(200, 1e-4), (10, 0.01)])
def test_variants_follow_the_dense_formula(population, sites, few_columns, error, monkeypatch):
    """Where p is large, a row with many columns gets an approximation that is good to 1%."""
    monkeypatch.setattr(pooled_covariance, "FEW_COLUMNS", few_columns)
    folders, G = sites["variants"][0], population.doses.T
    G = np.where(G.mean(axis=0) > 1, 2 - G, G)
    maf, pooled = G.mean(axis=0) / 2, table(pool(*folders, weights="beta"))
    levels = [dlong.load_null(folder).level for folder in folders]
    for gene in range(6):
        S, V, own = 0, 0, slice(gene * GENE_SIZE, (gene + 1) * GENE_SIZE)
        for level, people in zip(levels, PARTS.values(), strict=True):
            g = G[people, own] * 25 * (1 - maf[own]) ** 24
            S, V = S + g.T @ level.u, V + g.T @ (np.diag(level.a) - level.B @ level.B.T) @ g
        row = pooled.loc[f"G{gene}", "all", 0.5]
        kernel = mixture_log_sf(S @ S, np.linalg.eigvalsh(V).clip(min=0))
        expected = kernel, stats.chi2.logsf(S.sum() ** 2 / V.sum(), 1)
        assert_allclose(np.log([row["p_lskat"], row["p_lbt"]]), expected, rtol=1e-3, atol=error)


@pytest.mark.parametrize(("size", "rank"), [(6, 0), (40, 3), (260, 3)])
def test_the_pooled_covariance_is_the_dense_product(size, rank):
    """Entries come in any order, share columns within a cohort, and have weights of 0."""
    rng, n = np.random.default_rng(size), 2 * size
    loadings = [rng.normal(0, 0.003, (size, rank)) for _ in range(2)]
    C, variance = linalg.block_diag(*loadings), rng.uniform(1, 4, n)
    i, j = np.nonzero(np.kron(np.eye(2), np.tri(size, k=-1)) * (rng.random((n, n)) < 3 / size))
    V = np.zeros((n, n))
    V[i, j] = value = rng.normal(0, 0.02, len(i))
    V = V + V.T - C @ C.T
    np.fill_diagonal(V, variance)
    column, x = rng.permutation(n) % size, rng.normal(size=n) * (np.arange(n) % size != 1)
    W = (column == np.arange(size)[:, None]) * x
    pairs = pooled_covariance.Pairs(i.astype(np.int32), j.astype(np.int32), value)
    found = pooled_covariance.PooledCovariance(pairs, loadings, variance, column, x)
    assert_allclose([found.times(unit) for unit in np.eye(size)], W @ V @ W.T, atol=1e-12)
    values = np.linalg.eigvalsh(W @ V @ W.T).clip(min=0)
    for sds, error in ((0.5, 0.01), (8, 1e-5)):
        q = values.sum() + sds * np.sqrt(2 * values @ values)
        assert_allclose(found.log_sf(q, may_be_rough=True), mixture_log_sf(q, values), atol=error)


@pytest.mark.parametrize("summary", ["genes", "variants"])
def test_effects_directions_and_heterogeneity_are_those_planted(sites, summary):
    results = pool(*sites[summary][0])
    rows, cohorts = table(results), results.encoding["cohorts"]
    burden, slope, local = (rows.loc[gene, *RARE] for gene in (BURDEN, SLOPE, LOCAL))
    assert burden["lower_allele"] < EFFECT < burden["upper_allele"] < 1.5 * EFFECT
    assert slope["lower_allele_time"] < 0.25 < slope["upper_allele_time"] < 0.35
    assert (burden["direction"], burden["n_cohorts"], slope["direction_time"]) == ("+++", 3, "+++")
    assert local["p_heterogeneity"] < 1e-4 < burden["p_heterogeneity"]
    lines = cohorts.query("gene == @LOCAL and kind == 'level'").set_index("cohort")
    others = pool(*sites[summary][0][1:]).encoding["genes"].set_index("gene")
    assert_allclose(lines["p_gene_without"]["ukb"], others["p_gene"][LOCAL])
    assert lines["p_gene_without"]["aou"] < 1e-4 < lines["p_gene_without"]["ukb"]


def test_binary_rows_follow_their_pooled_scan(population, tmp_path):
    """Null rows are compared with the scan that gave the scores, since each fit has its own strata.

    validation/meta_analysis.py holds those of separate fits to the limit.
    """
    binary = {"trait": "case", "family": "binomial"}
    for name, people in PARTS.items():
        population.run(people, tmp_path / name, summary="variants", **binary)
    pooled = table(pool(*tmp_path.iterdir()))
    whole = table(population.run(slice(None), tmp_path / "all", summary="variants", **binary))
    again = table(pool(tmp_path / "all", max_maf="0.01,0.5"))
    assert again[TESTS[:2]].drop(BURDEN, level="gene").corrwith(whole[TESTS[:2]]).min() > 0.99
    assert_allclose(*(t.loc[BURDEN, TESTS[:2]] for t in (pooled, whole)), rtol=0.1)
    assert_allclose(*(t["odds_ratio"][BURDEN] for t in (pooled, whole)), rtol=0.1)


def test_draws_have_the_binomial_tail():
    risk, n, cases = 0.01, 400, np.array([12, 16, 22])
    sd = np.sqrt(risk * (1 - risk))
    draws = Draws([Atoms.with_skewness((1 - 2 * risk) / sd)])
    terms = Terms(np.arange(4), np.zeros(3, int), np.full(3, sd), np.full(3, float(n)))
    log_p = draws.log_p(scores := cases - n * risk, terms)
    mid_p = stats.binom.sf(cases, n, risk) + stats.binom.pmf(cases, n, risk) / 2
    # On a lattice, the mid-p exceeds the continuous tail by this factor of the tilt.
    half = np.log(cases / (n - cases) * (1 - risk) / risk) / 2
    assert_allclose(log_p, np.log(mid_p * np.tanh(half) / half), atol=0.03)
    assert_allclose(draws.quantiles(scores, log_p, terms), scores, rtol=1e-6)


def test_rare_cases_in_many_cohorts_are_not_added_as_if_normal():
    rng, risk, carriers = np.random.default_rng(0), 0.01, np.array([40, 80, 150, 300, 500])
    sd, skewness = np.sqrt(risk * (1 - risk)), (1 - 2 * risk) / np.sqrt(risk * (1 - risk))
    n = carriers.repeat(500) * 1.0
    scores = rng.binomial(n.astype(int), 2.5 * risk) - n * risk
    terms = Terms(np.arange(len(n) + 1), np.zeros(len(n), int), np.full(len(n), sd), n)
    log_p = Draws([Atoms.with_skewness(skewness)]).log_p(scores, terms)
    evidence = no_evidence(len(n))
    evidence["z"] = np.copysign(stats.norm.isf(np.exp(log_p) / 2), scores)
    evidence["variance"], evidence["n_draws"] = n * sd**2, n
    cases = np.rint((scores + n * risk).reshape(5, -1).sum(axis=0))
    exact, tail = stats.binom(carriers.sum(), risk), cases > 22
    mid_p = np.log(exact.sf(cases) + exact.pmf(cases) / 2)[tail]
    found, naive = (burden_log_p(evidence.reshape(5, -1), [s] * 5)[tail] for s in (skewness, 0))
    assert abs(np.median(found - mid_p)) < 0.15 and np.median(naive - mid_p) < -0.5


def test_kernels_of_one_scale_add_as_chi_squares():
    evidence, x, df = no_evidence((2, 3)), np.array([[1, 30, 3000], [4, 9, 2]]), [[2], [6]]
    evidence["kernel_scale"], evidence["kernel_df"] = 7, df
    evidence["mlog10p_kernel"] = np.array([x[0] / 2, -stats.chi2.logsf(x[1], 6)]) / np.log(10)
    half = x.sum(axis=0) / 2
    expected = np.log(1 + half + half**2 / 2 + half**3 / 6) - half
    assert_allclose(kernel_log_p(evidence), expected, rtol=1e-6)


def test_a_kernel_without_variance_keeps_its_p_of_1():
    evidence = no_evidence((2, 2))
    evidence["mlog10p_kernel"][0, 0] = 0
    assert_allclose(kernel_log_p(evidence), [0, np.nan])


def test_a_gene_that_kills_workers_fails_alone(sites, monkeypatch):
    folders, run = sites["variants"][0], LocalExecutor._run
    expected = table(pool(*folders, top_genes=0))

    def poisoned(self, function, shared, items, finished):
        def task(shared, batch):
            return Lost() if 9 in batch.positions else function(shared, batch)

        run(self, task, shared, items, finished)

    monkeypatch.setattr(LocalExecutor, "_run", poisoned)
    found = table(pool(*folders, top_genes=0, workers=2))
    assert (found["status"]["G9"] == "failed").all() and found["p_lbt"]["G9"].isna().all()
    assert_allclose(*(each[TESTS].drop("G9", level="gene") for each in (found, expected)))


def test_a_stopped_run_resumes_unless_its_choices_change(sites, tmp_path, monkeypatch):
    folders, original, done = sites["variants"][0], meta_tasks.pool_batch, []

    def stopping(pooling, batch):
        return original(pooling, batch) if 0 in batch.positions else sys.exit("killed")

    def counting(pooling, batch):
        done.append(len(batch.positions))
        return original(pooling, batch)

    found, given = [], {"top_genes": 0, "chrom": 1}
    for name, options in (("same", {"workers": 2}), ("other", {"min_mac": 1})):
        monkeypatch.setattr(meta_tasks, "pool_batch", stopping)
        with pytest.raises(SystemExit):
            pool(*folders, out=tmp_path / name, **given)
        monkeypatch.setattr(meta_tasks, "pool_batch", counting)
        found.append(table(pool(*folders, out=tmp_path / name, **given, **options)))
    assert [size for size in done if size == 4] == [4, 4, 4] and 2 not in done
    pd.testing.assert_frame_equal(*found)


def test_the_command_writes_tables_and_a_page_with_forests(sites, tmp_path, capsys):
    folders, name = sites["genes"][0], "<img src=x>=$1$"
    assert (
        dlong_command("meta", *folders, "--names", f"{name},aou,mvp", "-o", tmp_path, "--quiet")
        == 0
    )
    assert capsys.readouterr().out.startswith("Verdict: sound")
    genes, page = read_tsv(tmp_path / "genes.tsv"), (tmp_path / "report.html").read_text()
    assert genes.set_index("gene")["direction"][BURDEN] == "+++"
    assert len(dlong.load_results(tmp_path)["row"]) == len(sites["genes"][1][0])
    n_hits = genes[["significant", "significant_time"]].sum().sum()
    assert page.count("Gene p without it") == n_hits >= 3
    assert "λ of LSKAT" in page and "effects differ" in page and "<img src=x>" not in page


def test_a_forest_hides_a_small_cohort_and_what_would_give_it_away(sites):
    results = pool(*sites["variants"][0])
    lines = results.encoding["cohorts"].query("gene == @BURDEN and kind == 'level'")
    (axes,) = forest_plot(results, BURDEN, min_cell=0).axes
    assert_allclose([bar[0].get_xdata()[0] for bar in axes.containers], lines["beta_allele"])
    assert len(axes.patches) == 1
    smallest = min(lines["n_carriers"].min(), (lines["n_people"] - lines["n_carriers"]).min())
    (axes,) = forest_plot(results, BURDEN, min_cell=int(smallest)).axes
    assert (len(axes.containers), len(axes.patches)) == (2, 0)
