"""One trial on tables: publishing them under a defense, attacking them, and scoring the guesses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.counts.sweep import Trial
from leakgauge.microdata.crosstabs.attacks import ValueGuesses, attack
from leakgauge.microdata.crosstabs.certainty import CertaintyProver
from leakgauge.microdata.crosstabs.layout import Layout
from leakgauge.microdata.crosstabs.regression import CellRegression, groupings_for_regression
from leakgauge.microdata.crosstabs.tables import CellEvidence, RankedColumns, sum_by_place
from leakgauge.microdata.groupings import Groupings, Partition
from leakgauge.microdata.patterns import PATTERN_DRAWS
from leakgauge.microdata.reconstruct.known_patterns import KnownPattern
from leakgauge.microdata.reconstruct.persons import Persons
from leakgauge.microdata.reconstruct.scoring import score
from leakgauge.microdata.reconstruct.secrets import SecretTable
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.risk.tally import TrueValues
from leakgauge.runs.workspace import Record

# Work is counted in pairs of a class and a value that are looked at.
DRAWING_WORK = 8_000_000  # what one trial may spend on further draws of the noise
TABLE_WORK, CELL_WORK = 3_000, 30  # the overhead of a draw, for every second pooling and each cell


class CountedRows:
    """The rows of the table that a defense counts, in classes that share every cell.

    The attacker may tell a class's rows apart: by other public columns, or by whose they are.
    """

    def __init__(self, table: SecretTable, tabulated: Sequence[str], is_counted: Flags) -> None:
        self.table, self.is_counted = table, is_counted
        self.rows = np.flatnonzero(is_counted)
        cells = table.public[list(tabulated)].iloc[self.rows].assign(everyone="")
        self.classes = np.full(len(is_counted), -1)  # of each row of the table
        self.classes[self.rows] = cells.groupby(list(cells)).ngroup()
        firsts = np.unique(self.classes[self.rows], return_index=True)[1]
        self.cells: pd.DataFrame = cells.iloc[firsts, :-1].reset_index(drop=True)  # of each class
        self.holders = sum_by_place(self.classes[self.rows], table.holders[self.rows]).astype(
            np.int64
        )
        self.columns = RankedColumns.of(self.cells, self.holders.sum(axis=1))

    @cached_property
    def groupings(self) -> Groupings:
        table = self.table
        return groupings_for_regression(table.public.iloc[self.rows], table.people[self.rows])


@dataclass(frozen=True, eq=False)
class Observed:
    """What one draw of a defense lets the attacker see."""

    evidence: CellEvidence
    rmse: float
    hidden: int = 0  # the counts that are left blank


@dataclass(frozen=True, eq=False)
class Observation:
    """How one defense publishes the tables. Its functions are sent to the tasks."""

    layout: Layout
    draw: Callable[[np.random.Generator], Observed]
    error: Callable[[np.random.Generator], float] | None = None  # as written, if that differs
    value_sets: Sequence[Partition] = ()  # of the secret's values, that the defense itself forms


@dataclass(frozen=True, eq=False)
class Disclosures:
    """What the first trial of a level says of each counted row of the table."""

    chances: Reals  # rows by values
    reasons: dict[int, list[int]]  # the cells that make a class certain; none if too many to list
    one_value_cells: Flags  # the cells whose own counts show that all their people have one value


@dataclass(frozen=True, eq=False)
class _Draw:
    observed: Observed
    prover: CertaintyProver
    guesses: dict[str, ValueGuesses]  # with the strongest attack last


@dataclass(frozen=True, eq=False)
class TableTrials:
    """The trials of one level. It is sent to the tasks.

    The *groups* that are guessed and scored are the counted rows of the table or, with a pattern
    that is learned in folds, parts of them.
    """

    observation: Observation
    holders: Counts  # of the classes
    group_rows: NDArray[np.intp]  # among the counted rows
    group_classes: NDArray[np.intp]
    group_holders: Counts
    persons: Persons
    truth: TrueValues  # of the groups, in which each person weighs 1
    regression: CellRegression | None
    value_sets: Sequence[Partition]
    narrow_sets: Flags  # see `SecretTable.narrow_sets`
    names: Sequence[str]  # of the values
    settings: ReconstructSettings

    @classmethod
    def of(
        cls,
        counted: CountedRows,
        observation: Observation,
        pattern: KnownPattern | None,
        settings: ReconstructSettings,
    ) -> TableTrials:
        table, layout = counted.table, observation.layout
        truth = pattern.true_values(table) if pattern else table.true_values()
        rows = pattern.rows if pattern else np.arange(len(table.holders))
        is_kept = counted.is_counted[rows]
        rows, holders = rows[is_kept], truth.counts[is_kept]
        numbers = table.persons.numbers[rows] if table.persons else np.full(len(rows), -1)
        persons, classes = Persons(numbers, holders.sum(axis=1)), counted.classes[rows]
        known, regression = pattern.chances[is_kept] if pattern else None, None
        if not pattern:
            tables = layout.tables.split(classes, persons.rows)
            regression = CellRegression.of(tables, layout.finest_cells, counted.groupings)
        return cls(
            observation,
            counted.holders,
            np.searchsorted(counted.rows, rows),
            classes,
            holders,
            persons,
            TrueValues(holders / persons.rows_of_person[:, None], truth.judged, known),
            regression,
            [*table.value_sets, *observation.value_sets],
            table.narrow_sets,
            table.names,
            settings,
        )

    @property
    def affordable_draws(self) -> int:
        layout = self.observation.layout
        work = len(layout.pools) // 2 * (len(self.group_rows) + TABLE_WORK)
        work += CELL_WORK * len(layout.tables.sizes)
        return min(PATTERN_DRAWS, DRAWING_WORK // (work * self.holders.shape[1]))

    def __call__(self, trials: Sequence[Trial]) -> list[Record]:
        """These trials publish the same numbers, so one attack counts for all of them."""
        trial, numbers, seed = trials[0], [trials[0].number], self.settings.seed
        if trial.draws > 1:  # which are all new, as the first was seen to leave the level undecided
            numbers = [trial.number + self.settings.trials * (1 + n) for n in range(trial.draws)]
        draws = [self._draw(trial.defense.random(seed, number)) for number in numbers]
        certainty, rmse = draws[0].prover.certainty, draws[0].observed.rmse
        if error := self.observation.error:
            rmse = error(trial.defense.random(seed, trial.number, 1))
        guessed = {name: [draw.guesses[name] for draw in draws] for name in draws[0].guesses}
        certain = self.persons.count_once(
            self.group_holders, certainty.is_certain[self.group_classes]
        )
        record = score(self.truth, guessed, rmse, certain, self.value_sets, self.names)
        is_narrow = (~(certainty.possible @ ~self.narrow_sets.T)).any(axis=1) | certainty.is_certain
        narrow = self.persons.count_once(self.group_holders, is_narrow[self.group_classes])
        record["narrowed"], first = int(narrow.sum() - certain.sum()), {}
        if numbers == [0]:
            first = {
                "hidden": draws[0].observed.hidden,
                "certain_is_complete": certainty.is_complete,
                "disclosures": self._disclosures(draws[0]),
            }
        return [record | first, *[record] * (len(trials) - 1)]

    def _draw(self, random: np.random.Generator) -> _Draw:
        layout, observed = self.observation.layout, self.observation.draw(random)
        prover = CertaintyProver(layout.tables, observed.evidence, self.holders)
        guesses = attack(
            self.settings.attacks,
            layout.tables.split(self.group_classes, self.persons.rows),
            layout.pools,
            observed.evidence,
            prover.certainty.possible[self.group_classes],
            self.truth.pattern,
            self.regression,
            [each.groups for each in self.value_sets],
        )
        if (self.persons.rows_of_person > self.persons.rows).any():
            strongest, priors = [*guesses.values()][-1], self.truth.pattern
            if priors is None:
                priors = np.average(strongest.chances, axis=0, weights=self.persons.rows).clip(1e-9)
            linked = replace(strongest, chances=self.persons.linked(strongest.chances, priors))
            guesses = {"linked": linked, **guesses}
        return _Draw(observed, prover, guesses)

    def _disclosures(self, draw: _Draw) -> Disclosures:
        possible = draw.prover.certainty.possible[self.group_classes]
        strongest = [*draw.guesses.values()][-1].chances * possible
        chances = sum_by_place(self.group_rows, strongest * self.persons.rows[:, None])
        chances /= chances.sum(axis=1, keepdims=True)
        return Disclosures(chances, draw.prover.reasons(), draw.prover.one_value_cells)
