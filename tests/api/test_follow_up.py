"""After a scan: a gene's rows, variants and carriers, the summary, and the Catalog's table."""

import json

import numpy as np
import pandas as pd
import pytest

import dlong
from dlong.report.gwas_catalog import catalog_tables
from dlong.sets.set_names import find_genes
from tests.helpers import dlong_command, flags, read_plink, read_tsv


@pytest.fixture(scope="module")
def ran(irregular, tmp_path_factory):
    out = tmp_path_factory.mktemp("ran")
    return dlong.run(**irregular, out=out, write_variants=True, report=False), out


def test_a_genes_rows_and_variants_need_no_folder(irregular, null, ran):
    results, out = ran
    genes, written = read_tsv(out / "genes.tsv"), read_tsv(out / "variants.tsv.gz")
    hit, other = (
        genes.query("significant")["gene"].iloc[0],
        genes.query("p_gene > 0.1")["gene"].iloc[0],
    )
    inputs = irregular["geno"], null, irregular["regions"]
    assert dlong.gene(results, other).variants is None
    for name, options in (hit, {}), (other, {"genes": other}), (other, {"write_variants": True}):
        rows, variants = dlong.gene(dlong.scan(*inputs, **options), name.lower())
        assert list(rows["gene"]) == [name, name]
        expected = written[written["gene"] == name]
        assert list(variants["variant"]) == list(expected["variant"])
        np.testing.assert_allclose(variants[["beta", "p"]], expected[["beta", "p"]], 1e-9)
    with pytest.raises(dlong.InputError, match="no gene 'nobody'"):
        dlong.gene(results, "nobody")


@pytest.mark.parametrize(
    ("typed", "places", "absent"),
    [
        (["Abc"], [0], []),
        (["abc"], [0, 1], []),
        (["ENSG03.2"], [3], []),
        (["ensg03", "ENSG01.9"], [0, 2, 3], []),
        (["ABC", "Z", "Z"], [1], ["Z"]),
    ],
)
def test_an_exact_name_wins_over_another_case_or_version(typed, places, absent):
    ids = ["ENSG01", "ENSG02", "ENSG03.1", "ENSG03.2"]
    is_named, lacking = find_genes(typed, ["Abc", "ABC", "X", "Y"], ids)
    assert (list(np.flatnonzero(is_named)), lacking) == (places, absent)


def test_carriers_are_those_of_each_row(irregular, null, ran, tmp_path, capsys):
    results, out = ran
    rows = results.to_dataframe().query("status == 'ok'")[:4]
    words = "--null", out, "--regions", irregular["regions"], "--genes", ",".join(rows["gene"])
    assert dlong_command("carriers", "--geno", irregular["geno"], *words, "-o", tmp_path) == 0
    found = read_tsv(tmp_path / "carriers.tsv")
    assert not (tmp_path / "carriers.tsv").stat().st_mode & 0o077
    shown = capsys.readouterr().out + (tmp_path / "run.json").read_text()
    assert not [name for name in found["IID"] if name in shown]

    doses, bim, ids = read_plink(irregular["geno"].parent)
    doses = pd.DataFrame(doses, bim["id"], ids)[null.cohort.sample_id]
    variants, visits = read_tsv(out / "variants.tsv.gz"), read_tsv(irregular["pheno"])
    for row in rows.itertuples():
        is_its = "gene == @row.gene and max_maf == @row.max_maf"
        own, listed = variants.query(is_its).set_index("variant"), found.query(is_its)
        minor = doses.loc[own.index].sub(2 * (own["counted_allele"] == own["ref"]), axis=0).abs()
        assert len(listed) == row.n_carriers
        assert dict(zip(listed["IID"], listed["dose"], strict=True)) == dict(
            minor.sum()[minor.sum() > 0]
        )
        last = listed.iloc[-1]
        assert last["variants"].split(",") == list(own.index[minor[last["IID"]] > 0])
        assert last["mean"] == pytest.approx(visits.dropna().query("IID == @last.IID")["y"].mean())


def test_a_gene_without_carriers_gives_an_empty_list(irregular, null, plain):
    inputs = irregular["geno"], null, irregular["regions"]
    assert dlong.carriers(*inputs, genes=plain["gene"][0], min_mac=10**6).empty


def test_the_summary_leads_with_the_verdict_and_tells_the_hits(irregular, tmp_path, capsys):
    assert dlong_command("run", *flags(irregular), "--no-report", "-o", tmp_path) == 0
    printed, record = capsys.readouterr().out, json.loads((tmp_path / "run.json").read_text())
    assert printed.startswith(f"Verdict: {record['verdict']}.")
    genes = read_tsv(tmp_path / "genes.tsv")
    for gene in genes.dropna(subset="p_gene").itertuples():
        assert (f"    {gene.gene}  " in printed) == gene.significant
    assert " ".join(printed.split()).count("95% CI") == genes["significant"].sum() > 0


def test_the_catalog_gets_a_line_for_each_tested_human_gene(plain):
    number = pd.factorize(plain["gene_id"])[0]
    rows = plain.assign(gene=[f"ABC{n}" for n in number], chrom=plain["chrom"].replace("2", "X"))

    def tables(rows):
        return dict(catalog_tables(rows, dlong.gene_table(rows), 20))

    table, genes = tables(rows)["y.tsv"], dlong.gene_table(rows).dropna(subset="p_gene")
    assert list(table["hgnc_symbol"]) == list(genes["gene"])
    np.testing.assert_allclose(table["neg_log10_p_value"], genes["mlog10p_gene"], atol=1e-8)
    assert set(table["chromosome"]) == {"1", "23"}
    is_few = genes["n_carriers"] <= 20
    assert is_few.any() and table["beta_allele"][is_few].isna().all()
    assert table["beta_allele"].dropna().equals(genes["beta_allele"][table["beta_allele"].notna()])
    with_ids = tables(rows.assign(gene_id=[f"ENSG{n:011}.3" for n in number]))["y.tsv"]
    assert with_ids["ensembl_gene_id"].str.fullmatch(r"ENSG\d{11}").all()
    assert "hgnc_symbol" not in with_ids
    assert not tables(rows.assign(gene=[f"1:{n}-{n + 9}" for n in number]))
