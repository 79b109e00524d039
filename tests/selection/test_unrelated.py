from itertools import combinations

import numpy as np
import pytest

from dlong.core.kinship import Kinship
from dlong.core.unrelated import largest_unrelated


def kinship_of(pairs, n_people):
    first, second = np.array(pairs, np.int64).reshape(-1, 2).T
    return Kinship(first, second, np.full(len(first), 0.5), np.ones(n_people))


@pytest.mark.parametrize("seed", range(30))
def test_small_families_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    density = rng.uniform(0.1, 0.6)
    pairs = [pair for pair in combinations(range(12), 2) if rng.random() < density]
    kinship = kinship_of(pairs, 12)
    subsets = (np.arange(2**12)[:, None] >> np.arange(12) & 1).astype(bool)
    allowed = ~(subsets[:, kinship.first] & subsets[:, kinship.second]).any(axis=1)

    kept = largest_unrelated(kinship)

    assert not (kept[kinship.first] & kept[kinship.second]).any()
    assert kept.sum() == subsets[allowed].sum(axis=1).max()


def test_a_large_family_leaves_nobody_out_needlessly_whatever_the_order():
    rng = np.random.default_rng(1)
    pairs = np.unique(np.sort(rng.integers(0, 2000, (8000, 2)), axis=1), axis=0)
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]

    kept = largest_unrelated(kinship_of(pairs, 2000))

    assert not kept[pairs].all(axis=1).any()
    assert set(np.flatnonzero(~kept)) <= set(pairs[kept[pairs].any(axis=1)].ravel())
    assert (kept == largest_unrelated(kinship_of(rng.permutation(pairs), 2000))).all()


def test_without_pairs_everyone_is_kept():
    assert largest_unrelated(kinship_of([], 3)).all()
