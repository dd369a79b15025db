"""Running any job: its result folder, summary, gate and exit code."""

from __future__ import annotations

import hashlib
import json
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
from pyspark.sql import SparkSession

from leakgauge import __version__
from leakgauge.commands import comparison, gate, load_job
from leakgauge.commands.job import Job, Options, Outcome, People, Run
from leakgauge.commands.releasing import SPENT_TWICE, overwrites_release
from leakgauge.errors import InputError
from leakgauge.report.render import render_page
from leakgauge.runs import results
from leakgauge.runs.lease import Lease
from leakgauge.runs.memory import MemoryWatch
from leakgauge.runs.progress import Progress
from leakgauge.runs.results import Identity, ResultFolder
from leakgauge.runs.soundness import LOG, SUMMARY
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.lakes import log_files
from leakgauge.tables.reader import data_files


def parse(job: Job, arguments: list[str]) -> dict[str, Any]:
    """A job's checked options."""
    words: list[str] = []
    takes_several = any(option.multiple for option in job.options)
    for word in arguments:  # click wants a flag before each of several defenses
        follows_spec = words[-2:-1] == ["--defense"] or "".join(words[-1:]).startswith("--defense=")
        words += (
            ["--defense", word]
            if takes_several and follows_spec and not word.startswith("-")
            else [word]
        )
    options = job.command().make_context(f"leakgauge {job.name}", words).params
    job.check(options)
    return options


def execute(
    job: Job,
    options: Options,
    spark: SparkSession,
    progress: Progress,
    log_file: Path | None = None,
) -> int:
    """Run a job, tell what its result holds, and return the exit code."""
    summary = finish(job, options, spark, progress, log_file)
    for warning in summary["warnings"]:
        progress.say(f"warning: {warning}")
    if job.is_audit and (version := summary["leakgauge_version"]) != __version__:
        has_one_view = "risk" in options and "risks" not in summary
        progress.say(
            f"warning: This result is stale: leakgauge {version} judged it"
            f"{' by the view average alone' * has_one_view}, and {__version__} may find leaks that "
            "it did not. Add --overwrite to judge it again."
        )
    out = Location.of(spark, options["out"])
    pages = [out / name for name in (results.INDEX, results.REPORT) if (out / name).exists()]
    shown = f"Report: {pages[0]}" if pages else f"Result: {out}"
    click.echo("\n".join(["", *summary["text"], "", shown]))
    return gate.EXIT_CODES[summary.get("verdict")]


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
    identity = _identity(job, options, folder.out)
    blank = job.command().make_context(job.name, [], resilient_parsing=True)
    defaults = json.loads(json.dumps(blank.params))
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

    summary = results.read_summary(folder.out)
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


def _identity(job: Job, options: Options, out: Location) -> Identity:
    settings = {name: value for name, value in options.items() if name not in ("out", "overwrite")}
    inputs = {name: Location.of(out.spark, path) for name, path in job.inputs(options).items()}
    fingerprints = {}
    for name, location in inputs.items():
        files = data_files(out.spark, options[name])
        results.check_apart(out, name, [location, *(file.location for file in files)])
        fingerprints[name] = results.fingerprint(files + log_files(location))
    settings |= {name: str(location) for name, location in inputs.items()}
    for option in job.options:
        if isinstance(option.type, People) and (people := options[str(option.name)]):
            digest = hashlib.sha256(repr([people, fingerprints]).encode()).hexdigest()
            settings[str(option.name)] = f"{len(people)} users ({digest[:6]})"
    return Identity(
        job.name, json.loads(json.dumps(settings, sort_keys=True)), fingerprints, __version__
    )


def _compute(
    job: Job,
    options: Options,
    identity: Identity,
    folder: ResultFolder,
    workspace: Workspace,
    generated: bool,
) -> None:
    """Fill the staged result."""
    spark = folder.out.spark
    is_resumed = workspace.root.exists()
    if replaces_release := overwrites_release(options, folder.out):
        workspace.progress.say(f"warning: --overwrite will delete the release here. {SPENT_TWICE}")
    started = time.perf_counter()
    try:
        earlier = comparison.read_earlier(job, options, spark)
        with MemoryWatch(spark) as memory:
            outcome = job.run(Run(options, workspace, folder.staged))
    except InputError:
        if not is_resumed:  # the corrected command differs, and should need no --overwrite
            workspace.guard()
            folder.discard_work()
        raise
    summary = {
        "format_version": results.FORMAT_VERSION,
        "job": job.name,
        "leakgauge_version": __version__,
        "finished_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "settings": identity.settings,
        **({"generated": True} if generated else {}),
        **outcome.figures,
        "warnings": list(outcome.warnings),
        "text": list(outcome.lines),
        "timings": {"total": round(time.perf_counter() - started, 3), **workspace.seconds},
        "resumed": workspace.resumed,
        "peak_memory_mb": memory.peaks_mb,
        "spark": {"version": spark.version, "master": spark.sparkContext.master},
    }
    if replaces_release and summary.get("release"):
        summary["warnings"].append(f"This release replaces an earlier one. {SPENT_TWICE}")
    if job.is_audit:
        gate.judge(summary, outcome, earlier)
    workspace.guard()
    _write(summary, outcome, folder.staged)


def _write(summary: dict[str, Any], outcome: Outcome, staged: Location) -> None:
    (staged / SUMMARY).write_json(summary)
    for name, page in {results.REPORT: outcome.page, results.INDEX: outcome.index}.items():
        if page is not None:
            html = render_page(page, summary, gate.sentences(summary))
            (staged / name).write_bytes(html.encode())
