"""Profiles: a table with a column for each attribute, which becomes a row for each value.

Until it has been checked, the table keeps one row for each user, with an array `_cells` of
(attribute, value) pairs. That way a bad row counts once, and a heading is always data, never a
column name that Spark must parse.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from leakgauge.errors import InputError
from leakgauge.tables import checks
from leakgauge.tables.columns import typed
from leakgauge.tables.columns.headings import find_columns, match_columns, refuse_repeats
from leakgauge.tables.schema import (
    ATTRIBUTES,
    INDEX_HEADING,
    NO_HEADING,
    PROFILES,
    ReadOptions,
    normalized_heading,
    quoted,
)

MAX_ATTRIBUTES = 5_000


def attribute_columns(headings: Sequence[str], options: ReadOptions, source: str) -> dict[int, str]:
    """The attribute's name at each position.

    A column without a heading gets the name '', and `parse` refuses any value in it.
    """
    user = match_columns(headings, PROFILES, options, source)["user"]
    if {"attribute", "value"} <= find_columns(headings, ATTRIBUTES, options).keys():
        raise InputError(
            f"{source} has the columns {quoted(headings)}, so it holds a row for each value. Give "
            "it as --attributes; --profiles takes a column for each attribute."
        )
    names = ["" if NO_HEADING.fullmatch(name.strip()) else name.strip() for name in headings]
    first = next(
        (position for position, name in enumerate(names) if name), 0
    )  # any before it are an index
    columns = {
        position: name
        for position, name in enumerate(names)
        if position >= first and position != user and not INDEX_HEADING.fullmatch(name)
    }
    named = [name for name in columns.values() if name]
    if not named:
        raise InputError(
            f"{source} has no named column beside {quoted([names[user]])}. Give it a column for "
            "each attribute, or name its separator with --delimiter."
        )
    refuse_repeats(named, source)
    if len(named) > MAX_ATTRIBUTES:
        raise InputError(
            f"{source} has {len(named):,} attribute columns, which is past the limit of "
            f"{MAX_ATTRIBUTES:,}. Leave some out, or give a row for each value as --attributes."
        )
    return columns


def with_common_spelling(attributes_by_file: Sequence[Mapping[int, str]]) -> list[dict[int, str]]:
    """Each file's attributes.

    Where files differ in a name's case, the first file's spelling wins.
    """
    spellings: dict[str, str] = {}
    return [
        {
            position: spellings.setdefault(normalized_heading(name), name)
            for position, name in attributes.items()
        }
        for attributes in attributes_by_file
    ]


def text_cells(attributes: Mapping[int, str]) -> dict[str, Column]:
    """The columns `_cells` and `_first_attribute` for rows of text with the columns _0, _1, ..."""
    values = F.expr(f"array({', '.join(f'_{position}' for position in attributes)})")
    return _cell_columns(_named_cells(list(attributes.values()), values), attributes)


def typed_cells(frame: DataFrame, attributes: Mapping[int, str], source: str) -> dict[str, Column]:
    """As `text_cells`, for a typed table such as Parquet. An array gives a value per element."""
    types = {field.name: field.dataType for field in frame.schema}
    names, values, parts = [], [], []
    for position, name in attributes.items():
        kind, cell = types[f"_{position}"], F.col(f"_{position}")
        if typed.is_nested(kind.elementType if isinstance(kind, T.ArrayType) else kind):
            raise InputError(
                f"column {quoted([name])} of {source} holds {kind.simpleString()}. Give one plain "
                "value in each cell, or an array of such values."
            )
        if isinstance(kind, T.ArrayType):
            parts.append(_array_cells(name, cell, kind.elementType))
        else:
            names.append(name)
            values.append(typed.as_text(cell, kind))
    if names:
        parts.append(_named_cells(names, F.array(*values)))
    return _cell_columns(F.concat(*parts), attributes)


def _cell_columns(cells: Column, attributes: Mapping[int, str]) -> dict[str, Column]:
    first = next(name for name in attributes.values() if name)
    return {"_cells": cells, "_first_attribute": F.lit(first)}


def _cell(attribute: Column, value: Column) -> Column:
    return F.struct(attribute.alias("attribute"), value.alias("value"))


def _named_cells(names: list[str], values: Column) -> Column:
    return F.zip_with(F.lit(names), values, _cell)


def _array_cells(name: str, array: Column, kind: T.DataType) -> Column:
    cells = F.transform(array, lambda value: _cell(F.lit(name), typed.as_text(value, kind)))
    return F.coalesce(cells, F.array())


def parse(raw: DataFrame, options: ReadOptions) -> tuple[DataFrame, list[checks.RowFault]]:
    """The table with its users trimmed and its empty cells dropped, and the faults to look for."""
    rows, _, faults = checks.parse(raw, PROFILES, options)
    filled = F.filter("_cells", lambda cell: cell["value"].isNotNull())
    tidied = F.transform(
        filled, lambda cell: _cell(cell["attribute"], checks.trimmed(cell["value"]))
    )
    disclosed = F.filter(tidied, lambda cell: ~cell["value"].isin(["", *options.missing]))
    rows = rows.withColumn("_cells", disclosed)
    unnamed = F.filter("_cells", lambda cell: cell["attribute"] == "")
    message, remedy = "a value in a column without a heading", "Give that column a heading."
    faults.append(checks.RowFault(F.size(unnamed) > 0, F.get(unnamed, 0)["value"], message, remedy))
    if "_delimiter" in raw.columns:
        faults.append(checks.unreadable_characters(F.col("_cells.value")))
    return rows, faults


def one_row_per_value(rows: DataFrame, fault: Column) -> DataFrame:
    """Turn the profiles into rows of `user`, `attribute` and `value`.

    A user who discloses nothing keeps one row, with the first attribute and no value.
    """
    marked = rows.select("user", "_first_attribute", "_cells", fault.alias("_fault"), "_odd_kind")
    cells = marked.select("*", F.posexplode_outer("_cells"))
    attribute = F.coalesce("col.attribute", "_first_attribute").alias("attribute")
    odd_kind = F.when(F.coalesce("pos", F.lit(0)) == 0, F.col("_odd_kind"))  # a line counts once
    return cells.select("user", attribute, "col.value", "_fault", odd_kind.alias("_odd_kind"))
