"""The audited table on the driver: its classes, and how many of each hold each secret value."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np
import pandas as pd

from leakgauge.arrays import Counts, Flags
from leakgauge.errors import InputError
from leakgauge.microdata.cells import MISSING, TidyFrame, collect_distinct_rows
from leakgauge.microdata.groupings import OrderedColumn, Partition
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.reconstruct.persons import IS_COUNTED, PERSON, Persons
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.tally import TrueValues
from leakgauge.sentences import counted, quoted
from leakgauge.tables.schema import BITS

MAX_DISTINCT_ROWS = 1_000_000
MAX_VALUES = 100
MAX_UNKNOWNS = 4_000_000  # classes times values
TOO_LARGE_ADVICE = "audit fewer columns at a time, or put one with many values into bands"

SET_FORMS = ("bands", "start", "words")  # by which values of the secret count as alike
# To be proved to lie in a set that holds no more than this share of all people is to be disclosed.
NARROW_SHARE = 0.4
MOST_CODES = 4  # so few numbers probably have no order
MAX_SETS, MAX_SET_PARTITIONS = 16, 6


@dataclass(frozen=True, eq=False)
class SecretTable:
    """How many people of each row hold each value of the secret. A row is a class or one person."""

    public: pd.DataFrame
    holders: Counts  # rows by values
    numbers: frozenset[str]  # the columns that hold numbers
    values: list[str]  # as they are compared: in lower case, and yes or true as 1
    spellings: list[str]  # as they are written in estimates and releases
    protected: Sequence[int] = ()  # the columns of the values that --protect names
    marks: pd.DataFrame | None = None  # each row's `PERSON` and `IS_COUNTED`, if any id repeats

    @cached_property
    def persons(self) -> Persons:
        if self.marks is None:
            return Persons(np.full(len(self.holders), -1), self.people)
        ids = self.marks[PERSON]
        return Persons(pd.factorize(ids.mask(ids == MISSING), sort=True)[0], self.people)

    @cached_property
    def has_order(self) -> bool:
        """Whether the values are numbers, times, or texts without letters, such as 20-29."""
        column = OrderedColumn.of(pd.Series(self.values))
        return column.features.is_ordered or not re.search(r"[^\W\d_]", "".join(self.values))

    @cached_property
    def narrow_sets(self) -> Flags:
        """Sets by values: the ranges and families of like values that few people's lie in."""
        places, shares = np.arange(len(self.values)), self.totals / self.totals.sum()
        sets = [each.groups == at for each in self.value_sets for at in range(each.count)]
        if self.has_order and len(places) > MOST_CODES:
            from_each = (places >= first for first in places)
            sets += [own & ((own * shares).cumsum() <= NARROW_SHARE) for own in from_each]
        found = np.reshape(sets, (len(sets), len(places))).astype(bool)
        return np.asarray(found[found @ shares <= NARROW_SHARE])

    @cached_property
    def value_sets(self) -> list[Partition]:
        """Ways to put like values together, such as bands of pay or families of codes."""
        column = OrderedColumn.of(pd.Series(self.values))
        found = [
            replace(each, groups=each.groups[column.ranks])
            for each in column.partitions(self.totals, MAX_SETS)
            if each.form in SET_FORMS and (self.has_order or each.form != "bands")
        ][:MAX_SET_PARTITIONS]
        # A few codes have no features in common, but the letters before their digits are a family.
        letters = pd.Series(self.values).str.replace(r"(?<=[^\W\d_])\W?\d.*", "", regex=True)
        families = Partition("start", pd.factorize(letters)[0])
        return [families] if not found and 1 < families.count < len(self.values) else found

    @property
    def people(self) -> Counts:
        return np.asarray(self.holders.sum(axis=1))

    @property
    def totals(self) -> Counts:
        return np.asarray(self.holders.sum(axis=0))

    @property
    def rarest(self) -> int:
        """The column of the rarest value, and the last of them in a tie."""
        return len(self.values) - 1 - int(self.totals[::-1].argmin())

    @property
    def names(self) -> list[str]:
        """What the report and the summary call each value.

        A value that few people hold could point at them, so it gets a number in place of its name.
        The values 0 and 1 say nothing, and those of --protect are in the settings already.
        """
        numbers, are_bits = count(1), self.values == ["0", "1"]
        return [
            spelling
            if are_bits or people >= LEAST_PEOPLE or column in self.protected
            else f"(rare value {next(numbers)})"
            for column, (spelling, people) in enumerate(
                zip(self.spellings, self.totals, strict=True)
            )
        ]

    def true_values(self) -> TrueValues:
        """What the attacks are scored against.

        Of two values the rarer is judged, whose figure holds for both. Of more, it is those that
        enough people hold or that --protect names.
        """
        judged = [self.rarest]
        if len(self.values) > 2:
            judged = sorted(
                {*np.flatnonzero(self.totals >= LEAST_PEOPLE).tolist(), *self.protected}
            )
        return TrueValues(self.holders, judged)

    def by_person(self) -> SecretTable:
        """The same table with a row for each person."""
        rows, columns = np.nonzero(self.holders)
        rows, columns = (np.repeat(each, self.holders[rows, columns]) for each in (rows, columns))
        holders = np.eye(len(self.values), dtype=np.int64)[columns]
        return replace(self, public=self.public.iloc[rows].reset_index(drop=True), holders=holders)


def collect_secrets(
    table: TidyFrame, headings: Sequence[str | None], settings: ReconstructSettings
) -> SecretTable:
    """Bring the table to the driver, with a row for each class of people who share these columns.

    0 and 1, no and yes, and false and true mean what they say. Other values are in sorted order.
    """
    marks = [name for name in (PERSON, IS_COUNTED) if name in table.frame.columns]
    public, secret = [*column_names(headings), *marks], column_name(settings.secret)
    rows = collect_distinct_rows(
        table.frame, [*public, secret], MAX_DISTINCT_ROWS, "the table", TOO_LARGE_ADVICE
    )
    if missing := rows["count"][rows[secret] == MISSING].sum():
        raise InputError(
            f"the secret {quoted([settings.secret])} is missing in {counted(missing, 'row')}; "
            "fill it in, or remove such rows"
        )
    words = _normalised(rows[secret])
    values = sorted(set(words))
    _check_number_of_values(values, settings)
    if len(values) > 2:
        values = OrderedColumn.of(pd.Series(values)).texts
    spellings = values
    if settings.has_tables:  # a release has the values in its rows, as the user writes them most
        written = rows["count"].groupby([words, rows[secret]]).sum()
        spellings = [str(written[value].idxmax()) for value in values]
    classes, holders = _by_class(rows, public, words, values)
    protected = _protected_columns(values, settings.protect)
    public_cells, marked = classes.drop(columns=marks), classes[marks] if marks else None
    return SecretTable(public_cells, holders, table.numbers, values, spellings, protected, marked)


def collect_reference(
    reference: TidyFrame, table: SecretTable, secret_heading: str, most_rows: int
) -> SecretTable:
    """The same for --reference. Its people without a secret are left out."""
    public, secret = list(table.public), column_name(secret_heading)
    rows = collect_distinct_rows(
        reference.frame, [*public, secret], most_rows, "the reference table"
    )
    rows = rows[rows[secret] != MISSING]
    words = _normalised(rows[secret])
    if set(words) != set(table.values):
        raise InputError(
            f"the reference table's secret has the values {quoted(sorted(set(words)), most=5)}, "
            f"not {quoted(table.values, most=5)}"
        )
    classes, holders = _by_class(rows, public, words, table.values)
    return replace(table, public=classes, holders=holders, marks=None)


def _normalised(cells: pd.Series) -> pd.Series:
    """The secrets in lower case, or as 0 and 1 if all are words such as no and yes."""
    words = cells.str.casefold()
    return words.map(BITS).astype(str) if words.isin(BITS).all() else words


def _check_number_of_values(values: Sequence[str], settings: ReconstructSettings) -> None:
    most, demand, advice = 2, "be binary", "Only --crosstab takes a secret with more."
    if settings.has_tables:
        most, demand = MAX_VALUES, f"have from 2 to the limit of {MAX_VALUES} values"
        advice = "Put it into the bands that you will publish."
    if not 2 <= len(values) <= most:
        raise InputError(
            f"the secret {quoted([settings.secret])} must {demand}, but has "
            f"{counted(len(values), 'value')}: {quoted(values, most=5)}"
            + (f". {advice}" if len(values) > most else "")
        )


def _by_class(
    rows: pd.DataFrame, public: list[str], words: pd.Series, values: list[str]
) -> tuple[pd.DataFrame, Counts]:
    """Add up sorted, distinct rows into classes and their holders. `words` are their secrets."""
    is_first = ~rows[public].duplicated().to_numpy()
    if (classes := int(is_first.sum())) * len(values) > MAX_UNKNOWNS:
        raise InputError(
            f"{classes:,} distinct rows times {len(values)} values of the secret are past the "
            f"limit of {MAX_UNKNOWNS:,}; {TOO_LARGE_ADVICE}"
        )
    holders = np.zeros((classes, len(values)), np.int64)
    places = is_first.cumsum() - 1, pd.Index(values).get_indexer(words)
    np.add.at(holders, places, rows["count"].to_numpy())
    return rows[public][is_first].reset_index(drop=True), holders


def _protected_columns(values: Sequence[str], protect: Sequence[str]) -> list[int]:
    columns = set()
    for value in protect:
        if not (named := {value, value.casefold(), str(BITS.get(value.casefold()))} & {*values}):
            raise InputError(
                f"--protect names {quoted([value])}, but the secret's values are {quoted(values)}"
            )
        columns |= set(map(values.index, named))
    return sorted(columns)
