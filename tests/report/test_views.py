"""How a report words the three views, and whom it calls exposed."""

from dataclasses import replace

import pytest

from leakgauge.report import views
from leakgauge.risk.assessment import Group
from leakgauge.statistics import Estimate

CLEAR, UNCLEAR = Estimate(0.4, 0.3, 0.5), Estimate(0.1, 0.0, 0.3)
EVERYONE = Group(view="average", attack="a", scored=900, right=0.7, baseline=0.5, people=12_345)
HOLDERS = replace(EVERYONE, view="value", value="Oslo")
SUREST = replace(EVERYONE, view="surest", share=0.05)


@pytest.mark.parametrize(
    ("group", "words"),
    [
        (EVERYONE, "gets the city right for 70.0% of all users"),
        (HOLDERS, "finds 70.0% of the users whose city is 'Oslo'"),
        (replace(HOLDERS, value="above 30", is_one_value=False), "whose city is above 30"),
        (SUREST, "the 5% of users it is surest of, and gets the city right for 70.0%"),
        (replace(SUREST, is_one_value=False), "tells whether the city is above or below"),
    ],
)
def test_a_figure_stands_beside_its_baseline_and_only_a_clear_leak_counts_people(group, words):
    clear, unclear = (views.exposure(group, risk, "the city", "users") for risk in (CLEAR, UNCLEAR))
    assert all(words in sentence and "50.0%" in sentence for sentence in (clear, unclear))
    assert "about 12,000 people" in clear
    assert unclear.startswith("No attack clearly beats guessing.")
    assert "12,000" not in unclear


def test_a_view_that_was_not_judged_is_said_to_be_so():
    risks = {"average": CLEAR, "value": None}
    rows = views.views_table(risks, {"average": EVERYONE}, "").rows
    assert [row[2] for row in rows] == ["everyone", "could not be judged"]
    (sentence,) = views.left_out_by_choice(risks)
    assert "(surest) was not judged" in sentence
    assert list(views.views_chart(risks, 0.2, "").bars) == ["everyone"]


@pytest.mark.parametrize(("risk", "is_explained"), [(UNCLEAR, True), (CLEAR, False)])
def test_the_chart_explains_an_unclear_bar_that_reaches_past_the_limit(risk, is_explained):
    caption = views.views_chart({"value": risk}, 0.2, "").caption
    assert ("a pass does not cover it" in caption) == is_explained
