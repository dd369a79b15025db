"""One trial on cross-tabulations: publish them under a defense, attack them, and score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pyspark.sql import SparkSession

from leakgauge.counts.defenses.defense import Defense
from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.microdata.crosstabs.attacks import Guessed, attack
from leakgauge.microdata.crosstabs.baseline import Groups
from leakgauge.microdata.crosstabs.certainty import Prover
from leakgauge.microdata.crosstabs.reading import Reading
from leakgauge.microdata.crosstabs.tables import Counts, Flags, Pool, Tables, sums
from leakgauge.microdata.patterns import PATTERN_DRAWS
from leakgauge.microdata.settings import ReconstructSettings
from leakgauge.risk.values import Holders, tally_values
from leakgauge.runs.tasks.mapping import run_tasks
from leakgauge.runs.workspace import Record

# What one trial may spend on further draws, and what a draw costs beside its classes: for each
# table and for each cell. All are in visits to one class and value.
DRAWING_WORK, TABLE_WORK, CELL_WORK = 8_000_000, 3_000, 30
AVERAGED = ("rmse", "accuracy", "rare_recall", "common_recall", "tally")


@dataclass(frozen=True, eq=False)
class Disclosure:
    """What the first trial of a level says of each class."""

    guesses: Counts  # the likeliest value
    confidence: Reals  # its chance
    of_last_value: Reals
    reasons: dict[int, list[int]]  # the cells that make a class certain; none if too many to list
    telling_cells: Flags  # that disclose all their people without help
    is_complete: bool
    hidden: int  # counts


@dataclass(frozen=True, eq=False)
class Trials:
    tables: Tables
    pools: Sequence[Pool]
    holders: Counts  # of the classes
    groups: Groups
    truth: Holders  # of the groups
    settings: ReconstructSettings

    @property
    def affordable_draws(self) -> int:
        work = len(self.tables.cells) * (len(self.groups.homes) + TABLE_WORK)
        work += CELL_WORK * len(self.tables.sizes)
        return min(PATTERN_DRAWS, DRAWING_WORK // (work * self.holders.shape[1]))

    def run(self, spark: SparkSession, defense: Defense) -> tuple[list[Record], Disclosure]:
        """A row for each attack and trial. A defense that draws nothing is attacked once."""
        trials = range(self.settings.trials)
        is_drawn = defense.draws_noise(int(self.holders.sum()))
        found = run_tasks(spark, partial(self._attack, defense), trials if is_drawn else [0])
        rows = [row | {"trial": own} for own in trials for row in found[own if is_drawn else 0][0]]
        assert found[0][1] is not None
        return rows, found[0][1]

    def run_again(self, spark: SparkSession, defense: Defense) -> list[Record]:
        """New trials, each the mean of several draws. One draw says little where a whole cell is
        guessed right or wrong by its luck."""
        trials, draws = self.settings.trials, self.affordable_draws
        found = run_tasks(
            spark, partial(self._attack, defense), range(trials, trials * (1 + draws))
        )
        rows = []
        for trial in range(trials):
            for each in zip(*(own for own, _ in found[trial::trials]), strict=True):
                means = {name: np.mean([row[name] for row in each], axis=0) for name in AVERAGED}
                rows.append(each[0] | {name: mean.tolist() for name, mean in means.items()})
                rows[-1] |= {"trial": trial, "converged": all(row["converged"] for row in each)}
        return rows

    def _attack(self, defense: Defense, trial: int) -> tuple[list[Record], Disclosure | None]:
        tables, groups = self.tables, self.groups
        exact, people = tables.counts(self.holders), int(self.holders.sum())
        random = defense.random(self.settings.seed, trial)
        published = defense.publish(exact.ravel(), people, random)
        evidence = defense.read(published, np.repeat(tables.sizes, exact.shape[1]), people)
        reading = Reading.of(evidence, np.ones(exact.shape, bool), tables.sizes)
        prover = Prover(tables, reading, self.holders)
        certainty, parts = prover.certainty, tables.split(groups.homes, groups.holders.sum(axis=1))
        possible = certainty.possible[groups.homes]
        found = attack(self.settings.attacks, parts, self.pools, reading, possible, groups.known)

        certain = certainty.is_certain @ self.holders
        shared = {
            "defense": defense.kind,
            "level": defense.level,
            "rmse": float(np.sqrt(np.mean((published - exact.ravel()) ** 2))),
            "certain": int(certain.sum()),
            "certain_rare": int(certain.sum() - certain[self.holders.sum(axis=0).argmax()]),
        }
        rows = [{**shared, "attack": name, **self._score(own)} for name, own in found.items()]
        if trial:
            return rows, None
        strongest = [*found.values()][-1].chances * possible
        chances = sums(groups.homes, strongest * parts.people[:, None])
        chances /= chances.sum(axis=1, keepdims=True)
        return rows, Disclosure(
            chances.argmax(axis=1),
            chances.max(axis=1),
            chances[:, -1].copy(),
            prover.reasons(),
            prover.telling_cells,
            certainty.is_complete,
            int(defense.mechanism(people).is_hidden(published).sum()),
        )

    def _score(self, guessed: Guessed) -> Record:
        """The rare values are all but the commonest."""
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
