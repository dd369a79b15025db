"""What the functions return."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import Any, Generic, Self, TypeVar

from pyspark.sql import DataFrame

from leakgauge import levels
from leakgauge.api.kinds import Path
from leakgauge.api.messages import KeywordError, explaining_flags, spellings
from leakgauge.api.saving import UnsavedRun
from leakgauge.api.sessions import path_in
from leakgauge.report.render import render_page
from leakgauge.report.terminal import other_warnings
from leakgauge.runs.storage import Location
from leakgauge.statistics import Estimate, Verdict

Findings = TypeVar("Findings", covariant=True)

_NO_AUDIT = "only an audit's result has a risk, a verdict and trust"
_SAVE_FLAGS = {"--out": "the folder given to save()", "--overwrite": "overwrite=True"}


@dataclass(frozen=True, repr=False)
class Result(Generic[Findings]):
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

    findings: Findings
    tables: dict[str, DataFrame]
    _run: UnsavedRun

    @property
    def _audit_findings(self) -> levels.AuditFindings | levels.Findings:
        if not isinstance(self.findings, levels.AuditFindings | levels.Findings):
            raise AttributeError(_NO_AUDIT)
        return self.findings

    @property
    def risk(self) -> Estimate | None:
        """From 0 to 1, with its 95% interval. None if it could not be measured."""
        return self._audit_findings.risk

    @property
    def verdict(self) -> Verdict | None:
        """The command's verdict: "pass", "fail" or "inconclusive". None if no limit was given."""
        if not self._run.job.is_audit:
            raise AttributeError(_NO_AUDIT)
        verdict: Verdict | None = self._run.summary["verdict"]
        return verdict

    @property
    def trusted(self) -> bool:
        """Whether a low risk may be believed. If not, the warnings say why."""
        return self._audit_findings.trusted

    @property
    def warnings(self) -> list[str]:
        """What to know before relying on the figures."""
        return list(self._run.summary["warnings"])

    @property
    def summary(self) -> dict[str, Any]:
        """What summary.json holds, such as each level's verdict and the comparison."""
        return self._run.read_summary()

    def save(self, folder: Path, *, overwrite: bool = False) -> None:
        """Write the result folder that the command would have written.

        Parameters
        ----------
        folder
            A new or empty folder, or one that leakgauge wrote.
        overwrite
            Replace another result that the folder holds, once this one is whole.
        """
        spark, flags = self._run.scratch.spark, spellings(self._run.job.command().params)
        with explaining_flags(flags | _SAVE_FLAGS):
            if not isinstance(folder, str | PathLike) or overwrite not in (True, False):
                raise KeywordError("save() takes a folder's path, and overwrite=True or False")
            self._run.save(Location.of(spark, path_in(spark, folder)), overwrite)

    def close(self) -> None:
        """Delete the scratch files. The figures and the report stay."""
        self._run.scratch.delete()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        judged = f"risk {self.risk}, verdict {self.verdict}, " if self._run.job.is_audit else ""
        return f"<{self._run.job.name} result: {judged}tables {list(self.tables)}>"

    def __str__(self) -> str:
        summary = self._run.summary
        return "\n".join([*other_warnings(summary), *summary["text"]])

    def _repr_html_(self) -> str | None:
        summary, page = self._run.summary, self._run.outcome.page
        if page is None:
            return None
        return render_page(page, summary, in_notebook=True)
