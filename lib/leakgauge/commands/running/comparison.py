"""--compare: the change in risk since an earlier result, in the views that both have."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from pyspark.sql import SparkSession

from leakgauge.commands.job import Job
from leakgauge.commands.options.declaring import Options
from leakgauge.commands.running.inputs import read_result
from leakgauge.errors import InputError
from leakgauge.statistics import Estimate, change, strongest_known

Summary = dict[str, Any]

# Settings that cannot move a risk.
_BESIDE_THE_POINT = ("compare", "max_risk", "summary_only", "write_release")


def read_earlier(job: Job, options: Options, spark: SparkSession) -> Summary | None:
    """The summary that --compare names, if it measured the same thing."""
    if not options.get("compare"):
        return None
    folder, earlier = read_result(spark, options["compare"])
    if earlier["job"] != job.name:
        raise InputError(f"--compare {folder} is a result of {earlier['job']}, not of {job.name}")
    for name in job.subject:
        before, now = earlier["settings"].get(name), options[name]
        are_lists = isinstance(before, list) and isinstance(now, list)
        if sorted(before) != sorted(now) if are_lists else before != now:
            raise InputError(f"--compare {folder} audited --{name} {before!r}, not {now!r}")
    return earlier


def compare(summary: Summary, earlier: Summary) -> Summary:
    """A result from before there were views holds the risk in the view `average`."""
    now, before, by_view = _estimate(summary["risk"]), _estimate(earlier["risk"]), {}
    if "risks" in summary:
        ours, theirs = (_by_view(own) for own in (summary, earlier))
        views = [view for view in ours if view in theirs]
        if set(ours) != set(theirs):
            now, before = (strongest_known([own[view] for view in views]) for own in (ours, theirs))
        changes = {view: _change(ours[view], theirs[view]) for view in views}
        by_view = {"views": views, "changes": changes}
    return {
        "risk": now and asdict(now),
        "earlier_risk": before and asdict(before),
        "earlier_finished_at": earlier["finished_at"],
        "earlier_version": earlier["leakgauge_version"],
        "change": _change(now, before),
        **by_view,
        "changed_settings": [
            name
            for name, value in summary["settings"].items()
            if name not in _BESIDE_THE_POINT and earlier["settings"].get(name, value) != value
        ],
    }


def _estimate(saved: dict[str, float] | None) -> Estimate | None:
    return Estimate(**saved) if saved else None


def _by_view(summary: Summary) -> dict[str, Estimate | None]:
    risks = summary.get("risks", {"average": summary["risk"]})
    return {view: _estimate(risk) for view, risk in risks.items()}


def _change(now: Estimate | None, before: Estimate | None) -> dict[str, float] | None:
    return asdict(change(now, before)) if now and before else None


def sentence(summary: Summary) -> str:
    comparison = summary["comparison"]
    views = comparison.get("views")
    if comparison["change"] is None:
        reason = "they have no view in common" if views == [] else "one of them has no risk"
        return f"The change since the earlier result is unknown: {reason}."
    moved = Estimate(**comparison["change"])
    trend = "rose" if moved.low > 0 else "fell" if moved.high < 0 else "shows no clear change"
    text = (
        f"Since the earlier result the risk {trend}: {moved.estimate:+.3f} "
        f"({moved.low:+.3f} to {moved.high:+.3f})."
    )
    if views and (views != list(summary["risks"]) or "risk" in comparison["changed_settings"]):
        text += f" That compares only the views that both results have: {', '.join(views)}."
    if comparison["earlier_version"] != summary["leakgauge_version"]:
        text += f" leakgauge {comparison['earlier_version']} made it, and its attacks may differ."
    return text
