"""What a report and the terminal say first, and which charts they show."""

import pytest

from leakgauge import Estimate
from leakgauge.report import render as terminal
from leakgauge.report.page import Bars, Line, Lines, Section
from leakgauge.report.render import Opening, render_page
from leakgauge.sentences import as_note
from reports import audit_page, audit_summary

SHARE = Estimate(0.5, 0.4, 0.6)
WARNINGS = [as_note("A title was skipped."), "Half of the ids match nobody."]
PARTS = [
    "within the limit",
    "Ten are exposed.",
    "Half of the ids match nobody.",
    "Rare values.",
    "It knows the keys.",
    "Run this:",
]


def test_the_page_and_the_terminal_have_one_order_and_put_notes_aside():
    page, summary = audit_page(), audit_summary(warnings=WARNINGS)
    summary["text"] = terminal.closing_lines(page, Opening.of(page, summary))
    first_screen, _, folded = render_page(page, summary).partition("<details>")
    for shown in (first_screen, "\n".join(summary["text"])):
        places = [shown.index(part) for part in PARTS]
        assert places == sorted(places)
        assert "A title was skipped." not in shown
    assert "A title was skipped." in folded
    assert list(terminal.other_warnings(summary)) == [WARNINGS[0]]


@pytest.mark.parametrize(
    ("warnings", "is_defended", "heading"),
    [
        (WARNINGS[:1], False, "Pass"),
        (WARNINGS, False, "Pass, with 1 warning"),
        (WARNINGS, True, "Pass, with a defense and 1 warning"),
    ],
)
def test_a_pass_says_what_it_depends_on(warnings, is_defended, heading):
    page, summary = audit_page(is_defended=is_defended), audit_summary(warnings=warnings)
    assert Opening.of(page, summary).heading == heading
    assert ("verdict pass weakened" in render_page(page, summary)) == (len(warnings) > 1)


@pytest.mark.parametrize(
    ("verdict", "risk", "trusted", "words"),
    [
        ("fail", (0.5, 0.4, 0.6), True, "which is above the limit of 0.2."),
        ("inconclusive", (0.3, 0.0, 0.6), True, "chance could explain that"),
        ("inconclusive", (0.1, 0.0, 0.3), True, "may or may not be within"),
        ("inconclusive", (0.0, 0.0, 0.1), False, "The real risk may be higher"),
        (None, (0.0, 0.0, 0.1), False, "The real risk may be higher"),
        ("inconclusive", None, False, "does not make the data safe"),
    ],
)
def test_a_verdict_gives_its_reason(verdict, risk, trusted, words):
    risk = risk and vars(Estimate(*risk))
    opening = Opening.of(audit_page(), audit_summary(verdict=verdict, risk=risk, trusted=trusted))
    assert words in " ".join(opening.reasons)
    assert opening.not_covered == []


def test_charts_of_one_or_two_points_are_left_out_and_a_fourth_folds_away():
    nothing = Estimate(0, 0, 0)
    theory = Line("theory", [1, 2, 3], [0.1, 0.2, 0.3], dashed=True)
    sparse = [
        Bars("sparse", "", {"a": SHARE, "b": SHARE}),
        Bars("sparse", "", {"a": SHARE, "b": nothing, "c": nothing}),
        Lines("sparse", "", "", [Line("measured", [1, 2], [0.1, 0.2]), theory]),
    ]
    full = [Bars("full", "", dict.fromkeys("abc", SHARE))] * 4
    html = render_page(audit_page(main=Section("", charts=sparse + full)), audit_summary())
    shown, _, folded = html.partition("<details>")
    assert (shown.count("<img"), folded.count("<img"), "sparse" in html) == (3, 1, False)


def test_terminal_lines_wrap_but_a_command_stays_whole_and_text_cannot_steer():
    page = audit_page(title="a\x1b[2Jb", exposed=["word " * 30])
    command = "leakgauge demo" + " --flag" * 20
    summary = audit_summary(next_step={"advice": "Run:", "command": command})
    lines = list(terminal.wrapped(terminal.closing_lines(page, Opening.of(page, summary)), 40))
    assert lines[-1].strip() == command
    assert all(len(line) <= 40 and line.isprintable() for line in lines[:-1])
