"""From a job's run to its summary, with the verdict, and to the files that show it."""

from __future__ import annotations

import time
from datetime import UTC, datetime

from leakgauge import __version__
from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.running import comparison, gate
from leakgauge.commands.running.comparison import Summary
from leakgauge.commands.running.next_step import next_step
from leakgauge.report.opening import Opening
from leakgauge.report.page import AuditPage
from leakgauge.report.render import render_page
from leakgauge.report.terminal import closing_lines
from leakgauge.runs import scratch
from leakgauge.runs.executors import check_shared
from leakgauge.runs.memory import MemoryWatch
from leakgauge.runs.results import result_folder
from leakgauge.runs.results.run_identity import RunIdentity
from leakgauge.runs.results.soundness import SUMMARY
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import sql_settings

# With other values, which a site may have set, Spark leaves out input without a word.
READ_EVERY_ROW = {
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.files.ignoreInvalidPartitionPaths": "false",
    "mapreduce.input.linerecordreader.line.maxlength": str(2**31 - 1),
}


def run_and_judge(
    job: Job, run: Run, identity: RunIdentity, generated: bool = False
) -> tuple[Summary, Outcome]:
    """The one way to a verdict, for the command and for Python."""
    workspace, spark = run.workspace, run.workspace.spark
    started = time.perf_counter()
    earlier = comparison.read_earlier(job, run.options, spark)
    scratch.claim_for_spark(spark)  # a Python caller's session may be one that we did not start
    check_shared(workspace.root)
    with sql_settings(spark, READ_EVERY_ROW), MemoryWatch(spark) as memory:
        outcome = job.run(run)
    summary = {
        "format_version": result_folder.FORMAT_VERSION,
        "job": job.name,
        "leakgauge_version": __version__,
        "finished_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "settings": identity.settings,
        **({"generated": True} if generated else {}),
        **outcome.figures,
        "warnings": list(outcome.warnings),
        "timings": {"total": round(time.perf_counter() - started, 3), **workspace.seconds},
        "resumed": workspace.resumed,
        "peak_memory_mb": memory.peaks_mb,
        "spark": {"version": spark.version, "master": spark.sparkContext.master},
    }
    if job.is_audit:
        gate.judge(summary, outcome, earlier)
    page, lines = outcome.page, []
    if isinstance(page, AuditPage):
        summary["next_step"] = next_step(job, run.options, page.advice, summary)
        opening = Opening.of(page, summary)
        if summary["verdict"] == "pass":
            summary["verdict_notes"] = opening.not_covered
        elif summary["verdict"] == "inconclusive":
            summary["verdict_notes"] = [" ".join(filter(None, [opening.advice, opening.command]))]
        lines = closing_lines(page, opening)
    elif page is not None:
        lines = closing_lines(page)
    summary["text"] = [*lines, *outcome.lines]
    return summary, outcome


def write_summary(summary: Summary, outcome: Outcome, staged: Location) -> None:
    """Write summary.json, and the pages that show it."""
    (staged / SUMMARY).write_json(summary)
    for name, page in {
        result_folder.REPORT: outcome.page,
        result_folder.INDEX: outcome.index,
    }.items():
        if page is not None:
            html = render_page(page, summary)
            (staged / name).write_bytes(html.encode())
