"""The audited table on the driver, and what can be guessed of its secret without any release."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import expit, logit

from leakgauge.arrays import Counts, Reals
from leakgauge.errors import InputError
from leakgauge.microdata.cells import MISSING, TidyFrame, collect_distinct_rows
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.patterns import (
    Groupings,
    find_groupings,
    is_strong_pattern,
    learn_log_odds,
    ranks_of,
)
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.tally import TrueValues
from leakgauge.sentences import counted, quoted
from leakgauge.tables.numbers import numbers_in
from leakgauge.tables.schema import BITS

MAX_DISTINCT_ROWS = 1_000_000
MAX_VALUES = 100
MAX_UNKNOWNS = 4_000_000  # classes times values
TOO_LARGE_ADVICE = "audit fewer columns at a time, or put one with many values into bands"

ROW_FOLDS, CLASS_FOLDS = 10, 5  # in which a pattern is learned, for queries and for tables
MAX_GROUPING_CELLS = 5_000
MIN_PATTERN_PEOPLE = 10  # in a cell of a pattern; what a household shares is not common knowledge
MAX_CATEGORIES = 100  # of one column, in the regression


@dataclass(frozen=True, eq=False)
class SecretTable:
    """How many people of each row hold each value of the secret. A row is a class or one person."""

    public: pd.DataFrame
    holders: Counts  # rows by values
    numbers: frozenset[str]  # the columns that hold numbers
    values: list[str]  # as they are compared: in lower case, and yes or true as 1
    spellings: list[str]  # as they are written in estimates and releases
    protected: Sequence[int] = ()  # the columns of the values that --protect names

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

    def true_values(self, pattern: KnownPattern | None = None) -> TrueValues:
        """What the attacks are scored against, perhaps with a pattern as the baseline.

        Of two values the rarer is judged, whose figure holds for both. Of more, it is those that
        enough people hold or that --protect names.
        """
        judged = [self.rarest]
        if len(self.values) > 2:
            judged = sorted(
                {*np.flatnonzero(self.totals >= LEAST_PEOPLE).tolist(), *self.protected}
            )
        if pattern is None:
            return TrueValues(self.holders, judged)
        return TrueValues(pattern.holders, judged, pattern.chances)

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
    public, secret = column_names(headings), column_name(settings.secret)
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
    if len(values) > 2 and secret in table.numbers:
        values = [values[place] for place in np.argsort(ranks_of(pd.Series(values), True))]
    spellings = values
    if settings.crosstab:  # whose release has the values in its rows, as the user writes them most
        written = rows["count"].groupby([words, rows[secret]]).sum()
        spellings = [str(written[value].idxmax()) for value in values]
    classes, holders = _by_class(rows, public, words, values)
    protected = _protected_columns(values, settings.protect)
    return SecretTable(classes, holders, table.numbers, values, spellings, protected)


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
    return replace(table, public=classes, holders=holders)


def _normalised(cells: pd.Series) -> pd.Series:
    """The secrets in lower case, or as 0 and 1 if all are words such as no and yes."""
    words = cells.str.casefold()
    return words.map(BITS).astype(str) if words.isin(BITS).all() else words


def _check_number_of_values(values: Sequence[str], settings: ReconstructSettings) -> None:
    most, demand, advice = 2, "be binary", "Only --crosstab takes a secret with more."
    if settings.crosstab:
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


@dataclass(frozen=True, eq=False)
class KnownPattern:
    """Each value's chance by a pattern that was learned from other people.

    Those are the people of --reference or, fold by fold, the table's own other people. So the
    chances are for groups: the table's rows, or each row's people in each fold.
    """

    rows: NDArray[np.intp]  # each group's row of the table
    holders: Counts  # groups by values
    chances: Reals  # groups by values


def pattern_of_people(
    table: SecretTable, reference: SecretTable | None, seed: int
) -> KnownPattern | None:
    """For a table of people and bits, in its order. None if it is weak, or points the wrong way."""
    folds = np.random.default_rng([seed, ROW_FOLDS]).permutation(len(table.holders)) % ROW_FOLDS
    in_folds = (table.holders * (folds == fold)[:, None] for fold in np.unique(folds))
    learned = _learn_pattern(table, reference, in_folds)
    chances = learned.chances[np.argsort(learned.rows)]
    bits, of_one = table.holders[:, 1] > 0, chances[:, 1]
    if of_one[bits].mean() > of_one[~bits].mean() and is_strong_pattern(of_one, bits.mean()):
        return KnownPattern(np.arange(len(bits)), table.holders, chances)
    return None


def pattern_of_classes(
    table: SecretTable, reference: SecretTable | None, seed: int
) -> KnownPattern | None:
    """For a table of classes. None if it predicts no better than the values' overall shares."""

    def in_folds() -> Iterator[Counts]:
        random = np.random.default_rng([seed, CLASS_FOLDS])
        dealt = random.multinomial(table.holders, [1 / CLASS_FOLDS] * CLASS_FOLDS)
        yield from np.moveaxis(dealt, -1, 0)

    learned = _learn_pattern(table, reference, in_folds())
    shares = table.totals / table.people.sum()
    return learned if (learned.holders * np.log(learned.chances / shares)).sum() > 0 else None


def _learn_pattern(
    table: SecretTable, reference: SecretTable | None, in_folds: Iterable[Counts]
) -> KnownPattern:
    """Without a reference, `in_folds` splits the table's holders into folds."""
    public, people = table.public, table.people
    trainings: Iterable[tuple[Counts, Counts]] = ((fold, table.holders - fold) for fold in in_folds)
    if reference is not None:
        public = pd.concat([table.public, reference.public], ignore_index=True)
        people = np.append(np.ones_like(people), reference.people)
        trainings = [(table.holders, np.vstack([np.zeros_like(table.holders), reference.holders]))]
    groupings = find_groupings(
        public, table.numbers, people, MAX_GROUPING_CELLS, MIN_PATTERN_PEOPLE
    )
    parts, shares = [], table.totals / table.people.sum()
    for predicted, training in trainings:
        rows = np.flatnonzero(predicted.any(axis=1))
        parts.append((rows, predicted[rows], _chances(groupings, training, shares)[rows]))
    return KnownPattern(*(np.concatenate(field) for field in zip(*parts, strict=True)))


def _chances(groupings: Groupings, training: Counts, shares: Reals) -> Reals:
    """Each row's chance of each value. A pattern is learned for each value against the rest."""
    people = training.sum(axis=1)
    if len(shares) == 2:
        lifts = np.outer(learn_log_odds(groupings, training[:, 1], people), [-1, 1])
    else:
        lifts = np.column_stack([learn_log_odds(groupings, ones, people) for ones in training.T])
    chances = expit(logit(shares) + lifts)
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def guess_by_regression(table: SecretTable, reference: SecretTable) -> NDArray[np.intp]:
    """Guess each row's value by a logistic regression that is fitted on the reference table."""
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    rows, values = np.nonzero(reference.holders)
    both = pd.concat([reference.public.iloc[rows], table.public], ignore_index=True)
    numbers = {
        name: numbers_in(pa.array(both[name]), "point") for name in both if name in table.numbers
    }
    ranks = pd.DataFrame(numbers, both.index).rank(pct=True).fillna(0.5)
    categories = OneHotEncoder(max_categories=MAX_CATEGORIES).fit_transform(both)
    features = sparse.hstack([categories, ranks.to_numpy(float)], "csr")
    model = LogisticRegression(max_iter=1_000)
    model.fit(features[: len(rows)], values, reference.holders[rows, values])
    return np.asarray(model.predict(features[len(rows) :]), np.intp)
