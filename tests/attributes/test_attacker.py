from dataclasses import replace

import pytest

from leakgauge.attributes.attacker import signal
from leakgauge.attributes.methods import ATTACKS
from leakgauge.attributes.rounds import plan_attributes
from leakgauge.attributes.settings import InferSettings


@signal("first", reads=("edges",))
def first(attacker):
    return object()


@signal("second", first, reads=())
def second(attacker, needed):
    return [needed]


@signal("undeclared")
def undeclared(attacker):
    return object()


@pytest.fixture
def attacker(loaded_town):
    (plan,) = plan_attributes(loaded_town, InferSettings(attribute="city"))
    return plan.categories[0].attacker


def test_a_signal_is_computed_once_but_a_copy_of_the_attacker_starts_anew(attacker):
    assert attacker.get(second) == [attacker.get(first)]
    assert replace(attacker).get(first) is not attacker.get(first)


@pytest.mark.parametrize(("changed", "kept"), [("edges", set()), ("behaviors", {first, second})])
def test_only_signals_that_a_change_cannot_reach_are_taken_over(attacker, changed, kept):
    attacker.get(second), attacker.get(undeclared)
    later = replace(attacker)
    later.take_over(attacker, [changed])
    assert set(later.computed) == kept


@pytest.mark.parametrize(
    ("changed", "unaffected"),
    [
        ("edges", {"behavior"}),
        ("behaviors", {"social"}),
        ("disclosures", set()),
        ("homophily", {"behavior", "vial", "stacked"}),
        ("validation", set(ATTACKS) - {"stacked"}),
    ],
)
def test_what_each_method_depends_on(changed, unaffected):
    assert {name for name in ATTACKS if not ATTACKS[name].depends_on(changed)} == unaffected
