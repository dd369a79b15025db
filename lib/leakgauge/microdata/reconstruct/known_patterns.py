"""What can be guessed of the secret without any release, from how it goes with other columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import expit, logit

from leakgauge.arrays import Counts, Reals
from leakgauge.microdata.crosstabs.tables import sum_by_place
from leakgauge.microdata.groupings import (
    CellNumbers,
    Groupings,
    OrderedColumn,
    Partition,
    find_groupings,
)
from leakgauge.microdata.patterns import is_strong_pattern, learn_log_odds
from leakgauge.microdata.reconstruct.secrets import SecretTable
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.tally import TrueValues
from leakgauge.sentences import quoted
from leakgauge.tables.numbers import numbers_in

ROW_FOLDS, CLASS_FOLDS = 10, 5  # in which a pattern is learned, for queries and for tables
MAX_GROUPING_CELLS = 5_000
MIN_PATTERN_PEOPLE = 10  # in a cell of a pattern; what a household shares is not common knowledge
MAX_SINGLE_VALUES = 30  # a secret with more is learned only in sets of like values, if it has any
MAX_CATEGORIES = 100  # of one column, in the regression
CLEAR_DEVIATIONS = 4  # by which a group must stand out to be described
FINENESS_COST = 0.03  # so that of two partitions which tell as much, the coarser is described
MOST_NAMED_COLUMNS = 4


@dataclass(frozen=True, eq=False)
class KnownPattern:
    """Each value's chance by a pattern that was learned from other people.

    Those are the people of --reference or, fold by fold, the table's own other people. So the
    chances are for groups: the table's rows, or each row's people in each fold.
    """

    rows: NDArray[np.intp]  # each group's row of the table
    holders: Counts  # groups by values
    chances: Reals  # groups by values

    def true_values(self, table: SecretTable) -> TrueValues:
        """What the attacks are scored against, with this pattern as the baseline."""
        return TrueValues(self.holders, table.true_values().judged, self.chances)


def pattern_of_people(
    table: SecretTable, reference: SecretTable | None, seed: int
) -> KnownPattern | None:
    """For a table of people and bits, in its order. None if it is weak, or points the wrong way."""
    units = table.persons.units  # so that nobody's rows teach the pattern about their others
    folds = np.random.default_rng([seed, ROW_FOLDS]).permutation(units.max() + 1)[units] % ROW_FOLDS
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
        if (persons := table.persons).numbers.max() >= 0:
            folds = random.integers(CLASS_FOLDS, size=persons.numbers.max() + 1)[persons.numbers]
            whole = table.holders[:, :, None] * np.eye(CLASS_FOLDS, dtype=np.int64)[folds, None]
            dealt = np.where(persons.numbers[:, None, None] < 0, dealt, whole)
        yield from np.moveaxis(dealt, -1, 0)

    learned = _learn_pattern(table, reference, in_folds())
    return learned if _gain(learned, table) > 0 else None


def _gain(pattern: KnownPattern, table: SecretTable) -> float:
    """The pattern's log-likelihood beyond that of the values' overall shares."""
    shares = table.totals / table.people.sum()
    return float((pattern.holders * np.log(pattern.chances / shares)).sum())


def _learn_pattern(
    table: SecretTable, reference: SecretTable | None, in_folds: Iterable[Counts]
) -> KnownPattern:
    """Without a reference, `in_folds` splits the table's holders into folds."""
    public, people = table.public, table.people
    trainings = [(fold, table.holders - fold) for fold in in_folds]
    if reference is not None:
        public = pd.concat([table.public, reference.public], ignore_index=True)
        people = np.append(np.ones_like(people), reference.people)
        trainings = [(table.holders, np.vstack([np.zeros_like(table.holders), reference.holders]))]
    groupings = find_groupings(public, people, MAX_GROUPING_CELLS, MIN_PATTERN_PEOPLE)
    shares = table.totals / table.people.sum()

    def in_sets(sets: CellNumbers) -> KnownPattern:
        parts = []
        for predicted, training in trainings:
            rows = np.flatnonzero(predicted.any(axis=1))
            parts.append((rows, predicted[rows], _chances(groupings, training, shares, sets)[rows]))
        return KnownPattern(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    tried = sorted((each.groups for each in table.value_sets), key=np.max)[-2:]
    if len(shares) <= MAX_SINGLE_VALUES or not tried:
        tried.append(np.arange(len(shares)))
    return max(map(in_sets, tried), key=lambda pattern: _gain(pattern, table))


def _chances(groupings: Groupings, training: Counts, shares: Reals, sets: CellNumbers) -> Reals:
    """Each row's chance of each value. A pattern is learned for each set against the rest."""
    members, people = np.eye(sets.max() + 1)[sets], training.sum(axis=1)
    held, set_shares = training @ members, shares @ members
    if len(set_shares) == 2:
        lifts = np.outer(learn_log_odds(groupings, held[:, 1], people), [-1, 1])
    else:
        lifts = np.column_stack([learn_log_odds(groupings, ones, people) for ones in held.T])
    chances = shares * (expit(logit(set_shares) + lifts) / set_shares)[:, sets]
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


def describe_pattern(table: SecretTable, secret: str, headings: Mapping[str, str]) -> str:
    """The clearest way in which the secret goes with the columns, as one or two sentences.

    A group is named only if it has several people with the value, and several without.
    """
    found = []
    for name, cells in table.public.items():
        heading = headings[str(name)]
        if ways := list(_ways_of_column(table, heading, cells)):
            found.append((*max(ways, key=lambda way: way[0]), heading))
    if not found:
        return f"{secret!r} goes with {quoted([*headings.values()], most=MOST_NAMED_COLUMNS)}."
    (_, first, _), *others = sorted(found, key=lambda each: -each[0])
    named = [other for *_, other in others[: MOST_NAMED_COLUMNS - 1]]
    return f"{secret!r} {first}." + (f" It also goes with {quoted(named)}." if named else "")


def _ways_of_column(
    table: SecretTable, heading: str, cells: pd.Series
) -> Iterator[tuple[float, str]]:
    """For each partition and each value or set of the secret: how well it tells, and its words."""
    column, people = OrderedColumn.of(cells), table.people
    partitions = column.partitions(people, people.sum() / MIN_PATTERN_PEOPLE)
    single = Partition("whole", np.arange(len(table.values)))
    for partition in [*partitions, Partition("whole", np.arange(len(column.texts)))]:
        by_value = sum_by_place(partition.groups[column.ranks], table.holders)
        sizes = by_value.sum(axis=1)
        for sets in [single, *table.value_sets]:
            for chosen in [table.rarest] if len(table.values) == 2 else range(sets.count):
                held = by_value @ (sets.groups == chosen)
                share = held.sum() / sizes.sum()
                excess, variance = held - sizes * share, sizes * share * (1 - share)
                is_clear = excess > CLEAR_DEVIATIONS * np.sqrt(variance + 1)
                if not is_clear.any():
                    continue
                is_mixed = np.minimum(held, sizes - held) >= LEAST_PEOPLE
                group = int((excess * (is_clear & is_mixed)).argmax())
                words = f"goes with {heading!r}"
                if is_clear[group] and is_mixed[group]:
                    elsewhere = (held.sum() - held[group]) / (sizes.sum() - sizes[group])
                    words = (
                        f"is {sets.describe(chosen, table.names)} for "
                        f"{held[group] / sizes[group]:.0%} of the people whose {heading!r} is "
                        f"{partition.describe(group, column.texts)}, and for {elsewhere:.0%} of "
                        "the others"
                    )
                told = excess[is_clear].sum() / variance.sum()
                yield told / partition.count**FINENESS_COST, words
