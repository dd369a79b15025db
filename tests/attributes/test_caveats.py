from dataclasses import replace
from types import SimpleNamespace

import pytest

from leakgauge.attributes.attacking import attack_attribute
from leakgauge.attributes.caveats import doubts, ordered_warnings
from leakgauge.attributes.loading import load
from leakgauge.attributes.methods.signals import compute_signals
from leakgauge.attributes.rounds import plan_attributes
from leakgauge.attributes.settings import InferSettings
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.sentences import as_note


@pytest.fixture(scope="module")
def sound(spark, town_store, tmp_path_factory):
    settings = InferSettings(attribute="city", methods=("stacked",))
    workspace = Workspace(Location.of(spark, str(tmp_path_factory.mktemp("work"))))
    (plan,) = plan_attributes(load(town_store, None, settings, workspace), settings)
    return attack_attribute(plan, lambda attacker: compute_signals(attacker, {}), town_store.counts)


def with_counts(**counts):
    return lambda measured: {"counts": measured.counts | counts}


def uninformed(measured):
    return {
        "tallies": {name: replace(tally, informed=0) for name, tally in measured.tallies.items()}
    }


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (uninformed, "evidence on only 0"),
        (with_counts(labelled_users_with_friends=3), "appear in the edges"),
        (with_counts(labelled_users_with_behaviors=1), "appear in the behaviors"),
        (with_counts(targets_left_out=30), "raise --top-values"),
        (with_counts(scored_users=0), "No target has a known value"),
        (with_counts(scored_users=4), "Under 5 targets"),
        (lambda _: {"values": {"\\N": 9, "x": 1}}, "--missing"),
        (lambda measured: {"tallies": {"random": measured.tallies["random"]}}, "Only the baseline"),
    ],
)
def test_a_low_risk_is_doubted_when_it_means_nothing(sound, change, reason):
    assert not doubts(sound)
    changed = replace(sound.categories, **change(sound.categories))
    (doubt,) = doubts(replace(sound, categories=changed))
    assert reason in doubt


def test_the_doubts_of_every_attribute_come_first_and_notes_last(sound):
    unscored = replace(sound.categories, counts=sound.categories.counts | {"scored_users": 0})
    judgements = [sound, replace(sound, attribute="pet", categories=unscored)]
    loaded = SimpleNamespace(doubts=["misread"], warnings=[as_note("aside"), "odd", "misread"])
    warnings = ordered_warnings(loaded, judgements)
    assert (warnings[0], warnings[2], warnings[-1]) == ("misread", "odd", as_note("aside"))
    assert warnings[1].startswith("On 'pet': No target has a known value")
    assert warnings[3].startswith("On 'city': ")
