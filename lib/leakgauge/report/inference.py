"""An attribute-inference audit in words, tables and charts."""

from __future__ import annotations

from leakgauge.attributes.audit import Findings
from leakgauge.attributes.methods import METHODS
from leakgauge.report.page import Bars, Line, Lines, Page, TextTable
from leakgauge.statistics import Estimate


def terminal_lines(findings: Findings, generated: bool) -> list[str]:
    table = _first_guesses(findings)
    shown = [f"{table.title}:", "", *table.as_text(), ""] if table.rows else []
    return [_title(findings, generated), *shown, *_verdict(findings)]


def page(findings: Findings, generated: bool) -> Page:
    charts: list[Bars | Lines] = []
    tables = []
    if findings.counts["scored_users"]:
        precisions = {name: score.top_k[0].precision for name, score in findings.methods.items()}
        charts.append(
            Bars("How often the first guess is right", "top-1 precision", precisions, "random")
        )
        tables += [_first_guesses(findings), _top_k(findings)]
    lines = [
        Line(name, list(range(1, len(trace.errors) + 1)), trace.errors)
        for name, trace in findings.propagation.items()
        if any(trace.errors)
    ]
    if lines:
        last = max(len(line.x) for line in lines)
        limit = Line("stopping rule", [1, last], [findings.settings.tolerance] * 2, dashed=True)
        charts.append(Lines("Convergence", "step", "relative change", [*lines, limit], log_y=True))
    counts = [
        [name.replace("_", " "), f"{count:,}"] for name, count in findings.counts.items() if count
    ]
    tables.append(TextTable("The data", ["what", "count"], counts))
    shape = findings.shape
    assumptions = [
        f"All {shape.edges:,} friendships and all {shape.behaviors:,} behaviors.",
        f"The attribute of {findings.counts['training_users']:,} users who disclosed it, and no "
        "other attribute.",
        "Nothing from outside this data. An attacker who has more can do better.",
        "The score comes from users who disclosed the attribute, who may differ from those "
        "who did not.",
    ]
    return Page(_title(findings, generated), _verdict(findings), charts, tables, assumptions)


def _title(findings: Findings, generated: bool) -> str:
    origin = "a generated network" if generated else "a network"
    return (
        f"Inferring {findings.settings.attribute!r} in {origin} of {findings.shape.users:,} users"
    )


def _verdict(findings: Findings) -> list[str]:
    risk, name = findings.risk, findings.strongest_method
    if risk is None or name is None:
        return ["The risk could not be judged; see the warnings. That does not make the data safe."]
    attack, guess = (findings.methods[method].top_k[0].precision for method in (name, "random"))
    advice = (
        f"Publishing this data gives away {findings.settings.attribute!r} for users who hid it. "
        "Withhold or thin out what the attack uses, and audit again."
        if risk.low > 0
        else "No attack clearly beats guessing, which does not prove the data safe."
    )
    return [
        f"The strongest attack, {name}, is right for {attack.estimate:.1%} of users; guessing, "
        f"for {guess.estimate:.1%}.",
        f"Risk: {risk}, where 0 is no better than guessing and 1 is always right.",
        advice,
    ]


def _percent(share: Estimate) -> str:
    return f"{share.estimate:.1%} ({share.low:.1%} to {share.high:.1%})"


def _first_guesses(findings: Findings) -> TextTable:
    rows = [
        [name, METHODS[name].knows, _percent(score.top_k[0].precision)]
        for name, score in findings.methods.items()
        if score.top_k
    ]
    scored = findings.counts["scored_users"]
    title = f"First guesses for {scored:,} users whose answer was hidden from the attack"
    return TextTable(title, ["method", "what it uses", "right (95% interval)"], rows)


def _top_k(findings: Findings) -> TextTable:
    rows = [
        [name, str(top.k), str(top.precision), str(top.recall), str(top.f_score)]
        for name, score in findings.methods.items()
        for top in score.top_k
    ]
    return TextTable("The K best guesses", ["method", "K", "precision", "recall", "F-score"], rows)
