"""Running any job: from its settings to its summary, and into its result folder."""

from __future__ import annotations

import hashlib
import json
import pathlib
import time
from collections.abc import Iterable
from dataclasses import asdict, fields, is_dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession

from leakgauge.caveats import Caveat, by_weight, warning
from leakgauge.errors import InputError
from leakgauge.jobs import gate
from leakgauge.jobs.catalog import Job, load_job
from leakgauge.jobs.gate import Summary
from leakgauge.jobs.next_step import next_step
from leakgauge.levels import Level
from leakgauge.options import InMemory
from leakgauge.outcome import RELEASE, Outcome, Run
from leakgauge.report.page import AuditPage
from leakgauge.report.render import Opening, closing_lines, render_page
from leakgauge.runs import scratch
from leakgauge.runs.identity import RunIdentity, fingerprint, unique_fingerprint
from leakgauge.runs.ledger import named_ledger
from leakgauge.runs.monitoring import MemoryWatch, Progress
from leakgauge.runs.result_folder import (
    FORMAT_VERSION,
    INDEX,
    LOG,
    REPORT,
    SUMMARY,
    ResultFolder,
    check_apart,
    read_summary,
)
from leakgauge.runs.session import check_shared
from leakgauge.runs.spark import sql_settings
from leakgauge.runs.storage import Entry, Location
from leakgauge.runs.workspace import Workspace
from leakgauge.settings import AuditSettings, Destination, LedgerSettings, Settings
from leakgauge.tables.files import data_files, log_files
from leakgauge.version import __version__

InputFiles = dict[str, list[Location]]  # by option; a result folder must keep clear of them

# With other values, which a site may have set, Spark leaves out input without a word.
READ_EVERY_ROW = {
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.files.ignoreInvalidPartitionPaths": "false",
    "mapreduce.input.linerecordreader.line.maxlength": str(2**31 - 1),
}


def finish(
    job: Job,
    settings: Settings,
    destination: Destination,
    spark: SparkSession,
    progress: Progress,
    log_file: pathlib.Path | None = None,
    is_generated: bool = False,
) -> Summary:
    """Bring the result folder to its finished state, and return its summary."""
    folder = ResultFolder(Location.of(spark, str(destination.out)))
    overwrite = destination.overwrite
    identity, input_files = identify(settings, spark)
    check_apart(folder.out, input_files)
    if isinstance(settings, LedgerSettings) and (ledger := named_ledger(settings.ledger)):
        check_apart(folder.out, {"ledger": [Location.of(spark, ledger)]})
    folder.check_ours()
    # A finished folder is only read, so that a retry works on one that was made read-only.
    if folder.work.exists() or not folder.is_finished_by(identity, overwrite):
        with folder.leased() as lease:
            if folder.begin(identity, overwrite):
                workspace = Workspace(folder.work / "stages", progress, lease.confirm)
                run = Run(settings, workspace, folder.staged, is_generated)
                _compute(job, run, identity, folder, destination)
                if log_file is not None and run.per_person:
                    (folder.staged / LOG).write_bytes(log_file.read_bytes())
                lease.confirm()
                folder.publish(identity)
                return read_summary(folder.out)

    summary = read_summary(folder.out)
    if damage := folder.damage():
        fault = f"is damaged, and so stale: {damage[0]}; add --overwrite to compute it again"
        if not gate.EXIT_CODES[summary.get("verdict")]:
            raise InputError(f"the result {folder.out} {fault}")
        progress.say(f"warning: This result {fault}.")
    progress.say("This result is already finished; nothing was computed.")
    return summary


def run_within(run: Run, out: Location, name: str, **options: Any) -> Summary:
    """Run another job on generated data, with this one's seed, and return its summary."""
    job = load_job(name)
    settings = job.settings(seed=run.settings.seed, **options)
    settings.check_inputs()
    progress = run.workspace.progress
    return finish(job, settings, Destination(out=str(out)), out.spark, progress, is_generated=True)


def _compute(
    job: Job, run: Run, identity: RunIdentity, folder: ResultFolder, destination: Destination
) -> None:
    """Fill the staged result."""
    workspace = run.workspace
    is_resumed = workspace.root.exists()
    if not is_resumed:
        folder.staged.delete()  # a result's `save` may have been killed while it copied
    try:
        summary, outcome = run_and_judge(job, run, identity, str(destination.out))
    except BaseException as error:
        # A corrected command differs, as does any later call on data in memory. Neither can
        # resume this work, and neither should need --overwrite.
        if not is_resumed and (isinstance(error, InputError) or not identity.can_recur):
            workspace.guard()
            folder.discard_work()
        raise
    workspace.guard()
    with workspace.progress.stage("write the summary and any report"):
        write_summary(summary, outcome, folder)


def identify(settings: Settings, spark: SparkSession) -> tuple[RunIdentity, InputFiles]:
    """What a run is asked to do, and on which data. By this a result folder knows it again."""
    options = {name: one for name, one in settings.options.items() if not one.is_python_only}
    saved = {name: option.saved(getattr(settings, name)) for name, option in options.items()}
    fingerprints: dict[str, str] = {}
    places: InputFiles = {}
    listings: dict[str, list[Entry]] = {}
    for name, path in settings.paths():
        location, files = Location.of(spark, path), data_files(spark, path)
        if isinstance(saved[name], list):
            saved[name] = [str(location) if each == path else each for each in saved[name]]
        else:
            saved[name] = str(location)
        places.setdefault(name, []).extend([location, *(file.location for file in files)])
        listings.setdefault(name, []).extend(files + log_files(location))
        fingerprints[name] = fingerprint(listings[name])
    for name, paths in settings.named_folders().items():
        places[name] = [Location.of(spark, path) for path in paths]
        fingerprints[name] = fingerprint([file for each in places[name] for file in each.files()])
    for name in options:
        for given in (each for each in settings.given(name) if isinstance(each, InMemory)):
            places.setdefault(name, []).extend(_files_behind(given.content))
            fingerprints[name] = unique_fingerprint()
    for name, option in options.items():
        if option.names_people and (people := saved[name]):
            digest = hashlib.sha256(repr([people, fingerprints]).encode()).hexdigest()
            saved[name] = f"{len(people)} users ({digest[:6]})"
    saved = json.loads(json.dumps(saved, sort_keys=True))
    return RunIdentity(settings.job, saved, fingerprints, __version__, options), places


def _files_behind(content: object) -> list[Location]:
    """A file of each folder that a Spark DataFrame reads. One tells where the others lie."""
    if not isinstance(content, DataFrame):
        return []
    by_folder = {uri.rpartition("/")[0]: uri for uri in content.inputFiles()}
    return [Location.of(content.sparkSession, unquote(uri)) for uri in by_folder.values()]


def run_and_judge(
    job: Job, run: Run, identity: RunIdentity, out: str | None
) -> tuple[Summary, Outcome]:
    """The one way to a verdict, for a command and for Python, which has no `out` yet."""
    settings, workspace, spark = run.settings, run.workspace, run.workspace.spark
    started = time.perf_counter()
    audit = settings if isinstance(settings, AuditSettings) else None
    earlier = gate.read_earlier(audit, identity, spark) if audit else None
    scratch.claim_for_spark(spark)  # a Python caller's session may be one that we did not start
    check_shared(workspace.root)
    with sql_settings(spark, READ_EVERY_ROW), MemoryWatch(spark) as memory:
        outcome = job.run(settings, run)
    summary: Summary = {
        "format_version": FORMAT_VERSION,
        "job": job.name,
        "leakgauge_version": __version__,
        "finished_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "settings": identity.settings,
        **({"generated": True} if run.is_generated or outcome.is_generated else {}),
        **_figures(outcome.findings),
        "timings": {"total": time.perf_counter() - started, **workspace.seconds},
        "resumed": workspace.resumed,
        "peak_memory_mb": memory.peaks_mb,
        "spark": {"version": spark.version, "master": spark.sparkContext.master},
    }
    summary |= _caveat_keys(outcome.findings.caveats if audit else outcome.caveats)
    if audit:
        gate.judge(summary, outcome, audit.max_risk)
    if earlier:
        changed = identity.changed_settings(earlier["settings"])
        summary["comparison"] = gate.compare(summary, earlier, changed)
    page, opening = outcome.page, None
    if audit and isinstance(page, AuditPage):
        summary["next_step"] = next_step(audit, out, page.advice, summary)
        opening = Opening.of(page, summary)
        if summary["verdict"] == "pass":
            summary["verdict_notes"] = opening.not_covered
        elif summary["verdict"] == "inconclusive":
            summary["verdict_notes"] = [" ".join(filter(None, [opening.advice, opening.command]))]
    summary["text"] = [*(closing_lines(page, opening) if page else ()), *outcome.lines]
    return summary, outcome


def _figures(findings: Any) -> Summary:
    """A job's findings as summary keys, but for an audit's levels, which the gate writes."""
    return {name: value for name, value in _plain(findings).items() if name != "levels"}


def _plain(value: Any) -> Any:
    """Dataclasses as dicts, with what follows from their caveats and any `SUMMARY_PROPERTIES`."""
    if isinstance(value, Level):
        return value.record()
    if is_dataclass(value):
        derived = ["trusted", "warnings", *getattr(value, "SUMMARY_PROPERTIES", ())]
        names = [field.name for field in fields(value)]
        names += [name for name in derived if hasattr(value, name)]
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _caveat_keys(caveats: Iterable[Caveat]) -> Summary:
    caveats = by_weight(caveats)
    return {"caveats": list(map(asdict, caveats)), "warnings": list(map(str, caveats))}


def write_summary(summary: Summary, outcome: Outcome, folder: ResultFolder) -> None:
    """Stage summary.json, and the pages that show it."""
    staged = folder.staged
    earlier, new = (place / f"{RELEASE}.csv" for place in (folder.out, staged))
    if earlier.exists() and not (new.exists() and new.read_bytes() == earlier.read_bytes()):
        replaced = warning(
            "This result replaces one that held other counts for publication. If those were "
            "published, they can be combined with any new ones, and the two ε add up."
        )
        caveats = [*(Caveat(**saved) for saved in summary["caveats"]), replaced]
        summary = summary | _caveat_keys(caveats)
    (staged / SUMMARY).write_json(summary)
    for name, page in {REPORT: outcome.page, INDEX: outcome.index}.items():
        if page is not None:
            (staged / name).write_bytes(render_page(page, summary).encode())
