"""A table that has been opened, and the one pass that checks and counts its rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce

from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from leakgauge.engines.engine import Rows
from leakgauge.errors import InputError
from leakgauge.runs.storage import DATES_AS_ARROW, Location
from leakgauge.runs.workspace import Record, Workspace, sql_settings
from leakgauge.tables import checks, remarks
from leakgauge.tables.columns import copies, profiles
from leakgauge.tables.failures import naming_failures
from leakgauge.tables.schema import ATTRIBUTES, ReadOptions, Schema, quoted

FEW_REMARKS = 200
_MARKS = ("_fault", "_remark")

Found = tuple[remarks.Remark, int, str]  # with the number of its lines, and one of them

SQL_SETTINGS = {
    # Spark then counts every field of a row, and knows every encoding that Java does.
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    "spark.sql.csv.filterPushdown.enabled": "false",
    "spark.sql.legacy.javaCharsets": "true",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    # Working out what holds for each column would take hours where there are thousands.
    "spark.sql.constraintPropagation.enabled": "false",
    **DATES_AS_ARROW,
}

# Parquet's options for a copy that is read once and whole, and need not be small or searchable.
_READ_ONCE = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.column.statistics.enabled": "false",
    "parquet.size.statistics.enabled": "false",
    "parquet.page.write-checksum.enabled": "false",
    "parquet.block.size": str(16 << 20),
}


@dataclass(frozen=True)
class Checked:
    """A table's checked and typed rows."""

    frame: DataFrame
    count: int
    doubts: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    """A table whose header is known to be good, and whose rows are still to be checked."""

    schema: Schema
    source: str  # for messages
    options: ReadOptions
    raw: DataFrame
    is_slow: bool = False  # it is read once, into a copy
    may_be_empty: bool = False
    headings: tuple[str, ...] = ()  # the user's own, for the schema's columns
    columns: tuple[copies.FileColumn, ...] = ()  # all the user's, if the schema copies others
    doubts: tuple[str, ...] = ()  # warnings that keep an audit from passing
    notes: tuple[str, ...] = ()  # lesser ones
    skipped: Sequence[remarks.Remarked] = ()  # lines that `raw` no longer has
    shared: Callable[[], DataFrame] | None = None  # `raw` for many tasks, after a pass over it
    check_count: Callable[[int], None] = lambda rows: None

    @property
    def name(self) -> str:
        """That of its checked rows."""
        return ATTRIBUTES.name if self.schema.wide else self.schema.name

    def load(self, workspace: Workspace) -> Checked:
        """Text is parsed once, into Parquet."""
        return self._check(
            workspace, workspace / f"{self.schema.name}-rows" if self.is_slow else None
        )

    def save(self, workspace: Workspace, copy: Location | None = None) -> Rows:
        """The checked and typed rows as Parquet in the workspace, where an engine can read them."""
        copy = copy or workspace / f"{self.schema.name}-rows"
        own = self._check(workspace, copy, **(_READ_ONCE if copy.is_local else {}))
        return Rows(self.name, copy, own.frame, own.count, self.headings, own.doubts, own.notes)

    def _check(self, workspace: Workspace, copy: Location | None, **options: str) -> Checked:
        as_opened = self._marked(self.raw)

        def check() -> Record:
            marked, tidied, faults = self._marked(self.shared()) if self.shared else as_opened
            counts = F.count("*").alias("rows"), *(F.count(own).alias(own) for own in _MARKS)
            if copy:
                seen = Observation()
                copy.write_table(_kept(marked.observe(seen, *counts)), **options)
                counted = dict(seen.get)
            else:
                counted = marked.agg(*counts).collect()[0].asDict()
            if counted["_fault"]:
                raise checks.refusal(tidied, faults, self.source)
            found = _remarked(tidied, counted["_remark"])
            rows = counted["rows"] - sum(count for own, count, _ in found if own.skips)
            if not rows and not self.may_be_empty:
                raise empty_table(self.source, "has no rows", self.schema)
            self.check_count(rows)
            found += [(own, len(lines), lines[0]) for own, lines in self.skipped if lines]
            return {"rows": rows, **self._tell(found, workspace)}

        with sql_settings(workspace.spark, SQL_SETTINGS), naming_failures(self.source):
            record = workspace.stage(f"read {self.schema.name}", check)
        frame = _kept(as_opened[0])
        return Checked(
            copy.read_table(frame.schema) if copy else frame,
            record["rows"],
            (*self.doubts, *record.get("doubts", ())),
            (*self.notes, *record.get("notes", ())),
        )

    def _marked(self, raw: DataFrame) -> tuple[DataFrame, DataFrame, list[checks.Fault]]:
        """The typed rows with their `_fault` and `_remark`; the tidied text; and its faults."""
        if self.schema.wide:
            tidied, faults = profiles.parse(raw, self.options)
            return profiles.by_value(tidied, checks.first_fault(faults)), tidied, faults
        tidied, typed, faults = checks.parse(raw, self.schema, self.options)
        copied, their_faults = copies.checked(tidied)
        faults += their_faults
        marks = checks.first_fault(faults).alias("_fault"), "_remark"
        return tidied.select(*typed, *copied, *marks), tidied, faults

    def _tell(self, found: Sequence[Found], workspace: Workspace) -> Record:
        """Examples may name people, so they go to the terminal and the log, not to the report."""
        if examples := [example for _, _, example in found if example]:
            workspace.progress.say(
                f"--{self.schema.name} has skipped or odd lines, such as {quoted(examples)}"
            )
        told = {own: own.about(self.schema, count) for own, count, _ in found}
        return {
            "doubts": [sentence for own, sentence in told.items() if own.is_doubt],
            "notes": [sentence for own, sentence in told.items() if not own.is_doubt],
        }


def _remarked(tidied: DataFrame, count: int) -> list[Found]:
    """Counting each kind in the first pass would slow it by half, and most tables have none."""
    if not count:
        return []
    rows = tidied.where(F.col("_remark").isNotNull()).select("_remark", "_line")
    if count <= FEW_REMARKS:  # Spark then stops reading at the last, which is mostly near the top
        first = rows.head(count)
        counts, examples = Counter(own for own, _ in first), dict(map(tuple, reversed(first)))
        kinds = [(own, counts[own], examples[own]) for own in counts]
    else:
        kinds = list(
            map(tuple, rows.groupBy("_remark").agg(F.count("*"), F.min("_line")).collect())
        )
    return [(remarks.OF_ROWS[own], number, example) for own, number, example in sorted(kinds)]


def _kept(marked: DataFrame) -> DataFrame:
    return marked.where(checks.is_kept()).drop(*_MARKS)


def empty_table(source: str, state: str, schema: Schema) -> InputError:
    remedy = f". If there are no {schema.name}, leave out --{schema.name}."
    return InputError(f"{source} {state}{remedy if schema.dispensable else ''}")


def doubts_of(*tables: Checked | Rows | None) -> list[str]:
    return [doubt for table in tables if table for doubt in table.doubts]


def notes_of(*tables: Checked | Rows | None) -> list[str]:
    return [note for table in tables if table for note in table.notes]


def save_together(tables: Sequence[Table], workspace: Workspace) -> list[Rows]:
    """Save tables at the same time, as some text files keep only one core busy.

    Those whose rows have one name are united, by lying in one folder.
    """
    names = Counter(table.name for table in tables)

    def save(table: Table) -> Rows:
        if names[table.name] == 1:
            return table.save(workspace)
        folder = workspace / f"{table.name}-rows"
        return replace(table.save(workspace, folder / table.schema.name), location=folder)

    def unite(one: Rows, other: Rows) -> Rows:
        return replace(
            one,
            frame=one.frame.unionByName(other.frame),
            count=one.count + other.count,
            doubts=one.doubts + other.doubts,
            notes=one.notes + other.notes,
        )

    with sql_settings(workspace.spark, SQL_SETTINGS), ThreadPoolExecutor() as pool:
        saved = list(pool.map(save, tables))
    return [reduce(unite, (rows for rows in saved if rows.name == name)) for name in names]
