"""One trial on tables: publishing them under a defense, attacking them, and scoring the guesses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Reals
from leakgauge.counts.sweep import Trial
from leakgauge.microdata.crosstabs.attacks import ValueGuesses, attack
from leakgauge.microdata.crosstabs.certainty import Certainty, CertaintyProver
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

    @classmethod
    def fixed(cls, layout: Layout, observed: Observed) -> Observation:
        return cls(layout, lambda _: observed)


@dataclass(frozen=True, eq=False)
class Disclosures:
    """What the first trial of a level says of each counted row of the table."""

    chances: Reals  # rows by values
    # For each class, the cells that make it certain, if it is. The list is empty if they are too
    # many. One more empty list stands for what only the links between a person's rows prove.
    proofs: list[list[int] | None]
    proof_of_row: NDArray[np.intp]
    one_value_cells: Flags  # the cells whose own counts show that all their people have one value


@dataclass(frozen=True, eq=False)
class _Draw:
    observed: Observed
    prover: CertaintyProver
    certainty: Certainty  # of the groups
    guesses: dict[str, ValueGuesses]  # with the strongest attack last


class TableTrials:
    """The trials of one level. It is sent to the tasks.

    The *groups* that are guessed and scored are the counted rows of the table or, with a pattern
    that is learned in folds, parts of them.
    """

    def __init__(
        self,
        counted: CountedRows,
        observation: Observation,
        pattern: KnownPattern | None,
        settings: ReconstructSettings,
    ) -> None:
        table, layout = counted.table, observation.layout
        self.observation, self.settings, self.holders = observation, settings, counted.holders
        self.names, self.narrow_sets = table.names, table.narrow_sets
        self.value_sets = [*table.value_sets, *observation.value_sets]

        truth = pattern.true_values(table) if pattern else table.true_values()
        rows = pattern.rows if pattern else np.arange(len(table.holders))
        is_kept = counted.is_counted[rows]
        rows, self.group_holders = rows[is_kept], truth.counts[is_kept]
        self.group_rows = np.searchsorted(counted.rows, rows)  # among the counted rows
        self.group_classes = counted.classes[rows]
        self.persons = Persons(table.persons.numbers[rows], self.group_holders.sum(axis=1))
        weighed = self.group_holders / self.persons.rows_of_person[:, None]  # each person weighs 1
        self.truth = TrueValues(
            weighed, truth.judged, pattern.chances[is_kept] if pattern else None
        )
        self.regression = None
        if not pattern:
            tables = layout.tables.split(self.group_classes, self.persons.rows)
            self.regression = CellRegression.of(tables, layout.finest_cells, counted.groupings)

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
        certainty, rmse = draws[0].certainty, draws[0].observed.rmse
        if error := self.observation.error:
            rmse = error(trial.defense.random(seed, trial.number, 1))
        guessed = {name: [draw.guesses[name] for draw in draws] for name in draws[0].guesses}
        certain = self.persons.count_once(self.group_holders, certainty.is_certain)
        record = score(self.truth, guessed, rmse, certain, self.value_sets, self.names)
        is_narrow = (~(certainty.possible @ ~self.narrow_sets.T)).any(axis=1) | certainty.is_certain
        narrow = self.persons.count_once(self.group_holders, is_narrow)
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
        evidence, persons = observed.evidence, self.persons
        prover = CertaintyProver(layout.tables, evidence, self.holders)
        tables = layout.tables.split(self.group_classes, persons.rows)
        certainty = replace(
            prover.certainty, possible=prover.certainty.possible[self.group_classes]
        )
        if prover.has_limits and persons.keep_their_value(self.group_holders):
            certainty = persons.settled(
                tables.matrix(), evidence.low, evidence.high, certainty.possible, self.group_holders
            )
        guesses = attack(
            self.settings.attacks,
            tables,
            layout.pools,
            evidence,
            certainty.possible,
            self.truth.pattern,
            self.regression,
            [each.groups for each in self.value_sets],
        )
        if (persons.rows_of_person > persons.rows).any():
            strongest = [*guesses.values()][-1]
            linked = persons.linked(strongest.chances, self.truth.pattern)
            guesses = {"linked": replace(strongest, chances=linked), **guesses}
        return _Draw(observed, prover, certainty, guesses)

    def _disclosures(self, draw: _Draw) -> Disclosures:
        strongest = [*draw.guesses.values()][-1].chances * draw.certainty.possible
        chances = sum_by_place(self.group_rows, strongest * self.persons.rows[:, None])
        chances /= chances.sum(axis=1, keepdims=True)
        by_links = draw.certainty.is_certain & ~draw.prover.certainty.is_certain[self.group_classes]
        proofs = [*map(draw.prover.reasons().get, range(len(self.holders)))]
        proofs.append([] if by_links.any() else None)
        proof_of_row = np.empty(len(chances), np.intp)
        proof_of_row[self.group_rows] = np.where(by_links, len(self.holders), self.group_classes)
        return Disclosures(chances, proofs, proof_of_row, draw.prover.one_value_cells)
