import numpy as np
import pytest

from dlong.report.formats import p_text
from tests.report.browser import chromium_tab
from tests.report.cases import make_detail, make_null, make_results, render

pytestmark = pytest.mark.system

HOSTILE = "</script><img src=missing.png onerror=console.error(1)>"


def column(tab, title):
    return tab.evaluate(f"""{{
        const table = document.getElementById("results");
        const index = [...table.rows[0].cells].findIndex((cell) => cell.textContent === "{title}");
        [...table.tBodies[0].rows].map((row) => row.cells[index].textContent);
    }}""")


def click(tab, text):
    buttons = '[...document.querySelectorAll("button")]'
    tab.evaluate(f'{buttons}.find((button) => button.textContent === "{text}").click()')


def search(tab, text):
    tab.evaluate('document.getElementById("search").select()')
    tab.call("Input.insertText", text=text)


def test_table_sorts_and_searches_offline(tmp_path):
    null = make_null()
    results = make_results(null).replace({"G7": HOSTILE})
    results["mlog10p_lbt"] = results["mlog10p_lbt"].round(3)
    results.loc[[5, 9], "mlog10p_lbt"] = 412.5, np.nan
    path = tmp_path / "report.html"
    path.write_text(render([null], results, [make_detail()]), encoding="utf-8")
    by_p = [p_text(value) for value in results["mlog10p_lbt"].dropna().sort_values()]

    with chromium_tab(tmp_path / "profile") as tab:
        tab.open(path)
        assert column(tab, "Gene")[0] == "G0"
        click(tab, "LBT")
        assert column(tab, "LBT") == by_p[::-1][:20]
        click(tab, "Next")
        assert column(tab, "LBT") == by_p[::-1][20:40]
        click(tab, "LBT")
        assert column(tab, "LBT") == by_p[:20]
        click(tab, "Chr")
        chromosomes = [int(name) for name in column(tab, "Chr")]
        assert chromosomes == sorted(results["chrom"].astype(int))[:20]

        search(tab, "g42")
        assert column(tab, "Gene") == ["G42", "G42"]
        search(tab, "chr1 any")
        assert sorted(column(tab, "Gene")) == ["G0", "G1", "G2"]
        search(tab, "<img")
        assert column(tab, "Gene") == [HOSTILE, HOSTILE]
        search(tab, "absent")
        assert column(tab, "Gene") == []

        assert tab.evaluate("[...document.images].map((i) => i.naturalWidth > 0)") == [True] * 4
        assert tab.messages == []
        assert tab.requests == [path.as_uri()]
