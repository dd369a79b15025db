"""Uniting the parts of a table, such as files with different headings, into one `Table`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from leakgauge.tables import odd_lines
from leakgauge.tables.columns import copies, profiles, typed
from leakgauge.tables.columns.selection import ColumnSelection, warnings_about_columns
from leakgauge.tables.schema import ReadOptions
from leakgauge.tables.table import Table
from leakgauge.tables.text import spark_reading


@dataclass(frozen=True)
class TablePart:
    """Rows that were read in one way, such as all the files of a folder that share a header.

    The frame's columns are named by their positions in the file: _0, _1 and so on.
    """

    selection: ColumnSelection
    frame: DataFrame
    doubts: Sequence[str] = ()
    other_warnings: Sequence[str] = ()
    skipped: Sequence[odd_lines.OddLines] = ()
    is_text: bool = False
    missing_codes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # see `ReadOptions`


def assemble(parts: Sequence[TablePart], options: ReadOptions, source: str) -> Table:
    """One table with the rows and the warnings of all its parts."""
    selections = [part.selection for part in parts]
    other_warnings = [
        *warnings_about_columns(selections, options),
        *(warning for part in parts for warning in part.other_warnings),
    ]
    skipped: dict[odd_lines.OddLineKind, list[str]] = defaultdict(list)
    for part in parts:
        for kind, lines in part.skipped:
            skipped[kind] += lines
    if options.skip_rows and odd_lines.SKIPPED not in skipped:
        other_warnings.append(
            f"--skip-rows does not apply to the format of --{selections[0].schema.name}, so all "
            "its rows were read as data. If some are not data, delete them."
        )
    return Table(
        selections[0].schema,
        source,
        replace(options, missing_codes=parts[0].missing_codes),
        union_of_parts(parts, source),
        headings=tuple(
            selection.headings[position]
            for selection in selections
            for position in selection.positions.values()
        ),
        columns=copies.merge_columns([selection.columns for selection in selections]),
        doubts=tuple(dict.fromkeys(doubt for part in parts for doubt in part.doubts)),
        other_warnings=tuple(dict.fromkeys(other_warnings)),
        skipped=list(skipped.items()),
        stored_as_floats=frozenset(name for part in parts for name in _stored_as_floats(part)),
    )


def union_of_parts(parts: Sequence[TablePart], source: str) -> DataFrame:
    """The rows of all the parts, under the schema's column names and still unchecked."""
    attributes = profiles.with_common_spelling([part.selection.attributes for part in parts])
    frames = [_with_schema_names(*pair, source) for pair in zip(parts, attributes, strict=True)]
    # Spark unites numbers of different types by itself. Other mixed types become text.
    types = defaultdict(set)
    for column in (column for frame in frames for column in frame.schema):
        types[column.name].add(column.dataType)
    clashing = {
        name
        for name, kinds in types.items()
        if len(kinds) > 1
        and not all(isinstance(kind, T.NumericType | T.ArrayType) for kind in kinds)
    }
    frames = [_cast_to_text(frame, clashing & {*frame.columns}) for frame in frames]
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)


def _stored_as_floats(part: TablePart) -> list[str]:
    """The schema's columns that the part stores as fractions. Attributes count as `value`."""
    selection = part.selection
    names = {position: name for name, position in selection.positions.items()}
    names |= dict.fromkeys(selection.attributes, "value")
    floats = {c.name for c in part.frame.schema if isinstance(c.dataType, T.FractionalType)}
    return [name for position, name in names.items() if f"_{position}" in floats]


def _cast_to_text(frame: DataFrame, names: set[str]) -> DataFrame:
    return (
        frame.withColumns({name: frame[name].cast("string") for name in names}) if names else frame
    )


def _with_schema_names(part: TablePart, attributes: Mapping[int, str], source: str) -> DataFrame:
    selection, frame = part.selection, part.frame
    copied = [f"_{position} as {name}" for position, name in selection.copied.items()]
    if part.is_text:
        cells = profiles.text_cells(attributes) if attributes else {}
        named = [
            f"_{position} as `{name}`"
            for name, position in selection.positions.items()
            if position in selection.parsed
        ]
        return frame.withColumns(cells).selectExpr(
            *named, *cells, *copied, *spark_reading.BOOKKEEPING_COLUMNS
        )
    # A column of nothing but nulls has a type that Parquet cannot store.
    frame = _cast_to_text(frame, {name for name, kind in frame.dtypes if kind == "void"})
    copies.check_types(frame, selection.columns, source)
    cells = typed.cells_of(frame, selection.positions, selection.schema, source, part.missing_codes)
    cells |= profiles.typed_cells(frame, attributes, source) if attributes else {}
    return frame.withColumns(cells).selectExpr(*cells, *copied)
