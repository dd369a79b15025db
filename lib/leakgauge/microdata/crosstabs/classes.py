"""A table as its classes, each with the holders of each of the secret's values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leakgauge.errors import InputError
from leakgauge.microdata.crosstabs.tables import Counts
from leakgauge.microdata.frames import Cells, collect_classes
from leakgauge.microdata.groupings import ranks_of
from leakgauge.microdata.reconstruct.secrets import known_secrets, refuse_missing, spelt_alike
from leakgauge.microdata.settings import ReconstructSettings, column_name, names_of
from leakgauge.tables.schema import quoted

MAX_DISTINCT_ROWS = 1_000_000
MAX_VALUES = 100
MAX_UNKNOWNS = 4_000_000  # classes times values
MAX_FITTED = 100_000_000  # tables times classes times values
FEWER = "audit fewer columns at a time, or put one with many values into bands"


@dataclass(frozen=True, eq=False)
class Classes:
    public: pd.DataFrame
    holders: Counts  # classes by values
    values: list[str]  # as they are compared: in lower case, and yes or true as 1
    spellings: list[str]  # of those, as the table mostly has them
    numbers: frozenset[str]

    @property
    def people(self) -> Counts:
        return np.asarray(self.holders.sum(axis=1))


def collect(table: Cells, settings: ReconstructSettings) -> Classes:
    rows, secret = _distinct_rows(table, settings, "the table"), column_name(settings.secret)
    refuse_missing(rows, settings)
    name, words = quoted([settings.secret]), spelt_alike(rows[secret])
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


def check_values(tables: int, classes: Classes) -> None:
    if tables * classes.holders.size > MAX_FITTED:
        raise InputError(
            f"{tables:,} tables and margins times {len(classes.holders):,} distinct rows times "
            f"{len(classes.values)} values of the secret are past the limit of {MAX_FITTED:,}; "
            f"{FEWER}"
        )


def collect_reference(reference: Cells, classes: Classes, settings: ReconstructSettings) -> Classes:
    rows = _distinct_rows(reference, settings, "the reference table")
    known, words = known_secrets(rows, classes.values, settings)
    return _by_class(known, words, classes.values, reference, settings)


def _distinct_rows(table: Cells, settings: ReconstructSettings, what: str) -> pd.DataFrame:
    names = names_of([*settings.tabulated, settings.secret])
    return collect_classes(table.frame, names, MAX_DISTINCT_ROWS, what, FEWER)


def _by_class(
    rows: pd.DataFrame,
    words: pd.Series,
    values: list[str],
    table: Cells,
    settings: ReconstructSettings,
) -> Classes:
    """From distinct rows in sorted order, and each one's value."""
    public = rows[names_of(settings.tabulated)]
    is_first = ~public.duplicated().to_numpy()
    if (classes := int(is_first.sum())) * len(values) > MAX_UNKNOWNS:
        raise InputError(
            f"{classes:,} distinct rows times {len(values)} values of the secret are past the "
            f"limit of {MAX_UNKNOWNS:,}; {FEWER}"
        )
    holders = np.zeros((classes, len(values)), np.int64)
    places = is_first.cumsum() - 1, pd.Index(values).get_indexer(words)
    np.add.at(holders, places, rows["count"].to_numpy())
    written = rows["count"].groupby([words, rows[column_name(settings.secret)]]).sum()
    spellings = [str(written[value].idxmax()) for value in values]
    public = public[is_first].reset_index(drop=True)
    return Classes(public, holders, values, spellings, table.numbers)
