"""A page as HTML, and as the lines with which a command ends. Both open with the same verdict."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jinja2

from leakgauge.caveats import Caveat, note
from leakgauge.report.page import AuditPage, Page, Section, TextTable, printable
from leakgauge.sentences import counted
from leakgauge.statistics import Estimate

Summary = Mapping[str, Any]

MOST_MAIN_CHARTS = 3
BULLET = "  - "
VERBATIM = "    "  # marks the rows of tables and commands, which must not be wrapped


def _caveat_texts(summary: Summary, notes: bool) -> list[str]:
    """Either the notes, or the other caveats. `warnings` is read, as every stored result has it."""
    caveats = map(Caveat.from_stored, summary["warnings"])
    return [caveat.text for caveat in caveats if (caveat.severity == "note") == notes]


@dataclass(frozen=True)
class Opening:
    """The first screen of an audit's report. Its parts stand in the order of showing."""

    verdict: str | None
    heading: str  # the verdict, with what a pass depends on
    gates: str  # such as "--max-risk 0.2 and --min-k 5"; empty without a verdict
    reasons: list[str]
    exposed: list[str]
    warnings: list[str]  # those that weaken the verdict
    not_covered: list[str]
    assumptions: list[str]
    advice: str
    command: str | None

    @classmethod
    def of(cls, page: AuditPage, summary: Summary) -> Opening:
        limit = summary["settings"]["max_risk"]
        gates = [] if limit is None else [f"--max-risk {limit:g}"]
        warnings = _caveat_texts(summary, notes=False)
        return cls(
            verdict=summary["verdict"],
            heading=_heading(summary["verdict"], page.is_defended, len(warnings)),
            gates=" and ".join([*gates, *summary.get("rules", ())]),
            reasons=list(_reasons(page, summary)),
            exposed=list(page.exposed),
            warnings=warnings,
            not_covered=list(page.not_covered) if summary["verdict"] == "pass" else [],
            assumptions=list(page.assumptions),
            **summary["next_step"],
        )


def _heading(verdict: str | None, is_defended: bool, warnings: int) -> str:
    if verdict != "pass":
        return (verdict or "no verdict").capitalize()
    conditions = ["a defense"] if is_defended else []
    if warnings:
        conditions.append(counted(warnings, "warning"))
    return f"Pass, with {' and '.join(conditions)}" if conditions else "Pass"


def _reasons(page: AuditPage, summary: Summary) -> Iterator[str]:
    rules = summary.get("rules", {})
    if broken := [rule for rule, is_met in rules.items() if not is_met]:
        yield f"The data does not meet {' or '.join(broken)}."
    elif rules:
        yield f"The data meets {' and '.join(rules)}."
    if page.rule_meaning:
        yield page.rule_meaning
    if summary["risk"] is None:
        yield "No risk could be measured, which does not make the data safe."
    else:
        risk, limit = Estimate(**summary["risk"]), summary["settings"]["max_risk"]
        against_limit = "" if limit is None else _against_limit(risk, limit, summary["verdict"])
        yield f"{page.risk_subject} is {_with_interval(risk)}{against_limit}."
        if not summary["trusted"] and summary["verdict"] != "fail":
            yield "The real risk may be higher, for a reason that the warnings give."
        yield page.risk_meaning
    yield from page.outcome
    if "comparison" in summary:
        yield comparison_sentence(summary)


def _with_interval(risk: Estimate) -> str:
    if risk.low == risk.high:
        return f"{risk.estimate:.3g}"
    return f"{risk.estimate:.3f} (95% interval {risk.low:.3f} to {risk.high:.3f})"


def _against_limit(risk: Estimate, limit: float, verdict: str) -> str:
    if risk.high <= limit:
        return f", which is within the limit of {limit:g}"
    if risk.estimate <= limit:
        return f", so it may or may not be within the limit of {limit:g}"
    if verdict == "fail":
        return f", which is above the limit of {limit:g}"
    return f", which is above the limit of {limit:g}, but chance could explain that"


def comparison_sentence(summary: Summary) -> str:
    comparison = summary["comparison"]
    views = comparison.get("views")
    if comparison["change"] is None:
        reason = "they have no view in common" if views == [] else "one of them has no risk"
        return f"The change since the earlier result is unknown: {reason}."
    change = Estimate(**comparison["change"])
    trend = "rose" if change.low > 0 else "fell" if change.high < 0 else "shows no clear change"
    text = (
        f"Since the earlier result the risk {trend}: {change.estimate:+.3f} "
        f"({change.low:+.3f} to {change.high:+.3f})."
    )
    if views and (views != list(summary["risks"]) or "risk" in comparison["changed_settings"]):
        text += f" That compares only the views that both results have: {', '.join(views)}."
    if comparison["earlier_version"] != summary["leakgauge_version"]:
        text += f" leakgauge {comparison['earlier_version']} made it, and its attacks may differ."
    return text


def render_page(page: Page, summary: Summary, in_notebook: bool = False) -> str:
    """A whole page, or for a notebook one element, whose styles apply to itself alone."""
    from leakgauge.report import charts  # matplotlib takes most of a second to load

    main, folded, opening = page.main, list(page.folded), None
    if isinstance(page, AuditPage):
        opening, drawn = Opening.of(page, summary), main.shown_charts
        main = replace(main, charts=drawn[:MOST_MAIN_CHARTS])
        folded.insert(0, Section("More charts of the risk", charts=drawn[MOST_MAIN_CHARTS:]))
    notes = _caveat_texts(summary, notes=True)
    folded.append(Section("Notes that do not weaken the result", notes))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("leakgauge.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = environment.get_template("report.html.jinja").render(
        page=page,
        opening=opening,
        warnings=_caveat_texts(summary, notes=False),
        main=main,
        folded=[section for section in folded if not section.is_empty],
        summary=summary,
        in_notebook=in_notebook,
        image_uri=charts.image_uri,
        alt_text=charts.alt_text,
    )
    return html.lstrip()


def closing_lines(page: Page, opening: Opening | None = None) -> list[str]:
    """A page for the terminal. Its tables come first, so that the verdict stays on the screen."""
    lines = [page.title]
    for table in page.main.shown_tables:
        if table.printed:
            lines += ["", *_table_lines(table)]
    lines += ["", *(_opening_lines(opening) if opening else page.main.sentences)]
    return [printable(line) for line in lines]


def other_warnings(summary: Summary) -> Iterator[str]:
    """The warnings and notes that the summary's own lines do not already show."""
    for text in _caveat_texts(summary, notes=False):
        if _warning_line(text) not in summary["text"]:
            yield printable(f"warning: {text}")
    for text in _caveat_texts(summary, notes=True):
        yield printable(str(note(text)))


def _warning_line(warning: str) -> str:
    return printable(f"{BULLET}warning: {warning}")


def wrapped(lines: Sequence[str], width: int) -> Iterator[str]:
    """The lines, broken between words to fit a terminal."""
    for line in lines:
        if not line or line.startswith(VERBATIM):
            yield line
            continue
        indent = " " * len(BULLET) if line.startswith(BULLET) else ""
        yield from textwrap.wrap(
            line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )


def _table_lines(table: TextTable) -> Iterator[str]:
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield f"{table.title}:"
    for row in rows:
        yield VERBATIM + "  ".join(map(str.ljust, row, widths)).rstrip()
    if table.caption:
        yield table.caption


def _opening_lines(opening: Opening) -> Iterator[str]:
    if opening.verdict:
        yield f"Verdict at {opening.gates}: {opening.verdict}."
    else:
        yield "There is no verdict, because no limit was set."
    yield " ".join(opening.reasons)
    lists = {
        "Who is exposed": [BULLET + line for line in opening.exposed],
        "Warnings that weaken this result": [_warning_line(line) for line in opening.warnings],
        "What the pass does not cover": [BULLET + line for line in opening.not_covered],
        "What the attacker is assumed to know": [BULLET + line for line in opening.assumptions],
    }
    for heading, lines in lists.items():
        if lines:
            yield from ["", f"{heading}:", *lines]
    yield from ["", f"Next: {opening.advice}"]
    if opening.command:
        yield VERBATIM + opening.command
