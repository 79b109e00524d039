import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

from dlong.association.calibration import chance_range, genomic_inflation, independent_tests
from dlong.core.adjustment import ANCESTRY, COMMON, MATRIX, RELATIVES
from dlong.outputs.verdict import Premises, Verdict, judge, worst

ADJUSTED = Premises({ANCESTRY: COMMON, RELATIVES: COMMON})
UNADJUSTED = Premises(unadjusted={ANCESTRY: "Give --array."})


def draw(rng, n, inflation=1.0, linkage=0.0):
    """Return -log10 p of tests whose z-scores follow one another with this correlation."""
    z = lfilter([np.sqrt(1 - linkage**2)], [1, -linkage], rng.normal(size=n + 200))[200:]
    return -(stats.norm.logsf(np.abs(z) * inflation**0.5) + np.log(2)) / np.log(10)


def rows_of(n, rare=None, common=None, control=None, linkage=0.0, carriers=50):
    rng, parts = np.random.default_rng(0), []
    for inflation, max_maf, is_control in ((rare, 0.01, 0), (common, 0.5, 0), (control, 0.01, 1)):
        if inflation:
            tests = {f"mlog10p_{t}": draw(rng, n, inflation, linkage) for t in ("lskat", "lbt")}
            place = {"gene_id": np.arange(n), "chrom": "1", "start": np.arange(n)}
            parts.append(pd.DataFrame(place | tests).assign(max_maf=max_maf, control=is_control))
    rows = pd.concat(parts, ignore_index=True)
    return rows.assign(trait="y", n_carriers=carriers, n_people=5000, status="ok")


def verdict(rows, premises=ADJUSTED):
    return judge(rows, {"y": premises})["y"]


def test_the_range_is_that_of_a_median_of_independent_tests():
    rng = np.random.default_rng(0)
    medians = np.median(rng.chisquare(1, (40_000, 101)), axis=1) / stats.chi2.median(1)
    ranges = [chance_range(draw(rng, 101)) for _ in range(51)]
    assert_allclose(np.median(ranges, axis=0), np.quantile(medians, [0.001, 0.999]), rtol=0.12)


def test_linked_tests_count_as_fewer_whatever_their_inflation():
    mlog10p = draw(np.random.default_rng(0), 1000)
    assert independent_tests(mlog10p) > 800
    assert 70 < independent_tests(mlog10p[:100].repeat(10)) < 130
    assert independent_tests(mlog10p * 100) == independent_tests(mlog10p)
    assert independent_tests(np.ones(50)) == 1


@pytest.mark.parametrize(
    ("n", "linkage"), [(12, 0), (100, 0.8), (300, 0), (529, 0.95), (5000, 0.5)]
)
def test_chance_seldom_passes_for_inflation(n, linkage):
    rng = np.random.default_rng(1)
    runs = [draw(rng, n, 1, linkage) for _ in range(200)]
    assert sum(genomic_inflation(run) > 1.05 * chance_range(run)[1] for run in runs) <= 3


@pytest.mark.parametrize(
    ("case", "premises", "rating", "words"),
    [
        ({"n": 300, "rare": 1, "common": 1}, ADJUSTED, "sound", "calibrated"),
        ({"n": 300, "rare": 1, "common": 1}, UNADJUSTED, "sound", "calibrated"),
        ({"n": 5, "rare": 50}, ADJUSTED, "sound", "Too few"),
        ({"n": 5, "rare": 1}, UNADJUSTED, "doubtful", "confounding by ancestry"),
        ({"n": 20, "rare": 132}, ADJUSTED, "inflated", "confounding"),
        ({"n": 20, "rare": 132}, Premises(chosen_genes=True), "sound", "you chose"),
        ({"n": 529, "common": 6.3, "linkage": 0.9}, Premises(), "inflated", "nothing here tells"),
        ({"n": 529, "common": 6.3}, Premises({RELATIVES: MATRIX}), "inflated", "long linkage"),
        ({"n": 20_000, "rare": 1.2}, ADJUSTED, "doubtful", "confounding is likely"),
        ({"n": 4000, "rare": 1, "common": 1.7}, ADJUSTED, "sound", "polygenic signal."),
        ({"n": 4000, "rare": 1, "common": 6.3}, ADJUSTED, "inflated", "polygenic signal."),
        ({"n": 4000, "rare": 1, "common": 1.7}, UNADJUSTED, "inflated", "or ancestry"),
        ({"n": 4000, "rare": 1.7, "control": 1}, ADJUSTED, "sound", "truly act"),
        ({"n": 4000, "rare": 1.7, "control": 1.7}, ADJUSTED, "inflated", "that is confounding"),
        ({"n": 300, "rare": 1}, Premises(converged=False), "doubtful", "converge"),
    ],
)
def test_rating_and_reason(case, premises, rating, words):
    found = verdict(rows_of(**case), premises)
    assert found.rating == rating
    assert words in found.reasons[0]
    assert Verdict.from_json(json.loads(json.dumps(asdict(found)))) == found


def test_the_next_step_is_the_adjustments_own():
    assert verdict(rows_of(300, rare=5), UNADJUSTED).next_step == "Give --array."


def test_real_hits_and_deflation_leave_a_run_sound():
    rows = rows_of(5000, rare=1)
    rows.loc[::12, ["mlog10p_lskat", "mlog10p_lbt"]] = 30.0
    assert genomic_inflation(rows["mlog10p_lskat"]) > 1.15
    assert verdict(rows).rating == "sound"
    deflated = verdict(rows_of(5000, rare=0.5))
    assert deflated.rating == "sound" and "conservative" in deflated.reasons[-1]


def test_another_kind_is_judged_too():
    rows = rows_of(300, rare=1)
    rows["mlog10p_lbt_time"] = rows_of(300, rare=6)["mlog10p_lbt"]
    assert (found := verdict(rows)).rating == "inflated"
    assert "LBT time" in found.reasons[0]


def test_false_hits_with_few_carriers_are_found_where_lambda_is_fine():
    rows = rows_of(1000, rare=1, carriers=np.tile([3, 80], 500))
    raw = Premises(trusts_normality=True)
    assert verdict(rows, raw).rating == "sound"
    rows.loc[:19:2, "mlog10p_lskat"] = 8.0
    assert verdict(rows).rating == "sound"
    assert verdict(rows, raw).rating == "inflated"


def test_unfinished_or_empty_runs_are_doubtful_and_the_worst_trait_rates_the_run():
    rows = rows_of(50, rare=1)
    lost, empty = rows.assign(trait="lost"), rows.assign(trait="empty", n_carriers=0)
    lost.loc[0, "status"] = "failed"
    empty[["mlog10p_lskat", "mlog10p_lbt"]] = np.nan
    verdicts = judge(pd.concat([rows, lost, empty], ignore_index=True), {})
    assert [each.rating for each in verdicts.values()] == ["sound", "doubtful", "doubtful"]
    assert worst(verdicts.values()) == "doubtful"
