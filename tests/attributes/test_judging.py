from dataclasses import replace

import pytest

from leakgauge.attributes.judging import attack_attribute, caveats_of_all, judge
from leakgauge.attributes.methods import run_methods
from leakgauge.attributes.rounds import plan_attributes
from leakgauge.attributes.scoring import pool_folds
from leakgauge.attributes.settings import InferSettings
from leakgauge.caveats import doubt, is_trusted, warning

SETTINGS = InferSettings(attribute="city", methods="stacked")


@pytest.fixture(scope="module")
def sound(loaded_town):
    (plan,) = plan_attributes(loaded_town, SETTINGS)
    return attack_attribute(plan, loaded_town.graph, run_methods)


def doubts(measured, protected=(), **options):
    judged = judge("city", protected, measured, None, replace(SETTINGS, **options))
    return [caveat.text for caveat in judged.caveats if caveat.severity == "doubt"]


def with_counts(**counts):
    return lambda measured: {"counts": measured.counts | counts}


def uninformed(measured):
    return {"counted": {name: replace(each, informed=0) for name, each in measured.counted.items()}}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (uninformed, "evidence on only 0"),
        (with_counts(labelled_users_with_friends=3), "appear in the edges"),
        (with_counts(labelled_users_with_behaviors=1), "appear in the behaviors"),
        (with_counts(targets_left_out=30), "raise --top-values"),
        (with_counts(scored_users=0), "No target has a known value"),
        (with_counts(scored_users=4), "Under 5 targets"),
        (lambda _: {"values": {"\\N": 9, "x": 1, "y": 1}}, "--missing"),
        (lambda measured: {"counted": {"random": measured.counted["random"]}}, "Only the baseline"),
    ],
)
def test_a_low_risk_is_doubted_when_it_means_nothing(sound, change, reason):
    assert is_trusted(sound.caveats)
    (text,) = doubts(replace(sound.categories, **change(sound.categories)))
    assert reason in text


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"methods": "social"}, "add it to --methods"),
        ({"holdout": 0.8}, "--holdout 0.8"),
        ({"min_behaviors": 1}, "--min-behaviors"),
        ({"as_published": True}, "--as-published"),
        ({"protected": ["Atlantis"]}, "--protect names 'Atlantis'"),
    ],
)
def test_options_that_can_fail_a_gate_but_not_pass_one(sound, options, reason):
    (text,) = doubts(sound.categories, **options)
    assert reason in text


def test_the_long_tail_has_the_same_limit_in_the_average_alone(sound):
    counts = sound.categories.counts | {"targets_left_out": 30}
    (text,) = doubts(replace(sound.categories, counts=counts), risk="average")
    assert "raise --top-values" in text


def test_a_doubt_in_any_fold_is_a_doubt_about_all(sound):
    folds = [replace(sound.categories, caveats=[each]) for each in (warning("a"), doubt("b"))]
    pooled = pool_folds(folds)
    assert pooled.counts["scored_users"] == 2 * sound.categories.counts["scored_users"]
    assert doubts(pooled) == ["b"]
    assert not judge("city", (), pooled, None, SETTINGS).is_settled


def test_with_several_attributes_each_caveat_names_its_own(sound):
    city = replace(sound, caveats=[warning("Odd.")])
    pet = replace(sound, attribute="pet", caveats=[doubt("Misread.")])
    assert caveats_of_all([city]) == [warning("Odd.")]
    assert caveats_of_all([city, pet]) == [warning("On 'city': Odd."), doubt("On 'pet': Misread.")]
