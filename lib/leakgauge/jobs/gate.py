"""What every audit adds to its summary: its risk, its verdict, and the change since --compare."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from pyspark.sql import SparkSession

from leakgauge.errors import InputError
from leakgauge.levels import largest_passing_epsilon, passing
from leakgauge.outcome import Outcome, read_result
from leakgauge.runs.identity import RunIdentity
from leakgauge.sentences import quoted
from leakgauge.settings import AuditSettings
from leakgauge.statistics import Estimate, Verdict, change, strongest_known, verdict

Summary = dict[str, Any]

EXIT_CODES = {None: 0, "pass": 0, "fail": 3, "inconclusive": 4}
_RISK_NEUTRAL = ("compare", "ledger", "max_certain", "max_risk", "summary_only", "write_release")


def judge(summary: Summary, outcome: Outcome, limit: float | None) -> None:
    """Add the risk and the verdict, of the whole and of each level and attribute."""
    findings = outcome.findings
    views = summary.get("risks", ()) if outcome.needs_proof else ()

    def decide(risk: Estimate | None, trusted: bool) -> Verdict | None:
        return None if limit is None else verdict(risk, limit, trusted, views)

    summary["risk"] = asdict(findings.risk) if findings.risk else None
    summary["verdict"] = decide(findings.risk, findings.trusted)
    if outcome.rules:
        summary["rules"] = dict(outcome.rules)
        otherwise = summary["verdict"] or ("pass" if findings.trusted else "inconclusive")
        summary["verdict"] = otherwise if all(outcome.rules.values()) else "fail"
    summary["trusted"] = findings.trusted
    if levels := findings.levels:
        summary["levels"] = [
            level.record() | {"verdict": None if limit is None else level.verdict(limit, views)}
            for level in levels
        ]
        passed = [] if limit is None else passing(levels, limit)
        summary["cheapest_passing"] = passed[0].spec if passed else None
        if "epsilon" in summary["levels"][0]:
            best = None if limit is None else largest_passing_epsilon(levels, limit)
            summary["largest_passing_epsilon"] = best.epsilon if best else None
    for attribute in summary.get("attributes", {}).values():
        attribute["verdict"] = decide(_estimate(attribute["risk"]), attribute["trusted"])


def read_earlier(
    settings: AuditSettings, identity: RunIdentity, spark: SparkSession
) -> Summary | None:
    """The summary that --compare names, if it measured the same thing."""
    if not settings.compare:
        return None
    folder, earlier = read_result(spark, settings.compare)
    if (job := earlier["job"]) != settings.job:
        raise InputError(f"--compare {folder} is a result of {job}, not of {settings.job}")
    if bool(earlier["settings"].get("table")) != bool(identity.settings.get("table")):
        raise InputError(f"--compare {folder} audited another kind of data than this run")
    for name in (name for name, option in settings.options.items() if option.is_subject):
        before, now = (
            sorted(value) if isinstance(value, list) else [value]
            for value in (
                identity.restated(name, earlier["settings"][name]),
                identity.settings[name],
            )
        )
        if before != now:
            raise InputError(
                f"--compare {folder} audited --{name} {quoted(before)}, not {quoted(now)}"
            )
    return earlier


def compare(summary: Summary, earlier: Summary, changed_settings: list[str]) -> Summary:
    """The change in risk, in the views that both results have."""
    now, before, by_view = _estimate(summary["risk"]), _estimate(earlier["risk"]), {}
    if "risks" in summary:
        ours, theirs = _by_view(summary), _by_view(earlier)
        views = [view for view in ours if view in theirs]
        if set(ours) != set(theirs):
            now = strongest_known([ours[view] for view in views])
            before = strongest_known([theirs[view] for view in views])
        changes = {view: _change(ours[view], theirs[view]) for view in views}
        by_view = {"views": views, "changes": changes}
    return {
        "risk": now and asdict(now),
        "earlier_risk": before and asdict(before),
        "earlier_finished_at": earlier["finished_at"],
        "earlier_version": earlier["leakgauge_version"],
        "change": _change(now, before),
        **by_view,
        "changed_settings": [name for name in changed_settings if name not in _RISK_NEUTRAL],
    }


def _estimate(saved: dict[str, float] | None) -> Estimate | None:
    return Estimate(**saved) if saved else None


def _by_view(summary: Summary) -> dict[str, Estimate | None]:
    """A stored result without views holds its risk in the first view that its job has now."""
    only_view = "singled_out" if summary.get("job") in ("reidentify", "anonymize") else "average"
    risks = summary.get("risks", {only_view: summary["risk"]})
    return {view: _estimate(risk) for view, risk in risks.items()}


def _change(now: Estimate | None, before: Estimate | None) -> dict[str, float] | None:
    return asdict(change(now, before)) if now and before else None
