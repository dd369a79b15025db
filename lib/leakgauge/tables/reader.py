"""The one reader of input tables: CSV, TSV or Parquet, from a file, a folder or a pattern."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeVar

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from leakgauge.engines.engine import Rows
from leakgauge.errors import InputError
from leakgauge.runs.storage import PARQUET_MAGIC, Entry, Location
from leakgauge.runs.workspace import Record, Workspace, sql_settings
from leakgauge.tables import checks, copies, lakes, parts, profiles, text
from leakgauge.tables.layout import HEAD_BYTES, Layout, decode, detect_layout
from leakgauge.tables.schema import ATTRIBUTES, ReadOptions, Schema, find_columns, match_columns

File = TypeVar("File")

MAX_LINES_BYTES = 16 << 20
LEAST_SHARED_BYTES = 32 << 20  # of a text file that is worth sharing among tasks

# Parquet's options for a copy that is read once and whole, and need not be small or searchable.
_READ_ONCE = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.column.statistics.enabled": "false",
    "parquet.size.statistics.enabled": "false",
    "parquet.page.write-checksum.enabled": "false",
    "parquet.block.size": str(16 << 20),
}

# What Java calls the faults of a file that only show while Spark reads it.
_UNREADABLE = {
    "TextParsingException": "has a stray or unclosed quote, or a field of over "
    f"{text.MAX_FIELD_CHARACTERS:,} characters. Quote such fields, and double the quotes in them",
    "Unexpected end of input stream": "is cut short: its compressed data ends early",
    "EOFException": "is cut short",
    "CANNOT_READ_FILE_FOOTER": "holds a file that is not whole Parquet",
    "CANNOT_MERGE_SCHEMAS": "holds Parquet files that give one column different types",
    "COLUMN_ALREADY_EXISTS": "has two columns with one name; rename one",
    "PARQUET_TYPE_ILLEGAL": "holds a Parquet type that Spark cannot read, such as nanoseconds",
    "UnsupportedEncodingException": "needs an --encoding that Java knows by that name",
    "Permission denied|AccessDenied": "may not be read by this user",
    "not a gzip file|incorrect header check|ZipException|crc check": "is not whole gzip data",
    "CONFLICTING_(DIRECTORY|PARTITION)": "holds folders named column=value that do not agree",
}


@dataclass(frozen=True)
class Table:
    """A table whose header is known to be good, and whose rows are still to be checked."""

    schema: Schema
    source: str  # for messages
    options: ReadOptions
    raw: DataFrame
    is_text: bool = False
    may_be_empty: bool = False
    headings: tuple[str, ...] = ()  # the user's own, for the schema's columns
    doubts: tuple[str, ...] = ()  # about its files, which keep an audit from passing
    shared: Callable[[], DataFrame] | None = None  # `raw` for many tasks, after a pass over it
    columns: tuple[copies.FileColumn, ...] = ()  # all the user's, if the schema copies others

    @property
    def name(self) -> str:
        """That of its checked rows."""
        return ATTRIBUTES.name if self.schema.wide else self.schema.name

    @classmethod
    def of(cls, frame: DataFrame, schema: Schema, options: ReadOptions | None = None) -> Table:
        """A caller's own DataFrame, which gets the same checks as a file."""
        source, options = f"the {schema.name} table", options or ReadOptions()
        return replace(
            _typed_table(frame, schema, options, source), may_be_empty=schema.dispensable
        )

    @classmethod
    def if_given(cls, frame: DataFrame | None, schema: Schema) -> Table | None:
        return None if frame is None else cls.of(frame, schema)

    def load(self, workspace: Workspace) -> tuple[DataFrame, int]:
        """The checked and typed rows, and their number. Text is parsed once, into Parquet."""
        return self._check(
            workspace, workspace / f"{self.schema.name}-rows" if self.is_text else None
        )

    def save(self, workspace: Workspace, copy: Location | None = None) -> Rows:
        """The checked and typed rows as Parquet in the workspace, where an engine can read them."""
        copy = copy or workspace / f"{self.schema.name}-rows"
        frame, count = self._check(workspace, copy, **(_READ_ONCE if copy.is_local else {}))
        return Rows(self.name, copy, frame, count, self.headings, self.doubts)

    def _check(
        self, workspace: Workspace, copy: Location | None, **options: str
    ) -> tuple[DataFrame, int]:
        as_opened = self._marked(self.raw)

        def check() -> Record:
            marked, tidied, faults = self._marked(self.shared()) if self.shared else as_opened
            counts = F.count("*").alias("rows"), F.count("_fault").alias("bad")
            if copy:
                counted = copy.write_counting(marked, *counts, **options)
            else:
                counted = marked.agg(*counts).collect()[0].asDict()
            if counted["bad"]:
                raise checks.refusal(tidied, faults, self.source)
            if not counted["rows"] and not self.may_be_empty:
                raise _empty(self.source, "has no rows", self.schema)
            return {"rows": counted["rows"]}

        with sql_settings(workspace.spark, text.SQL_SETTINGS), _naming_faults(self.source):
            rows = workspace.stage(f"read {self.schema.name}", check)["rows"]
        frame = as_opened[0].drop("_fault")
        return copy.read_table(frame.schema) if copy else frame, rows

    def _marked(self, raw: DataFrame) -> tuple[DataFrame, DataFrame, list[checks.Fault]]:
        """The typed rows with each one's `_fault`; the tidied text; and the faults of that."""
        if self.schema.wide:
            tidied, faults = profiles.parse(raw, self.options)
            return profiles.by_value(tidied, checks.first_fault(faults)), tidied, faults
        tidied, typed, faults = checks.parse(raw, self.schema, self.options)
        copied, their_faults = copies.checked(tidied)
        typed, faults = typed + copied, faults + their_faults
        return tidied.select(*typed, checks.first_fault(faults).alias("_fault")), tidied, faults


def doubts_of(*tables: Table | Rows | None) -> list[str]:
    return [doubt for table in tables if table for doubt in table.doubts]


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
        frame, doubts = one.frame.unionByName(other.frame), one.doubts + other.doubts
        return replace(one, frame=frame, count=one.count + other.count, doubts=doubts)

    with sql_settings(workspace.spark, text.SQL_SETTINGS), ThreadPoolExecutor() as pool:
        saved = list(pool.map(save, tables))
    return [reduce(unite, (rows for rows in saved if rows.name == name)) for name in names]


def data_files(spark: SparkSession, path: str) -> list[Entry]:
    """The files that a path stands for, less the hidden ones that Spark skips too."""
    location = Location.of(spark, path)
    with _naming_faults(str(location)):
        found = _visible(location.entries() if location.exists() else location.matches(), location)
    if not found:
        state = "holds no data files" if location.exists() else "does not exist"
        raise InputError(f"{location} {state}")
    return found


def _visible(entries: list[Entry], named: Location) -> list[Entry]:
    files = []
    for entry in entries:
        if entry.location.name.startswith(("_", ".")):
            if entry.location.uri == named.uri:
                raise InputError(f"Spark skips files whose names start with _ or .; rename {named}")
        else:
            files += _visible(entry.location.entries(), named) if entry.is_folder else [entry]
    return files


def open_table(spark: SparkSession, path: str, schema: Schema, options: ReadOptions) -> Table:
    """Check a table's files and headers, without heavy work."""
    location, entries = Location.of(spark, path), data_files(spark, path)
    files, source = [entry.location for entry in entries if entry.size], str(location)
    with sql_settings(spark, text.SQL_SETTINGS), _naming_faults(source):
        if (frame := lakes.open_lake(location, files)) is not None:
            return _typed_table(frame, schema, options, source)
        if files and files[0].read_bytes(len(PARQUET_MAGIC)) == PARQUET_MAGIC:
            if empty := [entry.location for entry in entries if not entry.size]:
                raise InputError(f"{empty[0]} is empty, and so not whole Parquet; restore it")
            frame = _open_parquet(location, files, schema, options)
            table = _typed_table(frame, schema, options, source)
        else:
            table = _text_table(entries, schema, options, source)
        return replace(table, doubts=tuple(parts.doubts_about(location, entries, schema)))


def read_lines(spark: SparkSession, path: str, options: ReadOptions) -> list[str]:
    """The lines of a small text file that is no table."""
    lines = []
    for entry in data_files(spark, path):
        content = entry.location.read_bytes(MAX_LINES_BYTES + 1)
        if len(content) > MAX_LINES_BYTES:
            raise InputError(f"{entry.location} is past the limit of {MAX_LINES_BYTES >> 20} MB")
        lines += decode(content, options, str(entry.location))[0].splitlines()
    return lines


def _open_parquet(
    location: Location, files: list[Location], schema: Schema, options: ReadOptions
) -> DataFrame:
    spark = location.spark
    # Folders named column=value add a column, of text. Spark enters others only if told to.
    partitioned = any(
        "=" in file.uri.removeprefix(location.uri).rpartition("/")[0] for file in files
    )
    reader = spark.read.options(mergeSchema=True, recursiveFileLookup=not partitioned)
    with sql_settings(spark, {"spark.sql.sources.partitionColumnTypeInference.enabled": "false"}):
        frame = reader.parquet(location.pattern if location.exists() else location.uri)
    if len(frame.inputFiles()) < len(files):
        raise InputError(f"{location} mixes folders named column=value with other files; part them")
    # A column that one file lacks comes out null, which only a column that may be empty would hide.
    if len(files) > 1 and any(c.may_be_empty and not c.optional for c in schema.columns):
        for file in files:
            in_path = re.findall(r"/([^/=]+)=", file.uri.removeprefix(location.uri))
            match_columns([*file.parquet_columns(), *in_path], schema, options, str(file))
    return frame


def _typed_table(frame: DataFrame, schema: Schema, options: ReadOptions, source: str) -> Table:
    names = frame.columns
    columns = tuple(copies.file_columns(names, schema, options, source))
    if schema.wide:
        raw = profiles.of_typed(frame, options, source)
    else:
        copied = copies.of_typed(frame, columns, source)
        raw = checks.by_name(frame, schema, options, source, copied)
    headings = tuple(names[at] for at in find_columns(names, schema, options).values())
    return Table(schema, source, options, raw, headings=headings, columns=columns)


def _text_table(entries: list[Entry], schema: Schema, options: ReadOptions, source: str) -> Table:
    heads = ((own.location, own.location.read_bytes(HEAD_BYTES)) for own in entries if own.size)
    alike = group_by_layout(heads, schema, options, source)
    attributes = profiles.text_attributes(list(alike), options, source) if schema.wide else {}
    columns = {own: copies.file_columns(own.header or (), schema, options, source) for own in alike}
    large = {
        own.location
        for own in entries
        if own.size >= LEAST_SHARED_BYTES and not own.location.is_compressed()
    }

    def read(files: list[Location], layout: Layout, shares: bool) -> DataFrame:
        by_line = shares and not large.isdisjoint(files) and text.has_a_row_a_line(files, layout)
        copied = [(own.copy, at) for at, own in enumerate(columns[layout]) if own.copy]
        rows = text.read_text(files, layout, schema, by_line, copied)
        return profiles.of_text(rows, attributes[layout]) if schema.wide else rows

    def read_all(shares: bool) -> DataFrame:
        frames = [
            read(files, layout, shares)
            for layout, members in alike.items()
            for files in ([[file] for file in members] if layout.lines_above else [members])
        ]
        return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)

    headings = tuple(own.header[at] for own in alike if own.header for _, at in own.positions)
    table = Table(schema, source, options, read_all(False), is_text=True, headings=headings)
    table = replace(table, columns=copies.united(list(columns.values())))
    return replace(table, shared=partial(read_all, True)) if large else table


def group_by_layout(
    heads: Iterable[tuple[File, bytes]], schema: Schema, options: ReadOptions, source: str
) -> dict[Layout, list[File]]:
    """Check the header in each text file's first bytes."""
    alike: dict[Layout, list[File]] = defaultdict(list)
    for file, head in heads:
        if (layout := detect_layout(head, schema, options, str(file))) is not None:
            if schema.wide and layout not in alike:
                profiles.attribute_columns(layout.header or (), options, str(file))
            alike[layout].append(file)
    if not any(layout.has_rows for layout in alike):
        raise _empty(source, "has a header but no rows" if alike else "is empty", schema)
    return alike


def _empty(source: str, state: str, schema: Schema) -> InputError:
    remedy = f". If there are no {schema.name}, leave out --{schema.name}."
    return InputError(f"{source} {state}{remedy if schema.dispensable else ''}")


@contextmanager
def _naming_faults(source: str) -> Iterator[None]:
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        for sign, meaning in _UNREADABLE.items():
            if re.search(sign, str(error)):
                line = re.search(r"\bline=(\d+)", str(error))
                near = f" (near line {int(line[1]) + 1})" if line else ""
                raise InputError(f"{source}{near} {meaning}.") from error
        raise
