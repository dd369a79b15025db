from dataclasses import replace

import pytest

from leakgauge.attributes.attacking import attack_case
from leakgauge.attributes.caveats import doubts
from leakgauge.attributes.methods.signals import compute_signals
from leakgauge.attributes.rounds import plan_cases
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.setups import load
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace


@pytest.fixture(scope="module")
def sound(spark, town_store, tmp_path_factory):
    settings = InferSettings(attribute="city", methods=("social",))
    workspace = Workspace(Location.of(spark, str(tmp_path_factory.mktemp("work"))))
    (case,) = plan_cases(load(town_store, None, settings, workspace), settings)
    return attack_case(case, lambda own: compute_signals(own, {}), town_store.counts)


def counted(**counts):
    return lambda own: {"counts": own.counts | counts}


def uninformed(own):
    return {"tallies": {name: replace(tally, informed=0) for name, tally in own.tallies.items()}}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (uninformed, "evidence on only 0"),
        (counted(labelled_users_with_friends=3), "appear in the edges"),
        (counted(labelled_users_with_behaviors=1), "appear in the behaviors"),
        (counted(targets_left_out=30), "raise --top-values"),
        (counted(scored_users=0), "No target has a known value"),
        (counted(scored_users=4), "Under 5 targets"),
        (lambda _: {"values": {"\\N": 9, "x": 1}}, "--missing"),
        (lambda own: {"tallies": {"random": own.tallies["random"]}}, "Only the baseline"),
    ],
)
def test_a_low_risk_is_doubted_when_it_means_nothing(sound, change, reason):
    assert not doubts(sound)
    changed = replace(sound.categories, **change(sound.categories))
    (doubt,) = doubts(replace(sound, categories=changed))
    assert reason in doubt
