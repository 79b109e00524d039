"""The rank transform."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from dlong.null.ranks import even, normal
from tests.null.cohorts import fit, irregular_times, simulate


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=50))
def test_normal_matches_scipy_whatever_the_rounding(values):
    wanted = stats.norm.ppf((stats.rankdata(values) - 0.5) / len(values))
    rounding = 1e-15 * np.random.default_rng(0).random(len(values))
    assert_allclose(normal((np.array(values) + 10.0) * (1 + rounding)), wanted)


def test_even_gives_every_group_one_spread():
    rng, group = np.random.default_rng(0), np.arange(4000) % 5 == 0
    z = rng.standard_t(4, 4000) * np.where(group, 2.5, 1)
    g = even(z, np.ones(4000), rng.integers(1, 4, 4000), np.column_stack([np.ones(4000), group]))
    assert (g[group].std(), g[~group].std()) == pytest.approx((1, 1), abs=0.02)
    assert stats.kurtosis(g) == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("where", range(4))
def test_one_wild_value_does_not_erase_the_trait(where):
    cohort = simulate(0, irregular_times(0, 100))
    # Without an effect of the covariates, R^2 cannot choose between the trait and its ranks.
    y = cohort.y - cohort.X @ np.linalg.lstsq(cohort.X, cohort.y, rcond=None)[0]
    wild = np.where(np.arange(len(y)) == 50 * where, 1e11, y)
    clean, spoiled = (fit(replace(cohort, y=v), transform="rank").level.u for v in (y, wild))
    assert np.corrcoef(clean, spoiled)[0, 1] > 0.9


def test_a_person_alone_in_a_level_keeps_a_score_of_zero():
    cohort = simulate(0, irregular_times(0, 60))
    X = np.column_stack([cohort.X, cohort.person == 7])
    level = fit(replace(cohort, X=X, terms=(*cohort.terms, "site")), transform="rank").level
    assert level.u[7] == pytest.approx(0, abs=1e-10)
