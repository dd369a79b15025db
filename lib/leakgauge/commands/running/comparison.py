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

_NO_EFFECT_ON_RISK = ("compare", "max_risk", "summary_only", "write_release")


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
        "changed_settings": [
            name
            for name, value in summary["settings"].items()
            if name not in _NO_EFFECT_ON_RISK and earlier["settings"].get(name, value) != value
        ],
    }


def _estimate(saved: dict[str, float] | None) -> Estimate | None:
    return Estimate(**saved) if saved else None


def _by_view(summary: Summary) -> dict[str, Estimate | None]:
    risks = summary.get("risks", {"average": summary["risk"]})
    return {view: _estimate(risk) for view, risk in risks.items()}


def _change(now: Estimate | None, before: Estimate | None) -> dict[str, float] | None:
    return asdict(change(now, before)) if now and before else None
