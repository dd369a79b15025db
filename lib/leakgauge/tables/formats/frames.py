"""Spark's and pandas' DataFrames as pieces of a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from leakgauge.runs.workspace import sql_settings
from leakgauge.tables import doubts, remarks
from leakgauge.tables.assembly import Piece
from leakgauge.tables.columns.selection import Selection
from leakgauge.tables.schema import SAMPLE_ROWS, ReadOptions, Schema

# Without Arrow, or as part of a query's plan, many rows would take minutes to reach Spark.
_BY_ARROW = {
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


def of_pandas(
    spark: SparkSession, frame: pd.DataFrame, schema: Schema, options: ReadOptions, source: str
) -> Piece:
    """It was most likely read from a file, so its rows get the checks of that file's.

    An index counts as a column if it has a name.
    """
    names = [
        " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)
        for name in frame.columns
    ]
    indexes = [own for own in frame.index.names if own is not None and str(own) not in names]
    selection = Selection.among([*map(str, indexes), *names], schema, options, source)
    rows = frame.set_axis(range(len(indexes), len(indexes) + len(names)), axis=1, copy=False)
    for at, name in enumerate(indexes):
        rows.insert(at, at, frame.index.get_level_values(name).array)
    skip = options.skip_rows or 0
    top, rows = rows.iloc[:skip], rows.iloc[skip:]
    piece = of_rows(spark, selection, rows, options)
    sample = dict(enumerate(_texts_of(rows.iloc[:SAMPLE_ROWS]), 1))
    return replace(
        piece,
        doubts=[*piece.doubts, *doubts.about_rows(selection, options, sample)],
        skipped=[(remarks.SKIPPED, _lines_of(top)), *piece.skipped],
    )


def of_rows(
    spark: SparkSession, selection: Selection, rows: pd.DataFrame, options: ReadOptions
) -> Piece:
    """From all of a table's columns, named by their positions, less the rows that are no data."""
    is_table = rows.shape[1] > 1  # in a lone column, such a row may well be a person's
    applies = {remarks.EMPTY: rows.isna().all(axis=1).to_numpy() & is_table}
    if selection.schema.counts_repeats and is_table and not options.no_header:
        applies[remarks.HEADER] = _repeat_header(rows, selection.headings)
    kept = ~np.any(list(applies.values()), axis=0)
    looked_at = rows.loc[kept, doubts.looked_at(selection, options)]
    piece = of_columns(spark, selection, dict(looked_at.items()), options)
    return replace(piece, skipped=[(own, _lines_of(rows[at])) for own, at in applies.items()])


def of_columns(
    spark: SparkSession, selection: Selection, columns: dict[int, pd.Series], options: ReadOptions
) -> Piece:
    """From pandas' columns by their positions, of which Spark gets only the wanted ones."""
    copied = selection.copied
    table = pa.table({f"_{at}": _as_arrow(columns[at], at in copied) for at in selection.wanted})

    def sample(at: int) -> list[object]:
        return list(columns[at].dropna().iloc[:SAMPLE_ROWS])

    found = list(doubts.about_columns(selection, options, sample))
    return Piece(selection, _to_spark(spark, table), found)


def _repeat_header(rows: pd.DataFrame, headings: Sequence[str]) -> NDArray[np.bool_]:
    alike = np.ones(len(rows), bool)
    for at, heading in enumerate(headings):
        if heading and alike.any():
            alike &= rows[at].isin([heading]).to_numpy(bool)
    return alike


def _texts_of(rows: pd.DataFrame) -> list[list[str]]:
    cells = zip(rows.to_numpy(object), rows.isna().to_numpy(), strict=True)
    return [["" if gap else as_text(cell) for cell, gap in zip(*row, strict=True)] for row in cells]


def _lines_of(rows: pd.DataFrame) -> list[str]:
    return [",".join(row) for row in _texts_of(rows)]


def _to_spark(spark: SparkSession, table: pa.Table) -> DataFrame:
    schema = from_arrow_schema(table.schema, prefer_timestamp_ntz=True)
    with sql_settings(spark, _BY_ARROW):
        rows = table.to_pandas(integer_object_nulls=True)  # Spark 3.5 takes no table of Arrow
        return spark.createDataFrame(rows, schema)


def _as_arrow(column: pd.Series, is_copied: bool) -> pa.Array:
    """In a type that Spark knows, or else as text. None, NaN, NaT and NA are all missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if _is_mixed(column):
        return _as_texts(column)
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
    """Arrow would bring some mixtures to one type with a loss, as when a time becomes a date."""
    kinds = set(map(type, column.dropna())) if column.dtype == object else set()
    are_numbers = bool not in kinds and all(issubclass(kind, Real) for kind in kinds)
    return len(kinds) > 1 and not are_numbers and list not in kinds


def _as_times(cells: pa.Array, is_copied: bool) -> pa.Array:
    """Times that are all midnight are dates, as pandas would write them into a text file."""
    times = cells.cast(pa.timestamp("us", cells.type.tz))
    are_dates = not times.type.tz and pc.floor_temporal(times, unit="day").equals(times)
    return times.cast(pa.date32()) if are_dates and not is_copied else times


def _as_texts(column: pd.Series) -> pa.Array:
    cells = zip(column.astype(object), column.isna(), strict=True)
    return pa.array(
        [None if is_missing else as_text(cell) for cell, is_missing in cells], pa.string()
    )


def as_text(cell: object) -> str:
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
    return str(cell).removesuffix(".0" if is_whole else "")
