"""A table that has been opened, and the one pass that checks and counts its rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce

from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from leakgauge.caveats import Caveat, doubt
from leakgauge.engines.engine import SavedTable
from leakgauge.errors import InputError
from leakgauge.runs.spark import sql_settings
from leakgauge.runs.storage import DATES_AS_ARROW, Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.tables import checks, footers, odd_lines
from leakgauge.tables.columns import copies, profiles
from leakgauge.tables.failures import explaining_read_failures
from leakgauge.tables.schema import ATTRIBUTES, ReadOptions, Schema, quoted

FEW_ODD_LINES = 200  # up to this many are fetched to the driver, and counted there
CANNOT_PASS = "Until this is settled, the verdict cannot be a pass."
_MARK_COLUMNS = ("_fault", "_odd_kind")

OddLineCount = tuple[odd_lines.OddLineKind, int, str]  # a kind, its lines' number, and an example

SQL_SETTINGS = {
    # Make Spark parse every field, so that it notices a row with too few or too many.
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    "spark.sql.csv.filterPushdown.enabled": "false",
    "spark.sql.legacy.javaCharsets": "true",  # accept every encoding that Java knows
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # or Spark refuses times in nanoseconds
    # Or Spark 3.5 refuses ancient dates. Files that name an older calendar are still converted.
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInRead": "CORRECTED",
    "parquet.page.verify-checksum.enabled": "true",  # or a damaged page gives wrong values
    # This step of Spark's optimiser would take hours on a table with thousands of columns.
    "spark.sql.constraintPropagation.enabled": "false",
    **DATES_AS_ARROW,
}

# Parquet's options for a copy that is read once and whole, and need not be small or searchable.
_READ_ONCE_OPTIONS = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.column.statistics.enabled": "false",
    "parquet.size.statistics.enabled": "false",
    "parquet.page.write-checksum.enabled": "false",
    "parquet.block.size": str(16 << 20),
}


@dataclass(frozen=True)
class CheckedRows:
    """A table's checked and typed rows."""

    frame: DataFrame
    count: int
    doubts: tuple[str, ...]  # the warnings that keep an audit from passing
    other_warnings: tuple[
        str, ...
    ]  # all other warnings, whether or not they are marked by `as_note`


@dataclass(frozen=True)
class Table:
    """A table whose header is known to be good, and whose rows are still to be checked."""

    schema: Schema
    source: str  # for messages
    options: ReadOptions
    raw: DataFrame
    is_slow_to_read: bool = False  # if so, `load` reads it once, into a Parquet copy
    may_be_empty: bool = False
    headings: tuple[str, ...] = ()  # the user's headings of the schema's columns
    columns: tuple[copies.FileColumn, ...] = ()  # all the file's, if `schema.copies_others`
    doubts: tuple[str, ...] = ()  # the warnings that keep an audit from passing
    other_warnings: tuple[str, ...] = ()  # all other warnings
    skipped: Sequence[odd_lines.OddLines] = ()  # lines that `raw` no longer has
    # Gives the rows of `raw` with large files split among tasks. It takes a pass over those files
    # to see that splitting is safe, so it is called only when the rows are needed.
    split_among_tasks: Callable[[], DataFrame] | None = None
    stored_as_floats: frozenset[str] = frozenset()  # the columns whose decimal mark is ours
    check_count: Callable[[int], None] = lambda rows: None  # may refuse the number of rows

    @property
    def name(self) -> str:
        """The name of its checked rows. Profiles become rows of attributes."""
        return ATTRIBUTES.name if self.schema.wide else self.schema.name

    def decimal_of(self, column: str) -> str | None:
        """The decimal mark in a column's cells, `point` or `comma`, if it is known."""
        return "point" if column in self.stored_as_floats else self.options.decimal

    def load(self, workspace: Workspace) -> CheckedRows:
        """Check the rows. A table that is slow to read, such as text, is copied to Parquet."""
        return self._check(
            workspace, workspace / f"{self.schema.name}-rows" if self.is_slow_to_read else None
        )

    def save(self, workspace: Workspace, copy: Location | None = None) -> SavedTable:
        """Check the rows, and always write them as Parquet, where an engine can read them."""
        copy = copy or workspace / f"{self.schema.name}-rows"
        checked = self._check(workspace, copy, **(_READ_ONCE_OPTIONS if copy.is_local else {}))
        return SavedTable(
            self.name,
            copy,
            checked.frame,
            checked.count,
            self.headings,
            checked.doubts,
            checked.other_warnings,
            None if "value" in self.stored_as_floats else self.options.decimal,
        )

    def _check(self, workspace: Workspace, copy: Location | None, **options: str) -> CheckedRows:
        """Check and count the rows in one pass, which also writes them to any `copy`."""
        unsplit = self._parse(self.raw)

        def check() -> Record:
            marked, tidied, faults = (
                self._parse(self.split_among_tasks()) if self.split_among_tasks else unsplit
            )
            counts = (
                F.count("*").alias("rows"),
                *(F.count(name).alias(name) for name in _MARK_COLUMNS),
            )
            if copy:
                # Not `write_counting`, because the skipped rows are counted and then left out.
                observation = Observation()
                copy.write_table(_kept_rows(marked.observe(observation, *counts)), **options)
                totals = dict(observation.get)
            else:
                # Counting every column's cells brings out a file's faults now, and not later.
                cells = map(F.count, marked.drop(*_MARK_COLUMNS).columns)
                totals = marked.agg(*counts, *cells).collect()[0].asDict()
            if totals["_fault"]:
                raise checks.refusal(tidied, faults, self.source)
            found = _count_odd_lines(tidied, totals["_odd_kind"])
            for kind, count, line in found:
                if kind is odd_lines.WORDED_AS_TOTALS and count == 1:
                    raise footers.refusal(f"the row {quoted([line])} of {self.source}")
            rows = totals["rows"] - sum(count for kind, count, _ in found if kind.skips)
            if not rows and not self.may_be_empty:
                raise empty_table(self.source, "has no rows", self.schema)
            self.check_count(rows)
            found += [(kind, len(lines), lines[0]) for kind, lines in self.skipped if lines]
            return {"rows": rows, **self._report_odd_lines(found, workspace)}

        with sql_settings(workspace.spark, SQL_SETTINGS), explaining_read_failures(self.source):
            record = workspace.stage(f"read {self.schema.name}", check)
        frame = _kept_rows(unsplit[0])
        return CheckedRows(
            copy.read_table(frame.schema) if copy else frame,
            record["rows"],
            tuple(f"{doubt} {CANNOT_PASS}" for doubt in (*self.doubts, *record.get("doubts", ()))),
            (*self.other_warnings, *record.get("notes", ())),
        )

    def _parse(self, raw: DataFrame) -> tuple[DataFrame, DataFrame, list[checks.RowFault]]:
        """The typed rows with their `_fault` and `_odd_kind`, the trimmed text, and the faults."""
        if self.schema.wide:
            tidied, faults = profiles.parse(raw, self.options)
            return profiles.one_row_per_value(tidied, checks.first_fault(faults)), tidied, faults
        tidied, typed, faults = checks.parse(raw, self.schema, self.options)
        copied, copy_faults = copies.names_and_faults(tidied)
        faults += copy_faults
        marks = checks.first_fault(faults).alias("_fault"), "_odd_kind"
        return tidied.select(*typed, *copied, *marks), tidied, faults

    def _report_odd_lines(self, found: Sequence[OddLineCount], workspace: Workspace) -> Record:
        """The warnings about odd lines.

        Examples may name people, so they go to the terminal and the log, and not to the report.
        """
        if examples := [example for _, _, example in found if example]:
            workspace.progress.say(
                f"--{self.schema.name} has skipped or odd lines, such as {quoted(examples)}"
            )
        warnings = {kind: kind.warning(self.schema, count) for kind, count, _ in found}
        return {
            "doubts": [sentence for kind, sentence in warnings.items() if kind.is_doubt],
            "notes": [sentence for kind, sentence in warnings.items() if not kind.is_doubt],
        }


def _count_odd_lines(tidied: DataFrame, count: int) -> list[OddLineCount]:
    """Count the odd lines by kind, given that there are `count` in all.

    This is a second pass. Counting each kind in the first pass would slow that by half, and most
    tables have no odd lines.
    """
    if not count:
        return []
    rows = tidied.where(F.col("_odd_kind").isNotNull()).select("_odd_kind", "_line")
    if count <= FEW_ODD_LINES:  # Spark stops at the last one, which is usually near the top
        first = rows.head(count)
        counts, examples = Counter(kind for kind, _ in first), dict(map(tuple, reversed(first)))
        kinds = [(kind, counts[kind], examples[kind]) for kind in counts]
    else:
        kinds = list(
            map(tuple, rows.groupBy("_odd_kind").agg(F.count("*"), F.min("_line")).collect())
        )
    return [
        (odd_lines.FOUND_BY_SPARK[kind], number, example) for kind, number, example in sorted(kinds)
    ]


def _kept_rows(marked: DataFrame) -> DataFrame:
    return marked.where(checks.is_kept()).drop(*_MARK_COLUMNS)


def empty_table(source: str, state: str, schema: Schema) -> InputError:
    """The error for a table without rows. `state` completes a sentence, as "is empty" does."""
    remedy = f". If there are no {schema.name}, leave out --{schema.name}."
    return InputError(f"{source} {state}{remedy if schema.dispensable else ''}")


def caveats_of(*tables: CheckedRows | SavedTable | None) -> list[Caveat]:
    """All that reading these tables gave cause to say."""
    return [*map(doubt, doubts_of(*tables)), *map(Caveat.from_stored, other_warnings_of(*tables))]


def doubts_of(*tables: CheckedRows | SavedTable | None) -> list[str]:
    """The tables' warnings that keep an audit from passing."""
    return [text for table in tables if table for text in table.doubts]


def other_warnings_of(*tables: CheckedRows | SavedTable | None) -> list[str]:
    """The tables' other warnings. Only those marked by `as_note` leave the verdict untouched."""
    return [note for table in tables if table for note in table.other_warnings]


def save_together(tables: Sequence[Table], workspace: Workspace) -> list[SavedTable]:
    """Save several tables at the same time, since one text file may keep only one core busy.

    Tables whose rows have the same name (attributes and profiles) are saved into one folder, and
    come back as one `SavedTable`.
    """
    names = Counter(table.name for table in tables)

    def save(table: Table) -> SavedTable:
        if names[table.name] == 1:
            return table.save(workspace)
        folder = workspace / f"{table.name}-rows"
        return replace(table.save(workspace, folder / table.schema.name), location=folder)

    def unite(one: SavedTable, other: SavedTable) -> SavedTable:
        return replace(
            one,
            frame=one.frame.unionByName(other.frame),
            count=one.count + other.count,
            decimal=one.decimal if one.decimal == other.decimal else None,
            doubts=one.doubts + other.doubts,
            other_warnings=one.other_warnings + other.other_warnings,
        )

    with sql_settings(workspace.spark, SQL_SETTINGS), ThreadPoolExecutor() as pool:
        saved = list(pool.map(save, tables))
    return [reduce(unite, (rows for rows in saved if rows.name == name)) for name in names]
