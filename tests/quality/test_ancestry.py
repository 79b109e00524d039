import numpy as np
import pytest

from dlong.quality.ancestry import ancestry_groups, find_outliers


@pytest.mark.parametrize("seed", range(10))
def test_a_small_population_is_a_group_and_a_stray_is_an_outlier(seed):
    scores = np.random.default_rng(seed).normal(size=(2000, 2))
    scores[:30] = scores[:30] * 5 + [150, 0]
    scores[30] = [0, 60]

    group = ancestry_groups(scores)

    assert len(set(group[:30])) == 1
    assert np.flatnonzero(find_outliers(scores, group, 6)).tolist() == [30]
