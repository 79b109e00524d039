"""The sweep against updates of one variant at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dlong.background import variant_sweep
from dlong.background.variant_sweep import LANES, TILE, in_lanes, out_of_lanes, sweep_variants


@pytest.mark.parametrize(("n_people", "n_variants"), [(52, 8), (LANES * TILE + 20, 11)])
def test_linked_variants_see_each_others_steps(n_people, n_variants):
    rng = np.random.default_rng(0)
    doses = rng.integers(3, size=(n_variants, n_people))
    doses = np.where(rng.random(doses.shape) < 0.7, doses[0], doses)
    codes = np.array([3, 2, 0], np.uint8)[doses].reshape(n_variants, -1, 4)
    packed = (codes << np.arange(0, 8, 2)).sum(axis=2).astype(np.uint8)
    mean, variance = doses.mean(axis=1), doses.var(axis=1)
    weights = rng.uniform(0, 2, (3, n_people))
    weighted = weights * (rng.normal(size=weights.shape) + doses[0] - mean[0])
    priors = np.column_stack([np.tile([0.1, 0.01, 0.5], (3, 1)), weights.sum(axis=1)])

    beta, left = np.zeros((n_variants, 3)), in_lanes(weighted)
    sweep_variants(packed, mean, variance, beta, in_lanes(weights), left, priors, np.zeros((3, 7)))
    for k, (w, s, prior) in enumerate(zip(weights, weighted, priors, strict=True)):
        for j, x in enumerate(doses - mean[:, None]):
            step = variant_sweep._posterior_mean(0.0, x @ s, variance[j], prior, np.zeros(7))
            s -= step * w * x
            assert beta[j, k] == pytest.approx(step, abs=1e-5)
    assert_allclose(out_of_lanes(left)[:, :n_people], weighted, atol=1e-4)
