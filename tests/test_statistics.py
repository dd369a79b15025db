"""Intervals and the verdict, beside SciPy, published examples and simulation."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, multinomial, ttest_1samp

from leakgauge.statistics import (
    Estimate,
    change,
    clopper_pearson,
    gain_over_baseline,
    over_trials,
    pooled_share,
    share_over_trials,
    strongest,
    strongest_known,
    verdict,
    wilson,
)

counts = st.integers(0, 500)


@given(counts, counts)
def test_one_attempt_for_each_user_gets_scipys_wilson_interval(hits, misses):
    expected = binomtest(hits, hits + misses + 1).proportion_ci(method="wilson")
    found = pooled_share([1, 0], [1, 1], [hits, misses + 1])
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-9)


@given(st.integers(0, 50), st.integers(1, 50), st.sampled_from([0.05, 0.001]))
def test_the_exact_interval_is_scipys(hits, misses, error_rate):
    expected = binomtest(hits, hits + misses).proportion_ci(1 - error_rate)
    found = clopper_pearson(hits, hits + misses, error_rate)
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-9)


def test_a_share_over_trials_has_the_wider_of_the_pooled_interval_and_students():
    assert share_over_trials([50, 50, 50], 100) == wilson(0.5, 300)
    found = share_over_trials([40, 70, 50, 60], 100)
    expected = ttest_1samp([0.4, 0.7, 0.5, 0.6], 0).confidence_interval()
    assert (found.estimate, found.low, found.high) == pytest.approx((0.55, *expected))


def test_one_trial_cannot_widen_an_interval():
    assert over_trials(Estimate(0.3, 0.2, 0.4), [0.3]) == Estimate(0.3, 0.2, 0.4)


def test_attempts_that_always_succeed_together_count_as_one():
    together = pooled_share([3, 0], [3, 3], [40, 60])
    assert together.high == pytest.approx(wilson(0.4, 100).high)


@given(counts, counts, counts, counts)
def test_the_risk_follows_its_definition_and_lies_in_its_interval(both, attack, baseline, neither):
    risk = gain_over_baseline(both, attack, baseline, neither)
    if attack + neither == 0:
        assert risk is None
    else:
        assert risk.estimate == pytest.approx(max(0, (attack - baseline) / (attack + neither)))
        assert 0 <= risk.low <= risk.estimate <= risk.high <= 1


@pytest.mark.parametrize("people", [30, 1000])
@pytest.mark.parametrize(
    "cells",
    [(0.2, 0.6, 0.05, 0.15), (0.5, 0.05, 0.03, 0.42), (0.2, 0.79, 0, 0.01), (0.9, 0.02, 0, 0.08)],
)
def test_the_true_risk_is_seldom_above_the_interval(people, cells):
    truth = (cells[1] - cells[2]) / (cells[1] + cells[3])
    samples = np.random.default_rng(1).multinomial(people, cells, 2000).tolist()
    risks = [risk for sample in samples if (risk := gain_over_baseline(*sample))]
    assert np.mean([risk.high < truth for risk in risks]) < 0.04
    assert np.mean([risk.low <= truth <= risk.high for risk in risks]) > 0.92


def test_over_all_samples_of_20_people_a_risk_just_over_the_limit_seldom_passes():
    """The true risk is 0.21, and the limit is 0.2."""
    samples = [(*some, 20 - sum(some)) for some in product(range(21), repeat=3) if sum(some) <= 20]
    passing = [each for each in samples if (risk := gain_over_baseline(*each)) and risk.high <= 0.2]
    assert multinomial.pmf(passing, 20, [0.3025, 0.3025, 0.1975, 0.1975]).sum() < 0.025


def test_an_attack_that_equals_the_baseline_on_few_people_is_not_proven_harmless():
    assert gain_over_baseline(10, 0, 0, 10).high > 0.1


def test_the_change_matches_newcombes_worked_example():
    moved = change(wilson(56 / 70, 70), wilson(48 / 80, 80))
    assert (moved.low, moved.high) == pytest.approx((0.0524, 0.3339), abs=1e-4)


def test_the_strongest_risk_covers_every_attacks_upper_end():
    assert strongest([Estimate(0.3, 0.2, 0.4), Estimate(0.2, 0.0, 0.6)]) == Estimate(0.3, 0.2, 0.6)


@pytest.mark.parametrize(
    ("limit", "trusted", "expected"),
    [
        (0.4, True, "pass"),
        (0.39, True, "inconclusive"),
        (0.3, True, "inconclusive"),
        (0.29, True, "fail"),
        (0.9, False, "inconclusive"),
        (0.1, False, "fail"),
    ],
)
def test_the_gate(limit, trusted, expected):
    assert verdict(Estimate(0.3, 0.2, 0.4), limit, trusted) == expected
    assert verdict(None, limit, trusted) == "inconclusive"


def test_a_risk_that_chance_could_explain_fails_only_by_the_average_alone():
    unproven, proven = Estimate(0.3, 0, 0.6), Estimate(0.3, 0.01, 0.6)
    assert verdict(unproven, 0.2, True, ["average"]) == "fail"
    assert verdict(unproven, 0.2, True, ["average", "value"]) == "inconclusive"
    assert verdict(proven, 0.2, True, ["average", "value"]) == "fail"


def test_risks_that_could_not_be_measured_are_left_out_of_the_strongest():
    assert strongest_known([None, Estimate(0.3, 0.2, 0.4)]) == Estimate(0.3, 0.2, 0.4)
    assert strongest_known([None]) is None


shares = st.floats(0, 1)


@given(shares, shares, shares, shares, shares, st.booleans(), st.booleans())
def test_a_pass_needs_trust_and_the_whole_interval_and_a_stricter_limit_never_helps(
    first, second, third, one_limit, other_limit, trusted, has_views
):
    low, estimate, high = sorted([first, second, third])
    risk, views = Estimate(estimate, low, high), ["value"] * has_views
    strict, lax = sorted([one_limit, other_limit])
    order = ["fail", "inconclusive", "pass"]
    found = [verdict(risk, limit, trusted, views) for limit in (strict, lax)]
    assert order.index(found[0]) <= order.index(found[1])
    assert (found[0] == "pass") == (trusted and high <= strict)
    assert found[0] == "fail" or low <= strict
