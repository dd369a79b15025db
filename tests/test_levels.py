import pickle

import pytest

from leakgauge.caveats import doubt, warning
from leakgauge.levels import Level, largest_passing_epsilon, passing
from leakgauge.statistics import Estimate

LOW, HIGH = Estimate(0.01, 0.0, 0.05), Estimate(0.9, 0.8, 1.0)


def level_of(defense="noise", level=2.0, cost=2.0, risk=LOW, **fields):
    return Level(defense=defense, level=level, cost=cost, risk=risk, **fields)


def test_a_figure_is_an_attribute_and_a_key_of_the_record():
    level = pickle.loads(pickle.dumps(level_of(figures={"risks": {"value": HIGH}})))
    assert level.adding(certain=3).certain == 3
    assert level.risks["value"] == HIGH
    assert level.record() == {
        "spec": "noise:2",
        "defense": "noise",
        "level": 2.0,
        "cost": 2.0,
        "risk": vars(LOW),
        "trusted": True,
        "risks": {"value": vars(HIGH)},
    }
    with pytest.raises(AttributeError, match="no figure 'certain'"):
        _ = level.certain


def test_a_level_passes_only_with_a_low_risk_and_no_doubt():
    warned = level_of(caveats=[warning("Few people.")])
    others = [warned.adding(doubt("Weak attack.")), level_of(risk=None), level_of(risk=HIGH)]
    assert passing([*others, warned], 0.1) == [warned]
    assert [level.trusted for level in others] == [False, False, True]


def test_the_cheapest_passing_level_comes_first():
    dear, cheap = level_of(cost=5.0), level_of(cost=1.0)
    assert passing([dear, cheap], 0.1) == [cheap, dear]
    ranked = [level_of(cost=1.0, rank=(0.1, 900)), level_of(cost=5.0, rank=(0.1, 600))]
    assert passing(ranked, 0.1) == ranked[::-1]


def test_the_largest_passing_epsilon_skips_levels_that_fail_or_have_none():
    levels = [
        level_of(risk=risk, figures={"epsilon": epsilon})
        for risk, epsilon in [(LOW, 0.1), (LOW, 0.5), (HIGH, 2), (LOW, None)]
    ]
    assert largest_passing_epsilon(levels, 0.1) == levels[1]
    assert largest_passing_epsilon([level_of()], 0.1) is None
