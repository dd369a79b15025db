"""The membership attacks on the user's own cross-tabulations and predicates.

Being a member is treated as a secret column of the whole population, of which only the members'
counts are published. The attacks in `crosstabs/` then apply.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

from leakgauge.counts.defenses import Defense
from leakgauge.microdata.arrays import Counts, Flags
from leakgauge.microdata.crosstabs.attacks import attack
from leakgauge.microdata.crosstabs.certainty import CertaintyProver
from leakgauge.microdata.crosstabs.evidence import CellEvidence
from leakgauge.microdata.crosstabs.tables import (
    CellPooling,
    Crosstabs,
    RankedColumns,
    check_size,
    with_margins,
)
from leakgauge.microdata.membership.accusations import AccusationScorer
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.predicates import PredicateCounts, conditions_in, sql_predicates
from leakgauge.microdata.query_settings import CROSSTAB_ATTACKS
from leakgauge.runs.workspace import Record

CHANCE_DIGITS = 9  # classes whose chances agree to so many digits are tied


@dataclass(frozen=True, eq=False)
class OwnCounts:
    """The user's counts as tables. A predicate is a table of two cells, with one published."""

    tables: Crosstabs
    pools: Sequence[CellPooling]
    is_published: Flags  # of each cell
    sensitivity: int  # the most counts that replacing one member can move
    predicates: PredicateCounts | None

    @classmethod
    def of(
        cls,
        spark: SparkSession,
        classes: pd.DataFrame,
        numbers: frozenset[str],
        people: Counts,
        conditions: Sequence[str] | None,
        settings: MembershipSettings,
    ) -> OwnCounts:
        margins = with_margins(settings.crosstab)
        columns = RankedColumns.of(classes, numbers, people)
        check_size(len(margins) + len(conditions_in(conditions or ())), len(people))
        codes = [columns.cells(names) for names in margins]
        holds, predicates = np.zeros((0, len(people)), bool), None
        if conditions is not None:
            holds = sql_predicates(spark, classes, settings.public, numbers, conditions)
            predicates = PredicateCounts.of(holds)
            holds = holds[holds.any(axis=1) & ~holds.all(axis=1)]
        tables = Crosstabs.of([*codes, *holds], people)
        is_published = np.ones(len(tables.sizes), bool)
        is_published[0] = False  # the attacker knows how many members there are
        is_published[tables.starts[len(margins) : -1]] = False
        # A replaced member leaves the counts that they were in, and their replacement joins others.
        busiest = np.sort(holds.sum(axis=0))[-2:].sum()
        moved = 2 * (len(margins) - 1) + min(int(busiest), len(holds))
        return cls(tables, columns.pools(margins, tables), is_published, moved, predicates)


@dataclass(frozen=True, eq=False)
class OwnCountTrials:
    counts: OwnCounts
    members: Counts  # in each class; the attacks see only the sum of these and `others`
    others: Counts
    fpr: float
    seed: int

    def __call__(self, item: tuple[Defense, Sequence[int]]) -> list[Record]:
        """Attack one release, and score it in each of the given trials."""
        (defense, trials) = item
        tables = self.counts.tables
        is_shown = self.counts.is_published
        holders = np.column_stack([self.others, self.members])
        members = int(self.members.sum())
        exact = tables.counts(holders)[is_shown, 1]
        published = defense.publish(exact, members, defense.random(self.seed, trials[0]))
        evidence = defense.read(published, np.minimum(tables.sizes[is_shown], members), members)
        is_published = np.column_stack([np.zeros_like(is_shown), is_shown])
        cell_evidence = CellEvidence.of(evidence, is_published, tables.sizes, holders.sum(axis=0))
        certainty = CertaintyProver(tables, cell_evidence, holders).certainty
        guesses = attack(
            CROSSTAB_ATTACKS, tables, self.counts.pools, cell_evidence, certainty.possible
        )
        scores = {
            name: guessed.chances[:, 1].round(CHANCE_DIGITS) for name, guessed in guesses.items()
        }
        share = round(members / holders.sum(), CHANCE_DIGITS)
        attacks = {
            "likelihood-ratio": (scores["bayes"], None),
            "even-odds": (scores["bayes"], share),
            "even-odds-alike": (scores["bayes-alike"], share),
            "pattern": (scores["pattern"], share),
        }
        shared = {
            "defense": defense.kind,
            "level": defense.level,
            "queries": len(exact),
            "rmse": float(np.sqrt(np.mean((published - exact) ** 2))),
            "certain": int(self.members @ certainty.is_certain),
            "converged": all(guessed.converged for guessed in guesses.values()),
        }
        rows = []
        for trial in trials:
            scorer = AccusationScorer.in_trial(
                self.members, self.others, self.fpr, self.seed, trial
            )
            for name, (attack_scores, threshold) in attacks.items():
                rates = scorer.rates(attack_scores, threshold) | {"roc": scorer.roc(attack_scores)}
                rows.append({**shared, "attack": name, "trial": trial, **rates})
        return rows
