"""No claim may outrun its sample."""

from types import SimpleNamespace

import numpy as np
import pytest

from leakgauge.attributes.guesses import BAND_STARTS, LARGEST_STEP
from leakgauge.attributes.infer.findings import break_down, measure_exposure
from leakgauge.attributes.infer.page import correlation_chart


@pytest.mark.parametrize(("surest", "proven"), [(27, []), (100, ["0.9"]), (1_000, ["0.9", "0.99"])])
def test_a_precision_is_claimed_only_if_enough_users_show_it(surest, proven):
    by_score = np.zeros((2 * LARGEST_STEP + 1, 2), int)
    by_score[LARGEST_STEP], by_score[-1] = (4 * surest, 4 * surest), (0, surest)
    users = by_score.sum(axis=1)
    tally = SimpleNamespace(by_score=by_score, score_sums=users / 2, predicted_by_score=users)
    found = measure_exposure(tally).at_precision
    assert [least for least in found if found[least]] == proven
    assert all(found[least].scored_users == surest for least in proven)


def test_no_figure_is_about_under_five_scored_users():
    bands = np.zeros((len(BAND_STARTS), 2, 2), int)
    bands[0], bands[1] = 1, 2
    hits = np.array([[1, 3], [2, 3]])
    tally = SimpleNamespace(by_guess=hits, by_holder=hits, by_friends=bands, by_behaviors=bands)
    found = break_down(tally, {"four": 100, "five": 100})
    assert [(score.precision, score.found) == (None, None) for score in found.values] == [
        True,
        False,
    ]
    assert [band.users for band in found.by_friends] == [8]


def test_the_correlations_chart_shows_the_points_that_it_counts_and_no_others():
    holders = {"a": 900, "b": 500, "c": 300, "d": 80, "seldom guessed": 700, "rare": 2}
    guesses = np.array([[10, 90], [30, 50], [20, 45], [40, 10], [0, 1], [50, 50]])
    no_bands = np.zeros((len(BAND_STARTS), 2, 2), int)
    tally = SimpleNamespace(
        by_guess=guesses, by_holder=guesses, by_friends=no_bands, by_behaviors=no_bands
    )
    breakdown = break_down(tally, holders)
    (chart,) = correlation_chart(breakdown)
    (points,) = chart.lines
    assert list(points.x) == [900, 500, 300, 80]
    assert np.corrcoef(points.x, points.y)[0, 1] == pytest.approx(breakdown.correlation.estimate)
