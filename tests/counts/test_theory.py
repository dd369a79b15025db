"""Density evolution, beside thresholds from a separate implementation and from simulation."""

import numpy as np
import pytest

from leakgauge.counts import theory
from leakgauge.counts.decoding.decoders import decode
from leakgauge.counts.decoding.problem import simulate
from leakgauge.counts.defenses import Defense
from leakgauge.counts.design import draw_design
from leakgauge.counts.settings import DesignSettings
from leakgauge.counts.theory import Degrees, capacity_achieving, optimal_beta


@pytest.mark.parametrize(
    ("k", "beta"), [(2, 0.4667), (3, 0.3165), (4, 0.325), (5, 0.3473), (6, 0.3733)]
)
def test_regular_thresholds(k, beta):
    users = Degrees.around(k)
    assert theory.threshold_beta(users, 0.1) == pytest.approx(beta, abs=0.001)
    assert theory.threshold_rate(users, Degrees.around(k / beta)) == pytest.approx(0.1, abs=0.001)


@pytest.mark.parametrize(
    ("terms", "degree", "designed", "threshold"),
    [
        (5, 2.510, 0.3488, 0.3498),
        (10, 2.972, 0.3226, 0.3232),
        (20, 3.475, 0.3109, 0.3112),
        (30, 3.783, 0.3072, 0.3076),
    ],
)
def test_capacity_achieving_thresholds(terms, degree, designed, threshold):
    users, beta = capacity_achieving(terms, 0.1)
    found = users.mean, beta, theory.threshold_beta(users, 0.1)
    assert found == pytest.approx((degree, designed, threshold), abs=0.001)
    assert found[2] > optimal_beta(0.1) == pytest.approx(0.3)


@pytest.mark.parametrize("rate", [0.13, 0.87])
def test_the_unresolved_share_is_what_a_large_design_leaves(rate):
    random = np.random.default_rng(0)
    design = draw_design(DesignSettings(users=200_000, degree=3, beta=0.3), random)
    release, _ = simulate(design, random.random(design.users) < rate, Defense(), random)
    left = (decode("bounds", release).states == 0).mean()
    assert left == pytest.approx(
        theory.unresolved_share(Degrees.around(3), Degrees.around(10), rate), abs=0.01
    )
