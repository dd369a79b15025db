"""A small table of public columns and one binary secret, brought to the driver."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leakgauge.errors import InputError
from leakgauge.microdata.cells import MISSING, TidyFrame, collect_distinct_rows
from leakgauge.microdata.headings import column_name, column_names, distinct_headings
from leakgauge.microdata.query_settings import MAX_CLASSES
from leakgauge.microdata.reconstruct.settings import MAX_RECONSTRUCTED_ROWS, ReconstructSettings
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.sentences import counted
from leakgauge.tables.schema import BITS, quoted


@dataclass(frozen=True, eq=False)
class SecretTable:
    """The audited table, with a row for each person."""

    public: pd.DataFrame
    bits: NDArray[np.bool_]
    values: tuple[str, str]  # the secret's values that 0 and 1 stand for
    names: list[str]  # of those values, from `value_names`
    numbers: frozenset[str]  # the public columns that hold numbers
    people: pd.DataFrame  # any id and the public columns, under the user's own headings

    @property
    def commoner(self) -> bool:
        return bool(self.bits.mean() > 0.5)

    @property
    def rare_value(self) -> str:
        return self.names[0] if self.commoner else self.names[1]

    @property
    def rare_rows(self) -> int:
        return int((self.bits != self.commoner).sum())


@dataclass(frozen=True, eq=False)
class ReferenceTable:
    """The distinct rows of the --reference table, and how many `people` have each."""

    public: pd.DataFrame
    bits: NDArray[np.bool_]
    people: NDArray[np.int64]


def normalised_secrets(cells: pd.Series) -> pd.Series:
    """The secrets in lower case, or as 0 and 1 if all are words such as no and yes."""
    words = cells.str.casefold()
    return words.map(BITS).astype(str) if words.isin(BITS).all() else words


def refuse_missing(classes: pd.DataFrame, settings: ReconstructSettings) -> None:
    """Raise an error if a secret is missing. `classes` are distinct rows with their `count`."""
    if missing := classes["count"][classes[column_name(settings.secret)] == MISSING].sum():
        raise InputError(
            f"the secret {quoted([settings.secret])} is missing in {counted(missing, 'row')}; "
            "fill it in, or remove such rows"
        )


def reference_secrets(
    reference: pd.DataFrame, values: Sequence[str], settings: ReconstructSettings
) -> tuple[pd.DataFrame, pd.Series]:
    """The reference's rows that have a secret, and those secrets, which must take these values."""
    secret = column_name(settings.secret)
    known = reference[reference[secret] != MISSING]
    words = normalised_secrets(known[secret])
    if set(words) != set(values):
        raise InputError(
            f"the reference table's secret has the values {quoted(sorted(set(words)), most=5)}, "
            f"not {quoted(values, most=5)}"
        )
    return known, words


def collect_secrets(table: TidyFrame, settings: ReconstructSettings) -> SecretTable:
    """Bring the table to the driver, with its secret as bits.

    0 and 1, no and yes, and false and true mean what they say. Of any other two values, the later
    in sorted order is 1.
    """
    if table.rows > MAX_RECONSTRUCTED_ROWS:
        raise InputError(
            f"the table has {table.rows:,} rows, and reconstruct's limit is "
            f"{MAX_RECONSTRUCTED_ROWS:,}. Audit the smallest group that one query can be confined "
            "to, such as a region; name your tables with --crosstab, which takes any number of "
            "rows; or give the counts to recover."
        )
    public = column_names(settings.public)
    secret = column_name(settings.secret)
    output_headings = distinct_headings([settings.id, *settings.public])
    names = list(dict.fromkeys([*public, secret, *column_names(output_headings)]))
    classes = collect_distinct_rows(table.frame, names, table.rows, "the table")
    rows = classes.loc[classes.index.repeat(classes["count"])].reset_index(drop=True)
    refuse_missing(classes, settings)
    name = quoted([settings.secret])
    words = normalised_secrets(rows[secret])
    values = sorted(set(words))
    if len(values) != 2:
        raise InputError(
            f"the secret {name} must be binary, but has {counted(len(values), 'value')}: "
            f"{quoted(values, most=5)}"
            + (". Only --crosstab takes a secret with more." if len(values) > 2 else "")
        )
    bits = (words == values[1]).to_numpy()
    shown = value_names(values, values, np.bincount(bits), protected_values(values, settings))
    people = rows[column_names(output_headings)].set_axis(output_headings, axis=1)
    return SecretTable(rows[public], bits, (values[0], values[1]), shown, table.numbers, people)


def protected_values(values: Sequence[str], settings: ReconstructSettings) -> set[str]:
    """Those of the secret's values that --protect names."""
    protected = set()
    for value in settings.protect:
        if not (named := {value, value.casefold(), str(BITS.get(value.casefold()))} & {*values}):
            raise InputError(
                f"--protect names {quoted([value])}, but the secret's values are {quoted(values)}"
            )
        protected |= named
    return protected


def value_names(
    values: Sequence[str], spellings: Sequence[str], holders: Iterable[int], protected: set[str]
) -> list[str]:
    """What the report and the summary call each of the secret's values.

    A value that few people hold could point at them, so it gets a number in place of its name. The
    values 0 and 1 say nothing, and those of --protect are in the settings already.
    """
    numbers = count(1)
    return [
        spelling
        if people >= LEAST_PEOPLE or value in protected or set(values) == {"0", "1"}
        else f"(rare value {next(numbers)})"
        for value, spelling, people in zip(values, spellings, holders, strict=True)
    ]


def collect_reference(
    reference: TidyFrame, secrets: SecretTable, settings: ReconstructSettings
) -> ReferenceTable:
    names = list(secrets.public)
    secret = column_name(settings.secret)
    values = secrets.values
    rows = collect_distinct_rows(
        reference.frame, [*names, secret], MAX_CLASSES, "the reference table"
    )
    known, words = reference_secrets(rows, values, settings)
    return ReferenceTable(known[names], (words == values[1]).to_numpy(), known["count"].to_numpy())
