"""What every audit adds to its summary: its risk, verdict and change since an earlier run."""

from __future__ import annotations

from dataclasses import asdict

from leakgauge.commands.job import Outcome
from leakgauge.commands.running import comparison
from leakgauge.commands.running.comparison import Summary
from leakgauge.levels import CountLevel, largest_passing_epsilon, passing
from leakgauge.statistics import Estimate, Verdict, verdict

EXIT_CODES = {None: 0, "pass": 0, "fail": 3, "inconclusive": 4}


def judge(summary: Summary, outcome: Outcome, earlier: Summary | None) -> None:
    limit = summary["settings"]["max_risk"]
    views = summary.get("risks", ()) if outcome.needs_proof else ()

    def decide(risk: Estimate | None, trusted: bool) -> Verdict | None:
        return None if limit is None else verdict(risk, limit, trusted, views)

    summary["risk"] = asdict(outcome.risk) if outcome.risk else None
    summary["verdict"] = decide(outcome.risk, outcome.trusted)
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
    for attribute in summary.get("attributes", {}).values():
        risk = attribute["risk"] and Estimate(**attribute["risk"])
        attribute["verdict"] = decide(risk, attribute["trusted"])
    if earlier is not None:
        summary["comparison"] = comparison.compare(summary, earlier)
