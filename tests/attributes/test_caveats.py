from dataclasses import replace

import pytest

from leakgauge import Estimate
from leakgauge.attributes.caveats import doubts
from leakgauge.attributes.evaluation import Measurement, MethodScore
from leakgauge.attributes.settings import InferSettings

COUNTS = {
    "users": 10_000,
    "users_with_friends": 9_000,
    "users_with_behaviors": 500,
    "labelled_users": 4_000,
    "labelled_users_with_friends": 3_500,
    "labelled_users_with_behaviors": 150,
    "scored_users": 1_000,
    "targets_left_out": 10,
}
HARMLESS = MethodScore([], Estimate(0, 0, 0.01), 0, 0.0)
SOUND = Measurement(
    InferSettings(attribute="a"),
    counts=COUNTS,
    values={"x": 9, "NA": 1},
    guesses=None,
    tallies={},
    prior_iterations=[5, 5],
    unconverged_priors=0,
    propagation={},
    methods={"random": HARMLESS, "behavior": HARMLESS},
    informed_users=900,
    stacking=None,
)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"informed_users": 0}, "evidence on only 0"),
        ({"counts": COUNTS | {"labelled_users_with_friends": 3}}, "appear in the edges"),
        ({"counts": COUNTS | {"labelled_users_with_behaviors": 1}}, "appear in the behaviors"),
        ({"counts": COUNTS | {"targets_left_out": 5_000}}, "raise --top-values"),
        ({"counts": COUNTS | {"scored_users": 0, "targets_left_out": 0}}, "cannot be judged"),
        ({"values": {"\\N": 9, "x": 1}}, "--missing"),
        ({"methods": {"random": HARMLESS}}, "Only the baseline"),
    ],
)
def test_a_low_risk_is_doubted_when_it_means_nothing(change, reason):
    assert not doubts(SOUND)
    (doubt,) = doubts(replace(SOUND, **change))
    assert reason in doubt
