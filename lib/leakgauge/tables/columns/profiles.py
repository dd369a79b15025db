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
from leakgauge.tables import checks
from leakgauge.tables.columns import typed
from leakgauge.tables.columns.headings import find_columns, match_columns, refuse_repeats
from leakgauge.tables.schema import (
    ATTRIBUTES,
    INDEX_HEADING,
    NO_HEADING,
    PROFILES,
    ReadOptions,
    plain,
    quoted,
)

MAX_ATTRIBUTES = 5_000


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


def spelt_alike(of_files: Sequence[Mapping[int, str]]) -> list[dict[int, str]]:
    """The attributes of files. Where those differ in case, the first file's spelling holds."""
    spellings: dict[str, str] = {}
    return [
        {at: spellings.setdefault(plain(name), name) for at, name in own.items()}
        for own in of_files
    ]


def of_text(attributes: Mapping[int, str]) -> dict[str, Column]:
    """What a table of texts, with the columns _0, _1 and so on, holds beside its users."""
    values = F.expr(f"array({', '.join(f'_{at}' for at in attributes)})")
    return _beside_user(_paired(list(attributes.values()), values), attributes)


def of_typed(frame: DataFrame, attributes: Mapping[int, str], source: str) -> dict[str, Column]:
    """The same for a typed table. An array gives a value for each of its elements."""
    types = {field.name: field.dataType for field in frame.schema}
    names, values, parts = [], [], []
    for at, name in attributes.items():
        kind, cell = types[f"_{at}"], F.col(f"_{at}")
        if typed.is_nested(kind.elementType if isinstance(kind, T.ArrayType) else kind):
            raise InputError(
                f"column {quoted([name])} of {source} holds {kind.simpleString()}. Give one plain "
                "value in each cell, or an array of such values."
            )
        if isinstance(kind, T.ArrayType):
            parts.append(_several(name, cell, kind.elementType))
        else:
            names.append(name)
            values.append(typed.as_text(cell, kind))
    if names:
        parts.append(_paired(names, F.array(*values)))
    return _beside_user(F.concat(*parts), attributes)


def _beside_user(cells: Column, attributes: Mapping[int, str]) -> dict[str, Column]:
    first = next(name for name in attributes.values() if name)
    return {"_cells": cells, "_first": F.lit(first)}


def _cell(attribute: Column, value: Column) -> Column:
    return F.struct(attribute.alias("attribute"), value.alias("value"))


def _paired(names: list[str], values: Column) -> Column:
    return F.zip_with(F.lit(names), values, _cell)


def _several(name: str, array: Column, kind: T.DataType) -> Column:
    cells = F.transform(array, lambda value: _cell(F.lit(name), typed.as_text(value, kind)))
    return F.coalesce(cells, F.array())


def parse(raw: DataFrame, options: ReadOptions) -> tuple[DataFrame, list[checks.Fault]]:
    """The table with its users tidied and only its disclosed cells, and its faults."""
    rows, _, faults = checks.parse(raw, PROFILES, options)
    filled = F.filter("_cells", lambda cell: cell["value"].isNotNull())
    tidied = F.transform(filled, lambda own: _cell(own["attribute"], checks.trimmed(own["value"])))
    disclosed = F.filter(tidied, lambda cell: ~cell["value"].isin(["", *options.missing]))
    rows = rows.withColumn("_cells", disclosed)
    unnamed = F.filter("_cells", lambda cell: cell["attribute"] == "")
    message, remedy = "a value in a column without a heading", "Give that column a heading."
    faults.append(checks.Fault(F.size(unnamed) > 0, F.get(unnamed, 0)["value"], message, remedy))
    if "_delimiter" in raw.columns:
        faults.append(checks.garbled(F.col("_cells.value")))
    return rows, faults


def by_value(rows: DataFrame, fault: Column) -> DataFrame:
    """The rows of an attributes table. A user who discloses nothing keeps one, without a value."""
    marked = rows.select("user", "_first", "_cells", fault.alias("_fault"), "_remark")
    cells = marked.select("*", F.posexplode_outer("_cells"))
    attribute = F.coalesce("col.attribute", "_first").alias("attribute")
    remark = F.when(F.coalesce("pos", F.lit(0)) == 0, F.col("_remark"))  # a line counts once
    return cells.select("user", attribute, "col.value", "_fault", remark.alias("_remark"))
