"""No claim may outrun its sample."""

from types import SimpleNamespace

import numpy as np
import pytest

from leakgauge.attributes.scoring.breakdown import break_down
from leakgauge.attributes.scoring.exposure import measure_exposure
from leakgauge.attributes.scoring.tally import BAND_STARTS, LARGEST_STEP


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
