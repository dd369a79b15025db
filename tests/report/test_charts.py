"""Each kind of chart is drawn, with its labels as plain text."""

import base64
from xml.etree import ElementTree

import pytest

from leakgauge.report.charts import BLUE_BAR, RED_BAR, alt_text, image_uri
from leakgauge.report.page import Bars, Line, Lines
from leakgauge.statistics import Estimate

LABEL = "$x^$ <b> & 東京"
LOW, HIGH = Estimate(0.1, 0.0, 0.3), Estimate(0.5, 0.4, 0.6)


def svg_of(chart):
    return base64.b64decode(image_uri(chart).partition(",")[2]).decode()


@pytest.mark.parametrize(
    "chart",
    [
        Bars("", "share", {LABEL: HIGH, "guessing": LOW}, baseline="guessing"),
        Bars("", "share", {LABEL: HIGH}, beside={LABEL: 0.2}),
        Lines("", "x", "y", [Line(LABEL, [0, 1, 100], [LOW, LOW, HIGH])], log_x=True),
        Lines("", "x", "y", [Line(LABEL, [1, 2], [0, 0], on_right=True)], right_axis="error"),
    ],
)
def test_a_chart_is_valid_svg_and_shows_a_users_label_as_it_is(chart):
    assert LABEL in ElementTree.fromstring(svg_of(chart)).itertext()


@pytest.mark.parametrize(("risk", "colour"), [(LOW, BLUE_BAR), (HIGH, RED_BAR)])
def test_a_bar_is_red_just_if_its_estimate_is_above_the_limit(risk, colour):
    svg = svg_of(Bars("", "risk", {"a": risk}, limit=0.2, is_risk=True))
    assert [each for each in (BLUE_BAR, RED_BAR) if each in svg] == [colour]


def test_the_same_chart_gives_the_same_image_and_its_figures_in_words():
    chart = Bars("", "risk", {"a": LOW, "b": HIGH}, is_risk=True)
    assert image_uri(chart) == image_uri(chart)
    assert alt_text(chart) == "A bar chart of risk. a: 0.10; b: 0.50."
