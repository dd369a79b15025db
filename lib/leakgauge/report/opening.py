"""The first screen of an audit's report, which is also the end of its terminal output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from leakgauge.report.page import AuditPage
from leakgauge.sentences import counted, is_note
from leakgauge.statistics import Estimate

Summary = Mapping[str, Any]


@dataclass(frozen=True)
class Opening:
    """The parts stand in the order in which they are shown."""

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
        warnings = [warning for warning in summary["warnings"] if not is_note(warning)]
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
