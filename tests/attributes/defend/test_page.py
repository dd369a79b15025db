from dataclasses import replace

import pytest

from leakgauge.attributes.defend.findings import DefendFindings, LevelFigures
from leakgauge.attributes.defend.page import page
from leakgauge.attributes.defend.settings import DefendSettings
from leakgauge.attributes.defend.utility import Utility
from leakgauge.levels import Level
from leakgauge.statistics import Estimate

SETTINGS = DefendSettings(attribute="city", max_risk=0.2)


def level(defense, share, risk, **figures):
    risk = risk and Estimate(risk, risk - 0.05, risk + 0.05)
    figures = LevelFigures(
        risks={"average": risk}, attribute="city", attribute_risks={"city": risk}, **figures
    )
    return Level(defense=defense, level=share, cost=share, risk=risk, figures=vars(figures))


@pytest.fixture
def findings():
    recalls = {"recommendation": 0.75, "original_recall": 0.4, "popularity_recall": 0.1}
    levels = [
        level("none", 0, 0.9, utility=Utility(1, None, None, 1)),
        level(
            "hide-edges",
            0.5,
            0.1,
            changed_rows=1_200,
            utility=Utility(0.75, None, None, 1, **recalls),
        ),
        level("hide-edges", 0.99, None, refused="too few"),
    ]
    return DefendFindings(
        risk=levels[1].risk,
        caveats=[],
        levels=levels,
        risks=levels[1].risks,
        headline=None,
        remedy="hide-edges:0.5",
        undefended_risk=levels[0].risk,
        written=None,
        counts={"users": 300},
        engine={},
        attributes={},
    )


def test_the_page_names_the_remedy_its_cost_and_each_levels_verdict(findings):
    made = page(findings, SETTINGS)
    assert made.is_defended
    assert "hide-edges:0.5, which hides 50% of the friendships" in made.risk_subject
    assert made.outcome[0] == "The defense changes 1,200 rows."
    assert "keeps 75% of its recall" in made.outcome[1]
    assert made.outcome[1].endswith("Popularity alone would keep 25%.")
    assert [row[-1] for row in made.main.tables[0].rows] == ["fail", "pass", "inconclusive"]


def test_a_pass_is_for_the_defended_tables_only(findings):
    made = page(findings, SETTINGS)
    assert made.risk_subject.endswith("the risk under pseudonyms")
    assert "defense" not in made.advice.if_passing.changes  # so that it keeps to the ledger
    named = DefendSettings(attribute="city", max_risk=0.2, defense="hide-edges")
    step = page(findings, named).advice.if_passing
    assert (step.changes["defense"], step.changes["write_tables"]) == (["hide-edges:0.5"], True)
    written = replace(findings, written="hide-edges:0.5", publish=["edges"], private=["pseudonyms"])
    advice = page(written, SETTINGS).advice.if_passing.advice
    assert "publish only edges/, and not your originals. Keep pseudonyms/ private" in advice
