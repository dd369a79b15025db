"""What a job's Python function returns: a run whose tables lie in scratch files until saved."""

from __future__ import annotations

import json
import logging
import pathlib
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any, Generic, Self, TypeVar

from pyspark.sql import DataFrame, SparkSession

from leakgauge.errors import InputError
from leakgauge.jobs.catalog import load_job
from leakgauge.jobs.python_calls import explaining_flags, path_in, spellings_of, warn
from leakgauge.jobs.running import identify, run_and_judge, write_summary
from leakgauge.options import OptionError
from leakgauge.outcome import RELEASE, Run
from leakgauge.report.render import other_warnings, render_page
from leakgauge.runs import scratch
from leakgauge.runs.lease import Lease
from leakgauge.runs.monitoring import Progress
from leakgauge.runs.result_folder import (
    LOG,
    SUMMARY,
    WORK,
    ResultFolder,
    check_apart,
    losses,
    take_inventory,
)
from leakgauge.runs.session import check_packages
from leakgauge.runs.spark import is_local_master
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.settings import Folder, ResultSettings
from leakgauge.statistics import Estimate, Verdict

AnyFindings = TypeVar("AnyFindings", covariant=True)

_SAVE_FLAGS = {"--out": "the folder given to save()", "--overwrite": "overwrite=True"}


class Result(Generic[AnyFindings]):
    """A job's figures, tables and report.

    A notebook shows the report, and `print` gives the lines with which the command ends. The tables
    lie in scratch files until `close` or exit; `save` keeps them.

    Attributes
    ----------
    findings
        The figures, as a frozen dataclass.
    tables
        Spark DataFrames, by name.
    """

    def __init__(self, settings: ResultSettings, spark: SparkSession) -> None:
        """Run the job. Users call its function, and not this."""
        check_packages(spark)
        self._identity, self._input_files = identify(settings, spark)
        with _scratch_folder(spark, settings.scratch) as folder, _captured_log() as log:
            run = Run(settings, Workspace(folder / WORK, Progress(log.append)), folder)
            job = load_job(settings.job)
            self._summary, self._outcome = run_and_judge(job, run, self._identity, out=None)
            run.workspace.root.delete()
            self.findings: AnyFindings = self._outcome.findings
            self.tables: dict[str, DataFrame] = {
                entry.location.name: entry.location.read_table()
                for entry in folder.entries()
                if entry.is_folder
            }
            self._scratch, self._files = folder, take_inventory(folder)
        self._log = "".join(log)

    def _judged(self, key: str) -> Any:
        if "verdict" not in self._summary:
            raise AttributeError("only an audit's result has a risk, a verdict and trust")
        return self._summary[key]

    @property
    def risk(self) -> Estimate | None:
        """From 0 to 1, with its 95% interval. None if it could not be measured."""
        return Estimate(**risk) if (risk := self._judged("risk")) else None

    @property
    def verdict(self) -> Verdict | None:
        """The command's verdict: "pass", "fail" or "inconclusive". None if no limit was given."""
        verdict: Verdict | None = self._judged("verdict")
        return verdict

    @property
    def trusted(self) -> bool:
        """Whether a low risk may be believed. If not, the warnings say why."""
        return bool(self._judged("trusted"))

    @property
    def warnings(self) -> list[str]:
        """What to know before relying on the figures."""
        return list(self._summary["warnings"])

    @property
    def summary(self) -> dict[str, Any]:
        """What summary.json holds, such as each level's verdict and the comparison."""
        copy: dict[str, Any] = json.loads(json.dumps(self._summary))
        return copy

    def save(self, folder: Folder, *, overwrite: bool = False) -> None:
        """Write the result folder that the command would have written.

        Parameters
        ----------
        folder
            A new or empty folder, or one that leakgauge wrote.
        overwrite
            Replace another result that the folder holds, once this one is whole.
        """
        with explaining_flags(spellings_of(self._identity.options.values()) | _SAVE_FLAGS):
            if not isinstance(folder, str | PathLike) or overwrite not in (True, False):
                raise OptionError("save() takes a folder's path, and overwrite=True or False")
            spark = self._scratch.spark
            self._save(ResultFolder(Location.of(spark, path_in(spark, folder))), overwrite)

    def close(self) -> None:
        """Delete the scratch files. The figures and the report stay."""
        self._scratch.delete()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        judged = f"risk {self.risk}, verdict {self.verdict}, " if "verdict" in self._summary else ""
        return f"<{self._identity.job} result: {judged}tables {list(self.tables)}>"

    def __str__(self) -> str:
        return "\n".join([*other_warnings(self._summary), *self._summary["text"]])

    def _repr_html_(self) -> str | None:
        page = self._outcome.page
        return render_page(page, self._summary, in_notebook=True) if page else None

    def _save(self, folder: ResultFolder, overwrite: bool) -> None:
        self._check_scratch(folder.out)
        check_apart(folder.out, self._input_files)
        folder.check_ours()
        if not folder.work.exists() and self._is_saved_in(folder):
            return
        with folder.leased() as lease:
            folder.move_into_place()
            if self._is_saved_in(folder):
                return
            if not folder.begin(self._identity, overwrite) and not overwrite:
                raise InputError(
                    f"{folder.out} holds another result of the same files and settings, or a "
                    "damaged one; add --overwrite to replace it, or choose another --out"
                )
            folder.start_afresh(self._identity)  # a stopped command's work must not get mixed in
            self._copy_to_staging(folder, lease)
            folder.publish(self._identity)

    def _check_scratch(self, out: Location) -> None:
        if not self._scratch.exists() or any(losses(self._files, take_inventory(self._scratch))):
            raise InputError(
                "this result was closed, or its scratch files were removed, so its tables are "
                "gone. Call the function again, and save the result before you close it."
            )
        if f"{out.resolved}/".startswith(f"{self._scratch.resolved}/"):
            raise InputError(
                f"{out} would be deleted with the scratch files; choose another folder"
            )

    def _is_saved_in(self, folder: ResultFolder) -> bool:
        """Whether the folder holds this result, or an intact one of the same files and settings."""
        if not folder.is_finished_by(self._identity, overwrite=True):
            return False
        ours, theirs = self.summary, (folder.out / SUMMARY).read_json() or {}
        keys = ["verdict", "risk", "comparison"]
        if ours.get("release") or theirs.get("release"):  # which another ledger may have drawn
            keys += ["release", "finished_at", "timings"]
        return all(ours.get(key) == theirs.get(key) for key in keys)

    def _copy_to_staging(self, folder: ResultFolder, lease: Lease) -> None:
        if (folder.out / RELEASE).exists():
            warn(f"This deletes the release in {folder.out}. Keep a copy if it was published.")
        try:
            folder.staged.make_folder()
            for entry in self._scratch.entries():
                if entry.location.name != scratch.MARKER:
                    entry.location.copy_to(folder.staged / entry.location.name)
            write_summary(self.summary, self._outcome, folder)
            if not self._identity.settings.get("summary_only"):
                (folder.staged / LOG).write_bytes(self._log.encode())
        except BaseException:
            lease.confirm()
            folder.discard_work()
            raise
        lease.confirm()


@contextmanager
def _scratch_folder(spark: SparkSession, base: object) -> Iterator[Location]:
    """A private folder for per-person data. It is deleted at exit, or at once if the job fails."""
    if base is None and not is_local_master(spark.sparkContext.master):
        raise InputError("on a cluster, give scratch: a folder that every executor can reach")
    path = f"file:{tempfile.gettempdir()}" if base is None else path_in(spark, base)
    folder = Location.of(spark, path) / f"leakgauge-{uuid.uuid4().hex}"
    folder.make_folder()
    try:
        folder.keep_private()
        if folder.is_local:
            scratch.claim(pathlib.Path(str(folder)))
        folder.delete_at_exit()
        yield folder
    except BaseException:
        folder.delete()
        raise


@contextmanager
def _captured_log() -> Iterator[list[str]]:
    """Collect the lines for run.log.

    A filter, unlike a handler, leaves the caller's logging alone.
    """
    lines: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            lines.append(f"{record.getMessage()}\n")
        return True

    logger = logging.getLogger("leakgauge")
    logger.addFilter(keep)
    try:
        yield lines
    finally:
        logger.removeFilter(keep)
