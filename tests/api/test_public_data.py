"""Other programs' example files, and the 1000 Genomes, exactly as they are published."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlong
from tests.genotypes.files import opened, run

QUIET = {"report": False, "workers": 1, "quiet": True}
COMPARED = ["gene_id", "mask", "max_maf", "status", "n_variants", "mac", "p_lskat", "p_lbt"]


def simulated_trait(geno):
    people = opened(geno).samples["iid"].to_numpy()
    rng, n = np.random.default_rng(0), len(people)
    y = np.repeat(rng.normal(size=n), 2) + rng.normal(size=2 * n)
    return pd.DataFrame({"IID": np.repeat(people, 2), "time": np.tile([0, 1], n), "y": y})


def rows_of(geno, pheno, **options):
    rows = dlong.run(geno, pheno, **QUIET | options).to_dataframe()
    assert set(rows["status"]) <= {"ok", "no_variants"}
    tested = rows[rows["status"] == "ok"]
    assert len(tested)
    assert tested["p_omnibus"].between(0, 1, inclusive="right").all()
    return rows


def assert_same(rows, expected):
    pd.testing.assert_frame_equal(rows[COMPARED], expected[COMPARED], rtol=1e-8)


def assert_null(rows):
    """No gene has an effect on a simulated trait."""
    assert rows["p_omnibus"].min() > 0.001 / len(rows)


@pytest.mark.parametrize(
    ("folder", "patterns"),
    [("chr22_end", ["*.vcf.gz", "*.bcf"]), ("genes", ["*.vcf.gz"]), ("sparse", ["*.vcf.gz"])],
)
def test_1000_genomes(public_data, folder, patterns):
    folder = public_data / "1000g" / folder
    sources = [sorted(folder.glob(pattern)) for pattern in patterns]
    pheno = simulated_trait(sources[0][0])
    options = {"trait": "y", "regions": folder / "regions.tsv", "max_maf": 0.5}
    first, *others = (rows_of(geno, pheno, **options) for geno in sources)
    assert (first["status"] == "ok").mean() > 0.8
    assert_null(first)
    for rows in others:
        assert_same(rows, first)


def test_a_megabase_of_1000_genomes_after_import(public_data, tmp_path):
    folder = public_data / "1000g" / "chr22_1mb"
    store = dlong.import_genotypes(folder / "chr22_1mb.bcf", tmp_path / "store", workers=1)
    pheno = simulated_trait(store)
    rows = rows_of(store, pheno, trait="y", regions=folder / "regions.tsv", max_maf=0.01)
    assert rows["status"].tolist() == ["ok"] * 37
    assert_null(rows)


def test_every_format_gives_the_same_results_and_plinks_counts(public_data, tmp_path):
    """X has pseudo-autosomal regions, multi-allelic sites, and males written as half calls."""
    folder = public_data / "1000g" / "sparse"
    vcf, prefix = folder / "1KG_phase3_subset_chrX.vcf.gz", tmp_path / "x"
    split, sexes = tmp_path / "split.vcf", tmp_path / "sexes.txt"
    people = pd.read_csv(folder / "samples.tsv", sep="\t")
    people[["IID", "sex"]].set_axis(["#IID", "SEX"], axis=1).to_csv(sexes, sep="\t", index=False)
    run("bcftools", "norm", "-m-", "-o", split, vcf)
    reading = ["--vcf", split, "--vcf-half-call", "haploid", "--update-sex", sexes]
    run("plink2", *reading, "--split-par", "b37", "--make-pgen", "--out", prefix)
    exports = ["--export", "bgen-1.2", "ref-first", "--make-bed", "--freq", "counts"]
    run("plink2", "--pfile", prefix, *exports, "--out", prefix)

    pheno = simulated_trait(vcf)
    options = {"trait": "y", "window": 10_000_000}
    expected = rows_of(vcf, pheno, **options)
    store = dlong.import_genotypes(vcf, tmp_path / "store", workers=1)
    for geno in (split, store, f"{prefix}.bed", f"{prefix}.pgen", f"{prefix}.bgen"):
        assert_same(rows_of(geno, pheno, bgen_ref="first", **options), expected)

    counts = pd.read_csv(f"{prefix}.acount", sep="\t")
    minor = np.minimum(counts["ALT_CTS"], counts["OBS_CT"] - counts["ALT_CTS"]).to_numpy()
    position = opened(f"{prefix}.pgen").variants["position"].to_numpy()
    windows = expected[expected["max_maf"] == 0.5]
    spans = zip(windows["start"], windows["end"], strict=True)
    assert_allclose(
        windows["mac"], [minor[(position >= a) & (position <= b)].sum() for a, b in spans]
    )


@pytest.mark.parametrize("annotations", ["annotations", "annotationsV2"])
def test_regenies_project(public_data, annotations):
    folder = public_data / "regenie"
    options = {
        "covar_file": folder / "covariates.txt",
        "anno_file": folder / f"example_3chr.{annotations}",
        "set_list": folder / "example_3chr.setlist",
        "mask_def": folder / "example_3chr.masks",
        "aaf_bins": "0.1,all",
    }
    pheno = folder / "phenotype.txt"
    expected = rows_of(folder / "example_3chr.bed", pheno, **options)
    assert set(expected["trait"]) == {"Y1", "Y2"}
    assert set(expected["mask"]) == {"M1", "M2", "M3"}
    assert set(expected["n_people"]) == {500}
    options["bgen_sample"] = folder / "example_3chr.sample"
    for name in ("example_3chr.bgen", "example_3chr_zstd.bgen"):
        assert_same(rows_of(folder / name, pheno, **options), expected)


def test_regenies_pgen(public_data):
    folder = public_data / "regenie"
    options = {"window": 100, "window_step": 100, "trait": "Y1", "max_maf": 0.5}
    rows = rows_of(folder / "example.pgen", folder / "phenotype.txt", **options)
    assert rows["n_listed"].sum() == 1000


@pytest.mark.parametrize("groups", ["chrposa1a2", "chrposa1a2_withWeights", "snpid"])
def test_saiges_project(public_data, groups):
    folder = public_data / "saige"
    pheno = folder / "pheno_1000samples.txt_withdosages_withBothTraitTypes.txt"
    options = {"covar": "x1,x2", "group_file": folder / f"group_new_{groups}.txt"}
    for trait, family in (("y_quantitative", "gaussian"), ("y_binary", "binomial")):
        bed, vcf = (
            rows_of(folder / name, pheno, trait=trait, family=family, **options)
            for name in ("genotype_100markers.bed", "genotype_100markers.vcf.gz")
        )
        assert set(bed["n_people"]) == {1000}
        assert_same(vcf, bed)


def test_saiges_dosages(public_data):
    geno = public_data / "saige" / "dosage_10markers.vcf.gz"
    rows = rows_of(geno, simulated_trait(geno), trait="y", window=10**9, max_maf=0.5)
    assert rows["n_listed"].max() == 10


def test_gmmats_project(public_data):
    folder = public_data / "gmmat"
    rows = rows_of(
        folder / "geno.bed",
        folder / "pheno2.txt",
        id="id",
        trait="y.repeated",
        covar="sex",
        kinship=folder / "GRM.txt.bz2",
        gmmat_groups=folder / "SetID.withweights.txt",
        max_maf=0.5,
    )
    assert rows["status"].tolist() == ["ok"] * 9
    assert set(rows["n_people"]) == {400}
