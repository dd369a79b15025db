"""Working out what another tool did to some counts."""

import numpy as np
import pandas as pd
import pytest

from leakgauge.counts.unknown_defenses import is_on_another_scale, order_tells, read_counts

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


@pytest.mark.parametrize(
    "numbers",
    [
        EXACT - (np.arange(600) % 50 == 7),  # of another day
        EXACT + NOISE / 50,
        np.where(EXACT < 20, EXACT, np.rint(EXACT / 10) * 10),
        np.where(EXACT < 8, np.where(EXACT, np.nan, 0), np.rint(EXACT / 5) * 5),
    ],
)
def test_zeros_that_a_reader_can_rely_on_are_exact(numbers):
    assert (read(numbers).high[(EXACT == 0) & (np.rint(numbers) == 0)] == 0).all()


@pytest.mark.parametrize("rare_share", [0.5, 0.15])
@pytest.mark.parametrize("defense", ["hide", "round", "noise"])
@pytest.mark.parametrize(
    ("order", "tells"),
    [
        ("area sex value", False),
        ("value area sex", False),
        ("luck", False),
        ("number luck", False),
        ("exact", True),
        ("area sex exact", True),
        ("value exact", True),
    ],
)
def test_an_order_by_the_true_counts_is_noticed_and_no_other(order, tells, defense, rare_share):
    random = np.random.default_rng(0)
    rows = pd.MultiIndex.from_product(
        map(range, (200, 2, 2)), names=["area", "sex", "value"]
    ).to_frame(index=False)
    exact = random.poisson((4 + 3 * rows.sex) * np.where(rows.value, rare_share, 1 - rare_share))
    numbers = {
        "hide": np.where(exact < 5, np.nan, exact),
        "round": np.rint(exact / 5) * 5,
        "noise": exact + random.normal(0, 3, 800).round(),
    }
    rows = rows.assign(exact=exact, number=numbers[defense], luck=random.random(800))
    rows = rows.sort_values(order.split(), kind="stable")
    assert (
        order_tells(
            rows.number.to_numpy(), rows.exact.to_numpy(), rows.to_numpy()[:, :3].astype(int)
        )
        == tells
    )


def test_weighted_counts_and_shares_are_told_from_noisy_ones():
    assert is_on_another_scale(20.0 * EXACT, EXACT)
    assert is_on_another_scale(EXACT / SIZES, EXACT)
    assert not any(is_on_another_scale((EXACT + n * NOISE).clip(0), EXACT) for n in (0, 1, 100))
