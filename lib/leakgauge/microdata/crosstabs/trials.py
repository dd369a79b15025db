"""One trial on cross-tabulations: publish them under a defense, attack them, and score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pyspark.sql import SparkSession

from leakgauge.counts.defenses import Defense
from leakgauge.microdata.arrays import Counts, Flags, Reals
from leakgauge.microdata.crosstabs.attacks import ValueGuesses, attack
from leakgauge.microdata.crosstabs.baseline import ScoredGroups
from leakgauge.microdata.crosstabs.certainty import CertaintyProver
from leakgauge.microdata.crosstabs.evidence import CellEvidence
from leakgauge.microdata.crosstabs.tables import CellPooling, Crosstabs, sum_by_place
from leakgauge.microdata.patterns import PATTERN_DRAWS
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.risk.values import Holders, tally_values
from leakgauge.runs.spark import run_tasks
from leakgauge.runs.workspace import Record

# Work is counted in pairs of a class and a value that are looked at.
DRAWING_WORK = 8_000_000  # what one trial may spend on further draws of the noise
TABLE_WORK, CELL_WORK = 3_000, 30  # the overhead of a draw, for each table and each cell
AVERAGED = ("rmse", "accuracy", "rare_recall", "common_recall", "tally")


@dataclass(frozen=True, eq=False)
class ClassDisclosures:
    """What the first trial of a level says of each class."""

    guesses: Counts  # the likeliest value
    confidence: Reals  # its chance
    last_value_chance: Reals  # with two values, the chance of a 1
    reasons: dict[int, list[int]]  # the cells that make a class certain; none if too many to list
    one_value_cells: Flags  # the cells whose own counts show that all their people have one value
    is_complete: bool  # nobody else could be proved certain
    hidden: int  # the counts that the defense suppressed


@dataclass(frozen=True, eq=False)
class CrosstabTrials:
    tables: Crosstabs
    pools: Sequence[CellPooling]
    holders: Counts  # of the classes
    groups: ScoredGroups
    truth: Holders  # of the groups
    settings: ReconstructSettings

    @property
    def affordable_draws(self) -> int:
        work = len(self.tables.cells) * (len(self.groups.group_classes) + TABLE_WORK)
        work += CELL_WORK * len(self.tables.sizes)
        return min(PATTERN_DRAWS, DRAWING_WORK // (work * self.holders.shape[1]))

    def run(self, spark: SparkSession, defense: Defense) -> tuple[list[Record], ClassDisclosures]:
        """A record for each attack and trial. A defense without randomness is attacked once."""
        trials = range(self.settings.trials)
        is_drawn = defense.draws_noise(int(self.holders.sum()))
        results = run_tasks(spark, partial(self._attack, defense), trials if is_drawn else [0])
        rows = [
            row | {"trial": trial}
            for trial in trials
            for row in results[trial if is_drawn else 0][0]
        ]
        assert results[0][1] is not None
        return rows, results[0][1]

    def run_again(self, spark: SparkSession, defense: Defense) -> list[Record]:
        """New trials, each the mean of several draws of the noise.

        One draw says little, since it can make the attack right or wrong about a whole cell at
        once.
        """
        trials, draws = self.settings.trials, self.affordable_draws
        results = run_tasks(
            spark, partial(self._attack, defense), range(trials, trials * (1 + draws))
        )
        rows = []
        for trial in range(trials):
            for draw_rows in zip(*(draw for draw, _ in results[trial::trials]), strict=True):
                means = {
                    name: np.mean([row[name] for row in draw_rows], axis=0) for name in AVERAGED
                }
                rows.append(draw_rows[0] | {name: mean.tolist() for name, mean in means.items()})
                rows[-1] |= {
                    "trial": trial,
                    "converged": all(row["converged"] for row in draw_rows),
                }
        return rows

    def _attack(self, defense: Defense, trial: int) -> tuple[list[Record], ClassDisclosures | None]:
        tables, groups = self.tables, self.groups
        exact = tables.counts(self.holders)
        people = int(self.holders.sum())
        random = defense.random(self.settings.seed, trial)
        published = defense.publish(exact.ravel(), people, random)
        evidence = defense.read(published, np.repeat(tables.sizes, exact.shape[1]), people)
        cell_evidence = CellEvidence.of(evidence, np.ones(exact.shape, bool), tables.sizes)
        prover = CertaintyProver(tables, cell_evidence, self.holders)
        certainty = prover.certainty
        group_tables = tables.split(groups.group_classes, groups.holders.sum(axis=1))
        possible = certainty.possible[groups.group_classes]
        guesses = attack(
            self.settings.attacks, group_tables, self.pools, cell_evidence, possible, groups.known
        )

        certain = certainty.is_certain @ self.holders
        shared = {
            "defense": defense.kind,
            "level": defense.level,
            "rmse": float(np.sqrt(np.mean((published - exact.ravel()) ** 2))),
            "certain": int(certain.sum()),
            "certain_rare": int(certain.sum() - certain[self.holders.sum(axis=0).argmax()]),
        }
        rows = [
            {**shared, "attack": name, **self._score(guessed)} for name, guessed in guesses.items()
        ]
        if trial:
            return rows, None
        strongest = [*guesses.values()][-1].chances * possible
        chances = sum_by_place(groups.group_classes, strongest * group_tables.people[:, None])
        chances /= chances.sum(axis=1, keepdims=True)
        return rows, ClassDisclosures(
            chances.argmax(axis=1),
            chances.max(axis=1),
            chances[:, -1].copy(),
            prover.reasons(),
            prover.one_value_cells,
            certainty.is_complete,
            int(defense.mechanism(people).is_hidden(published).sum()),
        )

    def _score(self, guessed: ValueGuesses) -> Record:
        """One attack's figures. All the values but the commonest count as rare."""
        counts, guesses = self.truth.counts, guessed.chances.argmax(axis=1)
        totals = counts.sum(axis=0)
        right = np.bincount(guesses, counts[np.arange(len(counts)), guesses], len(totals))
        common = totals.argmax()
        return {
            "accuracy": float(right.sum() / totals.sum()),
            "rare_recall": float((right.sum() - right[common]) / (totals.sum() - totals[common])),
            "common_recall": float(right[common] / totals[common]),
            "converged": guessed.converged,
            "tally": tally_values(guessed.chances, self.truth).tolist(),
        }
