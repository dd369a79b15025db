"""A table that has been opened, and the one pass that checks, counts and saves its rows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, field, replace
from functools import partial, reduce

from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql import types as T

from leakgauge.caveats import Caveat, doubt, warning
from leakgauge.engines.engine import SavedTable
from leakgauge.errors import InputError
from leakgauge.runs.spark import sql_settings
from leakgauge.runs.storage import DATES_AS_ARROW, Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.sentences import quoted
from leakgauge.tables import checks, odd_lines
from leakgauge.tables.columns import ColumnSelection, FileColumn, column_caveats
from leakgauge.tables.files import explaining_read_failures
from leakgauge.tables.layout import Layout, first_row_doubts
from leakgauge.tables.odd_lines import OddLine
from leakgauge.tables.schema import Reading, ReadOptions, Schema, normalized_heading

FEW_ODD_LINES = 200  # up to this many are fetched to the driver, and counted there
CANNOT_PASS = "Until this is settled, the verdict cannot be a pass."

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

_PLAIN_TYPES = {
    "text": (T.StringType, T.IntegralType),
    "number": (T.IntegralType, T.FloatType, T.DoubleType),
}

OddLineCount = tuple[OddLine, int, str]  # a kind, its lines' number, and an example


@dataclass(frozen=True)
class TablePart:
    """What a format gives: rows that are read in one way, such as the files that share a header."""

    selection: ColumnSelection
    read: Callable[[], DataFrame]  # gives the rows as `checks` describes them; it may take a pass
    types: checks.Types = field(default_factory=dict)
    # One for each file that people may have edited by hand, such as text or a sheet. In any other
    # format every row is data.
    layouts: Sequence[Layout] = ()
    skipped: Mapping[OddLine, Sequence[str]] = field(default_factory=dict)  # by the format itself
    caveats: Sequence[Caveat] = ()
    missing_codes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # see `ReadOptions`
    parquet_file: Location | None = None  # the first one, if all its cells lie in such local files

    @classmethod
    def of_frame(cls, selection: ColumnSelection, frame: DataFrame) -> TablePart:
        """The part of a typed frame whose columns are all named by their positions."""
        # A column of nothing but nulls has a type that Parquet cannot store.
        if voids := [name for name, kind in frame.dtypes if kind == "void"]:
            frame = frame.withColumns({name: F.col(name).cast("string") for name in voids})
        types = {int(column.name[1:]): column.dataType for column in frame.schema}
        checks.check_types(selection, types)
        return cls(selection, lambda: frame, types)


@dataclass(frozen=True)
class Table:
    """A table whose header is known to be good, and whose rows are still to be checked."""

    reading: Reading
    parts: Sequence[TablePart]
    caveats: Sequence[Caveat]  # those that are known before its rows are read

    @classmethod
    def of(cls, reading: Reading, parts: Sequence[TablePart]) -> Table:
        options = reading.options
        caveats = [
            *(each for part in parts for at in part.layouts for each in first_row_doubts(at)),
            *column_caveats([part.selection for part in parts]),
            *(each for part in parts for each in part.caveats),
        ]
        if options.skip_rows and not parts[0].layouts:
            caveats.append(
                warning(
                    f"--skip-rows does not apply to the format of --{reading.schema.name}, so all "
                    "its rows were read as data. If some are not data, delete them."
                )
            )
        options = replace(
            options, missing_codes={**options.missing_codes, **parts[0].missing_codes}
        )
        return cls(replace(reading, options=options), parts, tuple(dict.fromkeys(caveats)))

    @property
    def schema(self) -> Schema:
        return self.reading.schema

    @property
    def options(self) -> ReadOptions:
        return self.reading.options

    @property
    def name(self) -> str:
        return self.schema.name

    @property
    def headings(self) -> tuple[str, ...]:
        """The user's headings of the schema's columns."""
        selections = (part.selection for part in self.parts)
        return tuple(each.headings[at] for each in selections for at in each.positions.values())

    @property
    def columns(self) -> tuple[FileColumn, ...]:
        """All its columns if `schema.copies_others`, as the first file that has each spells it."""
        first: dict[str, FileColumn] = {}
        for column in (column for part in self.parts for column in part.selection.columns):
            first.setdefault(column.role or column.copy or column.heading, column)
        return tuple(first.values())

    @property
    def further(self) -> tuple[str, ...]:
        """The further columns that are read. Files may differ in their order and case."""
        names = (name for part in self.parts for name in part.selection.further.values())
        return tuple({normalized_heading(name): name for name in names}.values())

    @property
    def unread(self) -> tuple[str, ...]:
        """The other columns that some file has."""
        selections = (part.selection for part in self.parts)
        unread = (
            each.others[at] for each in selections for at in each.others.keys() - each.further
        )
        return tuple(sorted(set(unread)))

    def decimal_of(self, column: str) -> str | None:
        """The decimal mark in a column's cells, `point` or `comma`, if it is known.

        Numbers that were stored as such have a point. Profiles' attributes count as `value`.
        """
        for part in self.parts:
            attributes = part.selection.attributes if column == "value" else ()
            for position in (part.selection.positions.get(column, -1), *attributes):
                if isinstance(part.types.get(position), T.FractionalType):
                    return "point"
        return self.options.decimal

    def save(self, workspace: Workspace, may_stay: bool = False) -> SavedTable:
        """Check the rows, and write them as Parquet, where an engine can read them.

        If the table `may_stay`, Parquet files that the checks leave unchanged are not copied.
        """
        location = workspace / f"{self.schema.name}-rows"
        name, source = self.schema.name, self.reading.source
        with sql_settings(workspace.spark, SQL_SETTINGS), explaining_read_failures(source):
            record = workspace.stage(
                f"read {name}", partial(self._check_and_write, location, workspace, may_stay)
            )
        caveats = [*self.caveats, *(Caveat(*stored) for stored in record["caveats"])]
        selection = self.parts[0].selection
        decimal = self.options.decimal  # which does not hold for numbers that were stored as such
        columns, stored_as = T.StructType.fromJson(record["columns"]), record.get("stored_as", {})
        if stored_as and (file := self.parts[0].parquet_file):
            cells = {name: F.col(f"_{at}") for name, at in selection.positions.items()}
            typed = (cells.get(each.name, F.lit(None)).cast(each.dataType) for each in columns)
            location, frame = file, self.parts[0].read().select(*typed).toDF(*columns.names)
        else:
            frame = location.read_table(columns)
        return SavedTable(
            self.name,
            location,
            frame,
            record["rows"],
            {role: selection.headings[at] for role, at in selection.positions.items()},
            decimal=decimal if self.decimal_of("value") == decimal else None,
            caveats=tuple(
                doubt(f"{each.text} {CANNOT_PASS}") if each.severity == "doubt" else each
                for each in caveats
            ),
            further=self.further,
            unread=self.unread,
            stored_as=stored_as,
        )

    def _stored_as(self) -> dict[str, str]:
        """Each column's name in the Parquet files, if Arrow reads all their cells as Spark does."""
        (part, *others), names = self.parts, {}
        selection = part.selection
        has_more = selection.attributes or selection.further or selection.copied
        if others or has_more or self.options.missing_codes or not part.parquet_file:
            return {}
        for column in self.schema.columns:
            names[column.name] = ""
            if (position := selection.positions.get(column.name)) is not None:
                if not isinstance(part.types[position], _PLAIN_TYPES.get(column.kind, ())):
                    return {}
                if not (name := selection.headings[position]) or "." in name:  # a path, to Arrow
                    return {}
                names[column.name] = name
        return names

    def _check_and_write(self, location: Location, workspace: Workspace, may_stay: bool) -> Record:
        parsed, observation = checks.ParsedRows(self._united_parts(), self.reading), Observation()
        # The skipped rows are counted, and then left out.
        counts = (F.count(name).alias(name) for name in ("_fault", "_odd_kind"))
        observed = parsed.marked().observe(observation, F.count("*").alias("rows"), *counts)
        kept = observed.where(checks.is_kept()).drop("_fault", "_odd_kind")
        if may_stay and (stored_as := self._stored_as()) and (clean := parsed.count_if_clean()):
            columns = kept.schema.jsonValue()
            return {"rows": clean, "columns": columns, "caveats": [], "stored_as": stored_as}
        location.write_table(kept, **(_READ_ONCE_OPTIONS if location.is_local else {}))
        totals = observation.get
        if totals["_fault"]:
            raise parsed.refusal()
        found = _count_odd_lines(parsed.rows, totals["_odd_kind"])
        rows = totals["rows"] - sum(count for kind, count, _ in found if kind.effect == "skip")
        self._check_counts(rows, found)
        found += [(kind, len(lines), lines[0]) for kind, lines in self._skipped().items() if lines]
        # Examples may name people, so they go to the terminal and the log, and not to the report.
        if examples := [example for _, _, example in found if example]:
            workspace.progress.say(
                f"--{self.schema.name} has skipped or odd lines, such as {quoted(examples)}"
            )
        caveats = [astuple(kind.caveat(self.schema.name, count)) for kind, count, _ in found]
        return {"rows": rows, "columns": kept.schema.jsonValue(), "caveats": caveats}

    def _united_parts(self) -> DataFrame:
        """The rows of all the parts, under the schema's column names and still unchecked."""
        frames, codes = [], self.options.missing_codes
        spellings: dict[str, str] = {}  # where files differ in an attribute's case, the first wins
        numbers = {normalized_heading(name): number for number, name in enumerate(self.further)}
        for part in self.parts:
            further = {
                position: numbers[normalized_heading(name)]
                for position, name in part.selection.further.items()
            }
            attributes = {
                position: spellings.setdefault(normalized_heading(name), name)
                for position, name in part.selection.attributes.items()
            }
            selection = replace(part.selection, attributes=attributes)
            frames.append(
                checks.with_schema_names(part.read(), selection, part.types, codes, further)
            )
        # Spark unites numbers of different types by itself. Other mixed types become text.
        types = defaultdict(set)
        for column in (column for frame in frames for column in frame.schema):
            types[column.name].add(column.dataType)
        as_text = {
            name: F.col(name).cast("string")
            for name, kinds in types.items()
            if len(kinds) > 1
            and not all(isinstance(kind, T.NumericType | T.ArrayType) for kind in kinds)
        }
        for index, frame in enumerate(frames):
            if clashing := as_text.keys() & frame.columns:
                frames[index] = frame.withColumns({name: as_text[name] for name in clashing})
        return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)

    def _check_counts(self, rows: int, found: Sequence[OddLineCount]) -> None:
        """Refuse what only the numbers of rows and of odd lines can show."""
        source = self.reading.source
        for kind, count, line in found:
            if kind is odd_lines.WORDED_AS_TOTALS and count == 1:
                raise odd_lines.footer_refusal(f"the row {quoted([line])} of {source}")
        if not rows and not self.reading.may_be_empty:
            raise self.reading.empty_table("has no rows")
        sizes = [layout.stated_edge_count for part in self.parts for layout in part.layouts]
        edges = sum(filter(None, sizes))
        if sizes and None not in sizes and rows - len(sizes) in (edges, 2 * edges):
            raise InputError(
                f"the first line of {source} could be an edge, or a header with the numbers of "
                "users and of edges. Say which with --edges-header or --no-edges-header."
            )

    def _skipped(self) -> dict[OddLine, list[str]]:
        """The lines that never reached Spark's check."""
        skipped: dict[OddLine, list[str]] = defaultdict(list)
        for part in self.parts:
            for layout in part.layouts:
                skipped[odd_lines.TITLE] += layout.titles
                skipped[odd_lines.SKIPPED] += layout.skipped
            for kind, lines in part.skipped.items():
                skipped[kind] += lines
        return skipped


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
        by_kind = rows.groupBy("_odd_kind").agg(F.count("*"), F.min("_line"))
        kinds = list(map(tuple, by_kind.collect()))
    return [(odd_lines.FOUND_BY_SPARK[kind], lines, line) for kind, lines, line in sorted(kinds)]


def caveats_of(*tables: SavedTable | None) -> list[Caveat]:
    """All that reading these tables gave cause to say."""
    return [caveat for table in tables if table for caveat in table.caveats]


def save_together(tables: Sequence[Table], workspace: Workspace) -> list[SavedTable]:
    """Save several tables at the same time, since one text file may keep only one core busy."""
    with sql_settings(workspace.spark, SQL_SETTINGS), ThreadPoolExecutor() as pool:
        return list(pool.map(lambda table: table.save(workspace, may_stay=True), tables))
