"""The cells of a typed table, such as Parquet or a DataFrame, as a text file would hold them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from leakgauge.errors import InputError
from leakgauge.tables.schema import SAMPLE_ROWS, Schema


def cells_of(
    frame: DataFrame,
    positions: Mapping[str, int],
    schema: Schema,
    source: str,
    missing_codes: Mapping[str, Sequence[str]],
) -> dict[str, Column]:
    """The schema's columns as text or numbers, from a frame with the columns _0, _1 and so on.

    The extra column `_inexact` holds any id that is stored as a float too large to be exact.
    """
    types = {field.name: field.dataType for field in frame.schema}
    cells, inexact = {}, []
    for column in schema.columns:
        if column.name not in positions or column.kind == "unread":
            continue
        name = f"_{positions[column.name]}"
        cell, kind = F.col(name), types[name]
        if is_nested(kind):
            raise InputError(
                f"column '{column.label}' of {source} holds {kind.simpleString()}; give one plain "
                "value a row"
            )
        if codes := missing_codes.get(column.name):
            cell = F.when(~cell.isin([F.lit(code).cast(kind) for code in codes]), cell)
        if column.kind == "number" and isinstance(kind, T.NumericType | T.BooleanType):
            cells[column.name] = cell.cast("double")
        else:
            cells[column.name] = as_text(cell, kind)
        if column.is_id and isinstance(kind, T.FloatType | T.DoubleType):
            inexact.append(F.when(~_is_exact(cell, kind), cells[column.name]))
    return cells | {"_inexact": F.coalesce(*inexact, F.lit(None).cast("string"))}


def column_sampler(frame: DataFrame) -> Callable[[int], list[object]]:
    """A function that gives the first cells of the column at a position.

    A column that Spark could not read gives one word, so that it is not taken for numbers.
    """

    def sample(position: int) -> list[object]:
        if f"_{position}" not in frame.columns:
            return ["unreadable"]
        return [row[0] for row in frame.selectExpr(f"string(_{position})").head(SAMPLE_ROWS)]

    return sample


def is_nested(kind: T.DataType) -> bool:
    return isinstance(kind, T.ArrayType | T.MapType | T.StructType)


def as_text(cell: Column, kind: T.DataType) -> Column:
    """A cell as text, such that one id gives the same text whatever type it was stored in."""
    text = cell.cast("string")
    if isinstance(kind, T.DecimalType):  # Oracle exports the id 1 as 1.0000000000
        return F.when(cell == 0, "0").otherwise(F.regexp_replace(text, r"\.0+$", ""))
    if isinstance(kind, T.BinaryType):  # older writers store text as bytes, and others a digest
        is_digest = text.rlike(r"[\x00-\x08\x0e-\x1f\ufffd]")
        return F.when(is_digest, F.lower(F.hex(cell))).otherwise(text)
    if not isinstance(kind, T.FloatType | T.DoubleType):
        return text
    # pandas stores whole numbers as floats if any is missing: 7.0 is user 7, and NaN is missing.
    whole = F.when(cell == F.floor(cell), cell.cast("long").cast("string"))
    return F.when(~F.isnan(cell), F.coalesce(F.when(_is_exact(cell, kind), whole), text))


def _is_exact(cell: Column, kind: T.DataType) -> Column:
    return F.abs(cell) < (2**24 if isinstance(kind, T.FloatType) else 2**53)
