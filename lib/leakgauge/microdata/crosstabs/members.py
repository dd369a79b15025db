"""One trial of the membership attacks on a holder's own counts.

Being a member is a secret of the whole population, of which only the members' counts are published.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

from leakgauge.counts.defenses.defense import Defense
from leakgauge.microdata.crosstabs.attacks import attack
from leakgauge.microdata.crosstabs.certainty import Prover
from leakgauge.microdata.crosstabs.reading import Reading
from leakgauge.microdata.crosstabs.tables import (
    Columns,
    Counts,
    Flags,
    Pool,
    Tables,
    check_size,
    with_margins,
)
from leakgauge.microdata.membership.trials import Accusing
from leakgauge.microdata.predicates import Predicates, conditions_in, sql_predicates
from leakgauge.microdata.settings import CROSSTAB_ATTACKS, MembershipSettings
from leakgauge.runs.workspace import Record

DIGITS = 9  # of a chance; classes whose chances differ by less are tied


@dataclass(frozen=True, eq=False)
class OwnCounts:
    """A predicate is a table of two cells, of which one is published."""

    tables: Tables
    pools: Sequence[Pool]
    is_published: Flags  # of each cell
    sensitivity: int
    predicates: Predicates | None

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
        margins, columns = with_margins(settings.crosstab), Columns.of(classes, numbers, people)
        check_size(len(margins) + len(conditions_in(conditions or ())), len(people))
        codes = [columns.cells(names) for names in margins]
        holds, predicates = np.zeros((0, len(people)), bool), None
        if conditions is not None:
            holds = sql_predicates(spark, classes, settings.public, numbers, conditions)
            predicates = Predicates.of(holds)
            holds = holds[holds.any(axis=1) & ~holds.all(axis=1)]
        tables = Tables.of([*codes, *holds], people)
        is_published = np.ones(len(tables.sizes), bool)
        is_published[0] = False  # the attacker knows how many members there are
        is_published[tables.starts[len(margins) : -1]] = False
        # A replaced member leaves the counts that they were in, and another joins their own.
        busiest = np.sort(holds.sum(axis=0))[-2:].sum()
        moved = 2 * (len(margins) - 1) + min(int(busiest), len(holds))
        return cls(tables, columns.pools(margins, tables), is_published, moved, predicates)


@dataclass(frozen=True, eq=False)
class CellTracing:
    own: OwnCounts
    members: Counts  # in each class; only publishing and scoring see these two apart
    others: Counts
    fpr: float
    seed: int

    def __call__(self, item: tuple[Defense, Sequence[int]]) -> list[Record]:
        """The given trials share one release, as suits a defense that draws nothing."""
        (defense, trials), tables, is_shown = item, self.own.tables, self.own.is_published
        holders, members = np.column_stack([self.others, self.members]), int(self.members.sum())
        exact = tables.counts(holders)[is_shown, 1]
        published = defense.publish(exact, members, defense.random(self.seed, trials[0]))
        evidence = defense.read(published, np.minimum(tables.sizes[is_shown], members), members)
        is_published = np.column_stack([np.zeros_like(is_shown), is_shown])
        reading = Reading.of(evidence, is_published, tables.sizes, holders.sum(axis=0))
        certainty = Prover(tables, reading, holders).certainty
        found = attack(CROSSTAB_ATTACKS, tables, self.own.pools, reading, certainty.possible)
        scores = {name: own.chances[:, 1].round(DIGITS) for name, own in found.items()}
        share = round(members / holders.sum(), DIGITS)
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
            "converged": all(own.converged for own in found.values()),
        }
        rows = []
        for trial in trials:
            accusing = Accusing.in_trial(self.members, self.others, self.fpr, self.seed, trial)
            for name, (own, threshold) in attacks.items():
                rates = accusing.rates(own, threshold) | {"roc": accusing.roc(own)}
                rows.append({**shared, "attack": name, "trial": trial, **rates})
        return rows
