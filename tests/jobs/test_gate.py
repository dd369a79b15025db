"""From findings to a verdict and a next step, without Spark."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge import Estimate
from leakgauge.caveats import Caveat, doubt, note, warning
from leakgauge.jobs import gate
from leakgauge.jobs.next_step import next_step
from leakgauge.levels import Findings, Level
from leakgauge.outcome import Outcome
from leakgauge.report.page import Advice, NextStep
from leakgauge.report.render import comparison_sentence
from running import settings_of

LOW, HIGH, WIDE = Estimate(0.05, 0.0, 0.1), Estimate(0.5, 0.4, 0.6), Estimate(0.1, 0.0, 0.4)
RISKS = st.none() | st.lists(st.floats(0, 1), min_size=3, max_size=3).map(sorted).map(
    lambda ends: Estimate(ends[1], ends[0], ends[2])
)
CAVEATS = st.lists(st.sampled_from([doubt("d"), warning("w"), note("n")]))


def judged(risk, caveats=(), limit=0.2, levels=(), summary=(), **outcome):
    summary = dict(summary)
    gate.judge(
        summary, Outcome(Findings(risk=risk, caveats=caveats, levels=levels), **outcome), limit
    )
    return summary


@pytest.mark.parametrize(
    ("risk", "caveats", "code"),
    [
        (LOW, [], 0),
        (LOW, [warning("w"), note("n")], 0),
        (LOW, [note("n"), doubt("d")], 4),
        (WIDE, [], 4),
        (None, [], 4),
        (HIGH, [], 3),
        (HIGH, [doubt("d")], 3),
    ],
)
def test_the_exit_code(risk, caveats, code):
    assert gate.EXIT_CODES[judged(risk, caveats)["verdict"]] == code
    assert judged(risk, caveats, limit=None)["verdict"] is None


@given(RISKS, CAVEATS, st.floats(0, 1), st.dictionaries(st.sampled_from("ab"), st.booleans()))
def test_a_pass_needs_the_whole_interval_no_doubt_and_every_rule(risk, caveats, limit, rules):
    is_safe = risk and risk.high <= limit and doubt("d") not in caveats and all(rules.values())
    assert (judged(risk, caveats, limit, rules=rules)["verdict"] == "pass") == bool(is_safe)


@pytest.mark.parametrize(
    ("is_met", "caveats", "verdict"),
    [(True, [], "pass"), (True, [doubt("d")], "inconclusive"), (False, [doubt("d")], "fail")],
)
def test_a_rule_gives_a_verdict_without_a_limit(is_met, caveats, verdict):
    assert judged(HIGH, caveats, None, rules={"--min-k 5": is_met})["verdict"] == verdict


@pytest.mark.parametrize(("needs_proof", "verdict"), [(True, "inconclusive"), (False, "fail")])
def test_the_worst_of_several_views_may_be_chance(needs_proof, verdict):
    views = {"risks": {"average": None, "value": None}}
    assert (
        judged(Estimate(0.3, 0, 0.7), summary=views, needs_proof=needs_proof)["verdict"] == verdict
    )


def test_the_cheapest_level_that_passes_has_no_doubt():
    def level(epsilon, cost, risk, *caveats):
        figures = {"epsilon": epsilon}
        return Level(
            defense="laplace", level=epsilon, cost=cost, risk=risk, caveats=caveats, figures=figures
        )

    levels = [level(4, 1, HIGH), level(2, 2, LOW, doubt("d")), level(0.5, 8, LOW), level(1, 4, LOW)]
    summary = judged(HIGH, levels=levels)
    assert [own["verdict"] for own in summary["levels"]] == ["fail", "inconclusive", "pass", "pass"]
    assert (summary["cheapest_passing"], summary["largest_passing_epsilon"]) == ("laplace:1", 1)


@given(st.sampled_from([doubt, warning, note]), st.text().map("A{}".format))
def test_a_stored_caveat_keeps_its_severity(make, text):
    assert Caveat.from_stored(str(make(text)), is_doubt=make is doubt) == make(text)


@pytest.mark.parametrize(
    ("risk", "caveats", "limit", "words"),
    [
        (HIGH, [], 0.2, "defend --attribute city --graph g --max-risk 0.2 --out o-defended"),
        (LOW, [], 0.2, "infer --attribute city --graph g --max-risk 0.2 --compare o --out o-later"),
        (
            LOW,
            [doubt("d")],
            0.2,
            "infer --attribute city --graph g --max-risk 0.2 --out o --overwrite",
        ),
        (LOW, [], None, "infer --attribute city --graph g --max-risk 0.2 --out o-gated"),
    ],
)
def test_the_next_command_follows_from_the_verdict_and_names_no_user(risk, caveats, limit, words):
    flags = ["--graph=g", "--attribute=city", "--explain=ann", "--compare=last", "--top-k=3"]
    settings = settings_of("infer", *flags, *([f"--max-risk={limit}"] if limit else []))
    summary = judged(risk, caveats, limit, summary={"spark": {"master": "local"}})
    advice = Advice(NextStep("Defend it:", "defend", folder_suffix="defended"))
    assert shlex.split(next_step(settings, "o", advice, summary)["command"])[1:] == words.split()


def result(headline, **views):
    def estimate(risk):
        return {"estimate": risk, "low": risk - 0.01, "high": risk + 0.01}

    risks = {"risks": {view: estimate(risk) for view, risk in views.items()}} if views else {}
    about = {"settings": {}, "finished_at": "", "leakgauge_version": "1"}
    return {"risk": estimate(headline), **risks, **about}


@pytest.mark.parametrize(
    ("earlier", "change", "words"),
    [
        (result(0.1), 0, "both results have: average."),
        (result(0.7, average=0.1, value=0.7), 0.2, "the risk rose"),
        (result(0.95, value=0.9, surest=0.95), 0, "both results have: value."),
        (result(0.5, surest=0.5), None, "no view in common"),
    ],
)
def test_results_are_compared_in_the_views_that_both_have(earlier, change, words):
    now = result(0.9, average=0.1, value=0.9)
    now["comparison"] = found = gate.compare(now, earlier, [])
    assert (found["change"] and found["change"]["estimate"]) == pytest.approx(change)
    assert words in comparison_sentence(now)
