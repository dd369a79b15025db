"""What a report and the terminal say first, and which charts they show."""

import pytest

from leakgauge import Estimate
from leakgauge.caveats import note
from leakgauge.report.page import Bars, Line, Lines, Page, Section, TextTable
from leakgauge.report.render import Opening, closing_lines, other_warnings, render_page, wrapped
from reports import audit_page, audit_summary

SHARE = Estimate(0.5, 0.4, 0.6)
WARNINGS = [str(note("A title was skipped.")), "Half of the ids match nobody."]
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
    summary["text"] = closing_lines(page, Opening.of(page, summary))
    first_screen, _, folded = render_page(page, summary).partition("<details>")
    for shown in (first_screen, "\n".join(summary["text"])):
        places = [shown.index(part) for part in PARTS]
        assert places == sorted(places)
        assert "A title was skipped." not in shown
    assert "A title was skipped." in folded
    assert list(other_warnings(summary)) == [WARNINGS[0]]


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
    lines = list(wrapped(closing_lines(page, Opening.of(page, summary)), 40))
    assert lines[-1].strip() == command
    assert all(len(line) <= 40 and line.isprintable() for line in lines[:-1])


@pytest.mark.parametrize(
    ("is_met", "words"), [(True, "meets --min-k 5"), (False, "does not meet --min-k 5")]
)
def test_a_further_rule_is_named_beside_the_limit(is_met, words):
    opening = Opening.of(audit_page(), audit_summary(rules={"--min-k 5": is_met}))
    assert opening.gates == "--max-risk 0.2 and --min-k 5"
    assert words in opening.reasons[0]


def test_without_a_limit_there_is_no_verdict_and_an_exact_risk_has_no_interval():
    exact = vars(Estimate(0.25, 0.25, 0.25))
    summary = audit_summary(settings={"max_risk": None}, verdict=None, risk=exact)
    text = " ".join(closing_lines(audit_page(), Opening.of(audit_page(), summary)))
    assert "There is no verdict, because no limit was set. The risk is 0.25. " in text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ((0.2, 0.1, 0.3), "rose: +0.200"),
        ((-0.2, -0.3, -0.1), "fell: -0.200"),
        ((0.2, -0.1, 0.5), "shows no clear change"),
        (None, "one of them has no risk"),
    ],
)
def test_a_change_is_called_one_only_if_its_interval_excludes_zero(change, words):
    comparison = {"change": change and vars(Estimate(*change)), "earlier_version": "0"}
    assert words in Opening.of(audit_page(), audit_summary(comparison=comparison)).reasons[-1]


@pytest.mark.parametrize("in_notebook", [False, True])
def test_a_users_text_cannot_become_markup(in_notebook):
    text = "<script>alert(1)</script>"
    table, bars = TextTable(text, [text], [[text]]), dict.fromkeys([text, "b", "c"], SHARE)
    main = Section(text, [text], [Bars(text, text, bars)], [table])
    summary = audit_summary(warnings=[text], next_step={"advice": text, "command": text})
    html = render_page(audit_page(title=text, exposed=[text], main=main), summary, in_notebook)
    assert "<script" not in html
    assert html.startswith("<div" if in_notebook else "<!doctype html>")


def test_a_page_without_a_verdict_prints_its_chosen_tables_and_still_shows_warnings():
    printed = TextTable("Sizes", ["what", "n"], [["friendships", "12"]], printed=True)
    page = Page(title="A job", main=Section("", ["Done."], tables=[printed, TextTable("", [], [])]))
    lines = closing_lines(page)
    assert lines == [
        "A job",
        "",
        "Sizes:",
        "    what         n",
        "    friendships  12",
        "",
        "Done.",
    ]
    summary = audit_summary(warnings=WARNINGS[1:], text=lines)
    assert list(other_warnings(summary)) == [f"warning: {WARNINGS[1]}"]
    assert WARNINGS[1] in render_page(page, summary).partition("<details>")[0]
