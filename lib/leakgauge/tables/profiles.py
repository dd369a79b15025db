"""A table with a column for each attribute, and how it becomes a row for each value.

Until it is checked it keeps a row for each user, whose `_cells` hold each attribute and value. So
a bad row counts once, and a heading is always data and never a name that Spark must parse.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from leakgauge.errors import InputError
from leakgauge.tables import checks, text
from leakgauge.tables.layout import Layout
from leakgauge.tables.schema import (
    ATTRIBUTES,
    INDEX_HEADING,
    NO_HEADING,
    PROFILES,
    ReadOptions,
    find_columns,
    match_columns,
    plain,
    quoted,
    refuse_repeats,
)

MAX_ATTRIBUTES = 1_000


def attribute_columns(headings: Sequence[str], options: ReadOptions, source: str) -> dict[int, str]:
    """The attribute at each position. It is '' where there is no heading, and must be no value."""
    user = match_columns(headings, PROFILES, options, source)["user"]
    if {"attribute", "value"} <= find_columns(headings, ATTRIBUTES, options).keys():
        raise InputError(
            f"{source} has the columns {quoted(headings)}, so it holds a row for each value. Give "
            "it as --attributes; --profiles takes a column for each attribute."
        )
    names = ["" if NO_HEADING.fullmatch(name.strip()) else name.strip() for name in headings]
    first = next((at for at, name in enumerate(names) if name), 0)  # any before it are an index
    columns = {
        at: name
        for at, name in enumerate(names)
        if at >= first and at != user and not INDEX_HEADING.fullmatch(name)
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


def text_attributes(
    layouts: Sequence[Layout], options: ReadOptions, source: str
) -> dict[Layout, dict[int, str]]:
    """The attributes of text files. Where those differ in case, the first file's spelling holds."""
    spellings: dict[str, str] = {}
    return {
        layout: {
            at: spellings.setdefault(plain(name), name)
            for at, name in attribute_columns(layout.header or (), options, source).items()
        }
        for layout in layouts
    }


def of_text(rows: DataFrame, attributes: Mapping[int, str]) -> DataFrame:
    """From what `read_text` gives."""
    values = F.expr(f"array({', '.join(f'{text.FIELDS}[{at}]' for at in attributes)})")
    cells = _paired(list(attributes.values()), values)
    return _with_cells(rows, cells, attributes).drop(text.FIELDS)


def of_typed(frame: DataFrame, options: ReadOptions, source: str) -> DataFrame:
    """From Parquet, or a caller's own table. An array gives a value for each of its elements."""
    attributes = attribute_columns(frame.columns, options, source)
    types = [field.dataType for field in frame.schema]
    names, values, parts = [], [], []
    for at, name in attributes.items():
        kind, cell = types[at], F.col(f"_{at}")
        if checks.is_nested(kind.elementType if isinstance(kind, T.ArrayType) else kind):
            raise InputError(
                f"column {quoted([name])} of {source} holds {kind.simpleString()}. Give one plain "
                "value in each cell, or an array of such values."
            )
        if isinstance(kind, T.ArrayType):
            parts.append(_several(name, cell, kind.elementType))
        else:
            names.append(name)
            values.append(checks.as_text(cell, kind))
    if names:
        parts.append(_paired(names, F.array(*values)))
    beside = {"_cells": F.concat(*parts)}
    rows = checks.by_name(frame, PROFILES, options, source, beside)
    return _with_cells(rows, F.col("_cells"), attributes)


def _with_cells(rows: DataFrame, cells: Column, attributes: Mapping[int, str]) -> DataFrame:
    first = next(name for name in attributes.values() if name)
    return rows.withColumns({"_cells": cells, "_first": F.lit(first)})


def _cell(attribute: Column, value: Column) -> Column:
    return F.struct(attribute.alias("attribute"), value.alias("value"))


def _paired(names: list[str], values: Column) -> Column:
    return F.zip_with(F.lit(names), values, _cell)


def _several(name: str, array: Column, kind: T.DataType) -> Column:
    cells = F.transform(array, lambda value: _cell(F.lit(name), checks.as_text(value, kind)))
    return F.coalesce(cells, F.array())


def parse(raw: DataFrame, options: ReadOptions) -> tuple[DataFrame, list[checks.Fault]]:
    """The table with its users tidied and only its disclosed cells, and its faults."""
    rows, _, faults = checks.parse(raw, PROFILES, options)
    filled = F.filter("_cells", lambda cell: cell["value"].isNotNull())
    tidied = F.transform(filled, lambda own: _cell(own["attribute"], checks.trimmed(own["value"])))
    disclosed = F.filter(tidied, lambda cell: ~cell["value"].isin(["", *options.missing]))
    rows = rows.withColumn("_cells", disclosed)

    def fault(bad: Column, message: str) -> checks.Fault:
        return checks.Fault(F.size(bad) > 0, F.get(bad, 0)["value"], message)

    unnamed = F.filter("_cells", lambda cell: cell["attribute"] == "")
    faults.append(fault(unnamed, "a value in a column without a heading"))
    if "_delimiter" in raw.columns:
        garbled = F.filter("_cells", lambda cell: cell["value"].contains("\ufffd"))
        faults.append(fault(garbled, f"unreadable characters {checks.NAME_ENCODING}"))
    return rows, faults


def by_value(rows: DataFrame, fault: Column) -> DataFrame:
    """The rows of an attributes table. A user who discloses nothing keeps one, without a value."""
    marked = rows.select("user", "_first", "_cells", fault.alias("_fault"))
    cells = marked.select("user", "_first", F.inline_outer("_cells"), "_fault")
    attribute = F.coalesce("attribute", "_first").alias("attribute")
    return cells.select("user", attribute, "value", "_fault")
