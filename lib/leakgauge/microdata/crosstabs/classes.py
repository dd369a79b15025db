"""A table summed up by class: how many people of each class hold each value of the secret."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leakgauge.errors import InputError
from leakgauge.microdata.arrays import Counts
from leakgauge.microdata.cells import TidyFrame, collect_distinct_rows
from leakgauge.microdata.groupings import ranks_of
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.reconstruct.secrets import (
    normalised_secrets,
    reference_secrets,
    refuse_missing,
)
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.tables.schema import quoted

MAX_DISTINCT_ROWS = 1_000_000
MAX_VALUES = 100
MAX_UNKNOWNS = 4_000_000  # classes times values
MAX_FITTED = 100_000_000  # tables times classes times values
TOO_LARGE_ADVICE = "audit fewer columns at a time, or put one with many values into bands"


@dataclass(frozen=True, eq=False)
class ClassTable:
    public: pd.DataFrame  # a row for each class
    holders: Counts  # classes by values
    values: list[str]  # as they are compared: in lower case, and yes or true as 1
    spellings: list[str]  # the table's commonest spelling of each value
    numbers: frozenset[str]

    @property
    def people(self) -> Counts:
        return np.asarray(self.holders.sum(axis=1))


def collect_class_table(table: TidyFrame, settings: ReconstructSettings) -> ClassTable:
    """Bring the table's classes to the driver, and check the number of the secret's values."""
    rows = _distinct_rows(table, settings, "the table")
    secret = column_name(settings.secret)
    refuse_missing(rows, settings)
    name = quoted([settings.secret])
    words = normalised_secrets(rows[secret])
    distinct = pd.Series(sorted(set(words)))
    if not 2 <= len(distinct) <= MAX_VALUES:
        raise InputError(
            f"the secret {name} must have from 2 to the limit of {MAX_VALUES} values, but has "
            f"{len(distinct):,}: {quoted(list(distinct), most=5)}"
            + (". Put it into the bands that you will publish." if len(distinct) > 1 else "")
        )
    if len(distinct) > 2 and secret in table.numbers:
        distinct = distinct[np.argsort(ranks_of(distinct, True))]
    return _by_class(rows, words, list(distinct), table, settings)


def check_values(tables: int, classes: ClassTable) -> None:
    if tables * classes.holders.size > MAX_FITTED:
        raise InputError(
            f"{tables:,} tables and margins times {len(classes.holders):,} distinct rows times "
            f"{len(classes.values)} values of the secret are past the limit of {MAX_FITTED:,}; "
            f"{TOO_LARGE_ADVICE}"
        )


def collect_reference(
    reference: TidyFrame, classes: ClassTable, settings: ReconstructSettings
) -> ClassTable:
    rows = _distinct_rows(reference, settings, "the reference table")
    known, words = reference_secrets(rows, classes.values, settings)
    return _by_class(known, words, classes.values, reference, settings)


def _distinct_rows(table: TidyFrame, settings: ReconstructSettings, what: str) -> pd.DataFrame:
    names = column_names([*settings.tabulated, settings.secret])
    return collect_distinct_rows(table.frame, names, MAX_DISTINCT_ROWS, what, TOO_LARGE_ADVICE)


def _by_class(
    rows: pd.DataFrame,
    words: pd.Series,
    values: list[str],
    table: TidyFrame,
    settings: ReconstructSettings,
) -> ClassTable:
    """Add up distinct rows, which are in sorted order, into classes. `words` are their secrets."""
    public = rows[column_names(settings.tabulated)]
    is_first = ~public.duplicated().to_numpy()
    if (classes := int(is_first.sum())) * len(values) > MAX_UNKNOWNS:
        raise InputError(
            f"{classes:,} distinct rows times {len(values)} values of the secret are past the "
            f"limit of {MAX_UNKNOWNS:,}; {TOO_LARGE_ADVICE}"
        )
    holders = np.zeros((classes, len(values)), np.int64)
    places = is_first.cumsum() - 1, pd.Index(values).get_indexer(words)
    np.add.at(holders, places, rows["count"].to_numpy())
    written = rows["count"].groupby([words, rows[column_name(settings.secret)]]).sum()
    spellings = [str(written[value].idxmax()) for value in values]
    public = public[is_first].reset_index(drop=True)
    return ClassTable(public, holders, values, spellings, table.numbers)
