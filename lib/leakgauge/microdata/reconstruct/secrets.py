"""A small table of public columns and one binary secret, brought to the driver."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leakgauge.errors import InputError
from leakgauge.microdata import misreads
from leakgauge.microdata.cells import MISSING
from leakgauge.microdata.frames import Cells, collect_classes
from leakgauge.microdata.settings import (
    MAX_CLASSES,
    MAX_RECONSTRUCTED_ROWS,
    ReconstructSettings,
    column_name,
    distinct,
    names_of,
)
from leakgauge.tables.schema import BITS, quoted


@dataclass(frozen=True, eq=False)
class Secrets:
    public: pd.DataFrame
    bits: NDArray[np.bool_]
    values: tuple[str, str]  # that 0 and 1 stand for
    numbers: frozenset[str]  # the public columns that hold numbers
    people: pd.DataFrame  # any id and the public columns, under the user's own headings

    @property
    def commoner(self) -> bool:
        return bool(self.bits.mean() > 0.5)

    @property
    def rare_value(self) -> str:
        return self.values[not self.commoner]


@dataclass(frozen=True, eq=False)
class Reference:
    """Other people, by class."""

    public: pd.DataFrame
    bits: NDArray[np.bool_]
    people: NDArray[np.int64]


def spelt_alike(cells: pd.Series) -> pd.Series:
    words = cells.str.casefold()
    return words.map(BITS).astype(str) if words.isin(BITS).all() else words


def refuse_missing(classes: pd.DataFrame, settings: ReconstructSettings) -> None:
    """`classes` are distinct rows, each with its `count`."""
    if missing := classes["count"][classes[column_name(settings.secret)] == MISSING].sum():
        raise InputError(
            f"the secret {quoted([settings.secret])} is missing in {missing:,} rows; fill or "
            "remove them"
        )


def known_secrets(
    reference: pd.DataFrame, values: Sequence[str], settings: ReconstructSettings
) -> tuple[pd.DataFrame, pd.Series]:
    """The reference's rows that have a secret, and those secrets, which must take these values."""
    secret = column_name(settings.secret)
    known = reference[reference[secret] != MISSING]
    words = spelt_alike(known[secret])
    if set(words) != set(values):
        raise InputError(
            f"the reference table's secret has the values {quoted(sorted(set(words)), most=5)}, "
            f"not {quoted(values, most=5)}"
        )
    return known, words


def collect_secrets(table: Cells, settings: ReconstructSettings) -> Secrets:
    """0 and 1, no and yes, or false and true mean what they say; of other pairs the later is 1."""
    if table.rows > MAX_RECONSTRUCTED_ROWS:
        raise InputError(
            f"the table has {table.rows:,} rows, and reconstruct's limit is "
            f"{MAX_RECONSTRUCTED_ROWS:,}. Audit the smallest group that one query can be confined "
            "to, such as a region; name your tables with --crosstab, which takes any number of "
            "rows; or give the counts to recover."
        )
    public, secret = names_of(settings.public), column_name(settings.secret)
    shown = distinct([settings.id, *settings.public])
    names = list(dict.fromkeys([*public, secret, *names_of(shown)]))
    classes = collect_classes(table.frame, names, table.rows, "the table")
    rows = classes.loc[classes.index.repeat(classes["count"])].reset_index(drop=True)
    refuse_missing(classes, settings)
    name, words = quoted([settings.secret]), spelt_alike(rows[secret])
    values = sorted(set(words))
    if len(values) != 2:
        raise InputError(
            f"the secret {name} must be binary, but has {len(values):,} "
            f"value{'s' * (len(values) > 1)}: {quoted(values, most=5)}"
            + (". Only --crosstab takes a secret with more." if len(values) > 2 else "")
        )
    protected_values(values, settings)
    bits, people = (words == values[1]).to_numpy(), rows[names_of(shown)].set_axis(shown, axis=1)
    return Secrets(rows[public], bits, (values[0], values[1]), table.numbers, people)


def protected_values(values: Sequence[str], settings: ReconstructSettings) -> set[str]:
    """Those of the secret's values that --protect names."""
    found = set()
    for value in settings.protect:
        if not (named := {value, value.casefold(), str(BITS.get(value.casefold()))} & {*values}):
            raise InputError(
                f"--protect names {quoted([value])}, but the secret's values are {quoted(values)}"
            )
        found |= named
    return found


def secret_doubts(values: Sequence[str], settings: ReconstructSettings) -> Iterator[str]:
    """Reasons why a low risk would mean nothing, whatever is published."""
    if "bayes" not in settings.attacks:
        yield "bayes was not run. It is the strongest attack, so without it no level can pass."
    yield from misreads.of_values(values)


def collect_reference(
    reference: Cells, secrets: Secrets, settings: ReconstructSettings
) -> Reference:
    names, secret, values = list(secrets.public), column_name(settings.secret), secrets.values
    rows = collect_classes(reference.frame, [*names, secret], MAX_CLASSES, "the reference table")
    known, words = known_secrets(rows, values, settings)
    return Reference(known[names], (words == values[1]).to_numpy(), known["count"].to_numpy())
