"""The user's own cross-tabulations, with all their margins, as a kind of release.

A report and a summary name only tables. Cells are named only in the estimates and the release.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.caveats import Caveat, doubt, note
from leakgauge.counts.defenses import Defense, defenses_for
from leakgauge.counts.sweep import Trial, attack_in_tasks
from leakgauge.errors import InputError
from leakgauge.levels import Level
from leakgauge.microdata.cells import MISSING, TidyFrame, as_text, output_heading
from leakgauge.microdata.crosstabs.attacks import ValueGuesses, attack
from leakgauge.microdata.crosstabs.certainty import CertaintyProver
from leakgauge.microdata.crosstabs.tables import (
    CellEvidence,
    CellPooling,
    Crosstabs,
    RankedColumns,
    check_size,
    sum_by_place,
    with_margins,
)
from leakgauge.microdata.headings import column_name, column_names, distinct_headings
from leakgauge.microdata.patterns import PATTERN_DRAWS
from leakgauge.microdata.reconstruct.scoring import SecretRelease, TableSize, score
from leakgauge.microdata.reconstruct.secrets import (
    MAX_DISTINCT_ROWS,
    TOO_LARGE_ADVICE,
    SecretTable,
    collect_reference,
    collect_secrets,
    pattern_of_classes,
)
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.outcome import Run
from leakgauge.risk.tally import TrueValues
from leakgauge.runs.spark import shuffles_for
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace

MAX_LEVELS = 100
MAX_FITTED = 100_000_000  # tables times classes times values
# Work is counted in pairs of a class and a value that are looked at.
DRAWING_WORK = 8_000_000  # what one trial may spend on further draws of the noise
TABLE_WORK, CELL_WORK = 3_000, 30  # the overhead of a draw, for each table and each cell

TOTAL, NO_VALUE = "grand total", "(missing)"
RELEASE_COLUMNS = ("table", "count")
ESTIMATE_KEYS = ("defense", "level")
ESTIMATE_FINDINGS = ("guess", "confidence", "probability", "status", "tables", "cells")


@dataclass(frozen=True)
class TablesAtFault:
    """Some tables, and how many people they disclose for certain."""

    tables: list[str]
    people: int
    by_one_cell: bool  # one cell with a single value is enough; otherwise it takes several


@dataclass(frozen=True, eq=False)
class ClassDisclosures:
    """What the first trial of a level says of each class."""

    guesses: Counts  # the likeliest value
    confidence: Reals  # its chance
    last_value_chance: Reals  # with two values, the chance of a 1
    reasons: dict[int, list[int]]  # the cells that make a class certain; none if too many to list
    one_value_cells: Flags  # the cells whose own counts show that all their people have one value


@dataclass(frozen=True, eq=False)
class _Draw:
    """One draw of the tables' noise, and what the attacks make of it."""

    rmse: float
    hidden: int  # the counts that the defense suppressed
    prover: CertaintyProver
    guesses: dict[str, ValueGuesses]  # with the strongest attack last


@dataclass(frozen=True, eq=False)
class TableTrials:
    """Publishes the tables, attacks them and scores the guesses. It is sent to the tasks."""

    tables: Crosstabs
    pools: Sequence[CellPooling]
    holders: Counts  # of the classes
    # The truth's rows are the classes or, with a pattern that is learned in folds, parts of them.
    truth: TrueValues
    truth_classes: NDArray[np.intp]
    settings: ReconstructSettings

    @property
    def affordable_draws(self) -> int:
        work = len(self.tables.cells) * (len(self.truth_classes) + TABLE_WORK)
        work += CELL_WORK * len(self.tables.sizes)
        return min(PATTERN_DRAWS, DRAWING_WORK // (work * self.holders.shape[1]))

    def __call__(self, trials: Sequence[Trial]) -> list[Record]:
        """These trials publish the same numbers, so one attack counts for all of them."""
        trial, numbers = trials[0], [trials[0].number]
        if trial.draws > 1:  # which are all new, as the first was seen to leave the level undecided
            numbers = [trial.number + self.settings.trials * (1 + n) for n in range(trial.draws)]
        draws = [self._draw(trial.defense, number) for number in numbers]
        certainty = draws[0].prover.certainty
        guessed = {name: [draw.guesses[name] for draw in draws] for name in draws[0].guesses}
        rmse = float(np.mean([draw.rmse for draw in draws]))
        record = score(self.truth, guessed, rmse, certainty.is_certain @ self.holders)
        first = {}
        if numbers == [0]:
            first = {
                "hidden": draws[0].hidden,
                "certain_is_complete": certainty.is_complete,
                "disclosures": self._disclosures(draws[0]),
            }
        return [record | first, *[record] * (len(trials) - 1)]

    def _draw(self, defense: Defense, number: int) -> _Draw:
        tables, people = self.tables, int(self.holders.sum())
        exact = tables.counts(self.holders)
        random = defense.random(self.settings.seed, number)
        published = defense.publish(exact.ravel(), people, random)
        evidence = defense.read(published, np.repeat(tables.sizes, exact.shape[1]), people)
        cell_evidence = CellEvidence.of(evidence, np.ones(exact.shape, bool), tables.sizes)
        prover = CertaintyProver(tables, cell_evidence, self.holders)
        guesses = attack(
            self.settings.attacks,
            tables.split(self.truth_classes, self.truth.counts.sum(axis=1)),
            self.pools,
            cell_evidence,
            prover.certainty.possible[self.truth_classes],
            self.truth.pattern,
        )
        rmse = float(np.sqrt(np.mean((published - exact.ravel()) ** 2)))
        return _Draw(
            rmse, int(defense.mechanism(people).is_hidden(published).sum()), prover, guesses
        )

    def _disclosures(self, draw: _Draw) -> ClassDisclosures:
        possible = draw.prover.certainty.possible[self.truth_classes]
        strongest = [*draw.guesses.values()][-1].chances * possible
        people = self.truth.counts.sum(axis=1, keepdims=True)
        chances = sum_by_place(self.truth_classes, strongest * people)
        chances /= chances.sum(axis=1, keepdims=True)
        return ClassDisclosures(
            chances.argmax(axis=1),
            chances.max(axis=1),
            chances[:, -1].copy(),
            draw.prover.reasons(),
            draw.prover.one_value_cells,
        )


class TableRelease(SecretRelease):
    """Its levels also have their `hidden` counts, the tables `at_fault`, and `certain_is_complete`.

    If that last is false, more people may be certain than were found.
    """

    has_stage_per_level = True

    def __init__(
        self,
        table: SecretTable,
        settings: ReconstructSettings,
        reference: SecretTable | None = None,
        caveats: Iterable[Caveat] = (),
        estimates: tuple[Location, Location, DataFrame] | None = None,
    ) -> None:
        """`table` has a row for each class.

        `estimates` has the places for those of the classes and of the people, and the people.
        """
        self._margins, self._estimates = with_margins(settings.tables), estimates
        check_size(len(self._margins), len(table.holders))
        check_fitting_size(len(self._margins), table.holders)
        self.defenses = defenses_for(
            settings.defense or ["none"], int(table.people.sum()), most_levels=MAX_LEVELS
        )
        knows_pattern = settings.baseline == "pattern"
        pattern = pattern_of_classes(table, reference, settings.seed) if knows_pattern else None
        super().__init__(table, pattern, settings, caveats)
        self.caveats += settings.weaknesses(self.defenses, has_random_queries=False)
        if reference and not knows_pattern:
            unused = (
                "The --reference table was not used. With --crosstab, only --baseline pattern "
                "needs it."
            )
            self.caveats.append(note(unused))
        if pattern and settings.threshold < 1:
            self.doubt_if_certain = doubt(
                "With --baseline pattern, a level that discloses anybody for certain cannot pass, "
                "because the risk could miss those people: a large cell in which everyone has one "
                "value would count as a pattern that is already known."
            )
        # Changing one person's secret lowers one count of each table, and raises another.
        self.sensitivity = 2 * len(self._margins)

        columns = RankedColumns.of(table.public, table.numbers, table.people)
        self._tables = Crosstabs.of(list(map(columns.cells, self._margins)), table.people)
        self.trials = TableTrials(
            self._tables,
            columns.pools(self._margins, self._tables),
            table.holders,
            self.truth,
            pattern.rows if pattern else np.arange(len(table.holders)),
            settings,
        )
        self._headings = {column_name(heading): heading for heading in settings.tabulated}
        self._labels = table.public.replace(MISSING, NO_VALUE)
        self._table_names = [
            " by ".join(self._headings[name] for name in names) or TOTAL for names in self._margins
        ]

    @classmethod
    def read(
        cls, frames: Sequence[TidyFrame], settings: ReconstructSettings, run: Run
    ) -> SecretRelease:
        """`frames` are the table and any reference table."""
        reference, estimates = None, None
        with shuffles_for(run.workspace.spark, frames[0].rows):
            table = collect_secrets(frames[0], settings.tabulated, settings)
            if frames[1:]:
                reference = collect_reference(frames[1], table, settings.secret, MAX_DISTINCT_ROWS)
        if run.per_person:
            by_class = run.workspace / "class-estimates"
            estimates = by_class, run.per_person / "estimates", frames[0].frame
        caveats = [caveat for frame in frames for caveat in frame.caveats]
        return cls(table, settings, reference, caveats, estimates)

    def run_trials(self, trials: Sequence[Trial], workspace: Workspace, part: int) -> list[Record]:
        records = attack_in_tasks(workspace.spark, self.trials, trials, Trial.release)
        if disclosures := records[0].pop("disclosures", None):
            records[0]["at_fault"] = list(map(asdict, self._faults(disclosures)))
            if self._estimates:
                by_class = self._class_estimates(trials[0].defense, disclosures)
                self._estimates[0].write_rows(by_class, part)
        return records

    def judge(self, level: Level, records: Sequence[Record]) -> Level:
        first, judged = records[0], super().judge(level, records)
        return judged.adding(
            hidden=first["hidden"],
            at_fault=[TablesAtFault(**fault) for fault in first["at_fault"]],
            certain_is_complete=first["certain_is_complete"],
        )

    def further_trials(
        self,
        levels: Mapping[Defense, Level],
        records: Mapping[Defense, Sequence[Record]],
        round_number: int,
    ) -> list[Trial]:
        """Where a risk's interval holds the limit, run the trials again as means of several draws.

        One draw says little, since it can make the attack right or wrong about a whole cell.
        """
        draws, limit = self.trials.affordable_draws, self.settings.threshold
        if round_number > 1 or draws <= 1:
            return []
        return [
            Trial(defense, number, draws)
            for defense, level in levels.items()
            if defense.draws_noise and level.adding(*self.caveats).trusted
            if level.risk and level.risk.low <= limit < level.risk.high
            for number in range(self.first_trials)
        ]

    def finish(self, levels: list[Level], workspace: Workspace) -> tuple[list[Level], Record]:
        if estimates := self._estimates:
            with shuffles_for(workspace.spark, self.people):
                workspace.stage("save estimates", lambda: self._save_estimates(*estimates))
        sizes = self._tables.sizes
        return levels, {
            "queries": len(sizes) * len(self.table.values),
            "classes": len(self.table.holders),
            "tables": [
                TableSize(name, len(sizes[cells]), int(sizes[cells].min()))
                for name, (cells, _) in zip(self._table_names, self._tables, strict=True)
            ],
        }

    def _faults(self, disclosures: ClassDisclosures) -> list[TablesAtFault]:
        """The tables that disclose people for certain, those that disclose most first.

        A person counts for every table in which their cell alone discloses them. If there is none,
        they count for the set of tables that their proof uses.
        """
        tables, names = self._tables, self._table_names
        alone = np.add.reduceat(tables.sizes * disclosures.one_value_cells, tables.starts[:-1])
        together: Counter[tuple[int, ...]] = Counter()
        for class_index, cells in disclosures.reasons.items():
            if len(cells) != 1:
                together[tuple(tables.tables_of_proof(cells))] += int(tables.people[class_index])
        faults = [
            TablesAtFault([names[table]], int(alone[table]), True) for table in alone.nonzero()[0]
        ]
        for chosen, people in sorted(together.items()):
            faults.append(TablesAtFault([names[table] for table in chosen], people, False))
        return sorted(faults, key=lambda fault: -fault.people)

    def _cell_name(self, cell: int) -> str:
        """Such as `sex=F, age=34`."""
        names = self._margins[self._tables.cell_tables[cell]]
        row = self._tables.example_classes[cell]
        parts = (f"{self._headings[name]}={self._labels[name].iat[row]}" for name in names)
        return ", ".join(parts) or TOTAL

    def _class_estimates(self, defense: Defense, disclosures: ClassDisclosures) -> pa.Table:
        """The estimates of one level, with a row for each class.

        `probability` is that of the value 1, and so is empty unless the secret has two values.
        """
        table, count = self.table, len(disclosures.guesses)
        proofs = [disclosures.reasons.get(class_index) for class_index in range(count)]
        status = np.where([proof is None for proof in proofs], "likely", "certain")
        if table.values == ["0", "1"]:
            status = np.char.add(status, np.where(disclosures.guesses, " 1", " 0"))
            status = np.where(disclosures.confidence > 0.5, status, "unresolved")
        cell_name, tables_of = cache(self._cell_name), self._tables.tables_of_proof
        tables = [
            None if proof is None else [self._table_names[index] for index in tables_of(proof)]
            for proof in proofs
        ]
        cells = [list(map(cell_name, proof)) if proof else None for proof in proofs]
        is_binary, texts = len(table.values) == 2, pa.list_(pa.string())
        return pa.table(
            {
                **{name: pa.array(column, pa.string()) for name, column in table.public.items()},
                "defense": pa.repeat(defense.kind, count),
                "level": pa.repeat(defense.level, count),
                "guess": pa.array(table.spellings).take(disclosures.guesses),
                "confidence": disclosures.confidence,
                "probability": (
                    disclosures.last_value_chance if is_binary else pa.nulls(count, pa.float64())
                ),
                "status": status,
                "tables": pa.array(tables, texts),
                "cells": pa.array(cells, texts),
            }
        )

    def _save_estimates(self, by_class: Location, by_person: Location, people: DataFrame) -> None:
        settings, ours = self.settings, (*ESTIMATE_KEYS, *ESTIMATE_FINDINGS)
        rows = people.join(by_class.read_table(), column_names(settings.tabulated), "inner")
        shown = (
            as_text(column_name(heading)).alias(output_heading(heading, ours))
            for heading in distinct_headings([settings.id, *settings.known_columns])
        )
        by_person.write_table(rows.select(*ESTIMATE_KEYS, *shown, *map(F.col, ESTIMATE_FINDINGS)))

    def exact_counts(self) -> Iterator[pa.Table]:
        """A row for each cell and value. A column that a table lacks is empty in its rows."""
        values, tables = self.table.spellings, self._tables
        cell_tables, example_classes = (
            np.repeat(per_cell, len(values))
            for per_cell in (tables.cell_tables, tables.example_classes)
        )
        columns = {"table": pa.array(self._table_names).take(cell_tables)}
        for name, heading in self._headings.items():
            cells = self._labels[name].to_numpy()[example_classes]
            is_lacking = np.array([name not in names for names in self._margins])[cell_tables]
            shown = pa.array(cells, pa.string(), mask=is_lacking)
            columns[output_heading(heading, RELEASE_COLUMNS)] = shown
        secret = output_heading(self.settings.secret, RELEASE_COLUMNS)
        columns[secret] = pa.array(values * len(tables.sizes))
        yield pa.table(columns | {"count": tables.counts(self.table.holders).ravel()})


def check_fitting_size(tables: int, holders: Counts) -> None:
    if tables * holders.size > MAX_FITTED:
        classes, values = holders.shape
        raise InputError(
            f"{tables:,} tables and margins times {classes:,} distinct rows times {values} values "
            f"of the secret are past the limit of {MAX_FITTED:,}; {TOO_LARGE_ADVICE}"
        )
