"""What every audit adds to its summary: its risk, verdict and change since an earlier run."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from pyspark.sql import SparkSession

from leakgauge.commands.job import Job, Options, Outcome
from leakgauge.errors import InputError
from leakgauge.levels import passing
from leakgauge.runs.results import read_summary
from leakgauge.runs.storage import Location
from leakgauge.statistics import Estimate, change, verdict

Summary = dict[str, Any]

EXIT_CODES = {None: 0, "pass": 0, "fail": 3, "inconclusive": 4}
_BESIDE_THE_POINT = ("compare", "max_risk", "summary_only")  # settings that cannot move a risk


def read_earlier(job: Job, options: Options, spark: SparkSession) -> Summary | None:
    """The summary that --compare names, if it measured the same thing."""
    if not options.get("compare"):
        return None
    folder = Location.of(spark, options["compare"])
    earlier = read_summary(folder)
    if earlier["job"] != job.name:
        raise InputError(f"--compare {folder} is a result of {earlier['job']}, not of {job.name}")
    for name in job.subject:
        if earlier["settings"].get(name) != options[name]:
            raise InputError(
                f"--compare {folder} audited --{name} {earlier['settings'].get(name)!r}, not "
                f"{options[name]!r}"
            )
    return earlier


def judge(summary: Summary, outcome: Outcome, earlier: Summary | None) -> None:
    risk, limit = outcome.risk, summary["settings"]["max_risk"]
    summary["risk"] = asdict(risk) if risk else None
    summary["verdict"] = None if limit is None else verdict(risk, limit, outcome.trusted)
    summary["trusted"] = outcome.trusted
    if outcome.levels:
        summary["levels"] = [
            {"spec": level.spec, **asdict(level)}
            | {"verdict": None if limit is None else verdict(level.risk, limit, level.trusted)}
            for level in outcome.levels
        ]
        passed = [] if limit is None else passing(outcome.levels, limit)
        summary["cheapest_passing"] = passed[0].spec if passed else None
    if earlier is not None:
        before = Estimate(**earlier["risk"]) if earlier["risk"] else None
        summary["comparison"] = {
            "earlier_risk": earlier["risk"],
            "earlier_finished_at": earlier["finished_at"],
            "change": asdict(change(risk, before)) if risk and before else None,
            "changed_settings": [
                name
                for name, value in summary["settings"].items()
                if name not in _BESIDE_THE_POINT and earlier["settings"].get(name, value) != value
            ],
        }
    summary["text"] += sentences(summary)


def sentences(summary: Summary) -> list[str]:
    """The verdict and the comparison, in words."""
    lines = []
    if summary.get("verdict"):
        limit = summary["settings"]["max_risk"]
        lines.append(f"Verdict at --max-risk {limit:g}: {summary['verdict']}. {_reason(summary)}")
        if len(summary.get("levels", ())) > 1:
            cheapest = summary["cheapest_passing"]
            lines[-1] += (
                f" The cheapest level that passes is {cheapest}."
                if cheapest
                else " No level passes."
            )
    if comparison := summary.get("comparison"):
        if comparison["change"] is None:
            lines.append("The change since the earlier result is unknown: one of them has no risk.")
        else:
            moved = Estimate(**comparison["change"])
            trend = (
                "rose" if moved.low > 0 else "fell" if moved.high < 0 else "shows no clear change"
            )
            lines.append(
                f"Since the earlier result the risk {trend}: {moved.estimate:+.3f} "
                f"({moved.low:+.3f} to {moved.high:+.3f})."
            )
    return lines


def _reason(summary: Summary) -> str:
    if summary["verdict"] == "pass":
        return "The whole interval is within the limit."
    if summary["verdict"] == "fail":
        return "The risk is above the limit."
    if summary["risk"] is None or not summary["trusted"]:
        return "The attacks could not all be judged; see the warnings."
    return "The interval reaches past the limit."
