"""Scores that are no probabilities, turned into lifts without a look at one's own truth."""

import numpy as np
import pytest

from leakgauge.risk.tally import calibrate_halves


@pytest.mark.parametrize("sign", [1, -1, 0])
def test_calibration_finds_what_any_monotone_score_tells_and_no_more(sign):
    """Two normal distributions that lie 2 deviations apart differ by 0.683 at the best cut."""
    random = np.random.default_rng(0)
    holds, halves = random.random((2, 20_000, 1)) < [[[0.1]], [[0.5]]]
    scores = np.exp(random.normal(2 * sign * holds))
    flagged = calibrate_halves(scores, holds, halves[:, 0])(scores, halves[:, 0]) > 0
    apart = flagged[holds].mean() - flagged[~holds].mean()
    assert apart == pytest.approx(0.683 * abs(sign), abs=0.03)


def test_the_truth_of_a_half_does_not_affect_its_own_lifts():
    random = np.random.default_rng(0)
    scores, halves = random.random((500, 2)), random.random(500) < 0.5
    holds = random.random((500, 2)) < scores
    before, after = (
        calibrate_halves(scores, truth, halves)(scores, halves)
        for truth in (holds, holds ^ halves[:, None])
    )
    assert (before[halves] == after[halves]).all()
    assert (before[~halves] != after[~halves]).any()


def test_a_value_that_nobody_holds_gives_no_lift():
    scores, halves = np.arange(10.0)[:, None], np.arange(10) < 5
    assert not calibrate_halves(scores, scores < 0, halves)(scores, halves).any()
