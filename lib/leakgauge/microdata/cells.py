"""When two cells of a user's table count as equal.

A missing cell equals other missing cells and nothing else. In a column that holds only numbers,
3, 3.0 and 3e0 are equal. Leading zeros mark a code, so a column with 007 is compared as text.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.errors import InputError
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.reader import Table

MISSING = ""
SUPPRESSED = "*"

_WHOLE = r"^(0|-?[1-9]\d*)$"
_NUMBER = r"^(?![+-]?[1-9]\d{0,2},\d{3}$)[+-]?((0|[1-9]\d*)([.,]\d*)?|[.,]\d+)([eE][+-]?\d\d?)?$"
_EMPTY, _WHOLE_NUMBERS, _NUMBERS, _TEXT = range(4)


@dataclass(frozen=True)
class Cells:
    """A table whose equal cells have equal text."""

    frame: DataFrame
    rows: int
    numbers: frozenset[str]  # the columns that hold numbers


def load_cells(tables: Sequence[Table], workspace: Workspace) -> list[Cells]:
    """Load tables whose like-named columns are to be compared."""
    loaded = [table.load(workspace) for table in tables]
    frames = (frame for frame, _ in loaded)
    together = reduce(lambda left, right: left.unionByName(right, True), frames)
    kinds = workspace.stage(
        "find numbers",
        lambda: (
            together.agg(*(F.max(_kind(F.col(name))).alias(name) for name in together.columns))
            .collect()[0]
            .asDict()
        ),
    )
    numbers = frozenset(name for name, kind in kinds.items() if kind in (_WHOLE_NUMBERS, _NUMBERS))

    def tidy(name: str) -> Column:
        cell = _one_spelling(F.col(name)) if kinds[name] == _NUMBERS else F.col(name)
        return F.coalesce(cell, F.lit(MISSING)).alias(name)

    return [Cells(frame.select(*map(tidy, frame.columns)), rows, numbers) for frame, rows in loaded]


def _kind(cell: Column) -> Column:
    return (
        F.when(cell.isNull() | (cell == SUPPRESSED), _EMPTY)
        .when(cell.rlike(_WHOLE), _WHOLE_NUMBERS)
        .when(cell.rlike(_NUMBER), _NUMBERS)
        .otherwise(_TEXT)
    )


def _one_spelling(cell: Column) -> Column:
    number = F.translate(cell, ",", ".").cast("double")
    is_whole = (F.abs(number) < 2**53) & (number % 1 == 0)
    return (
        F.when((cell == SUPPRESSED) | cell.rlike(_WHOLE), cell)
        .when(is_whole, number.cast("long").cast("string"))
        .otherwise(number.cast("string"))
    )


def as_number(name: str) -> Column:
    """A column of numbers as such; null where a cell is missing or suppressed."""
    return F.when(~F.col(name).isin(MISSING, SUPPRESSED), F.col(name).cast("double"))


def as_given(name: str, heading: str, ours: Sequence[str]) -> Column:
    """A column for the user's eyes: under their heading, unless one of ours has taken that."""
    label = f"table_{heading}" if heading.casefold() in ours else heading
    return F.nullif(F.col(name), F.lit(MISSING)).alias(label)


def collect_classes(frame: DataFrame, names: Sequence[str], limit: int, what: str) -> pd.DataFrame:
    """Each distinct row of the columns with its `count`, in an order that the file's cannot change."""
    classes = frame.groupBy(*names).count().limit(limit + 1).toPandas()
    if len(classes) > limit:
        raise InputError(
            f"{what} has more distinct rows in these columns than the limit of {limit:,}; give a "
            "random sample of it"
        )
    return classes.sort_values(list(names), ignore_index=True)
