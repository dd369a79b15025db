"""Rows in a DataFrame: a caller's, or one into which the driver has loaded a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from leakgauge.arrays import Flags
from leakgauge.runs.spark import sql_settings
from leakgauge.tables import odd_lines
from leakgauge.tables.columns import ColumnSelection, select_columns
from leakgauge.tables.layout import SAMPLE_ROWS, Layout
from leakgauge.tables.schema import Reading
from leakgauge.tables.table import TablePart

# Without Arrow, or as part of a query's plan, many rows would take minutes to reach Spark.
_ARROW_SETTINGS = {
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.execution.arrow.localRelationThreshold": "0",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "250000",
}
_KNOWN_TO_SPARK = (
    pa.types.is_string,
    pa.types.is_signed_integer,
    pa.types.is_float32,
    pa.types.is_float64,
    pa.types.is_boolean,
    pa.types.is_date32,
    pa.types.is_decimal128,
    pa.types.is_binary,
    pa.types.is_list,
    pa.types.is_struct,
)


def part_from_spark(frame: DataFrame, reading: Reading) -> TablePart:
    numbered = frame.toDF(*(f"_{position}" for position in range(len(frame.columns))))
    return TablePart.of_frame(select_columns(frame.columns, reading), numbered)


def part_from_pandas(spark: SparkSession, frame: pd.DataFrame, reading: Reading) -> TablePart:
    """A caller's DataFrame. It most likely came from a file, so its rows get a text file's checks.

    An index counts as a column if it has a name.
    """
    names = [
        " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)
        for name in frame.columns
    ]
    indexes = [name for name in frame.index.names if name is not None and str(name) not in names]
    selection = select_columns([*map(str, indexes), *names], reading)
    rows = frame.set_axis(range(len(indexes), len(indexes) + len(names)), axis=1, copy=False)
    for position, name in enumerate(indexes):
        rows.insert(position, position, frame.index.get_level_values(name).array)
    rows = rows.set_axis(range(1, len(rows) + 1), copy=False)
    skip = reading.options.skip_rows or 0
    top, rows = rows.iloc[:skip], rows.iloc[skip:]
    sample = dict(enumerate(_texts_of(rows.iloc[:SAMPLE_ROWS]), skip + 1))
    return part_from_rows(
        spark, Layout(selection, rows.shape[1], sample, skipped=_lines_of(top)), rows
    )


def part_from_rows(spark: SparkSession, layout: Layout, rows: pd.DataFrame) -> TablePart:
    """The rows below a header, without empty ones and repeated headers. Footers are refused.

    `rows` has every column, named by its position. Its index has the rows' numbers for messages.
    """
    selection = layout.selection
    if selection.schema.of_people:
        odd_lines.refuse_footers(rows, selection.reading.source)
    # In a table of one column, an empty cell or one equal to the heading may well be a person's.
    has_several_columns = rows.shape[1] > 1
    rows_of_kind = {odd_lines.EMPTY: rows.isna().all(axis=1).to_numpy() & has_several_columns}
    has_header = not selection.reading.options.no_header
    if selection.schema.counts_repeats and has_several_columns and has_header:
        rows_of_kind[odd_lines.HEADER] = _is_repeated_header(rows, selection.headings)
    kept = rows.loc[~np.any(list(rows_of_kind.values()), axis=0), selection.wanted]
    skipped = {kind: _lines_of(rows[mask]) for kind, mask in rows_of_kind.items()}
    part = part_from_columns(spark, selection, dict(kept.items()))
    return replace(part, layouts=[layout], skipped=skipped)


def part_from_columns(
    spark: SparkSession, selection: ColumnSelection, columns: Mapping[int, pd.Series]
) -> TablePart:
    """Hand some columns, which go by position, to Spark."""
    copied, decimal = selection.copied, selection.reading.options.decimal
    table = pa.table(
        {
            f"_{position}": _as_arrow(cells, position in copied, decimal)
            for position, cells in columns.items()
        }
    )
    schema = from_arrow_schema(table.schema, prefer_timestamp_ntz=True)
    with sql_settings(spark, _ARROW_SETTINGS):
        rows = table.to_pandas(integer_object_nulls=True)  # Spark 3.5 takes no table of Arrow
        return TablePart.of_frame(selection, spark.createDataFrame(rows, schema))


def _is_repeated_header(rows: pd.DataFrame, headings: Sequence[str]) -> Flags:
    alike = np.ones(len(rows), bool)
    for position, heading in enumerate(headings):
        if heading and alike.any():
            alike &= rows[position].isin([heading]).to_numpy(bool)
    return alike


def _texts_of(rows: pd.DataFrame) -> list[list[str]]:
    cells = zip(rows.to_numpy(object), rows.isna().to_numpy(), strict=True)
    return [
        ["" if is_missing else as_text(cell) for cell, is_missing in zip(*row, strict=True)]
        for row in cells
    ]


def _lines_of(rows: pd.DataFrame) -> list[str]:
    return [",".join(row) for row in _texts_of(rows)]


def _as_arrow(column: pd.Series, is_copied: bool, decimal: str | None) -> pa.Array:
    """A column in a type that Spark knows, or else as text. None, NaN, NaT and NA are missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if _is_mixed(column):
        return _as_texts(column, "," if decimal == "comma" else ".")
    try:
        cells = pa.array(column, from_pandas=True)
        if pa.types.is_timestamp(cells.type):
            return _as_times(cells, is_copied)
        if pa.types.is_unsigned_integer(cells.type):
            return cells.cast(pa.int64())
    except (pa.ArrowException, OverflowError):  # such as integers past 64 bits, or nanoseconds
        return _as_texts(column)
    return cells if any(knows(cells.type) for knows in _KNOWN_TO_SPARK) else _as_texts(column)


def _is_mixed(column: pd.Series) -> bool:
    """Whether a column holds several types of value, and so must become text.

    Arrow would bring some mixtures to one type with a loss, as when a time becomes a date.
    """
    kinds = set(map(type, column.dropna())) if column.dtype == object else set()
    are_numbers = bool not in kinds and all(issubclass(kind, Real) for kind in kinds)
    return len(kinds) > 1 and not are_numbers and list not in kinds


def _as_times(cells: pa.Array, is_copied: bool) -> pa.Array:
    """Times that are all midnight are dates, as pandas would write them into a text file."""
    times = cells.cast(pa.timestamp("us", cells.type.tz))
    are_dates = not times.type.tz and pc.floor_temporal(times, unit="day").equals(times)
    return times.cast(pa.date32()) if are_dates and not is_copied else times


def _as_texts(column: pd.Series, mark: str = ".") -> pa.Array:
    """Numbers get the decimal `mark` that is expected of the texts among which they stand."""

    def text(cell: object) -> str:
        return as_text(cell).replace(".", mark) if isinstance(cell, float) else as_text(cell)

    cells = zip(column.astype(object), column.isna(), strict=True)
    return pa.array([None if is_missing else text(cell) for cell, is_missing in cells], pa.string())


def as_text(cell: object) -> str:
    """A cell as text. A whole number that is stored as a float loses its final .0."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
    return str(cell).removesuffix(".0" if is_whole else "")


DURATION = r"-?[0-9]{1,9}:[0-5][0-9]:[0-5][0-9](\.[0-9]{1,9})?"  # as `duration_text` writes it


def duration_seconds(duration: str) -> float:
    hours, minutes, seconds = map(float, duration.lstrip("-").split(":"))
    return (-1 if duration[0] == "-" else 1) * (3600 * hours + 60 * minutes + seconds)


def duration_text(seconds: float) -> str:
    """A duration in hours, minutes and seconds, such as 26:00:00."""
    minutes, microseconds = divmod(round(abs(seconds) * 10**6), 60 * 10**6)
    clock = f"{minutes // 60:02}:{minutes % 60:02}:{microseconds / 10**6:09.6f}"
    return ("-" if seconds < 0 else "") + clock.removesuffix(".000000")
