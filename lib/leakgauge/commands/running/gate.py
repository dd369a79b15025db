"""What every audit adds to its summary: its risk, verdict and change since an earlier run."""

from __future__ import annotations

from dataclasses import asdict

from leakgauge.commands.job import Outcome
from leakgauge.commands.running import comparison
from leakgauge.commands.running.comparison import Summary
from leakgauge.levels import CountLevel, largest_passing_epsilon, passing
from leakgauge.report.page import printable
from leakgauge.statistics import Estimate, Verdict, verdict

EXIT_CODES = {None: 0, "pass": 0, "fail": 3, "inconclusive": 4}


def judge(summary: Summary, outcome: Outcome, earlier: Summary | None) -> None:
    risk, limit = outcome.risk, summary["settings"]["max_risk"]

    views = summary.get("risks", ()) if outcome.needs_proof else ()

    def decide(own: Estimate | None, trusted: bool) -> Verdict | None:
        return None if limit is None else verdict(own, limit, trusted, views)

    summary["risk"] = asdict(risk) if risk else None
    summary["verdict"] = decide(risk, outcome.trusted)
    if outcome.rules:
        summary["rules"] = outcome.rules
        otherwise = summary["verdict"] or ("pass" if outcome.trusted else "inconclusive")
        summary["verdict"] = otherwise if all(outcome.rules.values()) else "fail"
    summary["trusted"] = outcome.trusted
    if outcome.levels:
        summary["levels"] = [
            {"spec": level.spec, **asdict(level)} | {"verdict": decide(level.risk, level.trusted)}
            for level in outcome.levels
        ]
        passed = [] if limit is None else passing(outcome.levels, limit)
        summary["cheapest_passing"] = passed[0].spec if passed else None
        if isinstance(outcome.levels[0], CountLevel):
            best = None if limit is None else largest_passing_epsilon(outcome.levels, limit)
            summary["largest_passing_epsilon"] = best.epsilon if best else None
    for own in summary.get("attributes", {}).values():
        own["verdict"] = decide(own["risk"] and Estimate(**own["risk"]), own["trusted"])
    if outcome.page and summary["verdict"] in outcome.page.on_verdict:
        summary["verdict_notes"] = list(outcome.page.on_verdict[summary["verdict"]])
    if earlier is not None:
        summary["comparison"] = comparison.compare(summary, earlier)
    summary["text"] += sentences(summary)


def sentences(summary: Summary) -> list[str]:
    """The verdict and the comparison, in words."""
    lines = []
    if summary.get("verdict"):
        limit = summary["settings"]["max_risk"]
        gates = [*([] if limit is None else [f"--max-risk {limit:g}"]), *summary.get("rules", ())]
        lines.append(f"Verdict at {' and '.join(gates)}: {summary['verdict']}. {_reason(summary)}")
        if len(summary.get("levels", ())) > 1:
            cheapest = summary["cheapest_passing"]
            lines[-1] += (
                f" The cheapest level that passes is {cheapest}."
                if cheapest
                else " No level passes."
            )
        lines += map(printable, summary.get("verdict_notes", ()))
    if "comparison" in summary:
        lines.append(comparison.sentence(summary))
    return lines


def _reason(summary: Summary) -> str:
    if broken := [rule for rule, is_met in summary.get("rules", {}).items() if not is_met]:
        return f"The data does not meet {' or '.join(broken)}."
    if summary["verdict"] == "pass":
        is_count = summary["risk"]["low"] == summary["risk"]["high"]
        return f"The {'data' if is_count else 'whole interval'} is within the limit."
    if summary["verdict"] == "fail":
        return "The risk is above the limit."
    if summary["risk"] is None or not summary["trusted"]:
        return "A low risk cannot be trusted here; see the warnings."
    if summary["risk"]["estimate"] > summary["settings"]["max_risk"]:
        return "The estimate is above the limit, but chance could explain it."
    return "The interval reaches past the limit."
