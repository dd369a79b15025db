"""Working out what another tool did to some counts."""

import numpy as np
import pandas as pd
import pytest

from leakgauge.counts.unknown_defenses import is_on_another_scale, read_counts

EXACT = np.random.default_rng(0).geometric(0.08, 600) - 1
SMALL, SIZES, TABLES = (EXACT > 0) & (EXACT < 5), EXACT + 200, np.arange(600) // 300
NOISE = np.random.default_rng(1).normal(0, 3, 600).round()


def read(numbers):
    marks = pd.factorize(numbers, use_na_sentinel=False)[0]
    evidence = read_counts(numbers * 1.0, marks, EXACT, SIZES, TABLES)
    assert ((evidence.low <= EXACT) & (evidence.high >= EXACT)).all()
    return evidence


@pytest.mark.parametrize("stand_in", [np.nan, -1, -999, 2.5])
def test_small_counts_that_are_hidden_are_known_to_be_small(stand_in):
    evidence = read(np.where(SMALL, stand_in, EXACT))
    assert (evidence.low == np.where(SMALL, 1, EXACT)).all()
    assert (evidence.high == np.where(SMALL, 4, EXACT)).all()


@pytest.mark.parametrize(
    ("numbers", "widest"),
    [
        (np.floor(EXACT / 10 + 0.5) * 10, 9),
        (np.rint(EXACT / 10) * 10, 10),
        (EXACT // 5 * 5, 4),
        ((EXACT + np.random.default_rng(2).integers(3, size=600)) // 3 * 3, 4),
    ],
)
def test_rounding_gives_limits(numbers, widest):
    evidence = read(numbers)
    assert (evidence.high - evidence.low).max() == widest


@pytest.mark.parametrize("is_exact", [TABLES == 0, EXACT == 0, np.zeros(600, bool)])
def test_what_noise_leaves_alone_is_exact_and_nothing_else_is(is_exact):
    noisy = np.where(EXACT + NOISE == 0, 1, EXACT + NOISE)
    evidence = read(np.where(is_exact, EXACT, noisy))
    assert ((evidence.low == evidence.high) == is_exact).all()
    assert evidence.variance[~is_exact].mean() == pytest.approx(9, rel=0.25)


def test_weighted_counts_and_shares_are_told_from_noisy_ones():
    assert is_on_another_scale(20.0 * EXACT, EXACT)
    assert is_on_another_scale(EXACT / SIZES, EXACT)
    assert not any(is_on_another_scale((EXACT + n * NOISE).clip(0), EXACT) for n in (0, 1, 100))
