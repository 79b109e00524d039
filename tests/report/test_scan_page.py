import base64
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from dlong.core.account import Account, Count
from dlong.core.adjustment import ANCESTRY, Adjustment
from dlong.core.gene_detail import RowKey
from dlong.core.kinds import LEVEL, TIME, Kind, describe
from dlong.options.output import ReportOptions
from dlong.report import scan_page
from dlong.report.sharing import shareable_table
from tests.report.cases import (
    TIME_TESTS,
    Page,
    make_detail,
    make_genes,
    make_null,
    make_record,
    make_results,
    render,
)

HOSTILE = "</script><img src=x onerror=alert(1)>$\\frac{$&\u2028"


@pytest.fixture(scope="module")
def null():
    return make_null()


@pytest.fixture(scope="module")
def page(null):
    results = make_results(null, tests=TIME_TESTS)
    results.loc[0, "n_carriers"] = 150
    return Page(render([null], results, [make_detail(), make_detail(gene="G1", kind=TIME)]))


def test_page_has_every_part(page):
    for part in ("Verdict", "Findings", "Top genes", "Calibration", "A closer look", "Methods"):
        assert page.pieces.count(part) == 2  # in the menu, and as a heading
    assert page.tags.count("img") == 5
    assert "threshold for 60 genes, p = 8.3e-4" in page.text
    assert page.row("G0")[1] == "1.0e-12"
    assert len(page.columns["Gene"]) == 120


def test_page_is_self_contained_and_names_nobody(page):
    assert all(
        url.startswith(("#", "data:")) for url in re.findall(r'(?:src|href)="(.*?)"', page.source)
    )
    assert "SECRET" not in page.source


def test_hits_are_explained(page):
    assert "No single person or variant drives this hit" in page.text
    assert "1.0e-11 without the most influential person and 1.0e-7 without variant rs4" in page.text
    assert "the slope of ldl" in page.text and "no significant effect on the level" in page.text


def test_variants_of_few_people_have_no_count_or_direction(page):
    assert page.row("rs2")[2:4] == ["≤20", "\N{EN DASH}"]
    assert page.row("rs4")[2:4] == ["~75", "-5.3"]


def test_a_closer_look_neither_names_nor_counts_singletons(null, without_drawing):
    results = make_results(null).assign(singletons=np.tile([1, 0], 60))
    limit = 0.5 / null.n_people
    genes = make_genes(results)
    results.loc[::2, "max_maf"] = limit
    for min_cell in (0, 20):
        options = ReportOptions(min_cell=min_cell)
        details = [replace(make_detail(max_maf=limit), key=RowKey("ldl", "G0", "all", 0.0))]
        page = Page(
            scan_page.scan_report(results, genes, [null], details, make_record(results), options)
        )
        assert ("rs4" in page.text) == ("4 variants" in page.text) == (min_cell == 0)
        assert page.row("G0")[3:5] == ["singletons", "\N{EN DASH}" if min_cell else "4"]


def test_variants_of_a_binary_trait_have_no_z(without_drawing):
    null = make_null(family="binomial")
    page = Page(render([null], make_results(null), [make_detail()]))
    assert page.row("rs4")[2:4] == ["~75", "\N{EN DASH}"]


def test_embedded_rows_hold_no_small_count_or_effect(page, null):
    few = (make_results(null)["n_carriers"] <= 20).sum()
    shown = list(zip(page.columns["Carriers"], page.columns["Effect"], strict=True))
    assert shown.count(("≤20", None)) == few > 0
    assert all(int(text[1:]) % 25 == 0 for text, effect in shown if effect is not None)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"mlog10p_without_person": 1.0}, "Driven by one person."),
        ({"mlog10p_without_variant": np.array([np.nan, 11, 9, 0.5])}, "Driven by one variant."),
        ({"mlog10p_without_variant": np.full(4, np.nan)}, "No single person drives this hit."),
    ],
)
def test_a_driver_is_named(null, without_drawing, changes, verdict):
    assert verdict in Page(render([null], make_results(null), [make_detail(**changes)])).text


def test_users_text_stays_text():
    null = make_null(trait=HOSTILE, time_name=HOSTILE)
    results = make_results(null).replace({"G0": HOSTILE, "all": HOSTILE})
    results.loc[:1, "chrom"] = HOSTILE
    detail = make_detail(HOSTILE, HOSTILE, mask=HOSTILE, variant=np.array([HOSTILE] * 4))
    account = Account({HOSTILE: {HOSTILE: Count(500)}}, {HOSTILE: [HOSTILE]}, [HOSTILE])
    page = Page(render([null], results, [detail], account))
    assert (page.tags.count("script"), page.tags.count("img")) == (2, 4)
    assert page.columns["Gene"][0] == HOSTILE
    assert HOSTILE in page.pieces


def test_traits_of_every_kind_share_a_page():
    nulls = [make_null("once", mean_visits=1), make_null("asthma", family="binomial")]
    results = pd.concat(map(make_results, nulls), ignore_index=True)
    page = Page(render(nulls, results, [make_detail("once"), make_detail("asthma")]))
    assert page.tags.count("img") == 8
    assert set(page.columns["Trait"]) == {"once", "asthma"}
    assert "A logistic mixed model" in page.text


def test_no_tested_gene(null, without_drawing):
    results = make_results(null).assign(status="no_variants", n_carriers=0, n_variants=0)
    results[results.filter(regex="p_|_allele").columns] = np.nan
    page = Page(render([null], results))
    assert "No gene could be tested" in page.text
    assert "60 no_variants" in page.text


def test_tiny_cohort_shows_no_estimate(without_drawing):
    null = make_null(n_people=15)
    page = Page(render([null], make_results(null), [make_detail(n_carriers=6)]))
    assert page.pieces[page.pieces.index("people") - 1] == "≤20"
    assert "too few people to show estimates" in page.text
    assert set(page.columns["Effect"]) == {None}


def test_totals_that_differ_by_a_few_are_rounded_everywhere(without_drawing):
    null = replace(make_null(n_people=611), notes=("7 people have one visit.",))
    account = Account({"phenotypes": {"people in the table": Count.people(618)}})
    page = Page(render([null], make_results(null), account=account))
    assert not re.search(r"\b(611|618|7 people)\b", page.text)
    assert page.row("people in the table")[1] == "~625"
    exact = Page(render([null], make_results(null), account=account, min_cell=0))
    assert "611" in exact.pieces
    assert "7 people have one visit." in exact.pieces


def test_only_the_strongest_traits_are_plotted(without_drawing, monkeypatch):
    monkeypatch.setattr(scan_page, "MOST_TRAITS_PLOTTED", 1)
    nulls = [make_null("weak"), make_null("strong")]
    results = pd.concat(map(make_results, nulls), ignore_index=True)
    results.loc[120, "mlog10p_omnibus"] = 400.0
    page = Page(render(nulls, results))
    assert page.tags.count("img") == 3
    assert page.row("G0")[1] == "1.0e-400"
    assert page.row("weak")


def test_page_of_200000_rows_is_small_and_keeps_each_gene(null):
    results = make_results(null, n_genes=100_000, tests=TIME_TESTS)
    results["gene"] = results["gene_id"] = "G" + (results.index // 10).astype(str)
    page = Page(render([null], results))
    assert len(page.source.encode()) < 5e6
    assert len(set(page.columns["Gene"])) == 20_000
    assert "of the 200,000 rows" in page.text


def test_genes_that_are_not_significant_are_marked(null, without_drawing):
    page = Page(render([null], make_results(null), [make_detail(), make_detail(gene="G5")]))
    top = page.rows[[row[:2] for row in page.rows].index(["Gene", "Gene p"]) + 1 :][:5]
    assert ["not significant" in row for row in top] == [False, True, True, True, True]
    assert re.findall(r'<h3 id="gene[^>]*>(\w+) <span class="badge">', page.source) == ["G5"]


def test_the_full_table_has_the_genes_p_and_the_slope(null, without_drawing):
    results = make_results(null, tests=TIME_TESTS)
    results = results.assign(n_carriers=100, n_time_carriers=90, beta_allele_time=-0.25)
    columns = Page(render([null], results)).columns
    for title, gene in (("Gene p", "G0"), ("Gene p time", "G1")):
        assert [g for g, p in zip(columns["Gene"], columns[title], strict=True) if p == 12000] == [
            gene
        ] * 2
    assert set(columns["Slope"]) == {-0.25}


def test_a_kind_from_outside_is_in_every_part(null):
    kind = Kind("by_drug", "Response to the drug", "the response", "gain", "{trait} a dose")
    results = make_results(null, tests=("lskat", "lbt", "omnibus", "lskat_time", "lbt_time"))
    genes = make_genes(results)
    for table in (results, genes):
        table.columns = table.columns.str.replace("_time", "_by_drug")
    results = results.assign(n_carriers=100, beta_allele_by_drug=0.75, se_allele_by_drug=0.1)
    results["n_carriers_by_drug"] = np.where(results["gene"] == "G1", 90, 20)
    results.attrs = describe([LEVEL, kind])
    details = [make_detail(gene="G1", kind=kind)]
    page = Page(
        scan_page.scan_report(
            results, genes, [null], details, make_record(results), ReportOptions()
        )
    )
    assert {kind.title, "hit for response to the drug", "Gain (95% CI)"} <= set(page.pieces)
    assert "raises the gain of ldl by 0.75 units a dose (95% CI 0.55 to 0.95)" in page.text
    assert "in the trait's units a dose" in page.text
    assert {"Gene p by drug", "LSKAT by drug", "Gain"} <= set(page.columns)
    assert [kind.title in texts for texts in figure_texts(page)[:2]] == [True, True]
    assert shareable_table(results, 20)["beta_allele_by_drug"].count() == 2


def figure_texts(page):
    sources = re.findall(r'src="data:image/svg\+xml;base64,(.*?)"', page.source)
    return [set(ElementTree.fromstring(base64.b64decode(each)).itertext()) for each in sources]


def test_figures_are_vectors_with_their_text(page):
    assert {"G0", "Chromosome"} <= figure_texts(page)[0]


def test_every_hit_is_told_and_drawn_until_the_page_is_full(null, without_drawing, monkeypatch):
    results = make_results(null)
    results.loc[:23, "mlog10p_omnibus"] = 9.0
    details = [make_detail(gene=f"G{number}") for number in range(12)]
    for most, n_drawn in ((500, 12), (7, 7)):
        monkeypatch.setattr(scan_page, "MOST_LOOKS", most)
        source = render([null], results, details)
        anchors = re.findall(r'id="(gene-.*?)"', source)
        assert set(re.findall(r'href="#(gene-.*?)"', source)) == set(anchors)
        assert len(anchors) == n_drawn and ("Not drawn: 5 hits" in source) == (most == 7)
        assert source.count("Set: ") == 12 + n_drawn
    assert source.count("leads a run of 3 neighbouring hits") == 3


def test_the_verdict_and_what_is_unadjusted_come_first(null, without_drawing):
    results = make_results(null)
    results[["mlog10p_lskat", "mlog10p_lbt"]] *= 20
    adjustment = Adjustment(unadjusted={ANCESTRY: "Give --array."})
    text = Page(render([replace(null, adjustment=adjustment)], results)).text
    parts = ("Inflated: ", "Not adjusted for ancestry. Give --array.", "λ is ", "Next: ", "genes t")
    assert sorted(parts, key=text.index) == list(parts)
    assert "The model was not adjusted for ancestry." in text
    assert "Sound: " in Page(render([null], make_results(null))).text


def test_control_rows_are_marked_and_repeated_rows_shown_once(null, without_drawing):
    results = make_results(null).assign(control=0)
    same = ["mac", "n_carriers", "mlog10p_lskat", "mlog10p_lbt"]
    results.loc[3, same] = results.loc[2, same]
    controls = results[::2].assign(mask="synonymous", control=1, mlog10p_omnibus=50.0)
    page = Page(render([null], pd.concat([results, controls], ignore_index=True)))
    sets = [s for g, s in zip(page.columns["Gene"], page.columns["Set"], strict=True) if g == "G1"]
    assert sorted(sets) == ["MAF ≤ 1%", "synonymous, MAF ≤ 1% (control)"]
    assert page.row("G0")[3] == "MAF ≤ 1%"
    assert "The mask synonymous served only as a negative control." in page.text
