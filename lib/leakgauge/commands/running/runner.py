"""Running any job: its result folder, summary, gate and exit code."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click
from pyspark.sql import SparkSession

from leakgauge import __version__
from leakgauge.commands import load_job
from leakgauge.commands.job import Job, Run
from leakgauge.commands.options.declaring import Options
from leakgauge.commands.options.parsing import parse
from leakgauge.commands.options.releasing import REPLACED, SPENT_TWICE, overwrites_release
from leakgauge.commands.running import gate
from leakgauge.commands.running.identity import default_settings, identify
from leakgauge.commands.running.summaries import run_and_judge, write_summary
from leakgauge.errors import InputError
from leakgauge.report import terminal
from leakgauge.runs.progress import Progress
from leakgauge.runs.results import result_folder
from leakgauge.runs.results.lease import Lease
from leakgauge.runs.results.result_folder import ResultFolder
from leakgauge.runs.results.run_identity import RunIdentity
from leakgauge.runs.results.soundness import LOG
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace

# spark-submit gives Python a pipe, so the command passes on the width of any terminal.
WIDTH_VARIABLE = "LEAKGAUGE_WIDTH"


def execute(
    job: Job,
    options: Options,
    spark: SparkSession,
    progress: Progress,
    log_file: Path | None = None,
) -> int:
    """Run a job, tell what its result holds, and return the exit code."""
    with progress.shown():
        summary = finish(job, options, spark, progress, log_file)
    for line in terminal.other_warnings(summary):
        progress.say(line)
    verdict, lines = summary.get("verdict"), summary["text"]
    if job.is_audit and (version := summary["leakgauge_version"]) != __version__:
        stale = (
            f"This result is stale: leakgauge {version} judged it, and {__version__} may find "
            "leaks that it did not. Add --overwrite to judge it again."
        )
        progress.say(f"warning: {stale}")
        if verdict == "pass":
            verdict, lines = "inconclusive", [f"Verdict: inconclusive. {stale}"]
    out = Location.of(spark, options["out"])
    pages = [
        out / name for name in (result_folder.INDEX, result_folder.REPORT) if (out / name).exists()
    ]
    shown = f"Report: {pages[0]}" if pages else f"Result: {out}"
    if width := int(os.environ.get(WIDTH_VARIABLE) or 0):
        lines = terminal.wrapped(lines, width)
    click.echo("\n".join(["", *lines, "", shown]))
    return gate.EXIT_CODES[verdict]


def finish(
    job: Job,
    options: Options,
    spark: SparkSession,
    progress: Progress,
    log_file: Path | None = None,
    generated: bool = False,
) -> dict[str, Any]:
    """Bring the result folder to its finished state, and return its summary."""
    folder = ResultFolder(Location.of(spark, options["out"]))
    identity, input_files = identify(job, options, spark)
    defaults = default_settings(job)
    result_folder.check_apart(folder.out, input_files)
    folder.check_ours()
    computed = False
    # A finished folder is only read, so that a retry works on one that was made read-only.
    if folder.work.exists() or not folder.is_finished_by(identity, defaults, options["overwrite"]):
        is_new = not folder.out.exists()
        try:
            with Lease(folder.out) as lease:
                if computed := folder.begin(identity, defaults, options["overwrite"]):
                    workspace = Workspace(folder.work / "stages", progress, lease.confirm)
                    _compute(job, options, identity, folder, workspace, generated)
                    if log_file is not None and not options.get("summary_only"):
                        (folder.staged / LOG).write_bytes(log_file.read_bytes())
                    lease.confirm()
                    folder.publish(identity)
        finally:
            if is_new:
                folder.out.delete_if_empty()

    summary = result_folder.read_summary(folder.out)
    if not computed:
        if damage := folder.damage():
            fault = f"is damaged, and so stale: {damage[0]}; add --overwrite to compute it again"
            if not gate.EXIT_CODES[summary.get("verdict")]:
                raise InputError(f"the result {folder.out} {fault}")
            progress.say(f"warning: This result {fault}.")
        progress.say("This result is already finished; nothing was computed.")
        if overwrites_release(options, folder.out):
            progress.say(f"warning: Its release is kept, in spite of --overwrite. {SPENT_TWICE}")
    return summary


def run_within(run: Run, out: Location, name: str, *arguments: object) -> dict[str, Any]:
    """Run another job on generated data, with this one's seed, and return its summary."""
    job, words = load_job(name), [*arguments, "--seed", run.options["seed"], "--out", out]
    options = parse(job, list(map(str, words)))
    return finish(job, options, out.spark, run.workspace.progress, generated=True)


def _compute(
    job: Job,
    options: Options,
    identity: RunIdentity,
    folder: ResultFolder,
    workspace: Workspace,
    generated: bool,
) -> None:
    """Fill the staged result."""
    is_resumed = workspace.root.exists()
    if not is_resumed:
        folder.staged.delete()  # a result's `save` may have been killed while it copied
    if replaces_release := overwrites_release(options, folder.out):
        workspace.progress.say(f"warning: --overwrite will delete the release here. {SPENT_TWICE}")
    try:
        summary, outcome = run_and_judge(
            job, Run(options, workspace, folder.staged), identity, generated
        )
    except BaseException as error:
        # A corrected command differs, as does any later call on data in memory. Neither can
        # resume this work, and neither should need --overwrite.
        if not is_resumed and (isinstance(error, InputError) or not identity.can_recur):
            workspace.guard()
            folder.discard_work()
        raise
    if replaces_release and summary.get("release"):
        summary["warnings"].append(REPLACED)
    workspace.guard()
    with workspace.progress.stage("write the summary and any report"):
        write_summary(summary, outcome, folder.staged)
