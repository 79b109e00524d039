"""The report and the shareable table of real runs, whose messages other modules write."""

import json
import re
import shlex
from html import unescape

import pandas as pd
import pytest

import dlong
from dlong.api.single_genes import gene_details
from dlong.cli.parser import build_parser
from dlong.options.commands import Settings
from dlong.report import plots
from tests.report.cases import Page

pytestmark = pytest.mark.usefixtures("without_drawing")


def test_a_few_dropped_people_cannot_be_counted(reference, tmp_path):
    folder = reference / "irregular"
    visits = pd.read_csv(folder / "pheno.tsv", sep="\t", dtype={"IID": str})
    people = visits["IID"].unique()
    visits.loc[visits["IID"].isin(people[:13]), "y"] = None
    visits.loc[visits["IID"].isin(people[13:24]), "site"] = "island"
    visits.loc[visits["IID"].isin(people[24:27]), "site"] = f"with {people[24]}"
    inputs = folder / "geno.bed", visits, folder / "regions.tsv"
    dlong.run(
        *inputs,
        trait="y",
        covar="x,sex,site",
        tests="time",
        top_genes=2,
        aaf_bins="0.01,all",
        out=tmp_path,
    )

    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    n_people = json.loads((tmp_path / "null.json").read_text())["traits"]["y"]["n_people"]
    assert n_people % 25
    assert not re.search(rf"(?<![\d.]){n_people}\b", " ".join(page.pieces))
    counts = [row[1] for row in page.rows if row and re.match("people|samples|visits", row[0])]
    assert len(counts) > 4
    assert all(re.fullmatch(r"0|≤20|~[\d,]*(25|50|75|00)", count) for count in counts)
    assert "island" not in page.text
    assert not set(people) & set(re.findall(r"\w+", " ".join(page.pieces)))

    exact, shared = (pd.read_csv(tmp_path / f"{n}.tsv", sep="\t") for n in ("results", "shareable"))
    few = exact["n_carriers"] <= 20
    assert few.any()
    assert shared.loc[few, ["n_carriers", "mac", "beta_allele", "beta_lbt"]].isna().all(axis=None)
    assert shared["p_omnibus"].equals(exact["p_omnibus"])

    # The singletons' limit gives the number of people, and their number that of their carriers.
    once = exact["singletons"] == 1
    assert (exact.loc[once & few, "n_variants"] > 0).any()
    assert shared.loc[once, "max_maf"].isna().all()
    assert shared.loc[once & few, "n_variants"].isna().all()
    assert set(page.columns["Set"]) == {"singletons", "MAF ≤ 1%", "any MAF"}


def test_a_run_of_one_test(reference, tmp_path):
    inputs = (reference / "balanced" / name for name in ("geno.bed", "pheno.tsv", "regions.tsv"))
    dlong.run(*inputs, trait="y", tests="lbt", top_genes=1, out=tmp_path)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "λ of LBT" in page.text
    assert "LSKAT" not in page.columns


def test_a_gene_can_be_plotted_from_python(reference):
    folder = reference / "balanced"
    null = dlong.fit(folder / "pheno.tsv", "y")
    inputs = folder / "geno.bed", null, folder / "regions.tsv"
    (detail,) = gene_details(*inputs, top_genes=1, max_maf=0.05)
    best = dlong.scan(*inputs, max_maf=0.05).to_dataframe().nsmallest(1, "p_omnibus").iloc[0]
    assert (detail.gene, len(detail.carriers)) == (best["gene"], best["n_carriers"])
    carriers, others = plots.trajectory_plot(null, detail).axes[0].lines
    difference = carriers.get_ydata().mean() - others.get_ydata().mean()
    assert difference * best["beta_allele"] > 0


def test_the_page_describes_its_run_and_its_command_repeats_it(reference, tmp_path):
    folder, out = reference / "irregular", tmp_path / "my results"
    inputs = [folder / name for name in ("geno.bed", "pheno.tsv", "regions.tsv")]
    options = {"covar": "x,site", "weights": "flat", "max_maf": "0.02,0.5", "min_mac": 2}
    options |= {"missing": "-9,-8", "saddlepoint": False, "top_genes": 0, "tests": "time"}
    dlong.run(*inputs, trait="y", out=out, storage_options="profile=SECRET", **options)
    source = (out / "report.html").read_text(encoding="utf-8")
    record, page = json.loads((out / "run.json").read_text()), Page(source)
    assert f"{record['verdict'].capitalize()}: " in page.text
    assert f"dlong {dlong.__version__} · {record['finished'][:4]}-" in page.text
    assert str(inputs[1]) in page.pieces
    assert "SECRET" not in source
    for words in ("x and site", "MAF ≤ 2% and all", "count of 2.", "whatever their", "course"):
        assert words in page.text.partition("We analysed")[2]
    words = shlex.split(unescape(re.search("<pre>(.*)</pre>", source)[1]))
    given = vars(build_parser().parse_args(words[1:]))
    again = Settings(given.pop("command"), given).to_json()
    assert again == record["options"] | {"storage_options": []}
