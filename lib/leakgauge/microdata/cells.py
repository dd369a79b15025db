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
    merged: dict[str, int]  # in each, the spellings that were taken for another of the same number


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

    def count_merged() -> dict[str, int]:
        losses = [
            (F.count_distinct(name) - F.count_distinct(_one_spelling(F.col(name)))).alias(name)
            for name in loaded[0][0].columns
            if kinds[name] == _NUMBERS
        ]
        return loaded[0][0].agg(*losses).collect()[0].asDict() if losses else {}

    merged = workspace.stage("compare spellings", count_merged)
    return [
        Cells(frame.select(*map(tidy, frame.columns)), rows, numbers, merged)
        for frame, rows in loaded
    ]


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
    return F.when(F.col(name) != MISSING, F.col(name)).alias(label)


def collect_classes(frame: DataFrame, names: Sequence[str], limit: int, what: str) -> pd.DataFrame:
    """Each distinct row of the columns with its `count`, in sorted order."""
    classes: pd.DataFrame = frame.groupBy(*names).count().limit(limit + 1).toPandas()
    if len(classes) > limit:
        raise InputError(
            f"{what} has more distinct rows in these columns than the limit of {limit:,}; give a "
            "random sample of it"
        )
    return classes.sort_values(list(names), ignore_index=True)
