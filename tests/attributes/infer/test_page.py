from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from leakgauge.attributes.infer.job import audit
from leakgauge.attributes.infer.page import page
from leakgauge.attributes.judging import NotCovered
from leakgauge.attributes.rounds import as_published
from leakgauge.attributes.settings import InferSettings
from networks import town

SETTINGS = InferSettings(attribute="city", withheld="pet", max_risk=0.2)


@pytest.fixture(scope="module")
def findings(loaded_town):
    return audit(as_published(loaded_town, SETTINGS), SETTINGS, None)


def test_the_page_says_who_is_exposed_and_what_the_attacker_knew(findings):
    made = page(findings, SETTINGS)
    assert made.title == "Inferring 'city' in a network of 240 users"
    assert f"{findings.headline.right:.1%}" in made.exposed[0]
    assert f"all {len(town().behaviors):,} behaviors" in made.assumptions[0]
    assert f"of {len(town().labels())} users who disclosed it, and no other" in made.assumptions[3]
    assert "before you publish: leave 'pet' out." in made.assumptions[2]
    (table,) = made.main.tables
    assert [row[0] for row in table.rows] == ["random", "attriinfer", "stacked"]
    assert made.advice.if_leaking.job == "defend"


def test_the_next_step_withholds_the_column_that_gives_most_away(findings):
    made = page(replace(findings, leaking_column="edges.since"), SETTINGS)
    assert "'edges.since' gives most away" in made.exposed[-1]
    step = made.advice.if_leaking
    assert (step.job, step.changes) == ("infer", {"withheld": ["pet", "edges.since"]})


def test_the_page_says_what_a_pass_leaves_out(findings):
    uncovered = replace(findings, not_covered=NotCovered(["Oslo"], 2, 30, 0.05))
    gaps = page(uncovered, SETTINGS).not_covered[0]
    assert all(gap in gaps for gap in ["'Oslo'", "2 values too rare", "30 users", "under 5%"])
    narrowed = page(findings, replace(SETTINGS, risk="average")).not_covered
    assert "--risk leaves that out" in narrowed[0]


def test_several_attributes_and_a_number_each_get_their_figures(in_memory):
    ages = pd.DataFrame({"user": town().users, "attribute": "age", "value": np.arange(240) % 7})
    attributes = pd.concat([town().attributes, ages])
    settings = InferSettings(attribute=["age", "city"], methods="social", max_risk=0.2)
    found = audit(in_memory(**vars(town()) | {"attributes": attributes}), settings, None)
    made = page(found, settings)
    assert made.risk_subject == "The highest risk, that of 'city',"
    assert [row[0] for row in made.main.tables[0].rows] == ["age", "city"]
    titles = [table.title for section in made.folded for table in section.tables]
    assert titles.count(f"Estimates of the number, for {len(town().targets)} users") == 1
