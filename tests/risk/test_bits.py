"""The views of a secret with two values, beside their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.risk import VIEWS
from leakgauge.risk.bits import Truth, assess_bits, tally_bits


def assessed(chances, bits, known=None, **options):
    truth = Truth(bits * 1.0, ~bits * 1.0, known)
    tallies = np.array([tally_bits(trial, trial > 0.5, truth) for trial in np.atleast_2d(chances)])
    baseline = None if known is None else tally_bits(known, known > 0.5, truth)
    sizes = truth.rare.sum(), truth.common.sum()
    return assess_bits({"attack": tallies}, *sizes, "rare", VIEWS, baseline=baseline, **options)


@given(st.integers(0, 10**6), st.booleans())
def test_a_tally_follows_the_definitions_whichever_value_is_rare(seed, is_flipped):
    random = np.random.default_rng(seed)
    chances = random.beta(0.5, 2, 200)
    bits = random.random(200) < chances
    shown, held = (1 - chances, ~bits) if is_flipped else (chances, bits)
    tally = tally_bits(shown, shown > 0.5, Truth(held * 1.0, ~held * 1.0))
    assert tally[0, 2:].sum() == ((chances > 0.5) == bits).sum()
    flagged = chances > chances.mean()
    assert list(tally[1, :2]) == [(flagged & bits).sum(), (flagged & ~bits).sum()]
    assert tally[2, 0] == bits[np.argsort(-chances)[: bits.sum()]].sum()
    shares = np.where(flagged, bits.mean(), 1 - bits.mean())
    surest = np.argsort(-np.abs(chances - chances.mean()) / np.maximum(1 - shares, 0.5))[:40]
    assert tally[5, :3] == pytest.approx(
        [(flagged == bits)[surest].sum(), shares[surest].sum(), 40]
    )


def test_people_with_one_score_count_as_they_do_apart():
    random = np.random.default_rng(0)
    steps, scores = random.integers(5, size=300), np.linspace(0.05, 0.7, 5)
    bits = random.random(300) < scores[steps]
    apart = tally_bits(scores[steps], scores[steps] > 0.5, Truth(bits * 1.0, ~bits * 1.0))
    together = Truth(np.bincount(steps, bits), np.bincount(steps, ~bits))
    assert tally_bits(scores, scores > 0.5, together) == pytest.approx(apart)


def test_a_known_pattern_is_no_risk_and_half_of_the_rest_is_half():
    random = np.random.default_rng(0)
    known = random.choice([0.1, 0.8], 4_000)
    bits = random.random(4_000) < known
    assert assessed(known, bits).risk.low > 0.5
    assert assessed(known, bits, known).risk.high < 0.1
    risks = assessed(np.where(np.arange(4_000) % 2, bits, known), bits, known).risks
    assert [risks[view].estimate for view in VIEWS[:2]] == pytest.approx([0.5, 0.5], abs=0.05)


def test_trials_that_disagree_widen_the_interval():
    bits = np.arange(1_000) < 300
    found = assessed([bits * 0.4, ~bits * 0.4] * 3, bits)
    assert (found.risk.low, found.risk.high) == (0, pytest.approx(1, abs=0.05))


def test_a_value_with_few_holders_is_covered_only_if_it_is_protected():
    bits, chances = np.arange(3_000) < 10, np.random.default_rng(0).random(3_000) / 100
    views = [
        {group.view for group in assessed(chances, bits, is_protected=asked).covered}
        for asked in (False, True)
    ]
    assert views == [{"average", "surest"}, set(VIEWS)]
