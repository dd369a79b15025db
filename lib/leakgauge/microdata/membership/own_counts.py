"""The user's own cross-tabulations and predicates about the members, as a kind of release.

Being a member is treated as a secret column of the whole population, of which only the members'
counts are published. The attacks in `crosstabs/` then apply. A predicate is a table of two cells,
of which one is published.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from pyspark.sql import SparkSession

from leakgauge.arrays import Flags
from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.counts.sweep import Trial
from leakgauge.errors import InputError
from leakgauge.microdata.crosstabs.attacks import attack
from leakgauge.microdata.crosstabs.certainty import CertaintyProver
from leakgauge.microdata.crosstabs.layout import Layout
from leakgauge.microdata.crosstabs.regression import CellRegression, groupings_for_regression
from leakgauge.microdata.crosstabs.tables import (
    CellEvidence,
    Margin,
    RankedColumns,
    check_size,
    finest,
    with_margins,
)
from leakgauge.microdata.membership.scoring import MemberRelease, Population
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.predicates import Predicates, conditions_in, sql_predicates
from leakgauge.microdata.query_settings import CROSSTAB_ATTACKS
from leakgauge.runs.workspace import Record

CHANCE_DIGITS = 9  # classes whose chances agree to so many digits are tied


def own_predicates(
    spark: SparkSession,
    population: Population,
    lines: Sequence[str] | None,
    settings: MembershipSettings,
) -> Predicates | None:
    """Evaluate any predicates on the classes, once it is clear that the counts are not too many."""
    tables = len(with_margins(settings.tables)) + len(conditions_in(lines or ()))
    check_size(tables, len(population.public))
    if lines is None:
        return None
    return sql_predicates(
        spark, population.public, settings.known_columns, population.numbers, lines
    )


@dataclass(frozen=True, eq=False)
class _Measured:
    """The tables and predicates whose counts a defense changes and publishes."""

    layout: Layout
    is_shown: Flags  # of each cell
    regression: CellRegression
    sensitivity: int


class OwnCounts(MemberRelease):
    """Under differential privacy the margins are added up from the tables, as in `reconstruct`."""

    def __init__(
        self, population: Population, settings: MembershipSettings, predicates: Predicates | None
    ) -> None:
        super().__init__(population, settings)
        people = population.people
        columns = RankedColumns.of(population.public, people)
        groupings = groupings_for_regression(population.public, people)
        holds = predicates.holds if predicates else np.zeros((0, len(people)), bool)
        holds = holds[holds.any(axis=1) & ~holds.all(axis=1)]
        if not (settings.crosstab or len(holds)):
            raise InputError(
                "every predicate matches nobody or everybody; there is nothing to audit"
            )
        # A replaced member leaves the counts that they were in, and their replacement joins others.
        moved_predicates = min(int(np.sort(holds.sum(axis=0))[-2:].sum()), len(holds))

        def measured(margins: Sequence[Margin]) -> _Measured:
            layout = Layout.of(columns, [(), *margins], list(holds))
            is_shown = np.ones(len(layout.tables.sizes), bool)
            is_shown[0] = False  # the attacker knows how many members there are
            is_shown[layout.tables.starts[1 + len(margins) : -1]] = False
            regression = CellRegression.of(layout.tables, is_shown & layout.finest_cells, groupings)
            return _Measured(layout, is_shown, regression, 2 * len(margins) + moved_predicates)

        margins = with_margins(settings.tables)[1:]
        self._all, self._finest = measured(margins), measured(finest(margins))

    def _measured(self, defense: Defense) -> _Measured:
        return self._finest if MECHANISMS[defense.kind].is_private else self._all

    def calibrated(self, defense: Defense, delta: float) -> Defense:
        return defense.calibrated(self._measured(defense).sensitivity, delta)

    def shared_work(self, trial: Trial) -> Hashable:
        return trial.release()

    def attack(self, trials: Sequence[Trial]) -> list[Record]:
        """Attack one release, and score it in each of the trials."""
        defense, holders = trials[0].defense, np.column_stack([self.others, self.members])
        measured, members = self._measured(defense), self.people
        tables, is_shown = measured.layout.tables, measured.is_shown
        exact = tables.counts(holders)[is_shown, 1]
        random = defense.random(self.settings.seed, trials[0].number)
        published = defense.publish(exact, members, random)
        evidence = defense.read(published, np.minimum(tables.sizes[is_shown], members), members)
        is_published = np.column_stack([np.zeros_like(is_shown), is_shown])
        cell_evidence = CellEvidence.of(evidence, is_published, tables.sizes, holders.sum(axis=0))
        certainty = CertaintyProver(tables, cell_evidence, holders).certainty
        guesses = attack(
            CROSSTAB_ATTACKS,
            tables,
            measured.layout.pools,
            cell_evidence,
            certainty.possible,
            regression=measured.regression,
        )
        scores = {name: each.chances[:, 1].round(CHANCE_DIGITS) for name, each in guesses.items()}
        share = round(members / holders.sum(), CHANCE_DIGITS)
        attacks = {
            "likelihood-ratio": (scores["bayes"], None),
            "even-odds": (scores["bayes"], share),
            "even-odds-alike": (scores["bayes-alike"], share),
            "pattern": (scores["pattern"], share),
            "features": (scores["features"], share),
        }
        shared = {
            "rmse": float(np.sqrt(np.mean((published - exact) ** 2))),
            "certain": int(self.members @ certainty.is_certain),
            "converged": all(each.converged for each in guesses.values()),
        }
        records = []
        for scorer in map(self.scorer, trials):
            rows = [
                {"attack": name, "queries": len(exact), **scorer.rates(its_scores, threshold)}
                | {**shared, "roc": scorer.roc(its_scores)}
                for name, (its_scores, threshold) in attacks.items()
            ]
            records.append({"rows": rows})
        return records
