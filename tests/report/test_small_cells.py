from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlong.core.errors import InputError
from dlong.options.report import ReportOptions
from dlong.report.model_section import terms_of_few_people
from dlong.report.sharing import carriers_text, shareable_table
from dlong.report.small_cells import CountRule, counts_people
from tests.report.cases import make_null


@given(st.lists(st.integers(0, 400), min_size=3, max_size=5), st.integers(1, 40))
def test_no_shown_count_or_difference_is_small(counts, min_cell):
    rule = CountRule.for_counts(counts, min_cell)
    texts = [rule.count(count) for count in counts]
    shown = [int(text.lstrip("~")) for text in texts if text != f"≤{min_cell}"]
    for a, b, c in permutations([*{*shown} - {0}, 0, 0, 0], 3):
        assert not 0 < abs(a - b - c) <= min_cell


def test_counts_stay_exact_where_that_is_safe():
    assert CountRule.for_counts([1212, 19168, 0, 1212], 20).count(1212) == "1,212"
    assert CountRule.for_counts([1000, 300, 695], 20).count(695) == "~700"


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("3 of 1,003 people have no genotypes.", "≤20 of ~1,000 people have no genotypes."),
        ("Dropped 12 repeated visits (0.12%).", "Dropped ≤20 repeated visits (<1%)."),
        ("Of 518 genotyped samples, 7 are related.", "Of ~525 genotyped samples, ≤20 are related."),
        ("1 person has 4 variants without values.", "≤20 person has 4 variants without values."),
        (
            "People with relatives: 6. Families: 3, the largest of 2 people.",
            "People with relatives: ≤20. Families: ≤20, the largest of ≤20 people.",
        ),
        ("It is a sample's IID (3 such lines).", "It is a sample's IID (≤20 such lines)."),
        ("Chromosomes 23 and 24 are read as X.", "Chromosomes 23 and 24 are read as X."),
        ("As in PLINK, 1 is control, 2 case.", "As in PLINK, 1 is control, 2 case."),
    ],
)
def test_counts_in_sentences(message, shown):
    assert CountRule(20, exact=False).message(message) == shown


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("The mean model is x + famP1 + famP12 + famP123.", "The mean model is x + ? + famP123."),
        ("No finite estimate exists for famP1, famP12.", "No finite estimate exists for ?."),
        ("Outside its usual range of 2.5 to 1e+03, as at", "Outside its usual range, as at"),
        ("The baseline of fam is P0.", "The baseline of fam is not shown."),
        ("The term famP2 is dropped: why.", "A term is dropped. run.json says which, and why."),
    ],
)
def test_labels_of_small_groups_in_sentences(message, shown):
    rule = CountRule(20, True, frozenset({"(Intercept)", "famP1", "famP12"}))
    assert rule.message(message) == shown.replace("?", "[a small group]")


def test_an_unknown_label_counts_people():
    assert all(map(counts_people, ["odd ones", "people without variants", "samples in files"]))
    assert not any(
        map(counts_people, ["variants in a set", "multi-allelic sites", "rows with status ok"])
    )


def test_shareable_table():
    results = pd.DataFrame(
        {
            "gene": list("abcde"),
            "n_people": 1003,
            "n_carriers": [20, 21, 110, 112, 990],
            "mac": [20.0, 22, 111, 113, 1200],
            "beta_allele": 0.3,
            "q_lbt": 4.0,
            "beta_time": 0.1,
            "p_lskat": 0.01,
            "carrier_mean_age": 61.5,
        }
    )
    before = results.copy()
    shared = shareable_table(results, 20)
    assert shared["n_carriers"].fillna(-1).tolist() == [-1, 25, 100, 100, -1]
    assert shared["mac"].fillna(-1).tolist() == [-1, 25, 100, 125, -1]
    assert shared["n_people"].tolist() == [1000] * 5
    for column in ("beta_allele", "q_lbt"):
        assert shared[column].isna().tolist() == [True, False, False, False, True]
    assert "beta_time" not in shared
    slopes = shareable_table(results.assign(n_time_carriers=[20, 21, 20, 21, 900]), 20)
    assert slopes["beta_time"].isna().tolist() == [True, False, True, False, True]
    assert shared["p_lskat"].tolist() == [0.01] * 5
    assert "carrier_mean_age" not in shared
    assert carriers_text(shared, 20).tolist() == ["≤20", "~25", "~100", "~100", "nearly all"]
    assert shareable_table(results, 0).drop(columns="disclosure").equals(before)
    assert results.equals(before)


def test_every_cell_of_carriers_by_outcome_is_protected():
    cells = np.array([[50, 50, 50, 50], *(np.where(np.eye(4), 5, 50))])
    results = pd.DataFrame(
        {
            "n_people": cells.sum(axis=1),
            "n_cases": cells[:, 0] + cells[:, 1],
            "n_carriers": cells[:, 0] + cells[:, 2],
            "n_case_carriers": cells[:, 0],
            "beta_allele": 1.0,
        }
    )
    shared = shareable_table(results, 20)
    for column in ("n_case_carriers", "beta_allele"):
        assert shared[column].notna().tolist() == [True, False, False, False, False]
    assert shared["n_carriers"].notna().all()


@pytest.mark.parametrize(
    ("sizes", "hidden"),
    [
        ((200, 200, 200), set()),
        ((290, 290, 20), {"sitec"}),
        ((20, 290, 290), {"(Intercept)", "siteb", "sitec"}),
    ],
)
def test_coefficients_of_small_groups_are_hidden(sizes, hidden):
    cohort = make_null().cohort
    site, male = np.repeat([0, 1, 2], sizes)[cohort.person], cohort.person % 2
    X = np.column_stack([cohort.X, male, site == 1, site == 2])
    cohort = replace(cohort, X=X, terms=(*cohort.terms, "sexM", "siteb", "sitec"))
    assert terms_of_few_people(cohort, 20) == hidden


def test_log_odds_of_a_group_with_few_cases_are_hidden():
    cohort = make_null(family="binomial").cohort
    is_case = cohort.person_sums(cohort.y) > 0
    group = np.concatenate([np.flatnonzero(is_case)[:5], np.flatnonzero(~is_case)[:100]])
    X = np.column_stack([cohort.X, np.isin(cohort.person, group)])
    cohort = replace(cohort, X=X, terms=(*cohort.terms, "group"))
    assert terms_of_few_people(cohort, 20) == set()
    assert terms_of_few_people(cohort, 20, binary=True) == {"group"}


@pytest.mark.parametrize("option", [{"min_cell": -1}, {"top_genes": 51}])
def test_options_out_of_range(option):
    with pytest.raises(InputError, match="must be"):
        ReportOptions(**option)
