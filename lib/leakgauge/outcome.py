"""What each job's function `run(settings, run)` is given, and what it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from leakgauge.caveats import Caveat
from leakgauge.options import InMemory
from leakgauge.report.page import Page
from leakgauge.runs.result_folder import read_summary
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.settings import AuditSettings, Settings
from leakgauge.tables.options import ReadSettings
from leakgauge.tables.reader import open_frame, open_pandas, open_table, read_lines
from leakgauge.tables.schema import Schema
from leakgauge.tables.table import Table

RELEASE = "release"  # the table of counts that --write-release writes


@dataclass(frozen=True)
class Run:
    """What a job works with. It saves its stages in `workspace`, and its tables in `result`."""

    settings: Settings
    workspace: Workspace
    result: Location
    is_generated: bool = False  # its inputs are, so its report must say so

    @property
    def per_person(self) -> Location | None:
        """Where tables about individuals go, unless they are not wanted."""
        is_unwanted = isinstance(self.settings, AuditSettings) and self.settings.summary_only
        return None if is_unwanted else self.result

    def open_tables(self) -> dict[str, Table]:
        """The tables that the settings name or hold, with all their headers checked."""
        assert isinstance(self.settings, ReadSettings)
        return {
            schema.name: self.open_table(given, schema)
            for schema in self.settings.schemas
            for given in self.settings.given(schema.name)
        }

    def open_table(self, given: str | InMemory, schema: Schema) -> Table:
        assert isinstance(self.settings, ReadSettings)
        spark, options = self.workspace.spark, self.settings.read_options()
        if isinstance(given, str):
            return open_table(spark, given, schema, options)
        if isinstance(given.content, DataFrame):
            return open_frame(given.content, schema, options)
        return open_pandas(spark, given.content, schema, options)

    def read_lines(self, given: object) -> Sequence[str] | None:
        """The lines that an option names or holds, if it was given."""
        assert isinstance(self.settings, ReadSettings)
        if isinstance(given, str):
            return read_lines(self.workspace.spark, given, self.settings.read_options())
        return list(given.content) if isinstance(given, InMemory) else None


def read_result(spark: SparkSession, given: str | InMemory) -> tuple[str, dict[str, Any]]:
    """What to call another result in a message, and its summary."""
    if isinstance(given, InMemory):
        return f"({given.description})", given.content.summary
    folder = Location.of(spark, given)
    return str(folder), read_summary(folder)


@dataclass(frozen=True)
class Outcome:
    # An audit's `Findings`, or another job's dataclass or dict. Its fields become summary keys.
    findings: Any
    page: Page | None = None
    lines: Sequence[str] = ()  # for the terminal, after those of the page
    caveats: Sequence[Caveat] = ()  # of a job that is no audit
    rules: Mapping[str, bool] = field(default_factory=dict)  # other gates, and whether each is met
    needs_proof: bool = True  # a risk in several views fails only if chance cannot explain it
    is_generated: bool = False
    index: Page | None = None  # a page that links to several reports
